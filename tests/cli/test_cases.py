"""Recorded runs of every kind as cases, and the files that they are added to."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from perdure.cli.evaluation.case_file import add_case
from perdure.cli.evaluation.cases import EvalCase, read_cases
from perdure.cli.evaluation.checks import _can_pair, require_known_actions
from perdure.cli.main import app
from perdure.core.errors import Invalid, StartupError
from perdure.runtime.plan import Plan
from perdure.runtime.request import ExecutionSpec
from tests.cli.test_eval import evaluate
from tests.rig.flows import APPROVAL, charge, flow, on
from tests.rig.processes import KEY
from tests.rig.world import calls, refuses, says

WORKFLOW = """
from perdure.plugins import Plugin

plugin = Plugin()


@plugin.workflow()
async def collect(ctx, order: str):
    verdicts = [await ctx.approve(f"Step {n}?") for n in (1, 2)]
    if verdicts == [True, False]:
        await ctx.action("charge", amount=await ctx.signal("paid", int))
"""
HAND_WRITTEN = """# Ours.
cases:
  - name: "caf\xe9"   # the first
    request: {input: 2024-01-01T10:00:00Z}
"""
NEW = {"name": "new", "request": {"input": "x"}}


def reply(seen):
    tools = [tool["function"]["name"] for tool in seen.body.get("tools", ())]
    if "transfer_to_billing" in tools:
        return calls(("transfer_to_billing", {}))
    if seen.body["messages"][-1]["role"] == "user":
        if "Again." in seen.text and not seen.results:
            return says("Which charge?")
        return calls((tools[0], {"amount": 90}))
    return calls(("refund", {"amount": 40})) if "At most 40" in seen.results[-1] else says("Done.")


def test_every_kind_of_run_passes_as_its_own_case_and_calls_nothing(spawn, world, tmp_path):
    (tmp_path / "collecting.py").write_text(WORKFLOW)
    config = world.config() | {"plugins": ["collecting"]}
    config["agents"] = {
        "clerk": {"actions": ["refund"]},
        "billing": {"actions": ["charge"]},
        "front": {"handoffs": ["billing"]},
    }
    server = spawn(config, PYTHONPATH=tmp_path).start()
    api, cases = server.api, tmp_path / "cases.yaml"
    env = {"PERDURE_URL": server.url, "PERDURE_API_KEY": KEY}
    world.always = reply

    def save(id, name):
        command = ["executions", "save-case", id, str(cases), "--name", name]
        return CliRunner().invoke(app, command, env=env)

    def decide_in_turn(id, *decisions):
        for verb, body in decisions:
            api.decide(id, verb, **body)
            api.settle(id)

    denied = api.run(agent="clerk", input="Refund it.")["id"]
    assert "is waiting" in save(denied, "too early").output
    decide_in_turn(denied, ("deny", {"reason": "At most 40."}), ("approve", {}))
    workflow = api.run(workflow="collect", input="A7")["id"]
    decide_in_turn(workflow, ("approve", {}), ("deny", {}))
    api.signal(workflow, "paid", 12)
    listening = {"triggers": [on("paid", charge("{{ value }}"))], "close": "manual"}
    manual = api.run(flow=listening)["id"]
    for amount in (3, 4):
        api.signal(manual, "paid", amount)
    api.send_json(f"/v1/executions/{manual}/close")
    runs = {"denied": denied, "workflow": workflow, "manual": manual}
    assert {api.finish(id)["status"] for id in runs.values()} == {"completed"}
    for name, text in {"handoff": "Charge me.", "after the handoff": "Again."}.items():
        runs[name] = api.run(agent="front", input=text, session="s")["id"]
    assert [call["action"] for call in api.records(runs["after the handoff"])] == ["charge"]
    world.results["charge"].append(refuses(402))
    failed = api.run(flow=flow({"action": "refund", "arguments": {"amount": 1}}, charge(2)))["id"]
    decide_in_turn(failed, ("approve", {}))
    runs["retry"] = api.send_json(f"/v1/executions/{failed}/retry?wait=60")["id"]
    for name, id in runs.items():
        assert save(id, name).exit_code == 0
    assert "action: transfer_to" not in cases.read_text()
    for name, step in {"unsent": {"wait": {"signal": "paid"}}, "undecided": APPROVAL}.items():
        add_case(cases, {"name": name, "request": {"flow": flow(step)}})

    world.acted.clear()
    options = ["--config", server.home / "perdure.json", "--runs", 1, "--json"]
    finished = evaluate(cases, *options, PYTHONPATH=tmp_path)
    assert finished.stdout, finished.stderr
    failures = {run["case"]: run["failure"] for run in json.loads(finished.stdout)["runs"]}
    assert failures.pop("undecided").startswith("it waits for an answer to the approval at flow/")
    assert failures.pop("unsent") == "it waits for the signal paid, which the case does not send"
    assert (failures, dict(world.acted)) == (dict.fromkeys(runs), {})


def test_a_misspelt_action_is_refused_since_it_could_never_be_called():
    plan = Plan(request=ExecutionSpec(input="x", handoffs=["billing"]), actions={})
    forbidding = EvalCase(**NEW, expect_calls={"refund": [], "transfer_to_billing": []})
    require_known_actions(forbidding, plan, ["refund"])
    with pytest.raises(Invalid, match=r"refnud.*refund"):
        require_known_actions(EvalCase(**NEW, expect_calls={"refnud": []}), plan, ["refund"])


def test_deleting_every_response_does_not_bring_the_real_actions_back(tmp_path):
    (path := tmp_path / "cases").write_text(f"{HAND_WRITTEN}    responses:\n    approvals:\n")
    [case] = read_cases(path)
    assert (case.responses, case.approvals, EvalCase(**NEW).responses) == ([], {}, None)


def test_a_call_that_fits_two_expectations_goes_to_the_one_that_has_no_other():
    made = [{"order": "A7", "amount": 5}, {"order": "A7", "amount": 9}]
    assert _can_pair([{"order": "A7"}, {"amount": 5}], made)
    assert not _can_pair([{"amount": 5}, {"amount": 5}], made)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_stays_as_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "cases.yaml"
    path.write_text(HAND_WRITTEN, encoding=encoding, newline=newline)
    before = path.read_bytes()
    add_case(path, NEW)
    assert path.read_bytes().startswith(before)
    assert path.read_bytes().decode(encoding).count(newline) == 7
    assert [case.name for case in read_cases(path)] == ["caf\xe9", "new"]


@pytest.mark.parametrize("text", ["", "# Ours.", "cases:", "cases: []\n", '{"cases": []}'])
def test_a_file_without_cases_takes_its_first(tmp_path, text):
    (path := tmp_path / "cases").write_text(text)
    add_case(path, NEW)
    assert [case.name for case in read_cases(path)] == ["new"]
    assert path.read_text().startswith(text[:1])


@pytest.mark.parametrize(
    ("text", "case", "cause"),
    [
        ("models: {main: {}}", NEW, "models"),
        ("cases:\n\t- name: a", NEW, "line 2"),
        (HAND_WRITTEN, NEW | {"answers": ["," * 50_001]}, "use JSON"),
    ],
    ids=["another file", "broken", "too large"],
)
def test_a_file_that_cannot_take_a_case_is_left_alone(tmp_path, text, case, cause):
    (path := tmp_path / "cases.yaml").write_text(text)
    with pytest.raises(StartupError, match=cause):
        add_case(path, case)
    assert path.read_text() == text


@settings(max_examples=25)
@given(st.text())
@example("no")
@example("1e3")
@example("0o7")
@example("\x85")
@example("<<")
@example(" a\x85b\u2028 c\r\n\n\ufeff\0")
@example("two  spaces " * 30)
def test_any_text_comes_back_as_it_was(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("cases") / "cases.yaml"
    path.write_text(HAND_WRITTEN)
    add_case(path, NEW | {"answers": [{text: text}]})
    assert read_cases(path)[1].answers == [{text: text}]
    assert path.read_text().startswith(HAND_WRITTEN)
