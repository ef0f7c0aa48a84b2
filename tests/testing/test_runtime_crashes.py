"""The runtime's own workflows, delegates and tasks, each crashed at every commit."""

import json
import re

import pytest

from perdure.testing import Harness, call
from tests.rig.flows import flow
from tests.runtime.workflows import samples

AGENTS = {
    "clerk": {"actions": ["charge"]},
    "billing": {"actions": ["charge"]},
    "front": {"delegates": ["clerk"], "handoffs": ["billing"]},
}


@pytest.fixture
def harness(world):
    harness = Harness(world.config() | {"agents": AGENTS}, plugins=[samples.plugin])
    for name in ("charge", "credit", "upsert", "lookup"):
        harness.stub(name, lambda **arguments: {"with": arguments})
    return harness


def approve_all(run):
    while run.pending:
        run.approve(min(run.pending, key=lambda item: (item.prompt or "", item.step)))


def concurrent(harness):
    run = harness.start(workflow="concurrent")
    approve_all(run)
    assert run.data == [1, 2, 3, 4]


def timing_out(harness):
    run = harness.start(workflow="impatient")
    harness.skip(2)
    assert (run.data, run.pending) == ("gave up", [])


def undoing_after_a_denial(harness):
    run = harness.start(workflow="pay_all", input=[1, 100, 2])
    run.deny()
    assert [arguments for _, arguments in run.writes[2:]] == [{"key": "undo 2"}, {"key": "undo 1"}]


def undoing_after_a_cancel(harness):
    run = harness.start(workflow="pay_all", input=[1, 0])
    run.cancel()
    assert (run.status, len(run.writes)) == ("cancelled", 4)


def items_that_give_up_their_slots(harness):
    run = harness.start(workflow="refund_all", input=[200, 300, 1, 2])
    assert len(run.writes) == 2
    approve_all(run)
    assert run.data == 4


def continuing_as_new(harness):
    run = harness.start(workflow="endless", input=[])
    for item in "abc":
        run.signal("item", item)
    assert run.data[0] == ["a", "b", "c"]


def asking(harness):
    harness.script(["Ann"], "Noted.")
    run = harness.start(workflow="asking")
    run.answer({"total": 3})
    assert (run.text, run.files) == ("Noted.", {"total.txt": b"3"})


def a_handler_that_takes_ctx(harness):
    harness.script("Fine.")
    steps = [{"set": {"count": 1}}, {"id": "r", "call": "review"}]
    run = harness.start(flow=flow(*steps, result="{{ steps.r }}"), input="A draft.")
    run.approve()
    assert run.data == ["Fine.", True, 2]


def delegating_and_handing_off(harness):
    harness.script(call("clerk", input="Charge."), call("charge", amount=1), "Charged.")
    harness.script(call("transfer_to_billing"), call("charge", amount=2), "Done.")
    run = harness.start(agent="front", input="Go.")
    assert (run.text, run.answered_by, len(run.writes)) == ("Done.", "billing", 2)


def play_task(request):
    if "Do not do the work" in request.text:
        step = {"objective": "Write it."}
        return step if "next step" in request.text else {"cards": [step | {"id": "card"}]}
    if "Judge whether each" in request.text:
        criteria = json.loads(re.search(r"\[INPUT\]\n(.*)", request.text)[1])["criteria"]
        met = {"reason": "So.", "met": True, "evidence": ["plan.md"], "quote": "Roll back"}
        return {"verdicts": [met | {"criterion": id} for id in criteria]}
    if "Do what `your_card` says" not in request.text:
        return "It is ready."
    if request.messages[-1].role != "tool":
        return call("workspace_write", path="plan.md", content="Roll back.", mode="append")
    return {"status": "done", "summary": "Done.", "files": ["plan.md"], "claims": []}


def a_task(harness):
    harness.script(play_task)
    run = harness.start(goal="Write a plan.", actions=["workspace_write"], strategy="taskboard")
    assert (run.status, run.files) == ("completed", {"plan.md": b"Roll back."}), run


def a_loop_of_two_rounds(harness):
    def play(request):
        if "Judge whether each" in request.text:
            is_met = "Roll back" in request.text
            verdict = {"criterion": "c1", "reason": "So.", "met": is_met, "quote": "Roll back"}
            return {"verdicts": [verdict]}
        if len(request.messages) == 1:
            return call("update_checklist", items=[{"text": "Write", "done": False}])
        content = "Roll back." if "NOT ACCEPTED" in request.messages[-1].text else "Little."
        write = [{"path": "plan.md", "content": content}]
        return {"status": "done", "summary": "Done.", "write": write}

    harness.script(play)
    run = harness.start(goal="Write a plan.", actions=["workspace_read"])
    assert (run.status, run.files) == ("completed", {"plan.md": b"Roll back."}), run


@pytest.mark.parametrize(
    "scenario",
    [
        concurrent,
        timing_out,
        undoing_after_a_denial,
        undoing_after_a_cancel,
        items_that_give_up_their_slots,
        continuing_as_new,
        asking,
        a_handler_that_takes_ctx,
        delegating_and_handing_off,
        a_task,
        a_loop_of_two_rounds,
    ],
)
def test_no_crash_changes_the_result_or_the_writes(harness, scenario):
    assert harness.check_crashes(scenario) > 3
