"""An execution's plan and journal, as they were at one moment."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property

from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.records import ActionRecord
from perdure.runtime.durable.journal import EntryKind
from perdure.runtime.flows.machine import Machine
from perdure.runtime.flows.snapshot import Input, read_input
from perdure.runtime.plan import Plan


@dataclass(frozen=True)
class Entry:
    name: str
    kind: EntryKind
    value: dict[str, Json]

    @property
    def is_call(self) -> bool:
        return self.kind in ("action", "action_note")

    @property
    def is_finished(self) -> bool:
        """What an ending wrote to close a call is not the call's own last word."""
        if self.kind != "action":
            return self.kind == "result"
        status, effect = self.value["status"], self.value.get("effect")
        return status != "cancelled" and (status, effect) != ("unknown", "write")

    @property
    def input_number(self) -> int | None:
        """If it is one of a flow's inputs."""
        head, _, number = self.name.partition("/")
        return int(number) if head == "log" and len(number) == 10 and number.isdigit() else None


@dataclass(frozen=True)
class Recording:
    plan: Plan
    entries: list[Entry]
    """In the order in which they were committed."""
    base: dict[str, Json] | None = None
    """An imported flow lacks its first inputs, so it is followed from this snapshot on."""

    @cached_property
    def calls(self) -> dict[str, ActionRecord]:
        """The latest record of each, by step."""
        latest = {entry.value["step"]: entry.value for entry in self.entries if entry.is_call}
        return {step: ActionRecord.model_validate(record) for step, record in latest.items()}

    def machine(self) -> Machine:
        """A flow's, before any of `inputs`."""
        pinned = self.plan.pinned_flow()
        assert pinned
        return pinned.machine(codec.dumps(self.base) if self.base else None, [])

    def inputs(self) -> Iterator[tuple[int, Input]]:
        """Each with its place in `entries`, and each a copy: a machine keeps what it is given."""
        skipped = self.base["version"] if self.base else 0
        for at, entry in enumerate(self.entries):
            if (entry.input_number or 0) > skipped:
                yield at, read_input(codec.loads(codec.encode(entry.value)))


def is_under(name: str, step: str) -> bool:
    return name == step or name.startswith(f"{step}/")


def owner_of(name: str, steps: Container[str]) -> str | None:
    """The innermost of these that it is at or under."""
    while name and name not in steps:
        name = name.rpartition("/")[0]
    return name or None
