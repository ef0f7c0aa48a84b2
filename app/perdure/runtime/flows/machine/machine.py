"""A flow's state while it runs, and the operations on it that set nothing else off."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import LimitExceeded, StepFailed
from perdure.core.events import Event
from perdure.core.expressions import evaluation
from perdure.runtime.flows import templates
from perdure.runtime.flows.definition import Step
from perdure.runtime.flows.index import FlowIndex, TriggerTable
from perdure.runtime.flows.limits import MAX_BRANCHES, MAX_NAME_LENGTH, MAX_PUBLISHED_BYTES
from perdure.runtime.flows.snapshot import (
    EffectKind,
    FlowBranch,
    FlowEffect,
    Snapshot,
    Speculation,
)
from perdure.runtime.flows.state import FlowState
from perdure.runtime.models.budget import Limits

_AUXILIARY_EFFECTS = ("backoff", "timeout", "expiry", "plan", "settle")
"""They are named under their step, with `@`. Any other has the step's own name."""


@dataclass
class MachineOutput:
    """What one input gave."""

    events: list[Event] = field(default_factory=list)
    started: list[str] = field(default_factory=list)
    stopped: list[str] = field(default_factory=list)
    """Effects, by name. One may be in both."""
    size: int = 0
    """The bytes that expressions gave."""


class Abandoned(Exception):
    """Nobody waits for the input that is being applied in a thread any more."""


class Machine:
    """A snapshot, with the definitions that it points into and what the current input gave."""

    def __init__(
        self, index: FlowIndex, limits: Limits, input: Json, can_write: bool, snapshot: Snapshot
    ) -> None:
        self.index = index
        self.limits = limits
        self.input = input
        self.identity: Mapping[str, Json] = {}
        self.can_write = can_write
        self.snapshot = snapshot
        self.output = MachineOutput()
        self.states = {name: FlowState(flow.state) for name, flow in snapshot.realms.items()}
        self.speculative_states: dict[str, FlowState] = {}
        self.to_review: dict[str, None] = {}
        """Items that may have come to wait. It is empty between inputs."""
        self.is_abandoned = False

    # Looking up

    def step(self, branch: FlowBranch) -> Step:
        """Return the step that the branch is at."""
        return self.index.blocks[branch.block][branch.at]

    def step_name(self, branch: FlowBranch) -> str:
        """Return the name that its step's events carry, whichever try it is."""
        if branch.is_task:
            return branch.name
        return f"{branch.name}/{self.step(branch).id or branch.at + 1}"

    def try_name(self, branch: FlowBranch) -> str:
        """Return the name that its step's journal entries and branches are under."""
        number = branch.current.number if branch.current else 1
        return self.step_name(branch) + (f"/@retry/{number}" if number > 1 else "")

    def trigger_table(self, flow: str) -> TriggerTable:
        """Return what the running flow of that name listens to."""
        return self.index.trigger_tables[self.snapshot.realms[flow].place]

    def lineage(self, branch: FlowBranch, *, across_flows: bool = False) -> Iterator[FlowBranch]:
        """Yield the branch, and each that it is a part of."""
        name: str | None = branch.name
        while name and (each := self.snapshot.branches.get(name)):
            yield each
            name = each.parent
            if not name and across_flows:
                name = self.snapshot.realms[each.realm].parent

    def find_speculation(self, branch: FlowBranch) -> Speculation | None:
        """Return the speculation that the branch is part of, while that is undecided."""
        return self.snapshot.guesses.get(branch.guess or "")

    def get_state(self, branch: FlowBranch) -> FlowState:
        """Return the state as the branch sees it: its flow's, under its speculation's changes."""
        speculation = self.find_speculation(branch)
        if speculation is None:
            return self.states[branch.realm]
        name = branch.guess or ""
        if name not in self.speculative_states:
            state = self.states[branch.realm].copy_with([])
            self.speculative_states[name] = state
            for *_, change in speculation.changes:
                if change.is_to_state:
                    with suppress(StepFailed):  # it no longer fits, so it will be withdrawn
                        state.apply(change)
        return self.speculative_states[name]

    # Changing

    def spawn(self, branch: FlowBranch) -> None:
        """Add a branch that is ready to run."""
        if len(self.snapshot.branches) >= MAX_BRANCHES:
            raise LimitExceeded("max_branches", MAX_BRANCHES)
        if len(branch.name) > MAX_NAME_LENGTH:
            raise LimitExceeded("max_name_length", MAX_NAME_LENGTH)
        self.snapshot.branches[branch.name] = branch
        self.snapshot.ready.append(branch.name)

    def start_effect(self, branch: FlowBranch, kind: EffectKind, details: Json) -> None:
        """Ask the driver to do something for the branch's step."""
        assert branch.current
        name = self.try_name(branch) + (f"/@{kind}" if kind in _AUXILIARY_EFFECTS else "")
        self.snapshot.effects[name] = FlowEffect(kind, branch.name, details)
        branch.current.effects.append(name)
        self.output.started.append(name)

    def emit(self, branch: FlowBranch, event: type[Event], **fields: object) -> None:
        """Add an event about the branch's step."""
        where = {"kind": self.step(branch).kind, "place": f"{branch.block}[{branch.at}]"}
        self.output.events.append(event(step=self.step_name(branch), **where, **fields))

    def count_published(self, value: Json) -> None:
        """Count a value against the limit on what a flow puts in its events."""
        self.snapshot.published_bytes += len(codec.encode(value))
        if self.snapshot.published_bytes > MAX_PUBLISHED_BYTES:
            raise LimitExceeded("max_published_bytes", MAX_PUBLISHED_BYTES)

    def mark_written(self, branch: FlowBranch, *, across_flows: bool = True) -> None:
        """Rule out a retry of the branch's step, and of each that it is a part of.

        What only sets off triggers stays within its flow, which a retry would open anew.
        """
        for each in self.lineage(branch, across_flows=across_flows):
            if each.current:
                each.current.wrote = True

    # Expressions

    def render(self, branch: FlowBranch, template: Json, **more: Json) -> Json:
        """Fill in the template's expressions."""
        value, size = templates.render(template, lambda text: self.evaluate(branch, text, **more))
        self.output.size += size
        return value

    def evaluate(self, branch: FlowBranch, text: str, **more: Json) -> Json:
        """Evaluate one expression with the names that the branch sees."""
        if self.is_abandoned:
            raise Abandoned
        flow = self.snapshot.realms[branch.realm]
        used = evaluation.find_names(text)
        names = {**self.identity, "input": flow.input, "value": branch.value}
        lineage = list(self.lineage(branch))[::-1]
        for each in lineage:
            names |= each.names
        if "steps" in used:
            names["steps"] = dict(flow.outputs)
            for each in lineage:
                names["steps"] |= each.outputs or {}
        state = self.get_state(branch) if "state" in used else None
        if state:
            names["state"] = state.peek()
        names |= more
        value = evaluation.evaluate(text, {name: names[name] for name in used & names.keys()})
        if state and isinstance(value, dict | list):
            state.mark_shared()
        return value
