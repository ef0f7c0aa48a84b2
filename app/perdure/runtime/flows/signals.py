"""What a change sets off: triggers, joins, and steps that wait for a signal.

A signal goes to every trigger that listens for it, and to one waiting step. If a step may yet wait
for it, or if it came from outside and nothing took it, it is kept.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import LimitExceeded, StepFailed
from perdure.runtime.core.events import FlowPublished, FlowSignal
from perdure.runtime.core.paths import Segments, select
from perdure.runtime.flows.program import DAG, MAIN, Entry, Wiring
from perdure.runtime.flows.snapshot import Branch, Change, Signal
from perdure.runtime.flows.state import State

if TYPE_CHECKING:
    from perdure.runtime.flows.machine import Machine


def fire(machine: "Machine", realm_name: str, entry: Entry, value: Json, scope: str = "") -> Branch:
    realm = machine.now.realms[realm_name]
    number = realm.counts[entry.label] = realm.counts.get(entry.label, 0) + 1
    name = f"{realm_name}/{entry.label}/{number}"
    firing = Branch(name, realm_name, entry.place, value, outputs={}, scope=scope)
    if realm_name == MAIN and machine.program.is_dag:
        firing.name, firing.is_task = DAG, True  # so that a task's name is just `dag/ID`
    machine.spawn(firing)
    realm.firings[firing.name] = None
    return firing


def change(machine: "Machine", branch: Branch, change: Change) -> None:
    step = machine.step_name(branch)
    if machine.can_write and _wiring(machine, branch.realm).reacts_to(change):
        machine.mark_written(branch, across_flows=False)  # another try would set that off again
    if guess := machine.now.guesses.get(branch.guess or ""):
        if change.is_to_state:
            private_state(machine, branch).apply(change)
        guess.changes.append((step, branch.scope, change))
    else:
        commit(machine, branch.realm, step, branch.scope, change)


def private_state(machine: "Machine", branch: Branch) -> State:
    """The state as the branches of one guess see it: the flow's, with their changes on top."""
    name = branch.guess or ""
    if name not in machine.private_states:
        state = machine.private_states[name] = machine.states[branch.realm].copy_with([])
        for *_, change in machine.now.guesses[name].changes:
            if change.is_to_state:
                with suppress(StepFailed):  # it no longer fits, so `accept` will withdraw the guess
                    state.apply(change)
    return machine.private_states[name]


def commit(machine: "Machine", realm: str, step: str, scope: str, change: Change) -> None:
    op, key, value = change
    if op == "output":
        machine.now.realms[realm].outputs[key] = value
    elif op == "publish":
        machine.count_published(value)
        machine.output.events.append(FlowPublished(step=step, value=value))
    elif op == "emit":
        send(machine, Signal(key, value, realm, scope), step)
    elif op == "fields":
        fire_fields(machine, realm, scope, key, value, {})
    else:
        (state := machine.states[realm]).apply(change)
        machine.private_states.clear()
        for entry in _wiring(machine, realm).on_state.get(key, ()):
            state.shared()
            fire(machine, realm, entry, state.peek().get(key), scope)


def fire_fields(
    machine: "Machine", realm: str, scope: str, step_id: str, data: Json, seen: dict[str, Json]
) -> None:
    """For an accepted output: every field that has not fired its triggers yet."""
    for entry in _wiring(machine, realm).on_field.get(step_id, ()):
        for segments, value in select(data, entry.path):
            if path_key(segments) not in seen:
                fire(machine, realm, entry, value, scope)


def path_key(segments: Segments) -> str:
    return codec.dumps(segments)


def send(machine: "Machine", signal: Signal, step: str | None = None) -> None:
    now = machine.now
    now.signals += 1
    if now.signals > machine.limits.max_signals:
        raise LimitExceeded("max_signals", machine.limits.max_signals)
    machine.count_published(signal.name)
    machine.output.events.append(FlowSignal(step=step, name=signal.name))
    realms = list(now.realms) if signal.realm is None else [signal.realm]
    was_heard = any([_trigger(machine, realm, signal) for realm in realms])  # noqa: C419 (all run)
    for name in now.listeners.get(signal.name, ()):
        if _is_for(signal, listener := now.branches[name]):
            machine.finish(listener, signal.value)
            return
    wirings = (
        machine.program.wirings.values()
        if signal.realm is None
        else [_wiring(machine, signal.realm)]
    )
    if any(w.may_await(signal.name) for w in wirings) or (signal.realm is None and not was_heard):
        signal.was_heard = was_heard
        now.kept.setdefault(signal.name, []).append(signal)


def listen(machine: "Machine", branch: Branch, name: str) -> None:
    assert branch.current
    for signal in machine.now.kept.get(name, ()):
        if _is_for(signal, branch):
            _unkeep(machine, signal)
            machine.finish(branch, signal.value)
            return
    branch.current.signal = name
    machine.now.listeners.setdefault(name, []).append(branch.name)


def stop_listening(machine: "Machine", branch: Branch) -> None:
    if branch.current and (name := branch.current.signal) is not None:
        branch.current.signal = None
        (listeners := machine.now.listeners[name]).remove(branch.name)
        if not listeners:
            del machine.now.listeners[name]


def hopeless_listener(machine: "Machine") -> str | None:
    """A branch that waits for a signal which nothing can send any more."""
    now = machine.now
    if now.lifecycle != "sealed" or not now.listeners:
        return None
    if any(effect.kind not in ("timeout", "expiry") for effect in now.effects.values()):
        return None
    return next(iter(now.listeners.values()))[0]


def deliver_kept(machine: "Machine", realm: str) -> None:
    """To a sub-flow that has just opened: signals that came before anything listened."""
    wiring = _wiring(machine, realm)
    for name in wiring.on_signal:
        for signal in list(machine.now.kept.get(name, ())):
            if signal.realm is None and not signal.was_heard:
                signal.was_heard = _trigger(machine, realm, signal)
                if not any(each.may_await(name) for each in machine.program.wirings.values()):
                    _unkeep(machine, signal)


def forget_kept(machine: "Machine", realm: str) -> None:
    if _wiring(machine, realm).awaited:
        for kept in list(machine.now.kept.values()):
            for signal in [signal for signal in kept if signal.realm == realm]:
                _unkeep(machine, signal)


def _trigger(machine: "Machine", realm: str, signal: Signal) -> bool:
    """Whether any trigger of that flow listens for it."""
    entries = _wiring(machine, realm).on_signal.get(signal.name, ())
    for entry in entries:
        if not entry.joins:
            fire(machine, realm, entry, signal.value, signal.scope).names = {"signal": signal.name}
            continue
        joins, key = machine.now.realms[realm].joins, f"{entry.label} {signal.scope}"
        (arrived := joins.setdefault(key, {})).setdefault(signal.name, []).append(signal.value)
        if all(map(arrived.get, entry.joins)):
            values = {name: arrived[name].pop(0) for name in entry.joins}
            if not any(arrived.values()):
                del joins[key]
            fire(machine, realm, entry, values, signal.scope)
    return bool(entries)


def _is_for(signal: Signal, listener: Branch) -> bool:
    """One item's signal is not for another item, unless one of the two lies within the other."""
    outer, inner = sorted((signal.scope, listener.scope), key=len)
    is_in_scope = not outer or f"{inner}/".startswith(f"{outer}/")
    return is_in_scope and signal.realm in (None, listener.realm)


def _unkeep(machine: "Machine", signal: Signal) -> None:
    kept = machine.now.kept[signal.name]
    del kept[next(index for index, each in enumerate(kept) if each is signal)]
    if not kept:
        del machine.now.kept[signal.name]


def _wiring(machine: "Machine", realm: str) -> Wiring:
    return machine.program.wirings[machine.now.realms[realm].place]
