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


class Broken(Exception):
    """The text is not JSON."""


class JsonParser(Scanner):
    def __init__(self) -> None:
        super().__init__()
        self._reading = ParsedAnswer()
        self._depth = 0
        self._string: tuple[FieldPath, list[str]] | None = None
        self._sent = 0
        self._has_syntax = False
        """Whether a quote or a key has been read."""

    def _pause(self) -> None:
        self._send_delta()

    def _value(self, shape: Shape | None, place: FieldPath | None) -> ScanRule[Json]:
        """Without a `place` it gives no updates; without a `shape` it keeps every key."""
        char = yield from self._peek()
        value: Json
        if char in "{[":
            self._at += 1
            self._depth += 1
            if self._depth > MAX_DEPTH:
                raise Broken(f"it is nested more than {MAX_DEPTH} levels deep")
            value = yield from (self._object if char == "{" else self._array)(shape, place)
            self._depth -= 1
        elif char in _PLAIN:
            value = yield from self._quoted(char, place if place and place.segments else None)
        else:
            value = _literal((yield from self._run_of(_WORD)) or char)
        if place and place.segments:
            self._updates.append(FieldUpdate(place, True, value))
        return value

    def _object(self, shape: Shape | None, place: FieldPath | None) -> ScanRule[dict[str, Json]]:
        members: dict[str, Json] = {}
        while (char := (yield from self._peek())) != "}":
            key = yield from (self._quoted(char, None) if char in _PLAIN else self._run_of(_WORD))
            if not key and char not in _PLAIN:
                raise Broken(f"expected a key but found {char!r}")
            if (char := (yield from self._peek())) != ":":
                raise Broken(f"expected ':' after {key[:40]!r} but found {char!r}")
            self._at = self._at + 1
            self._has_syntax = True
            child = shape.key(key) if shape else None
            if shape and not child:
                self._reading.extras.append(place.child(key).path if place else key)
                yield from self._value(None, None)
            else:
                if key in members:  # the last one wins, but the first has been sent
                    self._reading.streamed = False
                members[key] = yield from self._value(child, place.child(key) if place else None)
            yield from self._comma_or("}")
        self._at += 1
        return members

    def _array(self, shape: Shape | None, place: FieldPath | None) -> ScanRule[list[Json]]:
        items: list[Json] = []
        while (yield from self._peek()) != "]":
            index = len(items)
            child = shape.item(index) if shape else None
            items.append((yield from self._value(child, place.child(index) if place else None)))
            yield from self._comma_or("]")
        self._at += 1
        return items

    def _comma_or(self, closer: str) -> ScanRule[None]:
        char = yield from self._peek()
        if char == ",":
            self._at += 1
        elif char != closer:
            raise Broken(f"expected ',' or {closer!r} but found {char!r}")

    def _quoted(self, quote: str, place: FieldPath | None) -> ScanRule[str]:
        self._at = self._at + 1
        self._has_syntax = True
        pieces: list[str] = []
        stray = ""
        has_escape = False
        self._string = (place, pieces) if place else None
        self._sent = 0
        high = ""  # the first half of a surrogate pair, held until the second is seen
        while True:
            if plain := self._take(_PLAIN[quote]):
                pieces.append(high + plain)
                high = ""
            if self._at == len(self._text):
                yield from self._need_more()
                continue
            self._at += 1
            if self._text[self._at - 1] == quote:
                break
            char = yield from self._escape()
            if len(char) == 1:
                has_escape = True
            elif not stray.startswith("\\u"):
                stray = char
            if high and "\udc00" <= char <= "\udfff":
                high, char = "", (high + char).encode("utf-16", "surrogatepass").decode("utf-16")
            held = char if "\ud800" <= char <= "\udbff" else ""
            pieces.append(high if held else high + char)
            high = held
        pieces.append(high)
        self._send_delta()
        self._string = None
        # `C:\dir` and `\d` mean what they say. But then the `\n` of `C:\dir\new` may, too.
        if stray and (has_escape or stray.startswith("\\u")):
            raise Broken(f"{stray} is not an escape; write each backslash as \\\\")
        return "".join(pieces)

    def _escape(self) -> ScanRule[str]:
        """The one character that it stands for or, if it is no escape, what was written."""
        char = yield from self._char()
        if char != "u":
            return _ESCAPES.get(char, "\\" + char)
        digits = yield from self._run_of(_HEX, 4)
        return chr(int(digits, 16)) if len(digits) == 4 else f"\\u{digits}"

    def _send_delta(self) -> None:
        if self._string:
            place, pieces = self._string
            if delta := "".join(pieces[self._sent :]):
                self._updates.append(FieldUpdate(place, False, delta))
            self._sent = len(pieces)

    def _peek(self) -> ScanRule[str]:
        """The next character that is neither space nor comment."""
        while True:
            if self._at == len(self._text):
                yield from self._need_more()
            elif (char := self._text[self._at]) == "/":
                yield from self._comment()
            elif char.isspace() or char == "\ufeff":
                self._take(_SPACE)
            else:
                return char

    def _comment(self) -> ScanRule[None]:
        self._at += 1
        kind = yield from self._char()
        if kind == "/":
            yield from self._run_of(REST_OF_LINE)
        elif kind == "*":
            last_two = ""
            while last_two != "*/":
                last_two = last_two[-1:] + (yield from self._char())
        else:
            raise Broken("unexpected '/'")

    def _char(self) -> ScanRule[str]:
        while self._at == len(self._text):
            yield from self._need_more()
        self._at += 1
        return self._text[self._at - 1]

    def _need_more(self) -> ScanRule[None]:
        if self._ended:
            raise Broken("it ends before it is complete")
        yield


def _literal(word: str) -> Json:
    if word in _WORDS:
        return _WORDS[word]
    number = _NUMBER.fullmatch(word)
    if not number:
        raise Broken(f"{word[:40]!r} is not a value")
    if not number.lastindex and len(word) <= 4000:
        return int(word)
    if not math.isfinite(value := float(word)):
        raise Broken(f"the number {word[:40]} is out of range")
    return value
