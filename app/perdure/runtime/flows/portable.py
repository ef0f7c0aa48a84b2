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


def portable(entries: Sequence[JournalEntry]) -> list[JournalEntry]:
    """Without open questions, so that they are asked anew.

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


def timers(entries: Sequence[JournalEntry]) -> list[SetTimer]:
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


def needs(pinned: PinnedFlow) -> set[tuple[Need, str]]:
    """What an installation must have to run it."""
    found: set[tuple[Need, str]] = {("action", name) for name in pinned.actions}
    found |= {("handler", name) for name in pinned.handlers}
    found |= {("skill", reference) for reference in pinned.skills}
    outputs = [pinned.request.output]
    request = pinned.request
    for step in _all_steps(pinned):
        aliases = []
        if isinstance(step, AgentStep):
            spec = pinned.agent(step.agent, {})
            aliases = [spec.model_for("executor")]
            outputs = [*outputs, spec.output]
        elif isinstance(step, DagStep) and step.dag.plan:
            aliases = [request.model_for("planner"), request.model_for("executor")]
        found |= {("model", alias) for alias in aliases if alias}
    rules = [rule for output in outputs if output for rule in output.validators]
    return found | {("validator", rule) for rule in rules if isinstance(rule, str)}


def check_whole(pinned: PinnedFlow, machine: Machine, entries: Sequence[JournalEntry]) -> None:
    """Raises LookupError or ValueError unless every part finds the parts that it refers to."""
    snapshot = machine.snapshot
    program = machine.index
    references: list[tuple[Container[str], Iterable[str | None]]] = [
        (snapshot.realms, [MAIN] if snapshot.version else []),
        (program.wirings, (realm.place for realm in snapshot.realms.values())),
        (snapshot.branches, (name for realm in snapshot.realms.values() for name in realm.firings)),
        (snapshot.branches, (effect.branch for effect in snapshot.effects.values())),
        (snapshot.branches, (name for names in snapshot.listeners.values() for name in names)),
    ]
    for branch in snapshot.branches.values():
        references += [(snapshot.realms, [branch.realm]), (program.blocks, [branch.block])]
        references.append((snapshot.branches, [branch.parent]))
        if current := branch.current:
            references += [
                (snapshot.effects, current.effects),
                (snapshot.realms, [current.subflow]),
            ]
            if fan := current.fan:
                references += [
                    (snapshot.branches, fan.running),
                    (fan.running, [*fan.waiting, *fan.held]),
                ]
    for step in _all_steps(pinned):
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
    needs(pinned)
    timers(entries)


def _all_steps(pinned: PinnedFlow) -> list[Step]:
    return [step for place in pinned.index.wirings for _, step in pinned.index.steps(place)]
