"""What of a flow can travel to another installation, and what it needs there."""

from collections.abc import Container, Iterable, Sequence
from datetime import UTC, datetime
from typing import Literal

from perdure.runtime.durable.journal import JournalEntry, SetTimer
from perdure.runtime.flows.definition import (
    ActionStep,
    AgentStep,
    CallStep,
    DagStep,
    FlowStep,
    Step,
)
from perdure.runtime.flows.index import MAIN
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.pinned import PinnedFlow
from perdure.runtime.flows.summary import summarise

Need = Literal["action", "handler", "model", "skill", "validator"]


def select_portable(entries: Sequence[JournalEntry]) -> list[JournalEntry]:
    """Return the entries without their open questions, so that those are asked anew.

    An approval goes too, unless its action has been tried: that try's outcome is then kept, or is
    unknown and goes to a person.
    """
    kept = {entry.name: entry for entry in entries if not _is_from_cancel(entry)}
    for name in list(kept):
        step, _, last = name.rpartition("/")
        if last == "approval" and f"{step}/try/1" not in kept and step not in kept:
            del kept[name]
    for name in list(kept):
        step, _, last = name.rpartition("/")
        if last == "waiting" or (last == "asked" and step not in kept):
            del kept[name]
    return list(kept.values())


def _is_from_cancel(entry: JournalEntry) -> bool:
    """Tell whether a cancel wrote it to close a call, which is not the call's own last word."""
    return entry.kind == "action" and not entry.is_finished


def find_pending_timers(entries: Sequence[JournalEntry]) -> list[SetTimer]:
    """Find the timers that have yet to fire."""
    names = {entry.name for entry in entries}
    pending = [
        (e.name.removesuffix("/timer"), e.value) for e in entries if e.name.endswith("/timer")
    ]
    return [
        SetTimer(topic, datetime.fromisoformat(timer["until"]).astimezone(UTC))
        for topic, timer in pending
        if timer.get("by_mail") and topic not in names
    ]


def list_needs(pinned: PinnedFlow) -> set[tuple[Need, str]]:
    """Return what an installation must have to run the flow."""
    found: set[tuple[Need, str]] = {("action", name) for name in pinned.actions}
    found |= {("handler", name) for name in pinned.handlers}
    found |= {("skill", reference) for reference in pinned.skills}
    outputs = [pinned.request.output]
    request = pinned.request
    for step in _list_steps(pinned):
        aliases = []
        if isinstance(step, AgentStep):
            spec = pinned.build_agent_spec(step.agent, {})
            aliases = [spec.model_for("executor")]
            outputs = [*outputs, spec.output]
        elif isinstance(step, DagStep) and step.dag.plan:
            aliases = [request.model_for("planner"), request.model_for("executor")]
        found |= {("model", alias) for alias in aliases if alias}
    rules = [rule for output in outputs if output for rule in output.validators]
    return found | {("validator", rule) for rule in rules if isinstance(rule, str)}


def check_references(pinned: PinnedFlow, machine: Machine, entries: Sequence[JournalEntry]) -> None:
    """Raise LookupError or ValueError unless every part finds the parts that it refers to."""
    snapshot = machine.snapshot
    index = machine.index
    references: list[tuple[Container[str], Iterable[str | None]]] = [
        (snapshot.realms, [MAIN] if snapshot.version else []),
        (index.trigger_tables, (flow.place for flow in snapshot.realms.values())),
        (snapshot.branches, (name for flow in snapshot.realms.values() for name in flow.firings)),
        (snapshot.branches, (effect.branch for effect in snapshot.effects.values())),
        (snapshot.branches, (name for names in snapshot.listeners.values() for name in names)),
    ]
    for branch in snapshot.branches.values():
        references += [(snapshot.realms, [branch.realm]), (index.blocks, [branch.block])]
        references.append((snapshot.branches, [branch.parent]))
        if current := branch.current:
            references += [
                (snapshot.effects, current.effects),
                (snapshot.realms, [current.subflow]),
            ]
            if fan_out := current.fan:
                references += [
                    (snapshot.branches, fan_out.running),
                    (fan_out.running, [*fan_out.waiting, *fan_out.held]),
                ]
    for step in _list_steps(pinned):
        if isinstance(step, ActionStep):
            references.append((pinned.actions, [step.action]))
        elif isinstance(step, CallStep):
            references.append((pinned.handlers, [step.call]))
        elif isinstance(step, FlowStep) and isinstance(step.flow, str):
            references.append((pinned.flows, [step.flow]))
    for known, names in references:
        if absent := [name for name in names if name is not None and name not in known]:
            raise LookupError(f"it refers to {absent[0]!r}, which it does not hold")
    summarise(machine)
    list_needs(pinned)
    find_pending_timers(entries)


def _list_steps(pinned: PinnedFlow) -> list[Step]:
    return [step for place in pinned.index.trigger_tables for _, step in pinned.index.steps(place)]
