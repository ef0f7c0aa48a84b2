"""An execution's plan and journal, as they were at one moment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.records import ActionRecord, Usage
from perdure.runtime.durable.journal import JournalEntry, SaveSnapshot, SetTimer
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.snapshot import Input, read_input
from perdure.runtime.plan import Plan


@dataclass(frozen=True)
class Seed:
    """What a fork or an imported flow begins with, in place of an empty journal."""

    entries: Sequence[JournalEntry] = ()
    snapshot: SaveSnapshot | None = None
    is_sealed: bool = False
    messages: Sequence[Input] = ()
    timers: Sequence[SetTimer] = ()
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class Recording:
    """A plan, and the journal of an execution of it."""

    plan: Plan
    entries: list[JournalEntry]
    """In the order in which they were committed."""
    base: dict[str, Json] | None = None
    """An imported flow lacks its first inputs, so it is followed from this snapshot on."""

    @cached_property
    def calls(self) -> dict[str, ActionRecord]:
        """The latest record of each, by step."""
        latest = {entry.value["step"]: entry.value for entry in self.entries if entry.is_call}
        return {step: ActionRecord.model_validate(record) for step, record in latest.items()}

    def load_machine(self) -> Machine:
        """Make a flow's machine, as it was before any of `inputs`."""
        return self.plan.pinned_flow().load_machine(
            codec.dumps(self.base) if self.base else None, []
        )

    def inputs(self) -> Iterator[tuple[int, Input]]:
        """Yield a copy of each of a flow's inputs, with its index in `entries`."""
        skipped = self.base["version"] if self.base else 0
        for index, entry in enumerate(self.entries):
            if (entry.input_number or 0) > skipped:
                yield index, read_input(codec.loads(codec.encode(entry.value)))
