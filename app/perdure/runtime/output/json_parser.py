"""An incremental parser for JSON as models write it.

It also takes single quotes, bare keys, trailing commas, comments, raw newlines in strings and
Python's True, False and None. It never completes or guesses a value.

The grammar is ordinary recursive descent.
"""

import math
import re

from perdure.core.codec import MAX_DEPTH, Json
from perdure.runtime.output.fields import FieldPath, FieldUpdate, ParsedAnswer
from perdure.runtime.output.scanner import REST_OF_LINE, Scanner, ScanRule
from perdure.runtime.output.shape import Shape

_SPACE = re.compile(r"[\s\ufeff]*")
_WORD = re.compile(r"[\w$.+-]*")
_PLAIN = {'"': re.compile(r'[^"\\]*'), "'": re.compile(r"[^'\\]*")}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_HEX = re.compile(r"[0-9a-fA-F]*")
_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_ESCAPES = dict(zip("\"'\\/bfnrt", "\"'\\/\b\f\n\r\t", strict=True))


class InvalidJson(Exception):
    """The text is not JSON."""


class JsonParser(Scanner):
    """The rules for one JSON value. A subclass says where in the text to look for one."""

    def __init__(self) -> None:
        super().__init__()
        self._parsed = ParsedAnswer()
        self._depth = 0
        self._string: tuple[FieldPath, list[str]] | None = None
        self._sent = 0
        self._has_syntax = False
        """Whether a quote or a key has been read."""

    def _on_text_exhausted(self) -> None:
        self._send_delta()

    def _read_value(self, shape: Shape | None, field_path: FieldPath | None) -> ScanRule[Json]:
        """Read a value.

        With no `field_path` it gives no updates, and with no `shape` it keeps all keys.
        """
        char = yield from self._peek_token()
        value: Json
        if char in "{[":
            self._position += 1
            self._depth += 1
            if self._depth > MAX_DEPTH:
                raise InvalidJson(f"it is nested more than {MAX_DEPTH} levels deep")
            value = yield from (self._read_object if char == "{" else self._read_array)(
                shape, field_path
            )
            self._depth -= 1
        elif char in _PLAIN:
            value = yield from self._read_string(
                char, field_path if field_path and field_path.segments else None
            )
        else:
            value = _parse_literal((yield from self._read_run(_WORD)) or char)
        if field_path and field_path.segments:
            self._updates.append(FieldUpdate(field_path, True, value))
        return value

    def _read_object(
        self, shape: Shape | None, field_path: FieldPath | None
    ) -> ScanRule[dict[str, Json]]:
        members: dict[str, Json] = {}
        while (char := (yield from self._peek_token())) != "}":
            key = yield from (
                self._read_string(char, None) if char in _PLAIN else self._read_run(_WORD)
            )
            if not key and char not in _PLAIN:
                raise InvalidJson(f"expected a key but found {char!r}")
            if (char := (yield from self._peek_token())) != ":":
                raise InvalidJson(f"expected ':' after {key[:40]!r} but found {char!r}")
            self._position += 1
            self._has_syntax = True
            child = shape.key(key) if shape else None
            if shape and not child:
                self._parsed.extras.append(field_path.child(key).path if field_path else key)
                yield from self._read_value(None, None)
            else:
                if key in members:  # the last one wins, but the first has been sent
                    self._parsed.streamed = False
                members[key] = yield from self._read_value(
                    child, field_path.child(key) if field_path else None
                )
            yield from self._read_comma_or("}")
        self._position += 1
        return members

    def _read_array(
        self, shape: Shape | None, field_path: FieldPath | None
    ) -> ScanRule[list[Json]]:
        items: list[Json] = []
        while (yield from self._peek_token()) != "]":
            index = len(items)
            child = shape.item(index) if shape else None
            items.append(
                (
                    yield from self._read_value(
                        child, field_path.child(index) if field_path else None
                    )
                )
            )
            yield from self._read_comma_or("]")
        self._position += 1
        return items

    def _read_comma_or(self, closer: str) -> ScanRule[None]:
        char = yield from self._peek_token()
        if char == ",":
            self._position += 1
        elif char != closer:
            raise InvalidJson(f"expected ',' or {closer!r} but found {char!r}")

    def _read_string(self, quote: str, field_path: FieldPath | None) -> ScanRule[str]:
        self._position += 1
        self._has_syntax = True
        pieces: list[str] = []
        stray = ""
        has_escape = False
        self._string = (field_path, pieces) if field_path else None
        self._sent = 0
        high = ""  # the first half of a surrogate pair, held until the second is seen
        while True:
            if plain := self._take(_PLAIN[quote]):
                pieces.append(high + plain)
                high = ""
            if self._position == len(self._text):
                yield from self._need_more()
                continue
            self._position += 1
            if self._text[self._position - 1] == quote:
                break
            char = yield from self._read_escape()
            if len(char) == 1:
                has_escape = True
            elif not stray.startswith("\\u"):
                stray = char
            if high and "\udc00" <= char <= "\udfff":
                char = (high + char).encode("utf-16", "surrogatepass").decode("utf-16")
                high = ""
            held = char if "\ud800" <= char <= "\udbff" else ""
            pieces.append(high if held else high + char)
            high = held
        pieces.append(high)
        self._send_delta()
        self._string = None
        # `C:\dir` and `\d` mean what they say. But then the `\n` of `C:\dir\new` may, too.
        if stray and (has_escape or stray.startswith("\\u")):
            raise InvalidJson(f"{stray} is not an escape; write each backslash as \\\\")
        return "".join(pieces)

    def _read_escape(self) -> ScanRule[str]:
        """Read an escape. Return the character that it stands for, or else what was written."""
        char = yield from self._read_char()
        if char != "u":
            return _ESCAPES.get(char, "\\" + char)
        digits = yield from self._read_run(_HEX, 4)
        return chr(int(digits, 16)) if len(digits) == 4 else f"\\u{digits}"

    def _send_delta(self) -> None:
        if self._string:
            field_path, pieces = self._string
            if delta := "".join(pieces[self._sent :]):
                self._updates.append(FieldUpdate(field_path, False, delta))
            self._sent = len(pieces)

    def _peek_token(self) -> ScanRule[str]:
        """Return the next character that is neither space nor comment, and leave it unread."""
        while True:
            if self._position == len(self._text):
                yield from self._need_more()
            elif (char := self._text[self._position]) == "/":
                yield from self._skip_comment()
            elif char.isspace() or char == "\ufeff":
                self._take(_SPACE)
            else:
                return char

    def _skip_comment(self) -> ScanRule[None]:
        self._position += 1
        kind = yield from self._read_char()
        if kind == "/":
            yield from self._read_run(REST_OF_LINE)
        elif kind == "*":
            last_two = ""
            while last_two != "*/":
                last_two = last_two[-1:] + (yield from self._read_char())
        else:
            raise InvalidJson("unexpected '/'")

    def _read_char(self) -> ScanRule[str]:
        while self._position == len(self._text):
            yield from self._need_more()
        self._position += 1
        return self._text[self._position - 1]

    def _need_more(self) -> ScanRule[None]:
        if self._ended:
            raise InvalidJson("it ends before it is complete")
        yield


def _parse_literal(word: str) -> Json:
    if word in _WORDS:
        return _WORDS[word]
    number = _NUMBER.fullmatch(word)
    if not number:
        raise InvalidJson(f"{word[:40]!r} is not a value")
    if not number.lastindex and len(word) <= 4000:
        return int(word)
    value = float(word)
    if not math.isfinite(value):
        raise InvalidJson(f"the number {word[:40]} is out of range")
    return value
