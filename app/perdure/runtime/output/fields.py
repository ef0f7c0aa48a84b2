"""What every output format's reader produces."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from perdure.core.codec import Json
from perdure.core.paths import ANY_INDEX, Segments, extend


class FieldPath(NamedTuple):
    """Where a field is in the answer, in each of the forms that events carry."""

    path: str = ""
    wildcard_path: str = ""
    segments: Segments = ()

    def child(self, segment: str | int) -> "FieldPath":
        wildcard = extend(self.wildcard_path, segment if isinstance(segment, str) else ANY_INDEX)
        return FieldPath(extend(self.path, segment), wildcard, (*self.segments, segment))


class FieldUpdate(NamedTuple):
    """New characters of the string at `field_path` or, when `done`, its whole value."""

    field_path: FieldPath
    done: bool
    value: Json


@dataclass
class ParsedAnswer:
    """One thing in the text that may be the answer."""

    data: Json = None
    problem: str | None = None
    """Why it could not be read."""
    extras: list[str] = field(default_factory=list)
    """The paths of undeclared keys, which are not keys of `data`."""
    streamed: bool = True
    """Whether the reader's updates add up to exactly `data`."""


class OutputReader(Protocol):
    """A parser of one streamed reply.

    It takes linear time, and gives the same fields however the text is split.
    """

    def feed(self, text: str) -> list[FieldUpdate]:
        """Read more text, and return the updates that it gives."""

    def close(self) -> list[FieldUpdate]:
        """End the text, and return the last updates."""

    @property
    def parsed_answers(self) -> list[ParsedAnswer]:
        """After `close`, the values that may be the answer: at least one, in the order written."""


def build_updates(value: Json, field_path: FieldPath) -> Iterator[FieldUpdate]:
    """Yield the updates that reading `value` at once would give."""
    if isinstance(value, dict | list):
        for segment, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from build_updates(child, field_path.child(segment))
    elif isinstance(value, str) and value and field_path.segments:
        yield FieldUpdate(field_path, False, value)
    if field_path.segments:
        yield FieldUpdate(field_path, True, value)
