"""What of a flow can travel to another installation, and what it needs there."""

from collections.abc import Container, Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import Field

from perdure.runtime.core.codec import Json
from perdure.runtime.core.declared import Declared
from perdure.runtime.durable.journal import EntryKind
from perdure.runtime.flows.definition import (
    ActionStep,
    AgentStep,
    CallStep,
    DagStep,
    FlowStep,
    Step,
)
from perdure.runtime.flows.machine import Machine
from perdure.runtime.flows.pinned import Pinned
from perdure.runtime.flows.program import MAIN
from perdure.runtime.flows.summary import summarise

Need = Literal["action", "handler", "model", "skill", "validator"]


class Entry(Declared):
    name: Annotated[str, Field(pattern=r"^[!-~]{1,2000}$")]
    kind: EntryKind
    value: dict[str, Json]


def portable(entries: Sequence[Entry]) -> list[Entry]:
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


def _is_from_cancel(entry: Entry) -> bool:
    """What a cancel wrote to close a call is not the call's own last word."""
    status, effect = entry.value.get("status"), entry.value.get("effect")
    return entry.kind == "action" and (
        status == "cancelled" or (status, effect) == ("unknown", "write")
    )


def timers(entries: Sequence[Entry]) -> list[tuple[str, datetime]]:
    """Those that have yet to ring, with their topics."""
    names = {entry.name for entry in entries}
    pending = [
        (e.name.removesuffix("/timer"), e.value) for e in entries if e.name.endswith("/timer")
    ]
    return [
        (topic, datetime.fromisoformat(timer["until"]).astimezone(UTC))
        for topic, timer in pending
        if timer.get("by_mail") and topic not in names
    ]


def needs(pinned: Pinned) -> set[tuple[Need, str]]:
    """What an installation must have to run it."""
    found: set[tuple[Need, str]] = {("action", name) for name in pinned.actions}
    found |= {("handler", name) for name in pinned.handlers}
    found |= {("skill", reference) for reference in pinned.skills}
    outputs, request = [pinned.request.output], pinned.request
    for step in _all_steps(pinned):
        aliases = []
        if isinstance(step, AgentStep):
            spec = pinned.agent(step.agent, {})
            aliases, outputs = [spec.model_for("executor")], [*outputs, spec.output]
        elif isinstance(step, DagStep) and step.dag.plan:
            aliases = [request.model_for("planner"), request.model_for("executor")]
        found |= {("model", alias) for alias in aliases if alias}
    rules = [rule for output in outputs if output for rule in output.validators]
    return found | {("validator", rule) for rule in rules if isinstance(rule, str)}


def check_whole(pinned: Pinned, machine: Machine, entries: Sequence[Entry]) -> None:
    """Raises LookupError or ValueError unless every part finds the parts that it refers to."""
    now, program = machine.now, machine.program
    references: list[tuple[Container[str], Iterable[str | None]]] = [
        (now.realms, [MAIN] if now.version else []),
        (program.wirings, (realm.place for realm in now.realms.values())),
        (now.branches, (name for realm in now.realms.values() for name in realm.firings)),
        (now.branches, (effect.branch for effect in now.effects.values())),
        (now.branches, (name for names in now.listeners.values() for name in names)),
    ]
    for branch in now.branches.values():
        references += [(now.realms, [branch.realm]), (program.blocks, [branch.block])]
        references.append((now.branches, [branch.parent]))
        if current := branch.current:
            references += [(now.effects, current.effects), (now.realms, [current.subflow])]
            if fan := current.fan:
                references += [
                    (now.branches, fan.running),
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


def _all_steps(pinned: Pinned) -> list[Step]:
    return [step for place in pinned.program.wirings for _, step in pinned.program.steps(place)]
