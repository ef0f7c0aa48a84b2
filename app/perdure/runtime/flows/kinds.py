"""What each kind of step does when it begins, and when its effect is done."""

from typing import TYPE_CHECKING

from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.declared import TEN_YEARS
from perdure.runtime.core.errors import LimitExceeded, StepFailed
from perdure.runtime.flows import definition as steps
from perdure.runtime.flows import fans, guesses, realms, signals
from perdure.runtime.flows.definition import Step
from perdure.runtime.flows.limits import MAX_NESTING
from perdure.runtime.flows.options import WaitFor
from perdure.runtime.flows.snapshot import Branch, Change, Done, Effect, Fault, Realm
from perdure.runtime.flows.templates import storable

if TYPE_CHECKING:
    from perdure.runtime.flows.machine import Machine

INSTANT = frozenset({"set", "append", "unset", "emit", "publish", "collect"})


def begin(machine: "Machine", branch: Branch, step: Step) -> None:
    """Raises a Failure."""
    match step:
        case steps.ActionStep() | steps.CallStep():
            arguments = _typed(
                machine.render(branch, step.arguments), dict, "arguments", "a mapping"
            )
            machine.ask(branch, "action" if step.kind == "action" else "call", arguments)
        case steps.AgentStep():
            machine.ask(branch, "agent", machine.render(branch, step.agent.templates()))
        case steps.SleepStep():
            machine.ask(branch, "sleep", _seconds(machine.render(branch, step.sleep), "sleep"))
        case steps.WaitStep():
            _wait(machine, branch, step.wait)
        case steps.IfStep():
            fans.open(
                machine, branch, ["then" if _holds(machine, branch, step.condition) else "else"]
            )
        case steps.MatchStep():
            fans.open(machine, branch, _hits(machine, branch, step) or ["else"])
        case steps.ForEachStep():
            items = _typed(machine.render(branch, step.for_each), list, "for_each", "a list")
            fans.open(machine, branch, items)
        case steps.BatchStep():
            fans.open(machine, branch, list(step.batch))
        case steps.DagStep(dag=dag) if dag.plan:
            machine.ask(branch, "plan", machine.render(branch, dag.templates()))
        case steps.DagStep(dag=dag):
            fans.open(machine, branch, list(range(len(dag.tasks))))
        case steps.FlowStep():
            _open_subflow(machine, branch, step)
        case steps.FailStep():
            message = codec.as_text(machine.render(branch, step.fail))
            machine.count_published(message)
            machine.fail(branch, Fault(StepFailed.code, message))
        case steps.CollectStep():
            _collect(machine, branch, step)
        case _:
            for change in _changes(machine, branch, step):
                signals.change(machine, branch, change)
            machine.finish(branch, branch.value)


def resume(machine: "Machine", branch: Branch, effect: Effect, done: Done) -> None:
    """The effect has succeeded. Raises a Failure."""
    step, guess = machine.step(branch), guesses.of(machine, branch)
    if done.text is not None:
        (guess or machine.now).text = done.text
    if effect.kind == "timeout":
        machine.fail(branch, Fault("timeout", f"It did not finish within {effect.details:g} s."))
    elif isinstance(step, steps.WaitStep) and (effect.kind == "expiry" or done.value is None):
        _expire(machine, branch, step.wait)
    elif effect.kind == "ask":
        machine.finish(branch, done.value["answer"])
    elif effect.kind == "plan" and "dag" in done.value:
        fans.open(machine, branch, list(range(len(done.value["dag"]["tasks"]))), done.value)
    elif effect.kind == "plan":
        machine.finish(branch, done.value["answer"])
    elif isinstance(step, steps.AgentStep):
        if guess:
            guess.streams.append((machine.step_name(branch), step.answer))
        _accept(machine, branch, done)
    else:
        for change in done.changes:
            signals.change(machine, branch, change)
        machine.finish(branch, branch.value if effect.kind == "sleep" else done.value)


def _accept(machine: "Machine", branch: Branch, done: Done) -> None:
    held = guesses.accept(machine, branch, done.effect, done.value)
    machine.finish(branch, done.value)
    for name, fault in held:
        if failed := machine.now.branches.get(name):
            machine.fail(failed, fault)


def _changes(machine: "Machine", branch: Branch, step: Step) -> list[Change]:
    """All are evaluated before any is made."""
    match step:
        case steps.SetStep():
            return [Change("set", *pair) for pair in machine.render(branch, step.set).items()]
        case steps.AppendStep():
            return [Change("append", *pair) for pair in machine.render(branch, step.append).items()]
        case steps.UnsetStep(unset=keys):
            return [Change("unset", key) for key in ([keys] if isinstance(keys, str) else keys)]
        case steps.EmitStep():
            name = _typed(machine.render(branch, step.emit), str, "emit", "text")
            return [Change("emit", name, machine.render(branch, step.value))]
        case steps.PublishStep():
            return [Change("publish", "", machine.render(branch, step.publish))]
    raise AssertionError(step.kind)


def _holds(machine: "Machine", branch: Branch, condition: Json) -> bool:
    return bool(machine.evaluate(branch, condition) if isinstance(condition, str) else condition)


def _hits(machine: "Machine", branch: Branch, step: steps.MatchStep) -> list[Json]:
    """A mapping's keys are text, so a case for `"1"` also takes `1`."""
    subject, hits = machine.render(branch, step.match), []
    for index, case in enumerate(step.cases):
        if "equals" in case.model_fields_set:
            wanted = machine.render(branch, case.equals)
            is_alike = isinstance(wanted, bool) == isinstance(subject, bool)  # to Python, True == 1
            is_hit = (is_alike and wanted == subject) or wanted == codec.as_text(subject)
        else:
            is_hit = _holds(machine, branch, case.condition)
        if is_hit:
            hits.append(index)
            if step.mode == "first":
                break
    return hits


def _wait(machine: "Machine", branch: Branch, wait: WaitFor) -> None:
    timeout = machine.render(branch, wait.timeout)
    timeout = None if timeout is None else _seconds(timeout, "timeout")
    if wait.signal is None:
        asked = machine.render(branch, {"prompt": wait.prompt, "arguments": wait.arguments})
        machine.ask(branch, "ask", asked | {"timeout": timeout})
        return
    name = _typed(machine.render(branch, wait.signal), str, "signal", "text")
    if timeout is not None:
        machine.ask(branch, "expiry", timeout)
    signals.listen(machine, branch, name)


def _expire(machine: "Machine", branch: Branch, wait: WaitFor) -> None:
    if "default" in wait.model_fields_set:
        machine.finish(branch, machine.render(branch, wait.default))
    elif wait.kind == "approval":
        machine.finish(branch, {"approved": False, "reason": "expired"})
    else:
        machine.fail(branch, Fault("timeout", f"No {wait.kind or 'signal'} came in time."))


def _collect(machine: "Machine", branch: Branch, step: steps.CollectStep) -> None:
    realm, key = machine.now.realms[branch.realm], f"{step.collect} {branch.scope}"
    (filled := realm.collections.setdefault(key, {}))[step.slot] = branch.value
    slots = machine.program.wirings[realm.place].slots[step.collect]
    if len(filled) < len(slots):
        machine.finish(branch, None, goes_on=False)
        return
    if not step.keep:
        del realm.collections[key]
    machine.finish(branch, storable({slot: filled[slot] for slot in slots}))


def _open_subflow(machine: "Machine", branch: Branch, step: steps.FlowStep) -> None:
    assert branch.current
    place = f"{branch.block}[{branch.at}].flow"
    realm = Realm(
        place=machine.program.place_of(step.flow) if isinstance(step.flow, str) else place,
        input=machine.render(branch, step.input),
        state=machine.render(branch, step.capture),
        parent=branch.name,
        depth=machine.now.realms[branch.realm].depth + 1,
    )
    if realm.depth > MAX_NESTING:
        raise LimitExceeded("max_nesting", MAX_NESTING)
    branch.current.subflow = machine.try_name(branch)
    realms.open(machine, branch.current.subflow, realm)


def _typed(value: Json, wanted: type, place: str, words: str) -> Json:
    if not isinstance(value, wanted):
        raise StepFailed(f"`{place}` must be {words}, but it is {codec.dumps(value)[:80]}.")
    return value


def _seconds(value: Json, place: str) -> float:
    if type(value) not in (int, float) or not 0 <= value <= TEN_YEARS:
        given = codec.dumps(value)[:80]
        raise StepFailed(f"`{place}` must be between 0 seconds and ten years, but it is {given}.")
    return float(value)
