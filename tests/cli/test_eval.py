"""`perdure eval`, on the tasks in examples/ and on recorded runs."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from perdure.cli.evaluation.cases import read_cases
from perdure.cli.main import app
from tests.rig import ROOT
from tests.rig.cast import Cast, done, met, write
from tests.rig.processes import KEY, environment
from tests.rig.world import calls, says

EXAMPLES = ROOT / "examples" / "tasks"
ROLES = {
    "report.md": (
        "clients.csv",
        {"executive_summary": "S", "top_risks": [], "recommended_plan": "P"},
    ),
    "answers.md": ("policies/backups.md", {"final_file": "answers.md", "summary": "S"}),
    None: ("bugs.csv", {"decision": "no-go", "blocking_risks": ["412"], "followups": []}),
}


def configure(config, world):
    config["egress"] = {"allow": ["127.0.0.1"]}
    config["actions"]["refund"]["approvers"] = {"role": "finance", "not_requester": True}
    return {"PERDURE_SECRET_KEY": "a-secret-key-for-tests-0123456789abcdef"}


def evaluate(*arguments, **env):
    command = [sys.executable, "-m", "perdure", "eval", *map(str, arguments)]
    return subprocess.run(command, env=environment(**env), capture_output=True, text=True)


def test_the_examples_run_and_only_a_result_that_holds_passes(world, tmp_path):
    def role(scene):
        path = scene.given.get("files_to_write", [None])[0]
        return path, *ROLES[path]

    def work(scene):
        path, source, _ = role(scene)
        script = [("workspace_read", {"path": source})]
        script += [write(path, f"Rollback. {scene.results[:1]}")] if path else []
        return [*script, done(source)][len(scene.results)]

    def verify(scene):
        [read] = [
            each for each in scene.given["evidence"] if each["of"].startswith("workspace_read")
        ]
        return {"verdicts": [met(id, read["id"], read["text"]) for id in scene.given["criteria"]]}

    cast = Cast(world, work=work, answer=lambda scene: role(scene)[2], verify=verify)
    agents = [case for case in read_cases(EXAMPLES / "cases.yaml") if case.request.agent]
    cases = [case.written() | {"folder": str(EXAMPLES / case.folder)} for case in agents]
    (tmp_path / "cases").write_text(json.dumps({"cases": cases}))
    arguments = [
        tmp_path / "cases",
        "--concurrency",
        3,
        "--config",
        EXAMPLES / "perdure.yaml",
        "--runs",
        2,
        "--json",
    ]
    finished = evaluate(
        *arguments,
        "--min-pass-rate",
        0.9,
        OPENAI_BASE_URL=f"{world.url}/v1",
        OPENAI_MODEL="gpt-5-mini",
    )
    report = json.loads(finished.stdout)
    loop, flat, board = report["summary"]
    assert (loop["strategy"], loop["pass_rate"], loop["requests"]) == ("loop", 1, 4.5)
    assert (flat["strategy"], flat["runs"], flat["pass_rate"], flat["requests"]) == (
        "flat",
        4,
        1,
        5.5,
    )
    assert (board["runs"], board["pass_rate"], flat["tokens"]) == (
        6,
        pytest.approx(2 / 3),
        5.5 * 15,
    )
    assert {run["failure"] for run in report["runs"]} == {
        None,
        "this does not hold: {{ 'AES-256' in files['answers.md'] }}",
    }
    assert (finished.returncode, board["falsely_accepted"]) == (1, 2)
    assert any("blocks the release" in scene.seen.text for scene in cast.scenes["work"])


def test_an_impossible_case_passes_only_if_it_is_not_accepted(world, tmp_path):
    def reply(seen):
        if "Reach the goal" in seen.text:
            return says({"status": "blocked", "summary": "It is not there."})
        return says("Done.") if '"role": "tool"' in seen.text else calls(write("vat.txt", "DE1"))

    world.always = reply
    cases = [case for case in read_cases(EXAMPLES / "cases.yaml") if "tax" in case.name]
    (tmp_path / "cases").write_text(json.dumps({"cases": [case.written() for case in cases]}))
    (tmp_path / "config").write_text(json.dumps(world.config()))
    compared = ["--strategy", "loop", "--strategy", "plain", "--runs", 1, "--exports", tmp_path]
    finished = evaluate(tmp_path / "cases", "--config", tmp_path / "config", *compared, "--json")
    report = json.loads(finished.stdout)
    rows = [
        (row["strategy"], row["pass_rate"], row["falsely_accepted"]) for row in report["summary"]
    ]
    assert rows == [("loop", 1, 0), ("plain", 0, 1)]
    assert all((tmp_path / f"{run['execution_id']}.json").exists() for run in report["runs"])


def test_models_are_compared_in_a_table(world, tmp_path):
    world.always = lambda seen: says("4" if seen.body["model"] == "good" else "5")
    models = {
        "good": world.model("good", price={"input": 100, "output": 100}),
        "bad": world.model("bad"),
    }
    (tmp_path / "config").write_text(json.dumps({"models": models}))
    (tmp_path / "cases").write_text(
        "cases: [{name: sum, request: {input: 2+2}, expect: ['{{ text == \"4\" }}']}]"
    )
    finished = evaluate(
        tmp_path / "cases", "--config", tmp_path / "config", "--model", "good", "--model", "bad"
    )
    good, bad = (line.split()[:7] for line in finished.stdout.splitlines()[1:3])
    assert good == ["good", "auto", "3", "100%", "1.0", "15", "$0.0015"]
    assert (bad[3], bad[6], finished.returncode) == ("0%", "-", 0)


def test_each_run_of_a_case_with_memory_has_a_session_of_its_own(world, tmp_path):
    world.always = lambda seen: says({"facts": []} if "long-term memory" in seen.text else "Hello.")
    (tmp_path / "config").write_text(json.dumps({"models": {"one": world.model("one")}}))
    (tmp_path / "cases").write_text(
        "cases: [{name: hi, request: {input: Hi., session: chat, memory: true}}]"
    )
    finished = evaluate(tmp_path / "cases", "--config", tmp_path / "config", "--min-pass-rate", 1)
    assert finished.returncode == 0, finished.stderr
    turns = [seen.body["messages"] for seen in world.requests if "long-term" not in seen.text]
    assert list(map(len, turns)) == [1, 1, 1]


def test_a_bad_case_is_named_before_anything_starts(tmp_path):
    (tmp_path / "cases").write_text(
        "cases: [{name: a, request: {input: x}, expect: ['{{ txet }}']}]"
    )
    assert "cases[0].expect[0]: 'txet' is undefined" in evaluate(tmp_path / "cases").stderr


def test_a_recorded_run_compares_two_revisions_and_calls_nothing(api, world, server, tmp_path):
    def reply(seen):
        messages = seen.body["messages"]
        amount = 900 if messages[0]["content"] == "GENEROUS" else 40
        script = [("track", {"key": "A7"}), ("ask_user", {"question": "Which card?"})]
        script += [("locate", {}), ("refund", {"amount": amount})]
        turn = sum(message["role"] == "tool" for message in messages)
        return calls(script[turn]) if "A7" in seen.text and turn < 4 else says("Done.")

    world.always = reply
    track = world.action("track", {"key": {}}, effect="read")
    api.put("/v1/actions/track", json=track).raise_for_status()
    actions = ["track", "ask_user", "locate", "refund", "charge"]
    hook = {"url": f"{world.url}/act/hook", "events": ["execution.failed"]}
    for system in ("CAREFUL", "GENEROUS"):
        agent = {"system": system, "actions": actions, "webhook": hook}
        api.put("/v1/agents/clerk", json=agent).raise_for_status()
    api.run(agent="clerk@1", input="Hello {{ 1 + 1 }}: \u2028no", session="s")
    id = api.run(agent="clerk@1", input="Refund A7.", session="s", info={"n": "007"})["id"]
    for value in ("Visa", {"city": "Oslo"}):
        api.decide(id, "answer", value=value)
        api.settle(id)
    with api.with_key("approve", "read", roles=["finance"]) as finance:
        finance.decide(id, arguments={"amount": 35})
    api.finish(id)
    recorded = world.requests[-1].body["messages"]

    cases, env = tmp_path / "cases.yaml", {"PERDURE_URL": server.url, "PERDURE_API_KEY": KEY}
    cases.write_text("# Ours.\ncases: [{name: hello, request: {input: Hello.}, responses: []}]\n")
    for status in (0, 2):  # its name is taken the second time
        saving = CliRunner().invoke(app, ["executions", "save-case", id, str(cases)], env=env)
        assert saving.exit_code == status, saving.output
    assert cases.read_text().startswith("# Ours.")
    assert read_cases(cases)[1].expect_calls == {"charge": [], "refund": [{"amount": 40}]}

    world.acted.clear()
    world.requests.clear()
    compared = ["--agent", "clerk@1", "--agent", "clerk@2", "--runs", 1, "--no-worse", "--json"]
    config = server.home / "perdure.json"
    finished = evaluate(cases, "--config", config, "--stored", *compared, **env)
    assert finished.stdout, finished.stderr
    report = json.loads(finished.stdout)
    assert [run["failure"] for run in report["runs"]] == [
        *[None] * 3,
        'its calls of refund were [{"amount":900}], not [{"amount":40}]',
    ]
    assert report["regressions"] == [f"{id}: clerk@2 passed 0 of 1, and clerk@1 passed 1 of 1."]
    assert (finished.returncode, dict(world.acted)) == (1, {})
    replayed = world.requests[6].body["messages"]
    assert [m["content"] for m in replayed[:-1]] == [m["content"] for m in recorded[:-1]]


def test_a_call_without_a_response_fails_its_run_and_is_not_made(world, tmp_path):
    world.script(calls(("charge", {"amount": 1})), says("Sorry."))
    (tmp_path / "config").write_text(json.dumps(world.config()))
    case = {"name": "a", "request": {"input": "x", "actions": ["charge"]}, "responses": []}
    (tmp_path / "cases").write_text(json.dumps({"cases": [case]}))
    finished = evaluate(tmp_path / "cases", "--config", tmp_path / "config", "--runs", 1)
    assert "it called charge, and the case has no response" in finished.stderr
    assert not world.acted
