"""The reference pages' examples, run as they are printed against one server.

Those of the README, the clients, the command line and sizing are run beside the tests of what they
show. What installs or deploys Perdure, or names another host, is not run.
"""

import json
import subprocess
import sys
from operator import itemgetter
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.rig import of_type, until
from tests.rig.browser import PROGRAM, chromium
from tests.rig.cast import Cast
from tests.rig.clients import node_modules
from tests.rig.pages import PRINTED_URL, ROOT, examples
from tests.rig.processes import KEY, Process, environment
from tests.rig.storage import program
from tests.rig.world import calls, says

# Each page's plugin, after what the page leaves to its reader.
PLUGINS = {
    "actions": "from tests.docs.shop import payments",
    "flows": "",
    "models": "from tests.docs.shop import acme_sdk",
    "observability": "",
    "output": "from perdure.plugins import Plugin\nplugin = Plugin()",
    "policy": "",
    "search": (
        "from perdure.plugins import Plugin\nplugin = Plugin()\n"
        "from tests.rig.plugin import CarelessStore as MyStore"
    ),
    "workspaces": "",
}
SKILL = "---\nname: internal-comms\ndescription: Writes updates.\n---\nBe brief.\n"


def example(page, language, number=0):
    [path] = ROOT.glob(f"docs/**/{page}.md")
    return examples(path, language)[number]


def body(page, number=0):
    return json.loads(example(page, "json", number))


def aimed_at(server, text):
    """With the server's address in place of the printed one, which is nobody's here."""
    text = text.replace(PRINTED_URL, server.url)
    assert ":8420" not in text
    return text


@pytest.fixture(scope="module")
def server(cluster, outside):
    config, text = outside.config(), {"type": "string"}
    config |= {
        "plugins": [f"{page}_page" for page in PLUGINS],
        "actions": {
            "lookup": config["actions"]["lookup"],
            "search": outside.action("search", {"query": text}, effect="read"),
            "send_mail": outside.action("send_mail", {"to": text}),
        },
        "agents": {"support": {"actions": ["refund"]}, "digest": {}},
        "skills": {"sources": [{"source": "./skills", "trust": "trusted"}]},
        "egress": {"allow": ["127.0.0.1"]},
    }
    config["models"]["strong"] = {"provider": "acme", "model": "a1"}
    env = {"PYTHONPATH": ROOT, "PYTHONUNBUFFERED": 1, "PERDURE_SECRET_KEY": KEY}
    server = Process(config, cluster.new_database(), **env)
    try:
        for page, prelude in PLUGINS.items():
            (server.home / f"{page}_page.py").write_text(f"{prelude}\n{example(page, 'python')}")
        (skill := server.home / "skills/internal-comms").mkdir(parents=True)
        (skill / "SKILL.md").write_text(SKILL)
        yield server.start()
    finally:
        server.close()


@pytest.fixture
def shell(server, api):
    def shell(script, folder=ROOT, **variables):
        path = f"{Path(sys.executable).parent}:{Path(program('curl')).parent}"
        env = environment(PATH=path, PERDURE_URL=server.url, PERDURE_API_KEY=KEY, no_proxy="*")
        command = [program("bash"), "-euc", aimed_at(server, script)]
        done = subprocess.run(
            command, cwd=folder, env=env | variables, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return shell


def send(api, page, id=""):
    line, _, content = example(page, "http").partition("\n\n")
    method, path = line.replace("ex_...", id).split()
    return api.request(method, path, content=content).raise_for_status().json()


def refund(amount):
    return calls(("refund", {"order": "A7", "amount": amount}))


def test_a_python_action_and_a_hook(api, server, world):
    world.script(refund(-1), refund(5), says("Paid."))
    id = api.run(agent="support", input="Refund A7.")["id"]
    for _ in range(2):
        api.decide(id)
        api.settle(id)
    refused, paid = api.records(id)
    assert refused["error"]["message"] == "The amount must be positive."
    assert paid["result"] == {"order": "A7", "amount": 5, "key": paid["id"]}
    until(lambda: server.log.count(f"inbox.opened {id}") == 2)


def test_a_policy_hook(api, world):
    world.script(*(calls(("send_mail", {"to": to})) for to in ("a@example.com", "b@example.org")))
    [item] = api.pending(api.run(input="Tell them.", actions=["send_mail"])["id"])
    assert world.arguments("send_mail") == [{"to": "a@example.com"}]
    assert "It leaves the company." in json.dumps(item)


def test_a_flow_in_python(api):
    execution = api.run(flow="invoice", input=[10, 20])
    assert execution["data"] == {"total": 36}
    assert [e["value"] for e in of_type(api.events(execution["id"]), "flow.published")] == [36]


def test_a_flow_from_the_shell(api, world, shell):
    world.script(says("Rise early."), says({"good": True, "advice": "None."}))
    _key, _serve, script = example("flows", "sh").split("\n", 2)
    assert '"data":{"text":"Rise early.","rounds":1}' in shell(script)


def test_a_dag_and_a_planned_one(api, world):
    world.script(says("All is well."))
    assert api.run(**body("dags"))["data"] == {"text": "All is well."}
    assert world.arguments("search") == [{"query": "A7"}]
    world.script(says({"tasks": [{"id": "b", "action": "lookup", "arguments": {"key": "B2"}}]}))
    id = api.run(**body("dags", 1))["id"]
    api.decide(id)
    assert api.finish(id)["status"] == "completed"
    assert world.arguments("lookup") == [{"key": "A7"}, {"key": "B2"}]


def test_declared_fields_and_the_shape_of_an_execution(api, world):
    ticket = {"summary": "Late.", "risk": "low", "steps": ["Call"], "owner": {"id": 7}}
    world.script(says(ticket))
    execution, printed = api.run(input="x", **body("output")), body("executions")
    assert ticket.items() <= execution["data"].items()
    assert execution.keys() == printed.keys()
    assert execution["usage"].keys() == printed["usage"].keys()


def test_validators_and_a_replay_with_them(api, server, world, shell):
    world.script(says({"total": 0, "n": 1}), says({"total": 1, "n": 2}))
    id = api.run(input="x", **body("output", 1))["id"]
    assert all(said in world.requests[1].text for said in ("must be positive", "must be even"))
    (server.home / "shop.py").write_text("from output_page import plugin")
    said = shell(example("replay", "sh"), server.home, EXECUTION=id)
    assert "Differences: 0. Replies and calls replayed: 2." in said


def test_a_fork_onto_a_provider_of_one_s_own(api, world):
    world.script(calls(("lookup", {"key": "A7"})), says("Found."))
    fork = send(api, "forks", api.run(input="Find A7.", actions=["lookup"])["id"])
    assert (fork["text"], fork["usage"]["output_tokens"]) == ("a1 read user, assistant, tool", 4)
    assert len(world.acted["lookup"]) == 1


def test_a_schedule(api):
    assert send(api, "schedules")["next_at"][11:16] in {"07:00", "08:00"}
    api.delete("/v1/schedules/morning-digest").raise_for_status()


def test_a_session_and_a_skill(api, world):
    world.script(says("It is late."), says("So is that."), says("All is well."))
    api.run(**body("sessions") | {"input": "Where is A7?"})
    assert api.run(**body("sessions"))["text"] == "So is that."
    assert "It is late." in world.requests[1].text
    assert api.run(**body("skills"))["text"] == "All is well."
    assert "internal-comms" in world.requests[2].text


def test_a_task_and_the_shape_of_its_report(api, world):
    Cast(world)
    task, printed = api.run(**body("tasks"))["task"], body("tasks", 1)
    assert task["accepted"]
    assert task.keys() == printed.keys() | {"response"}  # which the page gives apart
    for part in ("criteria", "artifacts"):
        assert task[part][0].keys() == printed[part][0].keys()


def test_a_workspace_and_the_shape_of_what_it_finds(api, shell):
    *_, found = shell(example("workspaces", "sh").replace("\ncurl", "\necho; curl")).splitlines()
    found, printed = json.loads(found), body("search")
    assert found["items"][0]["text"] == "Refunds take nine days."
    assert found.keys() == printed.keys()
    [file, *_] = [item for item in found["items"] if item.get("path") == "docs/README.md"]
    assert printed["items"][0].keys() <= file.keys()


def test_a_reader_and_an_exporter(space):
    space.put("a.hex", b"refunds".hex())
    assert space.get("a.hex", params={"as": "text"}).text == "refunds"
    assert space.get("a.hex", params={"as": "upper"}).text == b"refunds".hex().upper()


def test_an_operator_s_key_and_a_tenant_s_limits(api, shell):
    assert set(json.loads(shell(example("console", "sh")))["scopes"]) == {"read", "approve", "run"}
    shell(example("tenants", "sh"))
    assert api.read("/v1/tenants/acme")["limits"]["max_running"] == 20


def test_verifying_a_webhook(api, world):
    world.script(says("Done."))
    id = api.run(input="x", webhook={"url": f"{world.url}/act/hook"})["id"]
    [seen] = until(lambda: world.acted["hook"])
    names = api.read("/v1/webhooks/secret") | {"raw_body": seen.raw, "headers": seen.headers}
    exec(example("webhooks", "python"), names)
    about = {"agent": None, "session": None, "user": None, "metadata": {}}
    assert names["event"] == api.events(id)[-1] | about


def test_the_openai_door(api, server, world, capsys, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    world.script(says("Sorry about that."))
    exec(aimed_at(server, example("protocols", "python")), {"key": KEY})
    assert capsys.readouterr().out == "Sorry about that.\n"


async def test_the_mcp_door(api, server):
    entry = json.loads(aimed_at(server, example("protocols", "json")).replace("KEY", KEY))
    url, headers = itemgetter("url", "headers")(entry["mcpServers"]["perdure"])
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        assert "support" in [tool.name for tool in (await client.list_tools()).tools]


def test_the_ag_ui_door(api, server, world):
    world.script(refund(5), says("Refunded."))
    client = str(node_modules() / "@ag-ui/client/dist/index.js")
    script = f"""
        const {{ HttpAgent }} = require({json.dumps(client)}), key = "{KEY}";
        (async () => {{
          {example("frontends", "js").replace('"/v1/', f'"{server.url}/v1/')}
          console.log(agent.messages.at(-1).content);
        }})();
    """
    shown = subprocess.check_output([program("node"), "-e", script], text=True, timeout=60)
    assert shown == "Refunded.\n"


@pytest.mark.skipif(not PROGRAM, reason="chromium is not installed")
def test_an_event_source(api, server, world):
    world.script(says({"risk": "low"}))
    id = api.run(input="x", output={"fields": {"risk": "str"}})["id"]
    token = api.send_json(f"/v1/executions/{id}/token")["token"]
    with chromium() as browser:
        page = browser.new_page()
        page.goto(f"{server.url}/healthz")
        with page.expect_console_message(lambda message: message.type == "log") as logged:
            page.evaluate(f"([id, token]) => {{ {example('streams', 'js')} }}", [id, token])
        assert logged.value.args[0].json_value()["value"] == "low"
