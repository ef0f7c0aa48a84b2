"""Work that field triggers begin while the model is still writing.

It all belongs to one speculation. Until the output is accepted its changes are private and its
failures are held, and the driver holds back its writes. If the output is withdrawn, it vanishes.
"""

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import StepFailed
from perdure.core.paths import Segments, matches, select
from perdure.runtime.actions.handlers import Change
from perdure.runtime.flows.index import PLANS, WiredTrigger
from perdure.runtime.flows.machine import signals
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.machine.stopping import withdraw_speculation
from perdure.runtime.flows.snapshot import FlowBranch, Speculation, StepFault

_HELD_KINDS = frozenset({"collect", "flow", "wait"})


def find_field_triggers(machine: Machine, branch: FlowBranch) -> list[WiredTrigger]:
    """Find the triggers on the fields of the branch's agent step."""
    return machine.trigger_table(branch.realm).on_field.get(_get_source_id(machine, branch), [])


def see_field(machine: Machine, effect: str, segments: Segments, value: Json) -> None:
    """Fire the triggers of a provisional field."""
    snapshot = machine.snapshot
    key = codec.dumps(segments)
    if effect in snapshot.guesses and key in snapshot.guesses[effect].seen:
        withdraw_speculation(machine, effect)  # a new answer, whose reset was lost
    speculation = snapshot.guesses.setdefault(effect, Speculation())
    speculation.seen[key] = value
    source = snapshot.branches[snapshot.effects[effect].branch]
    for trigger in find_field_triggers(machine, source):
        if matches(trigger.path, segments):
            firing = signals.fire(machine, source.realm, trigger, value, source.scope)
            firing.guess = effect
            speculation.firings.append(firing.name)


def accept(
    machine: Machine, source: FlowBranch, effect: str, data: Json
) -> list[tuple[str, StepFault]]:
    """Commit the work begun on an output, and return the failures that it held, by branch."""
    snapshot = machine.snapshot
    id = _get_source_id(machine, source)
    if machine.find_speculation(source):  # none is built on another: these fire if that one holds
        signals.make_change(machine, source, Change("fields", id, data))
        return []
    if effect in snapshot.guesses and not _is_confirmed(machine, source, effect, data):
        withdraw_speculation(machine, effect)
    speculation = snapshot.guesses.pop(effect, None) or Speculation()
    machine.speculative_states.pop(effect, None)
    for step, scope, change in speculation.changes:
        signals.commit_change(machine, source.realm, step, scope, change)
    signals.fire_fields(machine, source.realm, source.scope, id, data, speculation.seen)
    snapshot.text = speculation.text or snapshot.text
    snapshot.ready += [name for name, fault in speculation.held if fault is None]
    if machine.can_write and find_field_triggers(machine, source):
        machine.mark_written(source, across_flows=False)
    return [(name, fault) for name, fault in speculation.held if fault]


def hold_step(machine: Machine, branch: FlowBranch) -> bool:
    """Hold the branch if its next step would touch what others see. Tell whether it did."""
    speculation = machine.find_speculation(branch)
    if speculation and machine.step(branch).kind in _HELD_KINDS:
        speculation.held.append((branch.name, None))
        return True
    return False


def hold_failure(machine: Machine, branch: FlowBranch, fault: StepFault) -> bool:
    """Hold the failure of a speculative branch. Tell whether it was one."""
    speculation = machine.find_speculation(branch)
    if speculation:
        speculation.held.append((branch.name, fault))
    return speculation is not None


def _get_source_id(machine: Machine, branch: FlowBranch) -> str:
    """Return the step's id, except for a planned task: a model must not set off a trigger."""
    return "" if branch.block.startswith(PLANS) else machine.step(branch).id or ""


def _is_confirmed(machine: Machine, source: FlowBranch, effect: str, data: Json) -> bool:
    """Tell whether its changes still apply, and every field that fired is in the output."""
    speculation = machine.snapshot.guesses[effect]
    try:
        machine.states[source.realm].copy_with(change for *_, change in speculation.changes)
    except StepFailed:
        return False
    return all(
        [codec.dumps(found) for _, found in select(data, codec.loads(key))] == [codec.dumps(value)]
        for key, value in speculation.seen.items()
    )
