"""What every output format's reader produces."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from perdure.runtime.core.codec import Json
from perdure.runtime.core.paths import EVERY, Segments, extend


class Place(NamedTuple):
    path: str = ""
    wildcard_path: str = ""
    segments: Segments = ()

    def child(self, segment: str | int) -> "Place":
        wildcard = extend(self.wildcard_path, segment if isinstance(segment, str) else EVERY)
        return Place(extend(self.path, segment), wildcard, (*self.segments, segment))


class Update(NamedTuple):
    """New characters of the string at `place` or, when `done`, its whole value."""

    place: Place
    done: bool
    value: Json


@dataclass
class Reading:
    """One thing in the text that may be the answer."""

    data: Json = None
    problem: str | None = None
    """Why it could not be read."""
    extras: list[str] = field(default_factory=list)
    """The paths of undeclared keys, which are not keys of `data`."""
    streamed: bool = True
    """Whether the reader's updates add up to exactly `data`."""


class Reader(Protocol):
    """Takes time linear in the text, and gives the same fields however the text is split."""

    def feed(self, text: str) -> list[Update]: ...

    def close(self) -> list[Update]: ...

    @property
    def readings(self) -> list[Reading]:
        """After `close`: at least one, in the order written."""


def updates_of(value: Json, place: Place) -> Iterator[Update]:
    """The updates that reading `value` at once would give."""
    if isinstance(value, dict | list):
        for segment, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from updates_of(child, place.child(segment))
    elif isinstance(value, str) and value and place.segments:
        yield Update(place, False, value)
    if place.segments:
        yield Update(place, True, value)
