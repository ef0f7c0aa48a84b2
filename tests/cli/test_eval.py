"""`perdure eval`, on the tasks in examples/."""

import json
import subprocess
import sys

import pytest

from tests.rig import ROOT
from tests.rig.cast import Cast, done, met, write
from tests.rig.processes import environment
from tests.rig.world import says

EXAMPLES = ROOT / "examples" / "tasks"
ROLES = {
    "report.md": (
        "clients.csv",
        {"executive_summary": "S", "top_risks": [], "recommended_plan": "P"},
    ),
    "answers.md": ("policies/backups.md", {"final_file": "answers.md", "summary": "S"}),
    None: ("bugs.csv", {"decision": "no-go", "blocking_risks": ["412"], "followups": []}),
}


def evaluate(*arguments, **env):
    command = [sys.executable, "-m", "perdure", "eval", *map(str, arguments)]
    return subprocess.run(command, env=environment(**env), capture_output=True, text=True)


def test_the_examples_run_and_only_a_result_that_holds_passes(world):
    def role(scene):
        path = scene.given.get("deliverables", [None])[0]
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
    arguments = [
        EXAMPLES / "cases.yaml",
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
    flat, board = report["summary"]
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
    assert finished.returncode == 1
    assert "blocks the release" in cast.scenes["work"][-1].seen.text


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
