"""What a reader writes to: the text, its outline, and what had to be left out."""

import re
import time
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from perdure.integrations.readers.notation import spell_scripts
from perdure.runtime.workspace.outline import SAMPLED_ROWS, Outline, Section, find_header_row

MAX_NAMED = 10
MAX_COLUMNS = 16_384
OCR_SHARE = 2 / 3
"""Of the time. The rest is kept for the text that follows the pictures."""
_NUMBER = re.compile(r"\W*\d")


class Refused(Exception):
    """The file cannot be read. The message is shown with it."""


class Full(Exception):
    """The document takes no more text, or its time is up."""


class Document:
    """A file's text, as it is being read."""

    def __init__(self, max_chars: int, seconds: float) -> None:
        self.outline = Outline()
        self.has_content = False
        """Whether it has more than the names of its sheets."""
        self.depth = 0
        """How many e-mails enclose what is being read."""
        self._max_chars = max_chars
        self._deadline = time.monotonic() + seconds
        self._ocr_deadline = time.monotonic() + seconds * OCR_SHARE
        self._lines: list[str] = []
        self._length = 0
        self._section_has_text = False
        self._omissions: dict[str, dict[str, None]] = {}

    @property
    def text(self) -> str:
        return "".join(self._lines)

    @property
    def seconds_for_ocr(self) -> float:
        return max(self._ocr_deadline - time.monotonic(), 0)

    def check_time(self) -> None:
        """Raise Full if the time is up."""
        if time.monotonic() >= self._deadline:
            self.omit("The rest was left out, because reading it takes too long")
            raise Full

    def begin_part(
        self, *, page: int | None = None, sheet: str | None = None, slide: int | None = None
    ) -> None:
        """Begin a page, a sheet or a slide, or with none of them, what belongs to none."""
        self.check_time()
        if self._lines and self._lines[-1] != "\n":
            self._append("\n")
        self.outline.begin_part(Section(self._length, page, sheet, slide))
        self._section_has_text = False
        if sheet is not None:
            self._append(f"Sheet: {sheet}\n")

    def add_text(self, text: str) -> None:
        if text := spell_scripts(text).replace("\0", "").strip("\n").rstrip():
            self.has_content = True
            self._section_has_text = True
            if "\ufffd" in text:
                self.omit("Characters that could not be decoded were left out")
            self._append(f"{text}\n")

    def add_heading(self, title: str, level: int) -> None:
        if title := spell_scripts(title).replace("\0", "").strip():
            follows_text = self._section_has_text
            self.outline.begin_heading(self._length, level, title, follows_text=follows_text)
            self.add_text(title)
            self._section_has_text = False

    def add_table(self, rows: Iterable[Sequence[str]]) -> None:
        """Write a line for each row. After an empty row, another table may begin."""
        rest = map(_clean_row, rows)
        first = list(islice(filter(None, rest), 1))
        first += islice(rest, SAMPLED_ROWS)
        header_at = find_header_row(first)
        above: Sequence[str] = ()
        follows_gap = False
        for index, row in enumerate(chain(first, rest)):
            self.check_time()
            if not row:
                follows_gap = True
                continue
            is_new = index > header_at and follows_gap and _names_columns(row, above)
            self._add_row(row, is_header=index == header_at or is_new, is_body=index > header_at)
            if len(row) > 1:  # a title does not end the gap
                above = row
                follows_gap = False

    def omit(self, what: str, where: str | None = None) -> None:
        """Note that something was left out: by default, of the current page, sheet or slide."""
        section = self.outline.sections[-1]
        places = {"page": section.page, "sheet": section.sheet, "slide": section.slide}
        here = next((f"{kind} {name}" for kind, name in places.items() if name), "")
        self._omissions.setdefault(what, {})[(where or here)[:100]] = None

    def describe_omissions(self) -> list[str]:
        sentences = []
        for what, places in islice(self._omissions.items(), MAX_NAMED):
            named = [place for place in places if place]
            more = f" and {len(named) - MAX_NAMED} more" if len(named) > MAX_NAMED else ""
            where = f" ({', '.join(named[:MAX_NAMED])}{more})" if named else ""
            sentences.append(f"{what}{where}.")
        return sentences

    def _add_row(self, row: Sequence[str], *, is_header: bool, is_body: bool) -> None:
        line = f"| {' | '.join(row)} |"
        tables = self.outline.tables
        if is_header:
            start = self._length + len(line) + 1
            self.outline.add_table(start, start, line)
        elif is_body and tables:
            tables[-1] = tables[-1]._replace(end=self._length + len(line) + 1)
        self.add_text(line)

    def _append(self, text: str) -> None:
        text = text[: self._max_chars + 1 - self._length]
        self._lines.append(text)
        self._length += len(text)
        if self._length > self._max_chars:
            raise Full


def flatten_table(rows: Iterable[Sequence[str]]) -> str:
    """Return a table that lies inside another's cell or a paragraph, as plain lines."""
    return "".join(f"{' | '.join(_clean_row(row))}\n" for row in rows)


def pad_cell(text: str, columns: str | None) -> list[str]:
    """Return a merged cell with an empty one for each further column, so that none shifts."""
    span = int(columns) if columns and columns.isdecimal() and len(columns) < 9 else 1
    return [text, *[""] * (min(span, MAX_COLUMNS) - 1)]


def _clean_row(row: Sequence[str]) -> list[str]:
    cells = [
        " ".join(spell_scripts(cell).replace("\0", "").split()).replace("|", "\\|") if cell else ""
        for cell in row
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _names_columns(row: Sequence[str], above: Sequence[str]) -> bool:
    """Tell whether a row is all words, where the table above it had numbers."""
    is_words = sum(map(bool, row)) > 1 and not any(map(_NUMBER.match, row))
    return is_words and any(map(_NUMBER.match, above))
