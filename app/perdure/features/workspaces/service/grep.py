"""Finding a pattern's lines in a text, in bounded time.

RE2 takes time in proportion to the text's length times the pattern's size. The size is capped, and
the text is searched a window at a time, with a look at the clock in between.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

import re2

from perdure.core.errors import Invalid
from perdure.runtime.workspace.queries import Grep

MAX_PROGRAM_SIZE = 5000
WINDOW_BYTES = 16 << 10
MAX_MATCH_BYTES = 4 << 10
"""A match that is longer may be missed, if it crosses the end of a window."""
CONTEXT_BYTES = 200


class FoundLine(NamedTuple):
    """A line with a match, and the byte at which to go on."""

    line: int
    text: str | None
    """None if the time ran out first."""
    resume_at: int


class Pattern:
    """A compiled grep pattern."""

    def __init__(self, query: Grep) -> None:
        """Compile the pattern. Raises Invalid."""
        options = re2.Options()
        options.case_sensitive = not query.ignore_case
        options.literal = not query.regex
        options.log_errors = False
        options.never_capture = True
        options.max_mem = 2 << 20
        source = query.pattern.encode()
        try:
            self._compiled = re2.compile(b"(?m)" + source if query.regex else source, options)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace").replace("(?m)", "", 1)[:200]
            message = f"pattern: {cause}. The syntax is RE2's: no lookaround or backreferences."
            raise Invalid(message, code="invalid_pattern") from None
        if self._compiled.programsize > MAX_PROGRAM_SIZE:
            raise Invalid("pattern: it is too large. Repeat less.", code="invalid_pattern")

    def find_lines(self, text: bytes, at: int, deadline: float) -> Iterator[FoundLine]:
        """Yield each line with a match, once.

        It searches one window at least, whatever the time.
        """
        line = 1
        counted = 0
        while at < len(text):
            window_end = at + WINDOW_BYTES
            match = self._compiled.search(text, at, window_end + MAX_MATCH_BYTES)
            if match and match.start() < min(window_end, len(text)):
                start = match.start()
                line = line + text.count(b"\n", counted, start)
                counted = start
                line_end = text.find(b"\n", start)
                at = len(text) if line_end < 0 else line_end + 1
                shown_from = max(text.rfind(b"\n", 0, start) + 1, start - CONTEXT_BYTES)
                shown = text[shown_from : min(at, start + 2 * CONTEXT_BYTES)]
                yield FoundLine(line, shown.decode(errors="ignore").rstrip("\r\n"), at)
            else:
                at = window_end
            if at < len(text) and time.monotonic() > deadline:
                yield FoundLine(line, None, at)
                return
