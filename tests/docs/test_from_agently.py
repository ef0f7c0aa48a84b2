"""The programs of examples/from-agently, run on one server with that folder's configuration."""

import ast
import base64
import json
import runpy
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

from perdure import flows
from perdure.client import Client
from tests.features.skills.samples import commit, document, git_host
from tests.rig import ROOT, free_port, until
from tests.rig.cast import Cast
from tests.rig.processes import KEY, Process
from tests.rig.world import Reply, calls, chunk, end, says

FOLDER = ROOT / "examples" / "from-agently"
STDIO_SERVER = ROOT / "tests" / "features" / "skills" / "stdio_server.py"
TOKEN = "open-sesame"
programs = SimpleNamespace(**runpy.run_path(str(FOLDER / "programs.py")))
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="these sandboxes need Linux")

# The lines of each original that are not blank, and what its counterpart uses of desk.py.
ORIGINALS = {
    "route_one_turn": [16],
    "follow_a_submitted_dag": [10],
    "choose_among_skills": [19],
    "mount_a_skills_http_server": [5],
    "allow_a_skills_local_server": [4],
    "use_a_configured_mcp_server": [8],
    "use_an_mcp_server_by_url": [4],
    "work_with_effort": [11],
    "use_your_own_strategy": [5],  # neither side counts the strategy itself
    "stream_a_planned_dag": [14],
    "choose_a_model": [7],
    "override_the_model_once": [1],
    "choose_models_by_stage": [7],
    "answer_directly": [14],
    "work_toward_a_goal": [23],
    "deliver_from_a_taskboard": [19],
    "guide_a_task": [15],
    "store_and_find_records": [19],
    "remember_in_a_session": [7],
    "run_a_flow": [12, "open_claim", "settle_claim"],
    "work_toward_a_goal_with_a_skill": [20],
    "call_async_code_from_a_sync_handler": [8, "count_stock"],
    "stock_report": [3],
    "run_code_in_a_sandbox": [5],
    "read_the_reasoning": [3],
    "see_what_the_model_was_sent": [1],
}


@pytest.fixture(scope="module")
def mcp_url():
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = free_port()
    command = [sys.executable, ROOT / "tests/rig/mcp_server.py", "streamable-http", str(port)]
    with subprocess.Popen(command) as process:
        try:
            until(is_listening)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def skills_url(tmp_path_factory, mcp_url):
    web = {"web": {"url": mcp_url, "headers": {"x-token": TOKEN}}}
    local = "mcpServers:\n  rig: {command: python3, args: [server.py]}\n"
    files = {f"{name}/SKILL.md": document(name) for name in ("letters", "slides", "inspection")}
    files["crm/SKILL.md"] = document("crm", f"mcp: {json.dumps(web)}\n")
    files |= {
        "local/SKILL.md": document("local", local),
        "local/server.py": STDIO_SERVER.read_text(),
    }
    root = tmp_path_factory.mktemp("host")
    commit(root / "skills", files)
    with git_host(root, f"Basic {base64.b64encode(b'me:hush').decode()}") as host:
        yield f"{host.url}/skills".replace("//", "//me:hush@")


@pytest.fixture(scope="module")
def server(cluster, outside, skills_url):
    config = yaml.safe_load((FOLDER / "perdure.yaml").read_text())
    config |= {"egress": {"allow": ["127.0.0.1"]}, "sandbox": sys.platform == "linux"}
    server = Process(
        config,
        cluster.new_database(),
        PYTHONPATH=FOLDER,
        SMALL_URL=f"{outside.url}/small/v1",
        LARGE_URL=f"{outside.url}/large/v1",
        PERDURE_SECRET_KEY="0123456789abcdef" * 4,
        FIRST_KEY="first-key",
        SECOND_KEY="second-key",
        SKILLS_HOST=skills_url.replace("me:hush@", ""),
        FILES_SERVER=STDIO_SERVER,
    )
    try:
        yield server.start()
    finally:
        server.close()


@pytest.fixture
def client(server, api):
    with Client(server.url, KEY) as client:
        yield client


def call_through(request, world, action, **arguments):
    """Have the model call an action, and give the result that it is shown."""
    world.script(calls((action, arguments)), says("Done."))
    assert request.input("Go.").run(timeout=60) == "Done."
    return world.requests[-1].results[0]


def test_no_counterpart_is_longer_than_its_original():
    def functions(file):
        tree = ast.parse((FOLDER / file).read_text())
        return {node.name: node for node in tree.body if hasattr(node, "name")}

    own, plugin = functions("programs.py"), functions("desk.py")
    lines = {name: node.end_lineno - node.lineno for name, node in own.items()}  # the body
    lines |= {name: node.end_lineno - node.lineno + 2 for name, node in plugin.items()}  # all of it
    assert own.keys() <= ORIGINALS.keys()
    for name, (most, *used) in ORIGINALS.items():
        assert sum(lines[each] for each in (name, *used)) <= most, name


def test_one_turn_routes_among_actions_skills_and_a_dag(client, world, skills_url):
    def find_order(order: str):
        return {"parcel": f"P-{order}"}

    def find_parcel(parcel: str):
        return f"{parcel} is in customs"

    tasks = [
        {"id": "a", "action": "find_order", "arguments": {"order": "{{ input.order }}"}},
        {
            "id": "b",
            "action": "find_parcel",
            "arguments": {"parcel": "{{ deps.a.parcel }}"},
            "depends_on": ["a"],
        },
        {"id": "c", "agent": {"instruct": "Explain."}, "depends_on": ["b"]},
    ]
    answer = {"cause": "Customs.", "steps": ["Wait."]}
    world.script(says({"tasks": tasks}), calls(("read_skill", {"skill": "letters"})), says(answer))
    assert programs.route_one_turn(client, skills_url, find_order, find_parcel) == answer
    assert all(text in world.requests[-1].text for text in ("P-A7 is in customs", "BODY-letters"))


def test_a_submitted_dag_shows_its_progress(client):
    shown = []
    tasks = [flows.call("count_stock").with_id("count")]
    data, execution = programs.follow_a_submitted_dag(client, tasks, lambda *s: shown.append(s))
    assert data == execution.data == {"count": {"item": "rye flour", "left": 3}}
    assert dict(shown)["$strategy.chosen"]["strategy"] == "dag"
    assert data["count"] in [value["value"] for path, value in shown if path == "$step.finished"]


def test_a_planned_dag_streams_its_fields(client, world):
    shown = {}
    plan = {"tasks": [{"id": "weigh", "agent": {"instruct": "Weigh it."}}]}
    world.script(says(plan), says({"advice": "Lease it.", "doubts": ["The rent"]}))
    programs.stream_a_planned_dag(client, lambda p, d: shown.update({p: shown.get(p, "") + d}))
    assert shown == {"advice": "Lease it.", "doubts[0]": "The rent"}


def test_mcp_servers_come_from_a_skill_the_configuration_or_a_url(
    client, world, skills_url, mcp_url
):
    by_skill = programs.mount_a_skills_http_server(client, skills_url)
    assert "pid" in call_through(by_skill, world, "skill_crm_web__whoami")
    by_url = programs.use_an_mcp_server_by_url(client, mcp_url, TOKEN)
    assert "pid" in call_through(by_url, world, "crm__whoami")
    configured = programs.use_a_configured_mcp_server(client)
    assert "[True]" in call_through(configured, world, "files__exists", paths=[str(FOLDER)])


@needs_linux
def test_code_and_a_skills_own_server_run_in_the_sandbox(client, world, skills_url):
    local = programs.allow_a_skills_local_server(client, skills_url)
    assert "[True]" in call_through(local, world, "skill_local_rig__exists", paths=["server.py"])
    sandboxed = programs.run_code_in_a_sandbox(client)
    assert "42" in call_through(sandboxed, world, "python", code="print(6 * 7)")


def test_models_are_chosen_by_alias_and_stage_and_keys_take_turns(client, world):
    plan = {"tasks": [{"id": "a", "agent": {"input": "x"}}]}
    world.script(says({"gist": "Brief."}), says("Dear Ann."), says(plan), says("Ok."))
    assert programs.choose_a_model(client) == {"gist": "Brief."}
    assert programs.override_the_model_once(client.agent().model("small")) == "Dear Ann."
    assert programs.choose_models_by_stage(client).dag(plan="model").input("x").run() == {
        "a": "Ok."
    }
    assert [seen.body["model"] for seen in world.requests] == ["small", "large", "large", "small"]
    keys = {seen.headers["authorization"] for seen in world.requests[1:3]}
    assert keys == {"Bearer first-key", "Bearer second-key"}


def test_a_workflow_is_a_strategy_of_your_own(client, world):
    world.script(says("FIRST"), says("Second."))
    assert programs.use_your_own_strategy(client) == "Second."
    assert "FIRST" in world.requests[1].text


def test_a_direct_answer_has_data_text_reasoning_and_its_requests(client, world):
    answer = {"gist": "Cold oven.", "urgency": "high"}
    world.script(
        says(answer), Reply([chunk(reasoning_content="Hm."), chunk(content="Rain."), *end()])
    )
    data, execution = programs.answer_directly(client)
    assert data == json.loads(execution.text) == answer
    [sent] = programs.see_what_the_model_was_sent(client.attach(execution.id))
    assert "The oven is cold." in sent.model_dump_json()
    assert programs.read_the_reasoning(client) == ("Rain.", "Hm.")


def test_records_are_found_and_a_session_remembers(client, world):
    found, exact = programs.store_and_find_records(client)
    assert ["before seven" in each.text for each in (*found.items, *exact)] == [True, True]
    world.script(says("Noted."), says({"facts": [{"text": "Likes rye."}]}))
    programs.remember_in_a_session(client).input("I like rye.").run()
    until(lambda: client.sessions.memories("counter"))
    assert [fact.content for fact in client.sessions.memories("counter")] == ["Likes rye."]
    assert "before seven" in world.requests[0].text


def test_handlers_and_steps_may_be_sync_or_async(client):
    stock = {"item": "rye", "left": 3}
    assert programs.run_a_flow(client) == {"claim": "C9", "paid": True}
    assert programs.call_async_code_from_a_sync_handler(client) == {"stock": stock}
    assert client.workflow("stock_report").input("rye").run() == str(stock)


def cast_for(world, answer, **parts):
    """A worker that hands over a file of its own naming, and a verifier that quotes it."""
    written = [{"path": "report.md", "content": "Roll back by restoring."}]
    report = {"status": "done", "summary": "It is all in the report.", "write": written}
    return Cast(world, **{"work": lambda _: report, "answer": lambda _: answer} | parts)


def test_a_task_gives_data_a_response_in_prose_and_a_file_that_it_named(client, world):
    cast_for(world, answer := {"gist": "Move.", "risks": ["Rent"]})
    data, task = programs.work_toward_a_goal(client)
    assert (data, task["response"]) == (answer, "It is all in the report.")
    assert [each["status"] for each in task["criteria"]] == ["met", "met"]
    shown = []
    cast_for(world, {"file": "report.md"})
    data, task = programs.deliver_from_a_taskboard(client, lambda path, _: shown.append(path))
    assert [each["path"] for each in task["artifacts"]] == [data["file"]]
    assert client.workspace("survey").files.text(data["file"]) == "Roll back by restoring."
    assert {"$task.changed", "file"} <= set(shown)


def test_guidance_reaches_a_running_task(client, api, world):
    def plan(scene):
        [running] = client.executions(status="running")
        until(
            lambda: (
                api.read(f"/v1/executions/{running.id}/board")["waiting_guidance"]
                or "mixer" in scene.seen.text
            )
        )
        return {"objective": "Write it."}

    cast = cast_for(world, "Handed over.", plan=plan)
    text, task = programs.guide_a_task(client)
    assert (text, task["accepted"]) == ("Handed over.", True)
    assert "broken mixer" in cast.scenes["work"][-1].seen.text


def test_skills_serve_a_task_and_effort_makes_one(client, world, skills_url):
    client.skills.install(skills_url, subpath="inspection", trust=True)
    verdict = {"verdict": "wait", "blockers": ["No sink"]}
    course = {"agenda": {"Monday": ["Rye"]}, "invitation": "Come."}
    for program, arguments, answer, shown in (
        (programs.work_with_effort, [], verdict, "BODY-inspection"),
        (programs.work_toward_a_goal_with_a_skill, [], verdict, "About inspection"),
        (programs.choose_among_skills, [skills_url], course, "About slides"),
    ):
        cast = cast_for(world, answer)
        assert program(client, *arguments) == answer
        assert (shown in cast.scenes["work"][0].seen.text, len(cast.scenes["verify"])) == (True, 1)
