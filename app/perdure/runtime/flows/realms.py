"""Opening and closing flows: the main one, and sub-flows."""

from typing import TYPE_CHECKING

from perdure.runtime.core import expressions
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import Failure
from perdure.runtime.flows import signals, templates
from perdure.runtime.flows.definition import FlowStep
from perdure.runtime.flows.program import MAIN
from perdure.runtime.flows.snapshot import Branch, Change, Fault, Realm
from perdure.runtime.flows.state import State

if TYPE_CHECKING:
    from perdure.runtime.flows.machine import Machine


def open(machine: "Machine", name: str, realm: Realm) -> None:
    machine.now.realms[name], machine.states[name] = realm, State(realm.state)
    for entry in machine.program.wirings[realm.place].on_start:
        signals.fire(machine, name, entry, realm.input)
    signals.deliver_kept(machine, name)
    settle(machine, name)


def firing_ended(machine: "Machine", firing: Branch, fault: Fault | None) -> None:
    realm = machine.now.realms[firing.realm]
    del realm.firings[firing.name]
    if fault is None or (fault.code == "closed" and _may_end_unfinished(machine, realm)):
        settle(machine, firing.realm)
    elif realm.parent is None:
        close(machine, fault)
    else:
        machine.fail(machine.now.branches[realm.parent], fault)


def _may_end_unfinished(machine: "Machine", realm: Realm) -> bool:
    """Whether a signal that can no longer come ends only the firing that waits for it.

    Where other steps rely on the flow's having run to its end, it must fail, or they would go on
    as if the signal had come.
    """
    if realm.parent is None:
        return not machine.program.is_dag
    return machine.program.wirings[realm.place].flow.close == "manual"


def is_over(machine: "Machine", name: str) -> bool:
    if (realm := machine.now.realms.get(name)) is None or realm.firings:
        return False
    is_manual = machine.program.wirings[realm.place].flow.close == "manual"
    return not is_manual or machine.now.lifecycle == "sealed"


def settle(machine: "Machine", name: str) -> None:
    """Finish the step of a sub-flow that is over. The driver closes the main flow."""
    if name == MAIN or not is_over(machine, name):
        return
    branch = machine.now.branches[machine.now.realms[name].parent or ""]
    step = machine.step(branch)
    assert isinstance(step, FlowStep)
    with machine.failing(branch):
        result = _result(machine, name)
        for key, value in machine.render(branch, step.write_back, value=result).items():
            signals.change(machine, branch, Change("set", key, value))
        machine.finish(branch, result)


def drop(machine: "Machine", name: str) -> None:
    for firing in list(machine.now.realms[name].firings):
        machine.cancel(firing)
    signals.forget_kept(machine, name)
    del machine.now.realms[name], machine.states[name]


def close(machine: "Machine", fault: Fault | None) -> None:
    now = machine.now
    for firing in list(now.realms[MAIN].firings):
        machine.cancel(firing)
    try:
        now.result = None if fault else _result(machine, MAIN)
    except Failure as failure:
        fault = Fault(failure.code, failure.message, "result")
    now.lifecycle, now.fault = "closed", fault
    now.realms[MAIN].firings.clear()
    now.ready.clear()


def _result(machine: "Machine", name: str) -> Json:
    realm, state = machine.now.realms[name], machine.states[name]
    names = {"input": realm.input, "state": state.peek(), "steps": dict(realm.outputs)}
    result = machine.program.wirings[realm.place].flow.result
    return templates.render(result, lambda text: expressions.evaluate(text, names))[0]
