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
    """Subclasses give `_document`, the top rule. Every pattern is one repeated character class."""

    def __init__(self) -> None:
        self._text = ""
        self._at = 0
        self._ended = False
        self._updates: list[FieldUpdate] = []
        self._rules = self._document()

    def feed(self, text: str) -> list[FieldUpdate]:
        self._text = text
        self._at = 0
        next(self._rules, None)
        self._pause()
        updates = self._updates
        self._updates = []
        return updates

    def close(self) -> list[FieldUpdate]:
        self._ended = True
        return self.feed("")

    def _document(self) -> ScanRule[None]:
        raise NotImplementedError

    def _pause(self) -> None:
        """The text has run out, for now."""

    def _next(self) -> ScanRule[str]:
        """The next character, which stays unread. Empty at the end."""
        while self._at == len(self._text) and not self._ended:
            yield
        return self._text[self._at : self._at + 1]

    def _run_of(self, pattern: re.Pattern[str], most: int = 2**31) -> ScanRule[str]:
        pieces = [self._take(pattern, most)]
        while self._at == len(self._text) and not self._ended and (most := most - len(pieces[-1])):
            yield
            pieces.append(self._take(pattern, most))
        return "".join(pieces)

    def _pour(self, pattern: re.Pattern[str], into: Callable[[str], None]) -> ScanRule[None]:
        """As `_run_of`, but each piece is passed on as it comes."""
        into(self._take(pattern))
        while self._at == len(self._text) and not self._ended:
            yield
            into(self._take(pattern))

    def _skip(self, char: str) -> ScanRule[str]:
        """Read and give that character if it is next; or else give nothing."""
        if (yield from self._next()) != char:
            return ""
        self._at += 1
        return char

    def _take(self, pattern: re.Pattern[str], most: int = 2**31) -> str:
        match = pattern.match(self._text, self._at, self._at + most)
        assert match, "every pattern here matches the empty string"
        self._at = match.end()
        return match[0]
