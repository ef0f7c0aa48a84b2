"""The short form of `make chaos`, and proof that its checker can fail."""

import asyncio
import re
from copy import deepcopy
from dataclasses import replace

import pytest

from chaos import checker, faults, trial
from chaos.fleet import running_fleet
from tests.rig.hosting import DEPLOY

SHORT = trial.Trial(seed=1, executions=75, faults=faults.BASIC, per_second=15, seconds=240)


@pytest.fixture(scope="module")
def fleet():
    with running_fleet(lease=2) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def result(fleet):
    return asyncio.run(trial.run(SHORT, fleet))


def test_the_promises_hold_through_every_kind_of_fault(fleet, result):
    assert checker.violations(result.evidence) == {}
    assert sorted(result.faults) == sorted(faults.BASIC)
    assert len(result.measured.takeovers) >= 2
    assert fleet.complaints() == []


def test_the_autoscaler_finds_its_metrics(fleet):
    wanted = re.findall("valueLocation: (.*)", (DEPLOY / "kubernetes/autoscaling.yaml").read_text())
    served = fleet.apis[0].api.get("/metrics").text
    assert [f"\n{series} " in served for series in wanted] == [True, True]


def order_of(seen, kind, **traits):
    return next(
        order
        for order in seen.orders
        if order.kind == kind and not order.decisions and traits.items() <= vars(order).items()
    )


def stored(seen, order):
    return next(execution for execution in seen.stored if execution["id"] == order.id)


def leave_one_running(seen):
    stored(seen, order_of(seen, "text"))["status"] = "running"


def create_one_twice(seen):
    seen.stored.append(seen.stored[0] | {"id": "ex_twin"})


def repeat_a_write(seen):
    seen.writes.append(seen.writes[0])


def lose_a_write(seen):
    number = order_of(seen, "action").number
    seen.writes = [write for write in seen.writes if write.number != number]


def lose_a_delegates_write(seen):
    number = order_of(seen, "delegate").number
    seen.writes = [write for write in seen.writes if write.number != number]


def leave_a_charge_standing(seen):
    number = order_of(seen, "workflow", will_approve=False).number
    seen.writes = [w for w in seen.writes if (w.action, w.number) != ("reverse", number)]


def undo_oldest_first(seen):
    number = order_of(seen, "workflow", will_approve=False).number
    next(w for w in seen.writes if (w.action, w.number) == ("reverse", number)).at += 3600


def undo_what_completed(seen):
    number = order_of(seen, "workflow", will_approve=True).number
    seen.writes.append(replace(seen.writes[0], action="reverse", number=number))


def refund_what_was_denied(seen):
    number = order_of(seen, "approval", will_approve=False).number
    seen.writes.append(replace(seen.writes[0], action="refund", number=number))


def pay_before_the_approval(seen):
    order_of(seen, "flow", will_approve=True).approved_at += 3600


def skip_an_event(seen):
    order = order_of(seen, "text")
    del order.events[1], seen.logs[order.id][1]


def rewrite_what_was_shown(seen):
    seen.logs[order_of(seen, "text").id][1]["at"] = "later"


def withdraw_nothing(seen):
    order = order_of(seen, "action")
    for event in (*order.events, *seen.logs[order.id]):
        event["type"] = event["type"].replace("stream.reset", "unheard")


def forget_a_turn(seen):
    next(question for question in seen.questions if question.history).history.pop()


def answer_with_500(seen):
    seen.errors.append("POST /v1/executions: 500")


@pytest.mark.parametrize(
    ("forge", "check"),
    [
        (leave_one_running, "endings"),
        (create_one_twice, "endings"),
        (repeat_a_write, "repeats"),
        (lose_a_write, "omissions"),
        (lose_a_delegates_write, "omissions"),
        (leave_a_charge_standing, "undos"),
        (undo_oldest_first, "undos"),
        (undo_what_completed, "undos"),
        (refund_what_was_denied, "approvals"),
        (pay_before_the_approval, "approvals"),
        (skip_an_event, "gaps"),
        (rewrite_what_was_shown, "gaps"),
        (withdraw_nothing, "answers"),
        (forget_a_turn, "sessions"),
        (answer_with_500, "errors"),
    ],
)
def test_each_check_finds_its_breach(result, forge, check):
    forge(seen := deepcopy(result.evidence))
    assert list(checker.violations(seen)) == [check]


def test_without_the_fence_a_write_runs_twice(fleet, result):
    """Last, because it spoils the fleet. Of two workers, one is frozen and one takes over."""
    for worker in fleet.workers.values():
        worker.kill()
    fleet.workers.popitem()
    for worker in fleet.workers.values():
        worker.program = trial.UNFENCED
        worker.launch()
    for worker in fleet.workers.values():
        worker.await_ready()
    freeze = replace(SHORT, seed=2, executions=1, faults=["freeze_worker"])
    found = checker.violations(asyncio.run(trial.run(freeze, fleet)).evidence)
    assert found["repeats"] == ["#1: charge was received 2 times"]
