"""What a change sets off: triggers, joins, and steps that wait for a signal.

A signal goes to every trigger that listens for it, and to one waiting step. If a step may yet wait
for it, or if it came from outside and nothing took it, it is kept.
"""

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import LimitExceeded
from perdure.core.events import FlowPublished, FlowSignal
from perdure.core.paths import select
from perdure.runtime.actions.handlers import Change
from perdure.runtime.flows.index import DAG, MAIN, WiredTrigger
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.machine.stopping import drop_kept_signal, finish
from perdure.runtime.flows.snapshot import FlowBranch, FlowSignalValue


def fire(
    machine: Machine, flow_name: str, trigger: WiredTrigger, value: Json, scope: str = ""
) -> FlowBranch:
    """Start the trigger's steps as a new branch."""
    flow = machine.snapshot.realms[flow_name]
    number = flow.counts.get(trigger.label, 0) + 1
    flow.counts[trigger.label] = number
    name = f"{flow_name}/{trigger.label}/{number}"
    firing = FlowBranch(name, flow_name, trigger.place, value, outputs={}, scope=scope)
    if flow_name == MAIN and machine.index.is_dag:
        firing.name = DAG  # so that a task's name is just `dag/ID`
        firing.is_task = True
    machine.spawn(firing)
    flow.firings[firing.name] = None
    return firing


def make_change(machine: Machine, branch: FlowBranch, change: Change) -> None:
    """Commit a step's change, or keep it private while the step is speculative."""
    step = machine.step_name(branch)
    if machine.can_write and machine.trigger_table(branch.realm).reacts_to(change):
        machine.mark_written(branch, across_flows=False)  # another try would set that off again
    if speculation := machine.find_speculation(branch):
        if change.is_to_state:
            machine.get_state(branch).apply(change)
        speculation.changes.append((step, branch.scope, change))
    else:
        commit_change(machine, branch.realm, step, branch.scope, change)


def commit_change(machine: Machine, flow: str, step: str, scope: str, change: Change) -> None:
    """Make a change that the whole flow sees, and fire the triggers that listen for it."""
    op, key, value = change
    if op == "output":
        machine.snapshot.realms[flow].outputs[key] = value
    elif op == "publish":
        machine.count_published(value)
        machine.output.events.append(FlowPublished(step=step, value=value))
    elif op == "emit":
        send(machine, FlowSignalValue(key, value, flow, scope), step)
    elif op == "fields":
        fire_fields(machine, flow, scope, key, value, {})
    else:
        state = machine.states[flow]
        state.apply(change)
        machine.speculative_states.clear()
        for trigger in machine.trigger_table(flow).on_state.get(key, ()):
            state.mark_shared()
            fire(machine, flow, trigger, state.peek().get(key), scope)


def fire_fields(
    machine: Machine, flow: str, scope: str, step_id: str, data: Json, seen: dict[str, Json]
) -> None:
    """Fire the triggers of an accepted output's fields, except those that were `seen` early."""
    for trigger in machine.trigger_table(flow).on_field.get(step_id, ()):
        for segments, value in select(data, trigger.path):
            if codec.dumps(segments) not in seen:
                fire(machine, flow, trigger, value, scope)


def send(machine: Machine, signal: FlowSignalValue, step: str | None = None) -> None:
    """Deliver a signal to its triggers and to one waiting step, or keep it."""
    snapshot = machine.snapshot
    snapshot.signals += 1
    if snapshot.signals > machine.limits.max_signals:
        raise LimitExceeded("max_signals", machine.limits.max_signals)
    machine.count_published(signal.name)
    machine.output.events.append(FlowSignal(step=step, name=signal.name))
    was_delivered = False
    for flow in list(snapshot.realms) if signal.realm is None else [signal.realm]:
        was_delivered |= _fire_triggers(machine, flow, signal)
    for name in snapshot.listeners.get(signal.name, ()):
        listener = snapshot.branches[name]
        if _is_for(signal, listener):
            finish(machine, listener, signal.value)
            return
    if signal.realm is None:
        is_kept = not was_delivered or _may_any_flow_await(machine, signal.name)
    else:
        is_kept = machine.trigger_table(signal.realm).may_await(signal.name)
    if is_kept:
        signal.was_heard = was_delivered
        snapshot.kept.setdefault(signal.name, []).append(signal)


def listen(machine: Machine, branch: FlowBranch, name: str) -> None:
    """Finish the branch's step with a kept signal, or have it wait for the next."""
    assert branch.current
    for signal in machine.snapshot.kept.get(name, ()):
        if _is_for(signal, branch):
            drop_kept_signal(machine, signal)
            finish(machine, branch, signal.value)
            return
    branch.current.signal = name
    machine.snapshot.listeners.setdefault(name, []).append(branch.name)


def find_stranded_listener(machine: Machine) -> str | None:
    """Find a branch that waits for a signal which nothing can send any more."""
    snapshot = machine.snapshot
    if snapshot.lifecycle != "sealed" or not snapshot.listeners:
        return None
    if any(effect.kind not in ("timeout", "expiry") for effect in snapshot.effects.values()):
        return None
    return next(iter(snapshot.listeners.values()))[0]


def deliver_kept(machine: Machine, flow: str) -> None:
    """Return a flow that has just opened the signals that came before anything listened."""
    for name in machine.trigger_table(flow).on_signal:
        for signal in list(machine.snapshot.kept.get(name, ())):
            if signal.realm is None and not signal.was_heard:
                signal.was_heard = _fire_triggers(machine, flow, signal)
                if not _may_any_flow_await(machine, name):
                    drop_kept_signal(machine, signal)


def _fire_triggers(machine: Machine, flow: str, signal: FlowSignalValue) -> bool:
    """Pass the signal to that flow's triggers, and tell whether any listens for it."""
    triggers = machine.trigger_table(flow).on_signal.get(signal.name, ())
    for trigger in triggers:
        if trigger.joins:
            _join(machine, flow, trigger, signal)
        else:
            firing = fire(machine, flow, trigger, signal.value, signal.scope)
            firing.names = {"signal": signal.name}
    return bool(triggers)


def _join(machine: Machine, flow: str, trigger: WiredTrigger, signal: FlowSignalValue) -> None:
    """Add the signal to the trigger's join, and fire it once one of each has come."""
    joins = machine.snapshot.realms[flow].joins
    key = f"{trigger.label} {signal.scope}"
    arrived = joins.setdefault(key, {})
    arrived.setdefault(signal.name, []).append(signal.value)
    if all(map(arrived.get, trigger.joins)):
        values = {name: arrived[name].pop(0) for name in trigger.joins}
        if not any(arrived.values()):
            del joins[key]
        fire(machine, flow, trigger, values, signal.scope)


def _may_any_flow_await(machine: Machine, name: str) -> bool:
    return any(
        trigger_table.may_await(name) for trigger_table in machine.index.trigger_tables.values()
    )


def _is_for(signal: FlowSignalValue, listener: FlowBranch) -> bool:
    """Tell whether the listener may take it: not from another item, unless one holds the other."""
    outer, inner = sorted((signal.scope, listener.scope), key=len)
    is_in_scope = not outer or f"{inner}/".startswith(f"{outer}/")
    return is_in_scope and signal.realm in (None, listener.realm)
