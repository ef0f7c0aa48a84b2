"""How a step fails or its branch ends, and what that means for the steps and flows around it.

An ending travels upwards: from a branch to the step that fanned out, and from a sub-flow's last
firing to the step that opened it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from perdure.core.codec import Json
from perdure.core.errors import Failure, LimitExceeded
from perdure.core.events import StepFailure
from perdure.core.expressions import evaluation
from perdure.core.records import Error
from perdure.runtime.actions.handlers import Change
from perdure.runtime.flows import templates
from perdure.runtime.flows.definition import FlowStep
from perdure.runtime.flows.index import MAIN
from perdure.runtime.flows.machine import fan_out, signals, speculation, waiting, writes
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.machine.stopping import cancel, end_step, finish, stop_work
from perdure.runtime.flows.snapshot import FlowBranch, FlowInstance, StepFault
from perdure.runtime.flows.state import FlowState

# Steps and branches


def fail(machine: Machine, branch: FlowBranch, fault: StepFault) -> None:
    """Fail the branch's step, which is then retried, skipped, handled or passed upwards."""
    step = machine.step(branch)
    current = branch.current
    assert current
    fault = replace(fault, step=fault.step or machine.step_name(branch))
    stop_work(machine, branch)
    if speculation.hold_failure(machine, branch, fault):
        return
    is_handling = current.phase == "on_error"
    policy = None if is_handling or fault.is_final or current.wrote else step.retry
    will_retry = policy is not None and current.number < policy.max_attempts
    error = Error(code=fault.code, message=fault.message)
    machine.emit(branch, StepFailure, error=error, will_retry=will_retry)
    if policy and will_retry:
        current.phase = "backoff"
        machine.start_effect(branch, "backoff", policy.pause(current.number))
    elif step.on_error is None or is_handling:
        _fail_branch(machine, branch, fault)
    elif step.on_error == "skip":
        finish(machine, branch, {"status": "skipped", "reason": fault.message})
    else:
        current.phase = "on_error"
        cause = {**vars(error), "step": fault.step}
        if machine.step_name(branch) in machine.snapshot.writes:
            machine.start_effect(branch, "settle", cause)  # writes that were under way may yet end
        else:
            open_fan_out(machine, branch, [cause])


@contextmanager
def failing_step(machine: Machine, branch: FlowBranch) -> Iterator[None]:
    """Make a Failure within the block fail the branch's step. A limit ends the whole flow."""
    try:
        yield
    except LimitExceeded:
        raise
    except Failure as failure:
        fail(machine, branch, StepFault(failure.code, failure.message, is_final=True))


def finish_and_end_branch(machine: Machine, branch: FlowBranch, value: Json) -> None:
    """End the branch's step, and skip the steps after it."""
    end_step(machine, branch, value)
    end_branch(machine, branch, was_cut_short=True)


def end_branch(machine: Machine, branch: FlowBranch, *, was_cut_short: bool = False) -> None:
    """Remove a branch that has no more steps, and pass its value upwards."""
    waiting.review_later(machine, branch)
    del machine.snapshot.branches[branch.name]
    if branch.parent is None:
        _end_firing(machine, branch, None)
        return
    parent = machine.snapshot.branches[branch.parent]
    fan_out.remove_child(parent, branch)
    if not fan_out.is_inline(machine, parent):
        fan_out.keep_result(parent, branch)
        _advance_fan_out(machine, parent)
    elif was_cut_short:
        finish_and_end_branch(machine, parent, branch.value)
    else:
        finish(machine, parent, branch.value)


def _fail_branch(machine: Machine, branch: FlowBranch, fault: StepFault) -> None:
    writes.stop_keeping(machine, branch)
    del machine.snapshot.branches[branch.name]
    if branch.parent is None:
        _end_firing(machine, branch, fault)
    else:
        fail(machine, machine.snapshot.branches[branch.parent], fault)


# Fan-outs


def open_fan_out(machine: Machine, branch: FlowBranch, jobs: list[Json], plan: Json = None) -> None:
    """Give the branch's step its jobs, and start the first of them."""
    fan_out.create(machine, branch, jobs, plan)
    _advance_fan_out(machine, branch)


def reassign_slots(machine: Machine) -> None:
    """Give the slots of items that have come to wait to other items."""
    while machine.to_review:
        name = next(iter(machine.to_review))
        del machine.to_review[name]
        if item := machine.snapshot.branches.get(name):
            parent = machine.snapshot.branches[item.parent or ""]
            waiting.give_up_slot(machine, item, fan_out.get(parent))
            _advance_fan_out(machine, parent)


def _advance_fan_out(machine: Machine, branch: FlowBranch) -> None:
    """Start what can start, or finish the step if nothing is left."""
    fan_out.start_children(machine, branch)
    if not fan_out.get(branch).running:
        with failing_step(machine, branch):
            finish(
                machine, branch, templates.require_storable(fan_out.gather_results(machine, branch))
            )


# Flows


def open_flow(machine: Machine, name: str, flow: FlowInstance) -> None:
    """Start the main flow or a sub-flow."""
    machine.snapshot.realms[name] = flow
    machine.states[name] = FlowState(flow.state)
    for trigger in machine.trigger_table(name).on_start:
        signals.fire(machine, name, trigger, flow.input)
    signals.deliver_kept(machine, name)
    finish_if_over(machine, name)


def is_over(machine: Machine, name: str) -> bool:
    """Tell whether that flow has nothing left to run or to wait for."""
    flow = machine.snapshot.realms.get(name)
    if flow is None or flow.firings:
        return False
    return (
        machine.trigger_table(name).flow.close != "manual" or machine.snapshot.lifecycle == "sealed"
    )


def finish_if_over(machine: Machine, name: str) -> None:
    """Finish the step of a sub-flow that is over. The driver closes the main flow."""
    if name == MAIN or not is_over(machine, name):
        return
    branch = machine.snapshot.branches[machine.snapshot.realms[name].parent or ""]
    step = machine.step(branch)
    assert isinstance(step, FlowStep)
    with failing_step(machine, branch):
        result = _evaluate_result(machine, name)
        for key, value in machine.render(branch, step.write_back, value=result).items():
            signals.make_change(machine, branch, Change("set", key, value))
        finish(machine, branch, result)


def close(machine: Machine, fault: StepFault | None) -> None:
    """End the main flow with its result, or with that fault."""
    snapshot = machine.snapshot
    for firing in list(snapshot.realms[MAIN].firings):
        cancel(machine, firing)
    try:
        snapshot.result = None if fault else _evaluate_result(machine, MAIN)
    except Failure as failure:
        fault = StepFault(failure.code, failure.message, "result")
    snapshot.lifecycle = "closed"
    snapshot.fault = fault
    snapshot.realms[MAIN].firings.clear()
    snapshot.ready.clear()


def _end_firing(machine: Machine, firing: FlowBranch, fault: StepFault | None) -> None:
    flow = machine.snapshot.realms[firing.realm]
    del flow.firings[firing.name]
    if fault is None or (fault.code == "closed" and _may_end_unfinished(machine, flow)):
        finish_if_over(machine, firing.realm)
    elif flow.parent is None:
        close(machine, fault)
    else:
        fail(machine, machine.snapshot.branches[flow.parent], fault)


def _may_end_unfinished(machine: Machine, flow: FlowInstance) -> bool:
    """Tell whether a signal that can no longer come ends only the firing that waits for it.

    Where other steps rely on the flow's having run to its end, it must fail, or they would go on
    as if the signal had come.
    """
    if flow.parent is None:
        return not machine.index.is_dag
    return machine.index.trigger_tables[flow.place].flow.close == "manual"


def _evaluate_result(machine: Machine, name: str) -> Json:
    flow = machine.snapshot.realms[name]
    names = {"input": flow.input, "state": machine.states[name].peek(), "steps": dict(flow.outputs)}
    names |= machine.identity
    template = machine.trigger_table(name).flow.result
    return templates.render(template, lambda text: evaluation.evaluate(text, names))[0]
