"""An execution's flows, indexed by place. A snapshot points into them by place too."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from perdure.core.expressions.evaluation import find_names
from perdure.core.paths import Segments
from perdure.runtime.actions.handlers import Change
from perdure.runtime.flows.definition import (
    CollectStep,
    Dag,
    DagStep,
    Flow,
    FlowStep,
    ForEachStep,
    Step,
    Trigger,
    WaitStep,
    walk,
)
from perdure.runtime.flows.options import Listening
from perdure.runtime.flows.templates import find_expression_strings

MAIN = "flow"
DAG = "dag"
PLANS = "plans."
"""Begins the place of the tasks that a model wrote."""
_MORE_THAN_THE_CAUSE = re.compile(r"\berror\b(?!\.(code|message|step)\b)")


@dataclass(frozen=True)
class WiredTrigger:
    """A trigger, as a table of listeners holds it."""

    label: str
    """The name that stands for it in the names of its steps."""
    place: str
    """The place of its steps."""
    joins: tuple[str, ...] = ()
    """All the signals that it waits for, if more than any one."""
    path: Segments = ()
    """The path of the field that it listens to."""


def _new_table() -> defaultdict[str, list[WiredTrigger]]:
    return defaultdict(list)


@dataclass
class TriggerTable:
    """What one flow listens to."""

    flow: Flow
    on_start: list[WiredTrigger] = field(default_factory=list)
    on_signal: defaultdict[str, list[WiredTrigger]] = field(default_factory=_new_table)
    on_state: defaultdict[str, list[WiredTrigger]] = field(default_factory=_new_table)
    on_field: defaultdict[str, list[WiredTrigger]] = field(default_factory=_new_table)
    """By the id of the agent step."""
    slots: dict[str, list[str]] = field(default_factory=dict)
    """By collection, the names of its slots."""
    awaited: set[str] = field(default_factory=set)
    """The signals of its `wait` steps, as written."""

    def may_await(self, signal: str) -> bool:
        """Tell whether one of its `wait` steps may wait for that signal."""
        return signal in self.awaited or any("{{" in written for written in self.awaited)

    def reacts_to(self, change: Change) -> bool:
        """Tell whether the change may set other steps going, at once or later."""
        match change.op:
            case "emit":
                return change.key in self.on_signal or self.may_await(change.key)
            case "set" | "append" | "unset":
                return change.key in self.on_state
            case "fields":
                return change.key in self.on_field
        return False


class FlowIndex:
    """All the lists of steps and tables of triggers of one execution, by place."""

    def __init__(self, main: Flow | Dag, stored: Mapping[str, Flow]) -> None:
        """Index the flows. `stored` holds each sub-flow that is named, under that name."""
        self.is_dag = isinstance(main, Dag)
        self.trigger_tables: dict[str, TriggerTable] = {}
        self.blocks: dict[str, list[Step]] = {}
        self.has_max_waiting = False
        self.reading_writes: set[str] = set()
        """The places of the steps whose `on_error` may read `error.writes`."""
        self._add(MAIN, as_flow(main))
        for reference, flow in stored.items():
            self._add(self.locate_stored_flow(reference), flow)

    @staticmethod
    def locate_stored_flow(reference: str) -> str:
        """Return the place of the stored sub-flow that a reference names."""
        return f"flows.{reference}"

    def steps(self, within: str) -> Iterator[tuple[str, Step]]:
        """Yield the steps of the flow at that place, each with its own place."""
        for index, trigger in enumerate(self.trigger_tables[within].flow.triggers):
            yield from walk(trigger.steps, f"{within}.triggers[{index}].steps")

    def add_block(self, place: str, steps: list[Step]) -> None:
        """Index a list of steps, with all the lists and inline sub-flows within it."""
        self.blocks[place] = steps
        for here, step in walk(steps, place):
            self.blocks |= {f"{here}.{within}": block for within, block in step.blocks().items()}
            if isinstance(step, FlowStep) and isinstance(step.flow, Flow):
                self._add(f"{here}.flow", step.flow)

    def _add(self, place: str, flow: Flow) -> None:
        table = TriggerTable(flow)
        self.trigger_tables[place] = table
        taken = {trigger.id for trigger in flow.triggers}
        for index, trigger in enumerate(flow.triggers):
            label = trigger.id or _choose_label(trigger, index, taken)
            taken.add(label)
            block = f"{place}.triggers[{index}].steps"
            self.add_block(block, trigger.steps)
            _register_trigger(table, trigger, label, block)
        for here, step in self.steps(place):
            self.has_max_waiting |= isinstance(step, ForEachStep) and step.max_waiting > 0
            if _may_read_writes(step):
                self.reading_writes.add(here)
            if isinstance(step, WaitStep) and step.wait.signal is not None:
                table.awaited.add(step.wait.signal)
            if isinstance(step, CollectStep):
                slots = table.slots.setdefault(step.collect, [])
                if step.slot not in slots:
                    slots.append(step.slot)


def as_flow(main: Flow | Dag) -> Flow:
    """Return the flow, or for a DAG, a flow of one step whose output is the result."""
    if isinstance(main, Flow):
        return main
    trigger = Trigger(when="start", steps=[DagStep(id=DAG, dag=main)])
    return Flow(triggers=[trigger], result=f"{{{{ steps.{DAG} }}}}")


def _may_read_writes(step: Step) -> bool:
    handler = step.on_error if isinstance(step.on_error, list) else []
    return any(
        _MORE_THAN_THE_CAUSE.search(text) and "error" in find_names(text)
        for _, within in walk(handler, "")
        for _, text in find_expression_strings(within.templates())
    )


def _choose_label(trigger: Trigger, index: int, taken: set[str | None]) -> str:
    """Return `start` or the signal's name if that is free, or else the trigger's number."""
    when = trigger.when
    is_usable = isinstance(when, str) and when.isascii() and when.isidentifier() and len(when) <= 64
    return str(when) if is_usable and when not in taken else str(index + 1)


def _register_trigger(table: TriggerTable, trigger: Trigger, label: str, place: str) -> None:
    match trigger.when:
        case "start":
            table.on_start.append(WiredTrigger(label, place))
        case str() as signal:
            table.on_signal[signal].append(WiredTrigger(label, place))
        case Listening(state=str() as key):
            table.on_state[key].append(WiredTrigger(label, place))
        case Listening(field=str()) as listening:
            step, path = listening.split_field()
            table.on_field[step].append(WiredTrigger(label, place, path=path))
        case Listening() as listening:
            signals = tuple(dict.fromkeys(listening.any or listening.all or ()))
            for signal in signals:
                table.on_signal[signal].append(
                    WiredTrigger(label, place, signals if listening.all else ())
                )
