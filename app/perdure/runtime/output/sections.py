"""What the formats other than JSON share: an object's fields, one after another.

A field that can only be text is taken as written. Any other holds JSON.
"""

from dataclasses import replace
from typing import Protocol

from perdure.core.paths import path_of
from perdure.runtime.output.fields import FieldPath, FieldUpdate, ParsedAnswer, updates_of
from perdure.runtime.output.json_reader import JsonReader
from perdure.runtime.output.scanner import Scanner
from perdure.runtime.output.shape import Shape


class Body(Protocol):
    def feed(self, text: str) -> list[FieldUpdate]: ...

    def close(self) -> tuple[list[FieldUpdate], ParsedAnswer | None]:
        """No reading if it says nothing."""


class TextBody:
    """Without the blank lines before it and the space after it. A bare `null` may mean null."""

    def __init__(self, place: FieldPath, shape: Shape, null_words: tuple[str, ...] = ()) -> None:
        self._place = place
        self._is_choice = shape.is_choice
        self._null_words = null_words if "null" in shape.types else ()
        self._sent: list[str] = []
        self._held: list[str] = []
        self._start = ""

    def feed(self, text: str) -> list[FieldUpdate]:
        text = text.replace("\r", "")
        if not (kept := text.rstrip()):
            self._held.append(text)
            return []
        delta = "".join([*self._held, kept])
        self._held = [text[len(kept) :]]
        if not self._sent:
            delta = self._start + delta
            delta = delta[delta.rfind("\n", 0, len(delta) - len(delta.lstrip())) + 1 :]
            if any(word.startswith(delta.lstrip()) for word in self._null_words):
                self._start = delta
                return []
        self._sent.append(delta)
        return [FieldUpdate(self._place, False, delta)]

    def close(self) -> tuple[list[FieldUpdate], ParsedAnswer | None]:
        if self._sent:
            text = "".join(self._sent)
            return [FieldUpdate(self._place, True, text)], ParsedAnswer(text)
        if self._is_choice and not self._start:
            return [], None
        value = None if self._start.lstrip() in self._null_words else self._start
        return list(updates_of(value, self._place)), ParsedAnswer(value)


class JsonBody:
    """Where text is allowed too, what is not JSON is text."""

    def __init__(self, place: FieldPath, shape: Shape) -> None:
        self._place = place
        self._may_be_text = "string" in shape.types
        self._reader = JsonReader(shape, place)
        self._written: list[str] = []
        self._has_streamed = False

    def feed(self, text: str) -> list[FieldUpdate]:
        self._written.append(text)
        updates = self._reader.feed(text)
        self._has_streamed |= bool(updates)
        return updates

    def close(self) -> tuple[list[FieldUpdate], ParsedAnswer | None]:
        if not (written := "".join(self._written).strip()):
            return [], None
        updates = self._reader.close()
        reading = self._reader.readings[0]
        if reading.problem and self._may_be_text and not written.startswith(("{", "[", "`")):
            reading = ParsedAnswer(written, streamed=not (self._has_streamed or updates))
            return [*updates, *updates_of(written, self._place)], reading
        return updates, reading


class SectionReader(Scanner):
    """A subclass finds the boundaries, and calls `_open`, `_write` and `_shut`."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self._shape = shape
        self._reading = ParsedAnswer({})
        self._seen: set[str] = set()
        self._body: tuple[str, Body] | None = None
        self._whole: list[str] = []

    def feed(self, text: str) -> list[FieldUpdate]:
        if not self._seen:
            self._whole.append(text)
        return super().feed(text)

    @property
    def readings(self) -> list[ParsedAnswer]:
        """A model that wrote JSON after all has still given the data."""
        if self._seen:
            return [self._reading]
        reader = JsonReader(self._shape)
        reader.feed("".join(self._whole))
        reader.close()
        if all(reading.problem for reading in reader.readings):
            return [ParsedAnswer(problem="The answer has none of the fields, in that format.")]
        return [replace(reading, streamed=False) for reading in reader.readings]

    def _open(self, name: str, body: Body | None = None) -> None:
        self._shut()
        shape = self._shape.key(name)
        place = FieldPath().child(name)
        if name in self._seen:
            self._fail(f"{name}: it is given twice")
        elif shape is None:
            self._reading.extras.append(name)
        elif body is None and shape.is_text:
            self._body = name, TextBody(place, shape, ("null",))
        else:
            self._body = name, body or JsonBody(place, shape)
        self._seen.add(name)

    def _write(self, text: str) -> None:
        if text and self._body:
            self._updates += self._body[1].feed(text)

    def _shut(self) -> None:
        if self._body is None:
            return
        (name, body) = self._body
        self._body = None
        updates, reading = body.close()
        self._updates += updates
        if reading and reading.problem:
            cause = reading.problem.replace("The answer", "it", 1).removesuffix(".")
            self._fail(f"{path_of([name])}: {cause}")
        elif reading:
            self._reading.data[name] = reading.data
            self._reading.extras += reading.extras
            self._reading.streamed &= reading.streamed

    def _fail(self, problem: str) -> None:
        self._reading.problem = self._reading.problem or problem
