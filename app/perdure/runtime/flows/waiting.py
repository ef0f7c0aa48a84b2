"""`max_waiting`: an item that only waits gives up its place in its `for_each`'s window.

When its wait is over, its next step is held until it has a place again. Such items come before
new ones, so at most `concurrency + max_waiting` are ever open.
"""

from typing import TYPE_CHECKING

from perdure.runtime.flows.definition import ForEachStep
from perdure.runtime.flows.snapshot import Branch, Fan

if TYPE_CHECKING:
    from perdure.runtime.flows.machine import Machine


def places_taken(fan: Fan, max_waiting: int) -> int:
    return len(fan.running) - len(fan.held) - min(len(fan.waiting), max_waiting)


def items_around(machine: "Machine", branch: Branch) -> list[tuple[Branch, Fan, ForEachStep]]:
    """Find the items that the branch is part of and that may give up a place, innermost first."""
    found = []
    lineage = machine.lineage(branch, across_flows=True) if machine.program.has_max_waiting else ()
    for item in lineage:
        parent = machine.now.branches.get(item.parent or "")
        if parent and (current := parent.current) and current.phase == "running" and current.fan:
            step = machine.step(parent)
            if isinstance(step, ForEachStep) and step.max_waiting:
                found.append((item, current.fan, step))
    return found


def review_later(machine: "Machine", branch: Branch) -> None:
    """Note that the items around the branch may have nothing left to do but wait."""
    machine.to_review |= {item.name: None for item, *_ in items_around(machine, branch)}


def give_up_place(machine: "Machine", item: Branch, fan: Fan) -> None:
    if item.name not in fan.held and _only_waits(machine, item):
        fan.waiting[item.name] = None


def holds_back(machine: "Machine", branch: Branch) -> bool:
    """Take back the places of the items around the branch; True if one has to queue for its own."""
    for item, fan, step in reversed(items_around(machine, branch)):
        if item.name in fan.waiting:
            del fan.waiting[item.name]
            if places_taken(fan, step.max_waiting) > step.concurrency:
                fan.held[item.name] = []
        if item.name in fan.held:
            fan.held[item.name].append(branch.name)
            return True
    return False


def take_places(machine: "Machine", branch: Branch) -> None:
    """Count the items around the branch as running, for a step that goes on and cannot be held."""
    for item, fan, _ in items_around(machine, branch):
        fan.waiting.pop(item.name, None)


def release_held(machine: "Machine", fan: Fan, step: ForEachStep) -> None:
    while fan.held and places_taken(fan, step.max_waiting) < step.concurrency:
        item = next(iter(fan.held))
        machine.now.ready += fan.held.pop(item)
        review_later(machine, machine.now.branches[item])


def _only_waits(machine: "Machine", branch: Branch) -> bool:
    now = machine.now
    if (current := branch.current) is None:
        return False
    if current.fan or current.subflow:
        parts = current.fan.running if current.fan else now.realms[current.subflow or ""].firings
        return all(_only_waits(machine, now.branches[name]) for name in reversed(parts))
    effects = [now.effects[name] for name in current.effects]
    is_on_effect = any(effect.kind in ("ask", "sleep") or effect.is_asking for effect in effects)
    return is_on_effect or current.signal is not None
