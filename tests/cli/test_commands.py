"""The commands, called in this process, against one server that runs the project of `init`."""

import json
import re
import shlex
import socket
import sys
from datetime import datetime, timedelta

import pytest
from typer.testing import CliRunner

from perdure.cli.main import app
from tests.rig import until
from tests.rig.pages import examples
from tests.rig.processes import KEY, Process
from tests.rig.world import SECRET, calls, refuses, says

SET_UP, TOUR = (block.splitlines() for block in examples("docs/reference/cli.md", "sh"))
TICKET = {"summary": "Refunded.", "risk": "low"}
HOSTILE = "a\x1b[2Jb\rc\x9bd\u202ee"
ESCAPED = r"a\u001b[2Jb\u000dc\u009bd\u202ee"


@pytest.fixture(scope="module")
def server(cluster, outside):
    model = {"OPENAI_BASE_URL": f"{outside.url}/v1", "OPENAI_MODEL": "m", "OPENAI_API_KEY": SECRET}
    server = Process({}, cluster.new_database(), **model)
    try:
        (server.home / "perdure.json").unlink()
        init, serve = (line.split()[1:] for line in SET_UP)
        assert CliRunner().invoke(app, [*init, str(server.home)]).exit_code == 0
        server._command += [word.replace("simple", "detail") for word in serve[1:]]
        yield server.start()
    finally:
        server.close()


@pytest.fixture
def perdure(server, api):
    def perdure(line, status=0, input=None, **env):
        env = {"PERDURE_URL": server.url, "PERDURE_API_KEY": KEY} | env
        env = {name: value and str(value) for name, value in env.items()}
        result = CliRunner().invoke(app, shlex.split(line), input, env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in line else result

    return perdure


def test_the_tour_in_the_docs(perdure, server, world, monkeypatch):
    check, run, *rest = (line.removeprefix("perdure ") for line in TOUR)
    monkeypatch.chdir(server.home)
    monkeypatch.syspath_prepend(server.home)
    assert perdure(check, **server.env).stdout == "Valid: perdure.yaml\n"
    del sys.modules["shop"]
    world.script(calls(("refund", {"order": "A7", "amount": 140})), says(TICKET))
    progress = perdure(run, 3).stderr
    id, item = re.search(r"execution: (\w+).*approval needed: (\w+)", progress, re.S).groups()
    assert "Use `perdure inbox approve` or" in perdure(f"inbox answer {item} yes", 1).stderr
    listed, _, followed, completed, key = (
        perdure(line.replace("$ITEM", item).replace("$EXECUTION", id)) for line in rest
    )
    assert re.search(rf"{item} +approval +pending +refund .*140", listed.stdout)
    assert 'success: refund {"order": "A7", "refunded": 70.0}' in followed.stderr
    assert "summary: Refunded.\nrisk: low\n" in followed.stderr
    assert json.loads(followed.stdout) == completed[0]["data"] == TICKET
    assert "resolved_by: admin" in perdure(f"inbox show {item}").stdout
    as_storefront = {"PERDURE_API_KEY": key.stdout}
    assert perdure("run hi --json", 1, **as_storefront)["error"]["code"] == "out_of_bounds"
    perdure(f"keys revoke {perdure('keys list --json')[0]['id']}")
    assert "storefront" not in perdure("keys list").stdout


def test_control_characters_reach_no_terminal_and_json_keeps_them(perdure, server, world):
    world.script(says(HOSTILE))
    result = perdure("run -", input="From a pipe.")
    assert "From a pipe." in world.requests[0].text
    assert result.stdout == f"{ESCAPED}\n"
    assert f"text: {ESCAPED}\n" in result.stderr
    id = result.stderr.split()[1]
    assert ESCAPED in perdure(f"executions show {id}").stdout
    assert perdure(f"executions show {id} --json")["text"] == HOSTILE
    until(lambda: f"completed: {id}" in server.log)
    assert ESCAPED in server.log
    assert "\x1b" not in server.log


def test_debug_shows_prompts_replies_and_retries_but_no_key(perdure, server, world):
    world.script(says({"n": "seven"}), says({"n": 7}))
    result = perdure("run 'Pick a number.' --fields '{n: int}'")
    assert re.search(r"rejected, retrying: .*withdrawn: output_rejected\nn: 7", result.stderr, re.S)
    until(lambda: f"completed: {result.stderr.split()[1]}" in server.log)
    for shown in ("Pick a number.", 'reply: {"n": "seven"}', "rejected, retrying", '"tools": []'):
        assert shown in server.log
    assert server.log.index("rejected, retrying") < server.log.index('assistant: {"n": "seven"}')
    assert "first_event_seconds" in server.log
    assert SECRET not in server.log


def test_debug_tags_prompts_and_hides_what_is_redacted(perdure, server, api, world):
    api.put(
        "/v1/actions/vault", json={"kind": "client", "redact": ["arguments.pin", "result.card"]}
    )
    world.script(calls(("vault", {"pin": 73, "who": "payer"})), says("Paid."))
    logged, id = len(server.log), api.run(input="Pay 73.", actions=["vault"])["id"]
    api.decide(id, "answer", value={"card": "4111-é-1111", "bank": "North"})
    until(lambda: f"completed: {id}" in server.log)
    printed = server.log[logged:]
    assert re.search(rf"\[{id[-6:]}\] to \w+, user: Pay 73", printed)
    assert 'assistant: vault {"pin": [redacted], "who": "payer"}' in printed
    assert 'tool: {"card":"[redacted]","bank":"North"}' in printed
    assert "4111-" not in printed


def test_a_key_is_made_with_roles_and_an_expiry(perdure):
    key = perdure("keys create treasury --scope approve --role finance --expires-in 2d --json")
    made, ends = (datetime.fromisoformat(key[name]) for name in ("created_at", "expires_at"))
    assert round((ends - made) / timedelta(hours=1)) == 48
    assert re.search(rf"approve +finance +{ends:%F}", perdure("keys list").stdout)


def test_exit_codes_tell_how_it_ended(perdure, world, tmp_path):
    world.script(refuses(400))
    assert perdure("run hi --json", 1)["error"]["code"] == "model_failed"
    steps = [{"wait": {"kind": "clarification", "prompt": "Which?"}}, {"set": {"n": "{{ value }}"}}]
    (path := tmp_path / "r.json").write_text(
        json.dumps({"flow": {"triggers": [{"when": "start", "steps": steps}]}})
    )
    waiting = perdure(f"run --request {path} --no-wait --json", 3)
    perdure(f"inbox answer {waiting['waiting_on'][0]['inbox_id']} --data 5")
    assert perdure(f"executions follow {waiting['id']} --json")["data"] == {"n": 5}
    assert "had already completed" in perdure(f"executions cancel {waiting['id']}", 1).stderr
    id = perdure(f"run --request {path} --detach").stdout.strip()
    perdure(f"executions signal {id} nudge")
    perdure(f"executions cancel {id}")
    assert "was cancelled" in perdure(f"executions follow {id}", 4).stderr
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert (
            "No answer"
            in perdure(f"keys list --url http://127.0.0.1:{deaf.getsockname()[1]}", 5).stderr
        )


def test_it_retries_forks_and_delays(perdure, world):
    world.script(refuses(400), says("Retried."), says("Forked."))
    id = perdure("run hi --json", 1)["id"]
    retried = perdure(f"executions retry {id}").stdout.strip()
    assert perdure(f"executions follow {retried} --json")["text"] == "Retried."
    forked = perdure(f"executions fork {retried} turn/1 --repeat-writes --json")["id"]
    assert perdure(f"executions follow {forked} --json")["text"] == "Forked."
    delayed = perdure("run hi --start-in 3600 --detach").stdout.strip()
    assert re.match(r"status: queued\nstart at: \d", perdure(f"executions show {delayed}").stdout)


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("run hi --agent suport", 1, "Did you mean 'support'?"),
        ("run hi --webhook nowhere", 1, "webhook.url"),
        ("run", 2, "Give an input"),
        ("keys create k --scope run --expires-in soon", 2, "such as 90d"),
        ("run hi --data 1", 2, "not both"),
        ("run --data '{a: ['", 2, "--data: "),
        ("run --request absent.yaml", 2, "Cannot read absent.yaml"),
        ("inbox approve in_0 --arguments ''", 2, "must be a mapping"),
        ("inbox decide maybe in_0", 2, "maybe"),
        ("inbox deny in_0", 1, "no inbox item"),
        ("executions list --url nowhere", 2, "must look like http"),
    ],
)
def test_bad_input_gets_one_clear_error(perdure, line, status, cause):
    assert cause in perdure(f"{line} --json", status)["error"]["message"]


def test_a_local_servers_kept_key_is_used(perdure, tmp_path):
    keyless = {"PERDURE_API_KEY": None, "PERDURE_DATA_DIR": str(tmp_path)}
    assert "Set PERDURE_API_KEY" in perdure("inbox list", 2, **keyless).stderr
    (tmp_path / "api.key").write_text(f"{KEY}\n")
    perdure("inbox list", **keyless)


def test_init_overwrites_nothing(perdure, tmp_path):
    (tmp_path / "shop.py").write_text("mine")
    assert "already exists" in perdure(f"init {tmp_path}", 1).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_check_names_each_files_problem(perdure, server, world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    perdure("check", 2)
    config = world.config()
    config["actions"]["charge"]["approval"] = "{{ arguments.amont > 1 or 'arguments.x' in [] }}"
    config["policy"] = [{"verdict": "deny", "actions": "lookup", "when": "{{ arguments['kye'] }}"}]
    (tmp_path / "perdure.json").write_text(json.dumps(config))
    (tmp_path / "good.yaml").write_text("actions: [lookup]")
    (tmp_path / "a.yaml").write_text("actions: [lookpu]")
    (tmp_path / "f.yaml").write_text("triggers: [{when: start, steps: [{action: absent}]}]")
    line = "check --stored --agent good.yaml --agent a.yaml --flow f.yaml --json"
    error = perdure(line, 1, PERDURE_DATABASE_URL=server.database)["error"]
    when, approval, agent, flow = error["message"].splitlines()
    assert when.endswith("policy[0].when: Unknown argument 'kye'. Did you mean 'key'?")
    assert approval.endswith("charge.approval: Unknown argument 'amont'. Did you mean 'amount'?")
    assert agent.startswith("a.yaml: actions: Unknown action 'lookpu'")
    assert re.match(r"f.yaml: .*steps\[0\].*Unknown action 'absent'", flow)


def test_reload_outlives_a_bad_edit_and_takes_a_good_one(perdure, server, world):
    config = server.home / "perdure.yaml"
    written = config.read_text()
    config.write_text(written.replace("[refund]", "[refnud]"))
    until(lambda: "Not reloading" in server.log, 120)
    assert re.search("WARNING Not reloading.*Unknown action 'refnud'", server.log)
    world.script(calls(("refund", {"order": "A7", "amount": 140})), says(TICKET), says(TICKET))
    waiting = perdure("run --agent support hi --no-wait --json", 3)
    config.write_text(written.replace("a shop's", "a bank's"))
    until(lambda: server.log.count("is listening") == 2, 120)
    perdure(f"inbox approve {waiting['waiting_on'][0]['inbox_id']}")
    perdure(f"executions follow {waiting['id']}")
    perdure("run --agent support hi")
    assert ["a bank's" in request.text for request in world.requests] == [False, False, True]


def test_items_are_found_and_decided_together(perdure, api):
    wait = {"wait": {"kind": "approval", "arguments": {"order": "{{ input }}"}}}
    for order in ("B-1", "C-2", "B-3"):
        api.run(input=order, flow={"triggers": [{"when": "start", "steps": [wait]}]})
    found = perdure("inbox list --search b- --order newest --json")
    assert [item["arguments"]["order"] for item in found] == ["B-3", "B-1"]
    first, second = (item["id"] for item in found)
    perdure(f"inbox decide deny {first}")
    report = perdure(f"inbox decide approve {first} {second}", 1).stdout
    assert re.search(rf"{first} +denied +This item is already denied.*\n{second} +approved", report)


def test_a_bad_run_is_read_mended_and_released(perdure, api, world):
    world.script(calls(("order_status", {"order": "A7"})), refuses(400), says("Mended."))
    for system in (f"Be kind.\nSay {HOSTILE}", "Be kind.\nBe brief."):
        api.put("/v1/agents/clerk", json={"system": system, "actions": ["refund"]})
    assert perdure("agents label clerk prod 1").stdout == "clerk@prod is now revision 1.\n"
    id = api.run(agent="clerk@prod", input="Where is A7?")["id"]
    first, second = perdure(f"executions requests {id}").stdout.split("Request 2")
    assert f"  system:\n    Be kind.\n    Say {ESCAPED}\n  user:\n    Where is A7?" in first
    assert "tools: as before\n  messages 1 to 2: as before\n  assistant:" in second
    changes = perdure("agents diff clerk@prod clerk").stdout
    assert f" system: | Be kind.\n-system: | Say {ESCAPED}\n+system: | Be brief." in changes
    retry_all = "executions retry-failed --agent clerk --minutes 5"
    assert perdure(f"{retry_all} --dry-run").stdout == "Matched 1, and retried 0.\n"
    assert api.finish(perdure(f"executions retry {id} --agent clerk@2").stdout.strip())["text"]
    assert "Be brief." in world.requests[-1].text
    assert perdure(retry_all).stdout == "Matched 0, and retried 0.\n"
    assert re.search(r"2 .*Z +- +-\n1 .*Z +- +prod", perdure("agents revisions clerk").stdout)
    assert re.search(r"clerk +2 +prod=1", perdure("agents list").stdout)
    assert perdure("agents unlabel clerk prod --json")["revision"] == 1
