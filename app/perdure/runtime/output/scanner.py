"""Reading text that arrives in pieces, with rules that are written as if it were whole.

Each rule is a generator that yields when the text runs out. So no character is looked at twice, and
how the text was split cannot change what is read.
"""

import re
from collections.abc import Callable, Generator
from typing import TypeVar

from perdure.runtime.output.fields import FieldUpdate

T = TypeVar("T")
ScanRule = Generator[None, None, T]

REST_OF_LINE = re.compile(r"[^\n]*")
EVERYTHING = re.compile(r".*", re.DOTALL)


class Scanner:
    """The base of the readers.

    A subclass gives `_read_document`, the top rule. Every pattern is one repeated character class.
    """

    def __init__(self) -> None:
        self._text = ""
        self._position = 0
        self._ended = False
        self._updates: list[FieldUpdate] = []
        self._rules = self._read_document()

    def feed(self, text: str) -> list[FieldUpdate]:
        self._text = text
        self._position = 0
        next(self._rules, None)
        self._on_text_exhausted()
        updates = self._updates
        self._updates = []
        return updates

    def close(self) -> list[FieldUpdate]:
        self._ended = True
        return self.feed("")

    def _read_document(self) -> ScanRule[None]:
        raise NotImplementedError

    def _on_text_exhausted(self) -> None:
        """Do nothing. A subclass may act here when the text has run out, for now."""

    def _peek(self) -> ScanRule[str]:
        """Return the next character, which stays unread. It is empty at the end."""
        while self._position == len(self._text) and not self._ended:
            yield
        return self._text[self._position : self._position + 1]

    def _read_run(self, pattern: re.Pattern[str], max_chars: int = 2**31) -> ScanRule[str]:
        """Read as many characters as match the pattern, up to `max_chars`."""
        pieces = [self._take(pattern, max_chars)]
        while self._position == len(self._text) and not self._ended:
            max_chars -= len(pieces[-1])
            if not max_chars:
                break
            yield
            pieces.append(self._take(pattern, max_chars))
        return "".join(pieces)

    def _stream_run(self, pattern: re.Pattern[str], into: Callable[[str], None]) -> ScanRule[None]:
        """Do as `_read_run` does, but pass each piece on as it comes."""
        into(self._take(pattern))
        while self._position == len(self._text) and not self._ended:
            yield
            into(self._take(pattern))

    def _skip(self, char: str) -> ScanRule[str]:
        """Read and return that character if it is next, or else return nothing."""
        if (yield from self._peek()) != char:
            return ""
        self._position += 1
        return char

    def _take(self, pattern: re.Pattern[str], max_chars: int = 2**31) -> str:
        match = pattern.match(self._text, self._position, self._position + max_chars)
        assert match, "every pattern here matches the empty string"
        self._position = match.end()
        return match[0]
