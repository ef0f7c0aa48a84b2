"""Exports, and `perdure replay` on them. The replays run in this process, which has no database."""

import json
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from perdure.cli.main import app
from perdure.core.expressions import evaluation
from perdure.runtime.tasks import verifier
from tests.rig import ROOT
from tests.rig.cast import Cast, done, write
from tests.rig.flows import APPROVAL, charge, flow, keep, lookup, note, on
from tests.rig.processes import KEY
from tests.rig.workspaces import refusal
from tests.rig.world import answers, calls, refuses, says

CHARGE = ("charge", {"amount": 1})
EVEN = {"fields": {"n": "int"}, "validators": ["is_even"]}
TASK = {"goal": "Report.", "deliverables": ["report.md"], "effort": "low", "strategy": "taskboard"}
STORED = Path(__file__).parent / "export-1.json"


def configure(config, world):
    marked = ["arguments.card", "arguments.cvc", "result.token"]
    config["actions"]["bill"] = world.action("bill", {}, redact=marked)
    config["actions"]["judge"] = world.action("judge", {"data": {}}, effect="read")
    config["plugins"] = ["tests.rig.plugin"]
    return {"PYTHONPATH": ROOT}


@pytest.fixture
def perdure(server, api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def perdure(line, status=0):
        env = {"PERDURE_URL": server.url, "PERDURE_API_KEY": KEY}
        result = CliRunner().invoke(app, shlex.split(line), env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    return perdure


@pytest.fixture
def replay(perdure, world):
    """Return the differences, by step and aspect."""

    def replay(id, options="--plugin tests.rig.plugin", *, status=0, redact="none"):
        Path(file := f"{id}.json").unlink(missing_ok=True)
        perdure(f"export {id} -o {file} --redact {redact}")
        before = len(world.requests), sum(map(len, world.acted.values()))
        report = perdure(f"replay {file} --json {options}", status)
        assert before == (len(world.requests), sum(map(len, world.acted.values())))
        replay.steps = report["steps"]
        return {
            (d["step"], d["aspect"]): (d["recorded"], d["replayed"]) for d in report["differences"]
        }

    return replay


def plugin_where(tmp_path, name, test):
    (tmp_path / f"{name}.py").write_text(
        "from perdure.plugins import Plugin\nplugin = Plugin()\n"
        f"@plugin.validator()\ndef is_even(data):\n    return {test} or 'no\\x1b[2J'\n"
    )
    return f"--plugin {name}"


def test_a_changed_validator_is_reported(api, world, perdure, replay, tmp_path):
    world.script(calls(CHARGE), says({"n": 1}), says({"n": 2}))
    id = api.run(input="x", actions=["charge"], output=EVEN)["id"]
    assert (replay(id), replay.steps) == ({}, 4)
    laxer = replay(id, plugin_where(tmp_path, "laxer", "True"), status=1)
    assert list(laxer) == [
        ("turn/2/verdict/1", "verdict"),
        (None, "outcome"),
        ("turn/2/reply/2", "unused"),
    ]
    assert [side["data"] for side in laxer[None, "outcome"]] == [{"n": 2}, {"n": 1}]
    stricter = plugin_where(tmp_path, "stricter", "False")
    assert ("turn/2/reply/3", "new") in replay(id, stricter, status=1)
    shown = perdure(f"replay {id}.json {stricter}", 1)
    assert ("\x1b" in shown, r"no\u001b[2J" in shown) == (False, True)
    assert "needs the validator 'is_even'" in perdure(f"replay {id}.json", 2)


def test_a_change_in_how_flows_run_is_reported(api, world, replay, monkeypatch):
    world.script(calls(("lookup", {"key": "b"})), says({"keys": ["c", "d"]}))
    ask = {
        "id": "ask",
        "agent": {"input": "x", "actions": ["lookup"], "output": {"fields": {"keys": ["str"]}}},
    }
    steps = [
        ask,
        APPROVAL,
        charge("{{ input * 2 }}", id="pay"),
        {"sleep": 0.01},
        {"wait": {"signal": "go"}},
    ]
    each = on({"field": "ask.keys[*]"}, lookup("{{ value }}"), note())
    id = api.run(input=2, flow=flow(*steps, keep("n", "{{ input * 2 }}"), also=[each]))["id"]
    assert replay(id) == {}
    api.signal(id, "go")
    api.decide(id)
    assert api.finish(id)["data"]["n"] == 4
    assert (replay(id), replay.steps) == ({}, 6)
    step = api.records(id)[-1]["step"]
    evaluate = evaluation.evaluate
    monkeypatch.setattr(
        evaluation, "evaluate", lambda text, names: evaluate(text.replace("* 2", "* 3"), names)
    )
    found = replay(id, status=1)
    assert [side["arguments"] for side in found[step, "call"]] == [{"amount": 4}, {"amount": 6}]
    assert [side["data"]["n"] for side in found[None, "outcome"]] == [4, 6]


def test_a_change_in_how_tasks_are_judged_is_reported(api, world, replay, monkeypatch):
    def work(scene):
        card = scene.given["your_card"]
        line = (
            write("report.md", "Roll back by restoring.")
            if card == "last"
            else ("lookup", {"key": card})
        )
        return done() if scene.results else line

    cards = [
        {"id": id, "objective": id, "depends_on": ["a", "b"] * (id == "last")}
        for id in ("a", "b", "last")
    ]
    Cast(world, plan=lambda scene: {"cards": cards}, work=work)
    execution = api.run(**TASK, actions=["lookup"])
    assert execution["task"]["accepted"]
    assert (replay(execution["id"]), replay.steps) == ({}, len(world.requests) + 3)
    monkeypatch.setattr(verifier, "find_obstacles", lambda *_: ["A new rule."])
    found = replay(execution["id"], status=1)
    assert [now["obstacles"] for (_, aspect), (_, now) in found.items() if aspect == "board"] == [
        ["A new rule."]
    ]


def test_however_it_ended_an_unchanged_execution_has_no_differences(api, world, replay):
    world.script(calls(CHARGE), refuses(400), says("prose"), calls(("refund", {"amount": 1})))
    world.script(says("Hello."), says("Again."), refuses(400), says("ok"))
    world.results["lookup"].append(answers({}, 400))
    executions = [
        api.run(input="x", actions=["charge"]),
        api.run(input="x", output={"fields": {"n": "int"}, "max_retries": 0}),
        api.run(input="x", actions=["refund"]),
        api.run(input="x", session="replayed"),
        api.run(input="y", session="replayed", retrieve=True),
        api.run(dag={"tasks": [lookup("a", id="a"), {"id": "b", "sleep": 60}]}),
        failed := api.run(flow=flow(charge(1), {"agent": {"input": "x"}})),
        api.send_json(f"/v1/executions/{failed['id']}/retry?wait=60"),
    ]
    Cast(world, verify=lambda scene: refuses(400))
    executions.append(api.run(**TASK))
    assert {each["status"] for each in executions} == {"failed", "waiting", "completed"}
    assert [replay(each["id"]) for each in executions] == [{}] * len(executions)


def test_redaction_hides_what_is_marked_or_all_content(api, world, replay, perdure):
    world.results["bill"].append(answers({"token": "tok-secret", "ok": "receipt-1"}))
    world.script(
        calls(("bill", {"card": "4111-1111", "cvc": "x7z"})),
        says("Paid 4111-1111, tok-secret.", size=3, pause=0.01),
    )
    id = api.run(input="Use 4111-1111, please.", actions=["bill"], metadata={"who": "Ada"})["id"]
    secrets, content = ["4111", "x7z", "tok-s", "cret"], ["receipt-1", "please", "Paid", "Ada"]

    def found(redact):
        text = api.get(f"/v1/executions/{id}/export", params={"redact": redact}).text
        return [word for word in secrets + content if word in text.replace(id, "")]

    assert (found("none"), found("marked"), found("content")) == (secrets + content, content, [])
    with api.with_key("read") as reader:
        assert refusal(reader.get(f"/v1/executions/{id}/export")) == (403, "missing_scope")
        assert reader.read(f"/v1/executions/{id}/export", redact="marked")["redaction"] == "marked"
    assert (replay(id, redact="marked"), replay.steps) == ({}, 3)
    perdure(f"export {id} -o bare.json --redact content")
    assert "nothing to replay" in perdure("replay bare.json", 2)
    assert "File exists" in perdure(f"export {id} -o bare.json", 1)
    assert {e["action"] for e in api.read("/v1/audit", subject=id)["items"]} == {
        "execution.exported"
    }


def test_text_comes_through_an_export_whole_and_never_raw(api, world, perdure):
    hostile = "a\x00\x1b[2J\x9b\u202e\ud800b"
    world.script(says("ok"))
    printed = perdure(f"export {api.run(input=hostile)['id']}")
    assert json.loads(printed)["plan"]["request"]["input"] == hostile
    assert printed.isascii()


def test_an_export_of_the_first_version_still_replays(perdure):
    report = perdure(f"replay {STORED} --json")
    assert (report["steps"], report["differences"]) == (2, [])


def test_a_plan_that_the_first_version_let_fail_still_replays_as_it_ran(perdure):
    report = perdure(f"replay {STORED.with_name('export-1-planned.json')} --json")
    assert (report["steps"], report["differences"]) == (2, [])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-30], "not valid JSON"),
        (lambda text: "[]", "not an export"),
        (lambda text: text.replace('"version": 1', '"version": 2', 1), "version is 2"),
        (lambda text: text.replace('"journal"', '"journey"'), "journal: Field required"),
        (lambda text: text.replace('"kind": "start"', '"kind": "stop"'), "damaged"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(perdure, damage, cause):
    Path("bad.json").write_text(damage(STORED.read_text()))
    assert cause in perdure("replay bad.json --json", 2)["error"]["message"]


def test_a_delegate_s_steps_are_replayed(api, world, perdure, replay, tmp_path):
    api.put("/v1/agents/counter", json={"actions": ["charge"], "output": EVEN})
    world.script(calls(("counter", {"input": "x"})), calls(CHARGE), says({"n": 1}), says({"n": 2}))
    world.script(says("Two."))
    id = api.run(input="x", delegates=["counter"])["id"]
    assert (replay(id), replay.steps) == ({}, 7)
    laxer = replay(id, plugin_where(tmp_path, "laxer_within", "True"), status=1)
    assert ("turn/1/call/1/@agent/turn/2/verdict/1", "verdict") in laxer
    assert laxer["turn/1/call/1", "result"] == ({"value": {"n": 2}}, {"value": {"n": 1}})
    assert "needs the validator 'is_even'" in perdure(f"replay {id}.json", 2)


def test_a_task_replays_as_a_delegate(api, world, replay):
    api.put("/v1/agents/reporter", json=TASK)
    cast = Cast(world)
    world.script(calls(("reporter", {"input": "x"})))
    world.always = lambda seen: says("Done.") if "EDITOR" in seen.text else cast.play(seen)
    id = api.run(system="EDITOR", input="x", delegates=["reporter"])["id"]
    assert "The report is ready." in world.requests[-1].text
    assert replay(id) == {}


def test_a_planned_answer_and_an_actions_verdicts_are_replayed(api, world, replay):
    world.script(says({"tasks": [{"id": "a", "agent": {}}]}), says({"n": 1}), says({"n": 2}))
    planned = api.run(input="x", dag={"plan": "model"}, output=EVEN)
    assert (planned["data"], replay(planned["id"])) == ({"n": 2}, {})
    world.script(says({"n": 1}), says({"n": 2}))
    world.results["judge"].extend([answers("Too small."), answers(True)])
    judged = api.run(input="x", output=EVEN | {"validators": [{"action": "judge"}]})
    assert (judged["data"], replay(judged["id"])) == ({"n": 2}, {})
