"""Taking one input, and running the steps that are then ready."""

from perdure.core.errors import LimitExceeded
from perdure.core.events import FlowSealed, StepStarted
from perdure.runtime.flows import snapshot as inputs
from perdure.runtime.flows.index import MAIN
from perdure.runtime.flows.machine import signals, speculation, steps, transitions, waiting, writes
from perdure.runtime.flows.machine.machine import Machine, MachineOutput
from perdure.runtime.flows.machine.stopping import withdraw_speculation
from perdure.runtime.flows.snapshot import (
    FlowBranch,
    FlowInstance,
    FlowSignalValue,
    Input,
    StepFault,
    StepTry,
)

SLICE = 100
SLICE_BYTES = 16 << 20
"""One input runs steps up to either. Replay depends on them, so they are a stored format."""


def apply_input(machine: Machine, input: Input) -> MachineOutput:
    """Move the machine on by one input, and return what to announce, start and stop."""
    machine.output = MachineOutput()
    machine.snapshot.version += 1
    if isinstance(input, inputs.Called):  # it runs no step, so it always takes just a moment
        writes.note(machine.snapshot, input.step, input.write)
        return machine.output
    try:
        _take(machine, input)
        transitions.reassign_slots(machine)
        for _ in range(SLICE):
            if not has_ready_steps(machine) or machine.output.size > SLICE_BYTES:
                break
            _advance(machine)
            transitions.reassign_slots(machine)
    except LimitExceeded as error:
        transitions.close(machine, StepFault(error.code, error.message))
    return machine.output


def has_ready_steps(machine: Machine) -> bool:
    """Tell whether the flow can go on with no news from outside."""
    if machine.snapshot.lifecycle == "closed":
        return False
    return bool(machine.snapshot.ready or signals.find_stranded_listener(machine))


def may_close(machine: Machine) -> bool:
    return transitions.is_over(machine, MAIN)


def _take(machine: Machine, input: Input) -> None:
    snapshot = machine.snapshot
    match input:
        case inputs.Start(lists_writes):
            snapshot.lists_writes = lists_writes
            transitions.open_flow(machine, MAIN, FlowInstance(MAIN, machine.input, {}))
        case inputs.Done():
            _end_effect(machine, input)
        case inputs.Wrote(effect):
            snapshot.effects[effect].wrote = True
        case inputs.Asking(effect, is_asking):
            snapshot.effects[effect].is_asking = is_asking
            branch = snapshot.branches[snapshot.effects[effect].branch]
            if is_asking:
                waiting.review_later(machine, branch)
            else:
                waiting.take_slots(machine, branch)
        case inputs.FieldSeen(effect, segments, value):
            speculation.see_field(machine, effect, segments, value)
        case inputs.Withdrawn(effect):
            withdraw_speculation(machine, effect)
        case inputs.Signalled(name, value):
            signals.send(machine, FlowSignalValue(name, value))
        case inputs.Seal():
            snapshot.lifecycle = "sealed"
            machine.output.events.append(FlowSealed())
            for name in list(snapshot.realms):
                transitions.finish_if_over(machine, name)
        case inputs.Close():
            transitions.close(machine, None)


def _advance(machine: Machine) -> None:
    """Run the next step that is ready."""
    snapshot = machine.snapshot
    if not snapshot.ready:
        stranded = snapshot.branches[signals.find_stranded_listener(machine) or ""]
        fault = StepFault("closed", "The flow was closed before the signal came.", is_final=True)
        transitions.fail(machine, stranded, fault)
    elif branch := snapshot.branches.get(snapshot.ready.popleft()):
        if branch.at >= len(machine.index.blocks[branch.block]):
            transitions.end_branch(machine, branch)
        elif not (speculation.hold_step(machine, branch) or waiting.hold_step(machine, branch)):
            _begin_try(machine, branch, StepTry())


def _begin_try(machine: Machine, branch: FlowBranch, current: StepTry) -> None:
    machine.snapshot.steps += 1
    if machine.snapshot.steps > machine.limits.max_steps:
        raise LimitExceeded("max_steps", machine.limits.max_steps)
    step = machine.step(branch)
    branch.current = current
    writes.start_keeping(machine, branch)
    waiting.review_later(machine, branch)
    if step.kind not in steps.INSTANT:
        machine.emit(branch, StepStarted, attempt=current.number)
        if step.timeout:
            machine.start_effect(branch, "timeout", step.timeout)
    with transitions.failing_step(machine, branch):
        steps.begin(machine, branch, step)


def _end_effect(machine: Machine, done: inputs.Done) -> None:
    effect = machine.snapshot.effects.pop(done.effect)
    branch = machine.snapshot.branches[effect.branch]
    assert branch.current
    branch.current.effects.remove(done.effect)
    if done.wrote:
        machine.mark_written(branch)
    if done.fault:
        withdraw_speculation(machine, done.effect)
        transitions.fail(machine, branch, done.fault)
    elif effect.kind == "backoff":
        waiting.take_slots(machine, branch)
        _begin_try(machine, branch, StepTry(branch.current.number + 1))
    elif effect.kind == "settle":
        error = effect.details | {"writes": writes.stop_keeping(machine, branch)}
        transitions.open_fan_out(machine, branch, [error])
    else:
        with transitions.failing_step(machine, branch):
            steps.resume(machine, branch, effect, done)
