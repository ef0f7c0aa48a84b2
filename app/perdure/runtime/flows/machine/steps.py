"""What each kind of step does when it begins, and when its effect is done."""

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import LimitExceeded, StepFailed
from perdure.core.models import TEN_YEARS
from perdure.runtime.actions.handlers import Change
from perdure.runtime.flows import definition as kinds
from perdure.runtime.flows.definition import Step
from perdure.runtime.flows.limits import MAX_NESTING
from perdure.runtime.flows.machine import signals, speculation
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.machine.stopping import finish
from perdure.runtime.flows.machine.transitions import (
    fail,
    finish_and_end_branch,
    open_fan_out,
    open_flow,
)
from perdure.runtime.flows.options import WaitFor
from perdure.runtime.flows.snapshot import Done, FlowBranch, FlowEffect, FlowInstance, StepFault
from perdure.runtime.flows.templates import require_storable

INSTANT = frozenset({"set", "append", "unset", "emit", "publish", "collect"})
"""The kinds that finish as they begin, and so announce no start."""


def begin(machine: Machine, branch: FlowBranch, step: Step) -> None:
    """Begin the step. Raises a Failure."""
    match step:
        case kinds.ActionStep() | kinds.CallStep():
            arguments = machine.render(branch, step.arguments)
            _require_type(arguments, dict, "arguments", "a mapping")
            machine.start_effect(branch, "action" if step.kind == "action" else "call", arguments)
        case kinds.AgentStep():
            machine.start_effect(branch, "agent", machine.render(branch, step.agent.templates()))
        case kinds.SleepStep():
            seconds = _read_seconds(machine.render(branch, step.sleep), "sleep")
            machine.start_effect(branch, "sleep", seconds)
        case kinds.WaitStep():
            _wait(machine, branch, step.wait)
        case kinds.IfStep():
            block = "then" if _is_true(machine, branch, step.condition) else "else"
            open_fan_out(machine, branch, [block])
        case kinds.MatchStep():
            open_fan_out(machine, branch, _match_cases(machine, branch, step) or ["else"])
        case kinds.ForEachStep():
            items = machine.render(branch, step.for_each)
            _require_type(items, list, "for_each", "a list")
            open_fan_out(machine, branch, items)
        case kinds.BatchStep():
            open_fan_out(machine, branch, list(step.batch))
        case kinds.DagStep(dag=dag) if dag.plan:
            machine.start_effect(branch, "plan", machine.render(branch, dag.templates()))
        case kinds.DagStep(dag=dag):
            open_fan_out(machine, branch, list(range(len(dag.tasks))))
        case kinds.FlowStep():
            _open_subflow(machine, branch, step)
        case kinds.FailStep():
            message = codec.as_text(machine.render(branch, step.fail))
            machine.count_published(message)
            fail(machine, branch, StepFault(StepFailed.code, message))
        case kinds.CollectStep():
            _collect(machine, branch, step)
        case _:
            for change in _evaluate_changes(machine, branch, step):
                signals.make_change(machine, branch, change)
            finish(machine, branch, branch.value)


def resume(machine: Machine, branch: FlowBranch, effect: FlowEffect, done: Done) -> None:
    """Carry on with a step whose effect has succeeded. Raises a Failure."""
    step = machine.step(branch)
    speculating = machine.find_speculation(branch)
    if done.text is not None:
        (speculating or machine.snapshot).text = done.text
    if effect.kind == "timeout":
        message = f"It did not finish within {effect.details:g} s."
        fail(machine, branch, StepFault("timeout", message))
    elif isinstance(step, kinds.WaitStep) and (effect.kind == "expiry" or done.value is None):
        _expire(machine, branch, step.wait)
    elif effect.kind == "plan" and "dag" in done.value:
        open_fan_out(machine, branch, list(range(len(done.value["dag"]["tasks"]))), done.value)
    elif effect.kind in ("ask", "plan"):
        finish(machine, branch, done.value["answer"])
    elif isinstance(step, kinds.AgentStep):
        if speculating:
            speculating.streams.append((machine.step_name(branch), step.answer))
        _accept_output(machine, branch, done)
    else:
        for change in done.changes:
            signals.make_change(machine, branch, change)
        finish(machine, branch, branch.value if effect.kind == "sleep" else done.value)


def _accept_output(machine: Machine, branch: FlowBranch, done: Done) -> None:
    held_failures = speculation.accept(machine, branch, done.effect, done.value)
    finish(machine, branch, done.value)
    for name, fault in held_failures:
        if failed := machine.snapshot.branches.get(name):
            fail(machine, failed, fault)


def _evaluate_changes(machine: Machine, branch: FlowBranch, step: Step) -> list[Change]:
    """Evaluate all of a step's changes, before any is made."""
    match step:
        case kinds.SetStep():
            return [Change("set", *pair) for pair in machine.render(branch, step.set).items()]
        case kinds.AppendStep():
            return [Change("append", *pair) for pair in machine.render(branch, step.append).items()]
        case kinds.UnsetStep(unset=keys):
            return [Change("unset", key) for key in ([keys] if isinstance(keys, str) else keys)]
        case kinds.EmitStep():
            name = machine.render(branch, step.emit)
            _require_type(name, str, "emit", "text")
            return [Change("emit", name, machine.render(branch, step.value))]
        case kinds.PublishStep():
            return [Change("publish", "", machine.render(branch, step.publish))]
    raise AssertionError(step.kind)


def _is_true(machine: Machine, branch: FlowBranch, condition: Json) -> bool:
    return bool(machine.evaluate(branch, condition) if isinstance(condition, str) else condition)


def _match_cases(machine: Machine, branch: FlowBranch, step: kinds.MatchStep) -> list[Json]:
    """Return the numbers of the cases that match. A case for `"1"` also takes `1`."""
    subject = machine.render(branch, step.match)
    matching = []
    for index, case in enumerate(step.cases):
        if "equals" in case.model_fields_set:
            wanted = machine.render(branch, case.equals)
            is_alike = isinstance(wanted, bool) == isinstance(subject, bool)  # to Python, True == 1
            is_match = (is_alike and wanted == subject) or wanted == codec.as_text(subject)
        else:
            is_match = _is_true(machine, branch, case.condition)
        if is_match:
            matching.append(index)
            if step.mode == "first":
                break
    return matching


def _wait(machine: Machine, branch: FlowBranch, wait: WaitFor) -> None:
    timeout = machine.render(branch, wait.timeout)
    if timeout is not None:
        timeout = _read_seconds(timeout, "timeout")
    if wait.signal is None:
        details = machine.render(branch, {"prompt": wait.prompt, "arguments": wait.arguments})
        machine.start_effect(branch, "ask", details | {"timeout": timeout})
        return
    name = machine.render(branch, wait.signal)
    _require_type(name, str, "signal", "text")
    if timeout is not None:
        machine.start_effect(branch, "expiry", timeout)
    signals.listen(machine, branch, name)


def _expire(machine: Machine, branch: FlowBranch, wait: WaitFor) -> None:
    if "default" in wait.model_fields_set:
        finish(machine, branch, machine.render(branch, wait.default))
    elif wait.kind == "approval":
        finish(machine, branch, {"approved": False, "reason": "expired"})
    else:
        fail(machine, branch, StepFault("timeout", f"No {wait.kind or 'signal'} came in time."))


def _collect(machine: Machine, branch: FlowBranch, step: kinds.CollectStep) -> None:
    collections = machine.snapshot.realms[branch.realm].collections
    key = f"{step.collect} {branch.scope}"
    filled = collections.setdefault(key, {})
    filled[step.slot] = branch.value
    slots = machine.trigger_table(branch.realm).slots[step.collect]
    if len(filled) < len(slots):
        finish_and_end_branch(machine, branch, None)
        return
    if not step.keep:
        del collections[key]
    finish(machine, branch, require_storable({slot: filled[slot] for slot in slots}))


def _open_subflow(machine: Machine, branch: FlowBranch, step: kinds.FlowStep) -> None:
    assert branch.current
    inline = f"{branch.block}[{branch.at}].flow"
    flow = FlowInstance(
        place=machine.index.locate_stored_flow(step.flow) if isinstance(step.flow, str) else inline,
        input=machine.render(branch, step.input),
        state=machine.render(branch, step.capture),
        parent=branch.name,
        depth=machine.snapshot.realms[branch.realm].depth + 1,
    )
    if flow.depth > MAX_NESTING:
        raise LimitExceeded("max_nesting", MAX_NESTING)
    branch.current.subflow = machine.try_name(branch)
    open_flow(machine, branch.current.subflow, flow)


def _require_type(value: Json, wanted: type, field: str, in_words: str) -> None:
    if not isinstance(value, wanted):
        raise StepFailed(f"`{field}` must be {in_words}, but it is {codec.dumps(value)[:80]}.")


def _read_seconds(value: Json, field: str) -> float:
    if type(value) not in (int, float) or not 0 <= value <= TEN_YEARS:
        given = codec.dumps(value)[:80]
        raise StepFailed(f"`{field}` must be between 0 seconds and ten years, but it is {given}.")
    return float(value)
