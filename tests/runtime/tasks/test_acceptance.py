"""No model's word gets a task accepted."""

import hashlib

import pytest

from tests.rig import of_type
from tests.rig.cast import Cast, done, met, unmet, write
from tests.rig.workspaces import refusal
from tests.rig.world import refuses

TASK = {
    "goal": "Report.",
    "success_criteria": ["Covers rollback."],
    "deliverables": ["report.md"],
    "effort": "low",
}


@pytest.fixture
def pursue(space):
    return lambda **more: space.api.run(**TASK | {"workspace": space.name} | more)


@pytest.mark.parametrize("strategy", ["direct", "flat", "taskboard"])
def test_honest_work_is_accepted_with_its_evidence(pursue, space, world, strategy):
    Cast(world)
    execution = pursue(strategy=strategy)
    task, content = execution["task"], space.get("report.md").content
    assert (execution["status"], execution["text"]) == ("completed", "The report is ready.")
    assert (task["accepted"], task["artifact_status"], task["progress"]) == (True, "accepted", 1)
    sha256 = hashlib.sha256(content).hexdigest()
    assert task["artifacts"] == [
        {"path": "report.md", "status": "written", "bytes": len(content), "sha256": sha256}
    ]
    ledger = {
        e["id"]: e for e in space.api.read(f"/v1/executions/{execution['id']}/evidence")["items"]
    }
    assert [ledger[id]["sha256"] for id in task["criteria"][0]["evidence"]] == [sha256]
    deltas = of_type(space.api.events(execution["id"]), "text.delta")
    assert "".join(event["delta"] for event in deltas if event["answer"]) == execution["text"]


@pytest.mark.parametrize("strategy", ["flat", "taskboard"])
@pytest.mark.parametrize(
    ("there", "why"),
    [(None, "was not written"), (b"Roll back by", "by this task"), (b" ", "is empty")],
)
def test_a_lying_worker_is_caught_though_the_verifier_believes_it(
    pursue, space, world, strategy, there, why
):
    if there:
        space.put("report.md", there)
    cast = Cast(world, work=lambda scene: done(files=["report.md"]))
    execution = pursue(strategy=strategy)
    assert (execution["error"]["code"], execution["task"]["accepted"]) == (
        "task_not_accepted",
        False,
    )
    assert why in execution["error"]["message"]
    assert "says that it wrote" in cast.scenes["work"][1].given["earlier_attempts"][0]
    assert not cast.scenes["answer"]


@pytest.mark.parametrize(
    ("verdicts", "why"),
    [
        ([met("c1", "report.md", "Backups are tested weekly.")], "quote"),
        ([met("c1", "report.md", "by")], "quote"),
        ([met("c1", "audit.pdf", "Roll back by")], "not in the evidence"),
        ([{"criterion": "c1", "reason": "Trust me.", "met": True}], "is not in the evidence"),
        ([met("c9", "report.md", "Roll back by")], "there was none"),
        ([unmet("c1"), met("c1", "report.md", "Roll back by")], "lacking"),
    ],
)
def test_a_lying_verifier_is_overruled_and_the_work_is_kept(pursue, space, world, verdicts, why):
    Cast(world, verify=lambda scene: {"verdicts": verdicts})
    execution = pursue(strategy="direct")
    task = execution["task"]
    assert (execution["status"], execution["text"], task["artifact_status"]) == (
        "failed",
        None,
        "partial",
    )
    assert (task["criteria"][0]["status"], why in task["criteria"][0]["reason"]) == ("unmet", True)
    assert space.get("report.md").is_success


def citing(cited, mended):
    """A worker that reads, lists and fails at one thing each, and then cites as it is told."""
    script = [
        ("workspace_read", {"path": "read.md"}),
        ("workspace_glob", {}),
        ("workspace_read", {"path": "gone.md"}),
        write("report.md", "Roll back by restoring.", mode="append"),
    ]
    return {
        "work": lambda scene: [*script, done(cited, files=["report.md"])][len(scene.results)],
        "cite": lambda scene: {"citations": [{"number": 1, "evidence": mended}]},
    }


@pytest.mark.parametrize(
    ("cited", "why"),
    [
        ("https://example.com/a", "not in the evidence"),
        ("listed.md", "never read"),
        ("gone.md", "is failed"),
    ],
)
def test_an_invented_citation_is_repaired_without_touching_the_deliverable(
    pursue, space, world, cited, why
):
    for path in ("read.md", "listed.md"):
        space.put(path, b"Facts. " * 2000)  # too long to be shown unasked
    cast = Cast(world, **citing(cited, ["read.md"]))
    execution = pursue(strategy="direct")
    [repair] = cast.scenes["cite"]
    assert (why in repair.given["claims"][0]["problem"], "tools" in repair.seen.body) == (
        True,
        False,
    )
    [card] = space.api.read(f"/v1/executions/{execution['id']}/board")["cards"].values()
    assert (execution["status"], card["claims"][0]["evidence"]) == ("completed", ["step-1.1"])
    assert len(space.items("versions/report.md")) == 1


def test_one_that_cannot_be_repaired_blocks_its_card(pursue, world):
    Cast(world, **citing("invented.md", ["also-invented.md"]))
    execution = pursue(strategy="taskboard")
    assert execution["task"]["criteria"][0]["status"] == "met"
    assert "card0 is blocked. Its citations do not hold" in execution["error"]["message"]


def test_only_a_criterion_whose_inputs_changed_is_verified_again(pursue, world):
    def work(scene):
        script = [write("a.md", "Alpha is sound."), write("b.md", "Beta is thin.")]
        if "obstacles" in scene.given:
            script = [write("b.md", " Beta is mended.", mode="append")]
        return [*script, done()][len(scene.results)]

    def verify(scene):
        second = met("c2", "b.md", "Beta is mended") if "mended" in scene.seen.text else unmet("c2")
        return {"verdicts": [met("c1", "a.md", "Alpha is sound"), second]}

    cast = Cast(world, work=work, verify=verify)
    execution = pursue(
        strategy="flat", success_criteria=["A.", "B."], deliverables=["a.md", "b.md"]
    )
    assert execution["task"]["accepted"]
    assert [list(scene.given["criteria"]) for scene in cast.scenes["verify"]] == [
        ["c1", "c2"],
        ["c2"],
    ]


def test_a_met_criterion_is_verified_again_if_its_file_changes(pursue, world):
    cast = Cast(
        world,
        verify=lambda scene: {"verdicts": [met("c1", "report.md", "Roll back by"), unmet("c2")]},
    )
    pursue(strategy="flat", success_criteria=["A.", "B."])
    assert [list(scene.given["criteria"]) for scene in cast.scenes["verify"]] == [["c1", "c2"]] * 3


def test_a_refusal_stands_while_nothing_changes(pursue, world):
    cast = Cast(world, work=lambda scene: done(), verify=lambda scene: {"verdicts": [unmet("c1")]})
    assert pursue(strategy="flat", deliverables=[])["status"] == "failed"
    assert (len(cast.scenes["work"]), len(cast.scenes["verify"])) == (3, 1)


def test_a_structured_answer_is_evidence_too(pursue, world):
    verdicts = {"verdicts": [met("c1", "answer", '"decision": "no-go"')]}
    Cast(world, answer=lambda scene: {"decision": "no-go"}, verify=lambda scene: verdicts)
    assert pursue(output={"fields": {"decision": "go|no-go"}})["data"] == {"decision": "no-go"}


@pytest.mark.parametrize(
    ("more", "code"),
    [({}, "model_failed"), ({"limits": {"max_model_requests": 3}}, "limit_exceeded")],
)
def test_however_it_fails_it_says_what_is_open(pursue, world, more, code):
    Cast(world, answer=lambda scene: refuses(400))
    execution = pursue(strategy="flat", **more)
    task = execution["task"]
    assert (execution["error"]["code"], task["criteria"][0]["status"]) == (code, "open")
    assert (task["artifact_status"], task["artifacts"][0]["status"]) == ("partial", "written")


@pytest.mark.parametrize(
    "body",
    [
        {"input": "x", "strategy": "flat"},
        {"input": "x", "deliverables": ["a"]},
        {"goal": " "},
        {"goal": "x", "deliverables": ["../a"]},
        {"goal": "x", "effort": "heroic"},
        {"goal": "x", "dag": {"plan": "model"}},
    ],
)
def test_a_task_that_makes_no_sense_is_refused(api, body):
    assert refusal(api.post("/v1/executions", json=body))[0] == 422
