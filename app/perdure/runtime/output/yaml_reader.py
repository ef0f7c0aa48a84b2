"""`yaml_literal`: a YAML mapping, whose text fields are literal blocks.

Text streams as it is written. Any other field is parsed when the next one begins.
"""

import re

from perdure.runtime.output.fields import FieldPath
from perdure.runtime.output.scanner import EVERYTHING, REST_OF_LINE, ScanRule
from perdure.runtime.output.sections import SectionReader, TextBody
from perdure.runtime.output.shape import Shape
from perdure.runtime.output.yaml_body import YamlBody

MAX_KEY = 400
_KEY = re.compile(r"[^:\n]*")
_INDENT = re.compile(r"[ \t]*")
_SPACES = re.compile(r" *")
_PLAIN_KEY = re.compile(r"[^\W\d][\w.-]*")
_LITERAL = re.compile(r"\|[+-]?([1-9]?)[+-]?\s*(#.*)?")
_MARKER = re.compile(r"(<<<|```|---\s*$|\.\.\.\s*$)")
_NULLS = ("null", "~")


class YamlReader(SectionReader):
    """A reader of the fields of a YAML mapping."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self._indent: int | None = None
        """Of the open literal block; 0 until its first line tells."""
        self._is_plain = False
        self._is_fenced = False
        self._is_over = False

    def _read_document(self) -> ScanRule[None]:
        yield from self._skip("\ufeff")
        while not self._is_over and (char := (yield from self._peek())):
            yield from (
                self._read_indented_line() if char in " \t\r\n" else self._read_unindented_line()
            )
            yield from self._stream_run(REST_OF_LINE, self._write)
            newline = yield from self._skip("\n")
            self._write(newline)
        self._close_field()

    def _read_indented_line(self) -> ScanRule[None]:
        if self._is_plain:
            yield from self._read_run(_INDENT)
        elif self._indent is not None:
            spaces = len((yield from self._read_run(_SPACES)))
            if not self._indent and (yield from self._peek()) not in "\r\n":
                self._indent = spaces
            self._write(" " * (spaces - self._indent if self._indent else 0))

    def _read_unindented_line(self) -> ScanRule[None]:
        start = yield from self._read_run(_KEY, MAX_KEY)
        colon = yield from self._skip(":")
        name = _unquote(start)
        is_key = colon and (yield from self._peek()) in " \t\r\n"
        if is_key and name in self._shape.keys:
            yield from self._read_value(name)
        elif is_key and self._seen and _PLAIN_KEY.fullmatch(name):
            if self._in_block():
                self._refuse(start)
            else:
                yield from self._read_value(name)
        elif _MARKER.match(start):
            yield from self._read_marker(start.rstrip())
        elif self._body and (self._indent is not None or self._is_plain):
            self._refuse(start)
        else:
            self._write(start + colon)

    def _read_marker(self, marker: str) -> ScanRule[None]:
        """Handle a marker.

        After the first field it ends the document, unless it may be a line of a block.
        """
        if not self._seen:
            self._is_fenced ^= marker.startswith("```")
        elif marker == "---" and not self._in_block():
            self._close_field()
        else:
            rest = yield from self._read_run(EVERYTHING)
            if self._in_block() and not self._closes(marker, rest):
                self._refuse(marker)
            for line in rest.split("\n"):
                name, colon, _ = line.partition(":")
                if colon and _unquote(name) in self._shape.keys:
                    self._fail(f"{_unquote(name)}: it comes after the end, {marker[:40]!r}")

    def _closes(self, marker: str, rest: str) -> bool:
        if marker.startswith("```"):
            return self._is_fenced and not marker.strip("`") and "```" not in rest
        return marker.startswith("<<<END") or (marker in ("---", "...") and not rest.strip())

    def _in_block(self) -> bool:
        if self._body and isinstance(body := self._body[1], YamlBody):
            return body.has_block
        return self._body is not None and self._indent is not None

    def _refuse(self, line: str) -> None:
        """Fail on a line that is not indented.

        The line may be the text's own, so dropping it could lose part of a value.
        """
        assert self._body
        self._fail(f"{self._body[0]}: a line after it is not indented: {line[:40]!r}")
        self._is_over = True

    def _read_value(self, name: str) -> ScanRule[None]:
        shape = self._shape.key(name)
        field_path = FieldPath().child(name)
        self._indent = None
        self._is_plain = False
        yield from self._read_run(_INDENT)
        first = yield from self._peek()
        header = ""
        if shape and shape.is_text and first == "|":
            header = yield from self._read_run(REST_OF_LINE, MAX_KEY)
            if literal := _LITERAL.fullmatch(header):
                self._indent = int(literal[1] or 0)
                self._open_field(name, TextBody(field_path, shape))
                return
        elif shape and shape.is_text and first not in "\"'>\r\n":
            # To the end of the line, though YAML would stop at ` #` and refuse `: `.
            self._is_plain = True
            self._open_field(name, TextBody(field_path, shape, _NULLS))
            return
        self._open_field(name, YamlBody(field_path, shape) if shape else None)
        self._write(header)


def _unquote(key: str) -> str:
    return key.strip().strip("\"'")
