"""What every output format's reader produces."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from perdure.core.codec import Json
from perdure.core.paths import ANY_INDEX, Segments, extend


class FieldPath(NamedTuple):
    path: str = ""
    wildcard_path: str = ""
    segments: Segments = ()

    def child(self, segment: str | int) -> "FieldPath":
        wildcard = extend(self.wildcard_path, segment if isinstance(segment, str) else ANY_INDEX)
        return FieldPath(extend(self.path, segment), wildcard, (*self.segments, segment))


class FieldUpdate(NamedTuple):
    """New characters of the string at `place` or, when `done`, its whole value."""

    place: FieldPath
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
    """Takes time linear in the text, and gives the same fields however the text is split."""

    def feed(self, text: str) -> list[FieldUpdate]: ...

    def close(self) -> list[FieldUpdate]: ...

    @property
    def readings(self) -> list[ParsedAnswer]:
        """After `close`: at least one, in the order written."""


def updates_of(value: Json, place: FieldPath) -> Iterator[FieldUpdate]:
    """The updates that reading `value` at once would give."""
    if isinstance(value, dict | list):
        for segment, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from updates_of(child, place.child(segment))
    elif isinstance(value, str) and value and place.segments:
        yield FieldUpdate(place, False, value)
    if place.segments:
        yield FieldUpdate(place, True, value)
