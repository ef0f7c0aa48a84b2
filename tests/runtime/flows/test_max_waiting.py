import random

import pytest

from perdure.core import codec
from perdure.runtime.flows.definition import Flow
from perdure.runtime.flows.index import FlowIndex
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.machine.reducer import apply_input, has_ready_steps
from perdure.runtime.flows.snapshot import Done, Signalled, Snapshot, Start, Tick, read_snapshot
from perdure.runtime.models.budget import Limits
from tests.rig.flows import APPROVAL, charge, flow, lookup

WAITS = {
    "approval": APPROVAL,
    "sleep": {"sleep": 3600},
    "signal": {"wait": {"signal": "go", "timeout": 3600}},
    "sub-flow": {"flow": flow(APPROVAL)},
    "batch": {"batch": {"a": [APPROVAL], "b": [lookup("b")]}},
    "for_each": {"for_each": [1, 2, 3], "concurrency": 1, "max_waiting": 1, "steps": [APPROVAL]},
}


class Driven:
    """A machine that is stored and loaded after every input."""

    def __init__(self, step):
        self.program = FlowIndex(Flow.model_validate(flow(step)), {})
        self.now = Snapshot()
        self.apply(Start())

    def apply(self, input):
        machine = Machine(self.program, Limits(), None, True, self.now)
        apply_input(machine, input)
        while has_ready_steps(machine):
            apply_input(machine, Tick())
        self.now = read_snapshot(codec.loads(machine.snapshot.encode()))

    def effects(self, *kinds):
        return [name for name, effect in self.now.effects.items() if effect.kind in kinds]

    def items(self, names):
        return {name.split("/")[4] for name in names if name.count("/") > 3}


@pytest.mark.parametrize("wait", WAITS)
def test_waiting_items_give_up_their_places_and_queue_for_them_again(wait):
    each = {"for_each": list(range(12)), "concurrency": 2, "max_waiting": 5}
    driven = Driven(each | {"steps": [lookup("a"), WAITS[wait], charge(1)]})
    while actions := driven.effects("action"):
        driven.apply(Done(actions[0]))
    assert len(driven.items(driven.now.branches)) == 7
    chance = random.Random(wait)
    while driven.now.branches:
        waits = [Done(name, {"answer": 1}) for name in driven.effects("ask", "sleep")]
        waits += [Signalled("go", 1)] * bool(driven.now.listeners)
        driven.apply(chance.choice(waits * 5 + [Done(n) for n in driven.effects("action")]))
        assert len(driven.items(driven.effects("action"))) <= 2
        assert len(driven.items(driven.now.branches)) <= 7
    assert driven.now.fault is None


def test_by_default_a_waiting_item_keeps_its_place():
    driven = Driven({"for_each": list(range(12)), "concurrency": 2, "steps": [APPROVAL]})
    assert len(driven.effects("ask")) == 2


def test_an_action_that_waits_for_approval_gives_up_its_place(api, world):
    refund = {"if": "{{ item < 3 }}", "then": [{"action": "refund", "arguments": {"amount": 1}}]}
    each = {"for_each": list(range(6)), "concurrency": 1, "max_waiting": 3}
    execution = api.run(flow=flow(each | {"steps": [refund, charge("{{ item }}")]}))
    assert [seen.body["amount"] for seen in world.acted["charge"]] == [3, 4, 5]
    for wait in execution["waiting_on"]:
        api.send_json(f"/v1/inbox/{wait['inbox_id']}/approve")
    assert api.finish(execution["id"])["status"] == "completed"
    assert len(world.acted["charge"]) == 6
