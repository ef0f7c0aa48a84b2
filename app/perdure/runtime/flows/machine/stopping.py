"""Ending a step's work, and cancelling branches with all that is under them."""

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.events import StepCancelled, StepFinished, StreamReset
from perdure.runtime.actions.handlers import Change
from perdure.runtime.flows.limits import MAX_SHOWN_OUTPUT_BYTES
from perdure.runtime.flows.machine import writes
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.snapshot import FlowBranch, FlowSignalValue


def finish(machine: Machine, branch: FlowBranch, value: Json) -> None:
    """End the branch's step with that value, and make the branch ready for its next."""
    end_step(machine, branch, value)
    branch.at = len(machine.index.blocks[branch.block]) if branch.is_task else branch.at + 1
    machine.snapshot.ready.appendleft(branch.name)


def end_step(machine: Machine, branch: FlowBranch, value: Json) -> None:
    """Stop what is left of the step's work, and announce and keep its value."""
    step = machine.step(branch)
    stop_work(machine, branch)
    writes.stop_keeping(machine, branch)
    machine.emit(branch, StepFinished, value=_show(machine, value) if step.id else None)
    if step.id:
        _keep_output(machine, branch, step.id, value)
    branch.value = value
    branch.current = None


def stop_work(machine: Machine, branch: FlowBranch) -> None:
    """Stop all that the branch's step has under way."""
    current = branch.current
    if current is None:
        return
    for name in current.effects:
        if machine.snapshot.effects.pop(name).wrote:
            machine.mark_written(branch)
        machine.output.stopped.append(name)
        withdraw_speculation(machine, name)
    for name in current.fan.running if current.fan else ():
        cancel(machine, name)
    if current.subflow:
        _drop_subflow(machine, current.subflow)
    _stop_listening(machine, branch)
    current.effects = []
    current.fan = None
    current.subflow = None


def cancel(machine: Machine, name: str) -> None:
    """Cancel the branch of that name, unless it has ended."""
    branch = machine.snapshot.branches.get(name)
    if branch is None:
        return
    stop_work(machine, branch)
    if branch.current:
        writes.stop_keeping(machine, branch)
        machine.emit(branch, StepCancelled)
    del machine.snapshot.branches[name]


def withdraw_speculation(machine: Machine, effect: str) -> None:
    """Cancel and forget whatever was begun on that effect's provisional fields."""
    snapshot = machine.snapshot
    speculation = snapshot.guesses.get(effect)
    if speculation is None:
        return
    for name in speculation.firings:
        if firing := snapshot.branches.get(name):
            cancel(machine, name)
            del snapshot.realms[firing.realm].firings[name]
    for step, answer in speculation.streams:
        machine.output.events.append(StreamReset(step=step, answer=answer, reason="withdrawn"))
    del snapshot.guesses[effect]
    machine.speculative_states.pop(effect, None)


def drop_kept_signal(machine: Machine, signal: FlowSignalValue) -> None:
    kept = machine.snapshot.kept[signal.name]
    del kept[next(index for index, each in enumerate(kept) if each is signal)]
    if not kept:
        del machine.snapshot.kept[signal.name]


def _show(machine: Machine, output: Json) -> Json:
    """Return a step's output for its event, or None once the flow has shown too many bytes."""
    snapshot = machine.snapshot
    if snapshot.shown_output_bytes <= MAX_SHOWN_OUTPUT_BYTES:
        snapshot.shown_output_bytes += len(codec.encode(output))
    return output if snapshot.shown_output_bytes <= MAX_SHOWN_OUTPUT_BYTES else None


def _keep_output(machine: Machine, branch: FlowBranch, id: str, value: Json) -> None:
    """Make the value `steps.ID` for the branch and, outside any item, for its whole flow."""
    nearest = next(each.outputs for each in machine.lineage(branch) if each.outputs is not None)
    nearest[id] = value
    if branch.scope:
        return
    if speculation := machine.find_speculation(branch):
        change = Change("output", id, value)
        speculation.changes.append((machine.step_name(branch), branch.scope, change))
    else:
        machine.snapshot.realms[branch.realm].outputs[id] = value


def _drop_subflow(machine: Machine, name: str) -> None:
    snapshot = machine.snapshot
    for firing in list(snapshot.realms[name].firings):
        cancel(machine, firing)
    if machine.trigger_table(name).awaited:
        own = [signal for kept in snapshot.kept.values() for signal in kept if signal.realm == name]
        for signal in own:
            drop_kept_signal(machine, signal)
    del snapshot.realms[name]
    del machine.states[name]


def _stop_listening(machine: Machine, branch: FlowBranch) -> None:
    if branch.current is None or branch.current.signal is None:
        return
    name = branch.current.signal
    branch.current.signal = None
    listeners = machine.snapshot.listeners[name]
    listeners.remove(branch.name)
    if not listeners:
        del machine.snapshot.listeners[name]
