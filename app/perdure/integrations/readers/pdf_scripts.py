"""Raised and lowered text in a PDF, which shows only in the size and the place of its letters."""

from collections.abc import Callable
from math import hypot
from typing import Any, NamedTuple

from perdure.integrations.readers.notation import mark_lowered, mark_raised

MAX_CHARS = 12
MAX_SIZE = 0.85
"""This and the shifts are shares of the size of the text before."""
RAISED = (0.2, 0.7)
LOWERED = (-0.4, -0.05)


class _Run(NamedTuple):
    text: str
    size: float
    baseline: float


class ScriptFinder:
    """A collector of the runs that pypdf makes a page's text from."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._rise = 0.0
        self._shown_rise = 0.0

    def note_operator(self, operator: bytes, operands: Any, *_: Any) -> None:
        """Follow the text's rise, which pypdf leaves out of a run's matrix."""
        if operator == b"Ts" and operands and isinstance(operands[0], int | float):
            self._rise = operands[0]
        elif operator in (b"Tj", b"TJ"):
            self._shown_rise = self._rise

    def note_run(
        self, text: str, page: list[float], line: list[float], _: Any, size: float
    ) -> None:
        """Take a run, with its transformation matrix and its text matrix."""
        if text := text.strip():
            up_x = line[2] * page[0] + line[3] * page[2]
            up_y = line[2] * page[1] + line[3] * page[3]
            x = line[4] * page[0] + line[5] * page[2] + page[4]
            y = line[4] * page[1] + line[5] * page[3] + page[5]
            scale = hypot(up_x, up_y) or 1
            baseline = (x * up_x + y * up_y) / scale + self._shown_rise * scale
            self._runs.append(_Run(text, size * scale, baseline))

    def mark(self, text: str) -> str:
        """Mark the small runs of the page's text that touch the text before, above or below it."""
        pieces = []
        end = 0
        base = _Run("", 0, 0)
        for run in self._runs:
            start = text.find(run.text, end, end + len(run.text) + MAX_CHARS)
            if start < 0:
                continue
            mark = _choose_mark(run, base) if start == end else None
            pieces += [text[end:start], mark(run.text) if mark else run.text]
            end = start + len(run.text)
            base = base if mark else run
        return "".join(pieces) + text[end:]


def _choose_mark(run: _Run, base: _Run) -> Callable[[str], str] | None:
    if len(run.text) > MAX_CHARS or "\n" in run.text or not 0 < run.size < base.size * MAX_SIZE:
        return None
    shift = (run.baseline - base.baseline) / base.size
    if RAISED[0] < shift < RAISED[1]:
        return mark_raised
    return mark_lowered if LOWERED[0] < shift < LOWERED[1] else None
