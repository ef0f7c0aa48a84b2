"""What the formats other than JSON share: an object's fields, one after another.

A field that can only be text is taken as written. Any other holds JSON.
"""

from dataclasses import replace
from typing import Protocol

from perdure.core.paths import format_path
from perdure.runtime.output.fields import FieldPath, FieldUpdate, ParsedAnswer, build_updates
from perdure.runtime.output.json_reader import JsonReader
from perdure.runtime.output.scanner import Scanner
from perdure.runtime.output.shape import Shape


class Body(Protocol):
    """A reader of one field's text."""

    def feed(self, text: str) -> list[FieldUpdate]: ...

    def close(self) -> tuple[list[FieldUpdate], ParsedAnswer | None]:
        """End the field. There is no value if its text says nothing."""


class TextBody:
    """A field that is text, without the blank lines before it and the space after it.

    A bare `null` may mean null.
    """

    def __init__(
        self, field_path: FieldPath, shape: Shape, null_words: tuple[str, ...] = ()
    ) -> None:
        self._field_path = field_path
        self._is_choice = shape.is_choice
        self._null_words = null_words if "null" in shape.types else ()
        self._sent: list[str] = []
        self._held: list[str] = []
        self._start = ""

    def feed(self, text: str) -> list[FieldUpdate]:
        text = text.replace("\r", "")
        kept = text.rstrip()
        if not kept:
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
        return [FieldUpdate(self._field_path, False, delta)]

    def close(self) -> tuple[list[FieldUpdate], ParsedAnswer | None]:
        if self._sent:
            text = "".join(self._sent)
            return [FieldUpdate(self._field_path, True, text)], ParsedAnswer(text)
        if self._is_choice and not self._start:
            return [], None
        value = None if self._start.lstrip() in self._null_words else self._start
        return list(build_updates(value, self._field_path)), ParsedAnswer(value)


class JsonBody:
    """A field that holds JSON. Where text is allowed too, what is not JSON is text."""

    def __init__(self, field_path: FieldPath, shape: Shape) -> None:
        self._field_path = field_path
        self._may_be_text = "string" in shape.types
        self._reader = JsonReader(shape, field_path)
        self._written: list[str] = []
        self._has_streamed = False

    def feed(self, text: str) -> list[FieldUpdate]:
        self._written.append(text)
        updates = self._reader.feed(text)
        self._has_streamed |= bool(updates)
        return updates

    def close(self) -> tuple[list[FieldUpdate], ParsedAnswer | None]:
        written = "".join(self._written).strip()
        if not written:
            return [], None
        updates = self._reader.close()
        parsed = self._reader.parsed_answers[0]
        if parsed.problem and self._may_be_text and not written.startswith(("{", "[", "`")):
            parsed = ParsedAnswer(written, streamed=not (self._has_streamed or updates))
            return [*updates, *build_updates(written, self._field_path)], parsed
        return updates, parsed


class SectionReader(Scanner):
    """The base of the readers of fields in sections.

    A subclass finds the boundaries, and calls `_open_field`, `_write` and `_close_field`.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self._shape = shape
        self._parsed = ParsedAnswer({})
        self._seen: set[str] = set()
        self._body: tuple[str, Body] | None = None
        self._whole: list[str] = []

    def feed(self, text: str) -> list[FieldUpdate]:
        if not self._seen:
            self._whole.append(text)
        return super().feed(text)

    @property
    def parsed_answers(self) -> list[ParsedAnswer]:
        """The fields that were read, or the JSON of a model that wrote JSON after all."""
        if self._seen:
            return [self._parsed]
        reader = JsonReader(self._shape)
        reader.feed("".join(self._whole))
        reader.close()
        if all(parsed.problem for parsed in reader.parsed_answers):
            return [ParsedAnswer(problem="The answer has none of the fields, in that format.")]
        return [replace(parsed, streamed=False) for parsed in reader.parsed_answers]

    def _open_field(self, name: str, body: Body | None = None) -> None:
        self._close_field()
        shape = self._shape.key(name)
        field_path = FieldPath().child(name)
        if name in self._seen:
            self._fail(f"{name}: it is given twice")
        elif shape is None:
            self._parsed.extras.append(name)
        elif body is None and shape.is_text:
            self._body = name, TextBody(field_path, shape, ("null",))
        else:
            self._body = name, body or JsonBody(field_path, shape)
        self._seen.add(name)

    def _write(self, text: str) -> None:
        if text and self._body:
            self._updates += self._body[1].feed(text)

    def _close_field(self) -> None:
        if self._body is None:
            return
        (name, body) = self._body
        self._body = None
        updates, parsed = body.close()
        self._updates += updates
        if parsed and parsed.problem:
            cause = parsed.problem.replace("The answer", "it", 1).removesuffix(".")
            self._fail(f"{format_path([name])}: {cause}")
        elif parsed:
            self._parsed.data[name] = parsed.data
            self._parsed.extras += parsed.extras
            self._parsed.streamed &= parsed.streamed

    def _fail(self, problem: str) -> None:
        self._parsed.problem = self._parsed.problem or problem
