"""`max_waiting`: an item that only waits gives up its slot in its `for_each`'s window.

When its wait is over, its next step is held until it has a slot again. Such items come before
new ones, so at most `concurrency + max_waiting` are ever open.
"""

from typing import NamedTuple

from perdure.runtime.flows.definition import ForEachStep
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.snapshot import FanOut, FlowBranch


class EnclosingItem(NamedTuple):
    """An item of a `for_each`, with the fan-out and the step that it belongs to."""

    branch: FlowBranch
    fan_out: FanOut
    step: ForEachStep


def count_slots_taken(fan_out: FanOut, max_waiting: int) -> int:
    return len(fan_out.running) - len(fan_out.held) - min(len(fan_out.waiting), max_waiting)


def find_enclosing_items(machine: Machine, branch: FlowBranch) -> list[EnclosingItem]:
    """Find the items that the branch is part of and that may give up a slot, innermost first."""
    if not machine.index.has_max_waiting:
        return []
    items = []
    for each in machine.lineage(branch, across_flows=True):
        parent = machine.snapshot.branches.get(each.parent or "")
        current = parent.current if parent else None
        if parent and current and current.phase == "running" and current.fan:
            step = machine.step(parent)
            if isinstance(step, ForEachStep) and step.max_waiting:
                items.append(EnclosingItem(each, current.fan, step))
    return items


def review_later(machine: Machine, branch: FlowBranch) -> None:
    """Note that the items around the branch may have nothing left to do but wait."""
    machine.to_review |= {item.branch.name: None for item in find_enclosing_items(machine, branch)}


def give_up_slot(machine: Machine, item: FlowBranch, fan_out: FanOut) -> None:
    """Count the item as waiting, if that is all it does."""
    if item.name not in fan_out.held and _only_waits(machine, item):
        fan_out.waiting[item.name] = None


def hold_step(machine: Machine, branch: FlowBranch) -> bool:
    """Take back the slots of the items around the branch. Tell whether it must queue for one."""
    for item, fan_out, step in reversed(find_enclosing_items(machine, branch)):
        if item.name in fan_out.waiting:
            del fan_out.waiting[item.name]
            if count_slots_taken(fan_out, step.max_waiting) > step.concurrency:
                fan_out.held[item.name] = []
        if item.name in fan_out.held:
            fan_out.held[item.name].append(branch.name)
            return True
    return False


def take_slots(machine: Machine, branch: FlowBranch) -> None:
    """Count the items around the branch as running, for a step that goes on and cannot be held."""
    for item in find_enclosing_items(machine, branch):
        item.fan_out.waiting.pop(item.branch.name, None)


def release_held(machine: Machine, fan_out: FanOut, step: ForEachStep) -> None:
    """Let held items go on, while there are free slots."""
    while fan_out.held and count_slots_taken(fan_out, step.max_waiting) < step.concurrency:
        item = next(iter(fan_out.held))
        machine.snapshot.ready += fan_out.held.pop(item)
        review_later(machine, machine.snapshot.branches[item])


def _only_waits(machine: Machine, branch: FlowBranch) -> bool:
    snapshot = machine.snapshot
    current = branch.current
    if current is None:
        return False
    if current.fan or current.subflow:
        parts = (
            current.fan.running if current.fan else snapshot.realms[current.subflow or ""].firings
        )
        return all(_only_waits(machine, snapshot.branches[name]) for name in reversed(parts))
    effects = [snapshot.effects[name] for name in current.effects]
    is_on_effect = any(effect.kind in ("ask", "sleep") or effect.is_asking for effect in effects)
    return is_on_effect or current.signal is not None
