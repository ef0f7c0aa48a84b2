"""Finding where a JSON object ends, without parsing it."""

import re

_MARKS = re.compile(r"""[{}"']|\\.?""", re.S)


class BraceMatcher:
    """A scanner of a growing text, which reads each piece once."""

    def __init__(self) -> None:
        self.are_closed = False
        self._depth = 0
        self._quote = ""
        self._is_escaping = False

    def feed(self, piece: str) -> int:
        """Read a piece, and return how much of it belongs to the object."""
        start = int(self._is_escaping)
        self._is_escaping = False
        for found in _MARKS.finditer(piece, start):
            mark = found[0]
            self._is_escaping = mark == "\\"
            if self._quote:
                self._quote = "" if mark == self._quote else self._quote
            elif mark in "\"'":
                self._quote = mark
            elif mark in "{}":
                self._depth += 1 if mark == "{" else -1
                self.are_closed = self._depth == 0
                if self.are_closed:
                    return found.end()
        return len(piece)
