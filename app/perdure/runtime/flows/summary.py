"""A snapshot as the API shows it. The stored form stays free to change."""

from pydantic import Field

from perdure.core.codec import Json
from perdure.core.records import Lifecycle, Record
from perdure.runtime.flows.index import MAIN
from perdure.runtime.flows.machine.machine import Machine


class OpenStep(Record):
    """A step that has begun and not ended."""

    step: str
    kind: str
    place: str
    attempt: int
    signal: str | None = Field(description="That it waits for.")


class Join(Record):
    """A trigger or a collection that has some of the values that it waits for."""

    flow: str = Field(description="`flow`, or the step that runs the sub-flow.")
    name: str = Field(description="Of the trigger, or of the collection.")
    scope: str | None = Field(description="The fan-out item that it belongs to.")
    arrived: dict[str, list[Json]]


class KeptSignal(Record):
    """A signal that nothing has taken yet."""

    name: str
    value: Json


class FlowSummary(Record):
    """Where a flow stands."""

    version: int = Field(description="How many inputs the flow had taken.")
    lifecycle: Lifecycle
    state: dict[str, Json]
    steps: dict[str, Json] = Field(description="The latest output of each step that has an id.")
    open_steps: list[OpenStep]
    joins: list[Join] = Field(description="Those that are partly filled.")
    signals: list[KeptSignal] = Field(description="Those that nothing has taken yet.")


def summarise(machine: Machine) -> FlowSummary:
    """Describe the machine's snapshot for the API."""
    snapshot = machine.snapshot
    main = snapshot.realms.get(MAIN)
    return FlowSummary(
        version=snapshot.version,
        lifecycle=snapshot.lifecycle,
        state=main.state if main else {},
        steps=main.outputs if main else {},
        open_steps=[
            OpenStep(
                step=machine.step_name(branch),
                kind=machine.step(branch).kind,
                place=f"{branch.block}[{branch.at}]",
                attempt=branch.current.number,
                signal=branch.current.signal,
            )
            for branch in snapshot.branches.values()
            if branch.current
        ],
        joins=[join for name in snapshot.realms for join in _list_joins(machine, name)],
        signals=[
            KeptSignal(name=s.name, value=s.value) for kept in snapshot.kept.values() for s in kept
        ],
    )


def _list_joins(machine: Machine, flow: str) -> list[Join]:
    instance = machine.snapshot.realms[flow]
    slots = {
        key: {s: [v] for s, v in filled.items()} for key, filled in instance.collections.items()
    }
    joins = []
    for key, arrived in [*instance.joins.items(), *slots.items()]:
        name, _, scope = key.partition(" ")
        arrived = {signal: values for signal, values in arrived.items() if values}
        joins.append(Join(flow=flow, name=name, scope=scope or None, arrived=arrived))
    return joins
