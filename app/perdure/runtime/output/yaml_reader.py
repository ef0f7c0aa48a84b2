"""`yaml_literal`: a YAML mapping, whose text fields are literal blocks.

Text streams as it is written. Any other field is parsed when the next one begins.
"""

import re

from perdure.runtime.core import codec, documents
from perdure.runtime.core.paths import Segments
from perdure.runtime.output.fields import Place, Reading, Update
from perdure.runtime.output.json_reader import JsonReader
from perdure.runtime.output.scanner import REST_OF_LINE, Rule
from perdure.runtime.output.sections import SectionReader, TextBody
from perdure.runtime.output.shape import Shape

MAX_KEY = 400
_KEY, _INDENT = re.compile(r"[^:\n]*"), re.compile(r"[ \t]*")
_SPACES = re.compile(r" *")
_PLAIN_KEY = re.compile(r"[^\W\d][\w.-]*")
_LITERAL = re.compile(r"\|[+-]?([1-9]?)[+-]?\s*(#.*)?")
_MARKER = re.compile(r"(<<<|```|---\s*$|\.\.\.\s*$)")
_NULLS = ("null", "~")


class YamlReader(SectionReader):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self._indent: int | None = None
        """Of the open literal block; 0 until its first line tells."""
        self._is_plain = self._is_over = False

    def _document(self) -> Rule[None]:
        yield from self._skip("\ufeff")
        while not self._is_over and (char := (yield from self._next())):
            yield from (self._indented() if char in " \t\r\n" else self._unindented())
            yield from self._pour(REST_OF_LINE, self._write)
            newline = yield from self._skip("\n")
            self._write(newline)
        self._shut()

    def _indented(self) -> Rule[None]:
        if self._is_plain:
            yield from self._run_of(_INDENT)
        elif self._indent is not None:
            spaces = len((yield from self._run_of(_SPACES)))
            if not self._indent and (yield from self._next()) not in "\r\n":
                self._indent = spaces
            self._write(" " * (spaces - self._indent if self._indent else 0))

    def _unindented(self) -> Rule[None]:
        start = yield from self._run_of(_KEY, MAX_KEY)
        colon = yield from self._skip(":")
        name = start.strip().strip("\"'")
        is_key = colon and (yield from self._next()) in " \t\r\n"
        if is_key and (name in self._shape.keys or (self._seen and _PLAIN_KEY.fullmatch(name))):
            yield from self._value(name)
        elif _MARKER.match(start):
            self._shut()
            self._is_over = bool(self._seen) and not start.startswith("---")
        elif self._body and (self._indent is not None or self._is_plain):
            # It may be the text's own next line, so dropping it could lose part of a value.
            self._fail(f"{self._body[0]}: a line after it is not indented: {start[:40]!r}")
        else:
            self._write(start + colon)

    def _value(self, name: str) -> Rule[None]:
        shape, place = self._shape.key(name), Place().child(name)
        self._indent, self._is_plain = None, False
        yield from self._run_of(_INDENT)
        first, header = (yield from self._next()), ""
        if shape and shape.is_text and first == "|":
            header = yield from self._run_of(REST_OF_LINE, MAX_KEY)
            if literal := _LITERAL.fullmatch(header):
                self._indent = int(literal[1] or 0)
                self._open(name, TextBody(place))
                return
        elif shape and shape.is_text and first not in "\"'>\r\n":
            # To the end of the line, though YAML would stop at ` #` and refuse `: `.
            self._is_plain = True
            self._open(name, TextBody(place, _NULLS if "null" in shape.types else ()))
            return
        self._open(name, _YamlBody(place, shape) if shape else None)
        self._write(header)


class _YamlBody:
    def __init__(self, place: Place, shape: Shape) -> None:
        self._place, self._shape = place, shape
        self._written: list[str] = []

    def feed(self, text: str) -> list[Update]:
        self._written.append(text)
        return []

    def close(self) -> tuple[list[Update], Reading | None]:
        if not (written := "".join(self._written).replace("\r", "")).strip():
            return [], None
        try:
            value = self._parse(written)
        except ValueError as error:
            return [], Reading(problem=f"it is not valid YAML: {error}")
        reader = JsonReader(self._shape, self._place)  # which drops undeclared keys
        return reader.feed(codec.dumps(value)) + reader.close(), reader.readings[0]

    def _parse(self, written: str) -> object:
        try:
            return codec.loads_untrusted(written)
        except ValueError:
            mapping = documents.read_yaml(f"value: {written}", self._is_text, trim_blocks=True)
        if list(mapping) != ["value"]:
            raise ValueError(f"the line of {list(mapping)[1]!r} is not indented")
        codec.check_storable(mapping)
        return mapping["value"]

    def _is_text(self, segments: Segments) -> bool:
        shape = self._shape.at(segments[1:])
        return shape is not None and shape.is_text
