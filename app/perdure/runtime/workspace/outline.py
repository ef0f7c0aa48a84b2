"""Where a text's pages, sheets, slides, headings and tables are."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from statistics import median_low
from typing import Any, NamedTuple, Self

MAX_SECTIONS = 10_000
"""Later headings begin no section, so that a file of nothing else cannot flood the index."""
MAX_HEADING_CHARS = 200
MAX_HEADER_CHARS = 1000
SAMPLED_ROWS = 50
_MARKDOWN = re.compile(
    r"^(?: {0,3}(?P<fence>```|~~~)"
    r"|(?P<hashes>#{1,6})[ \t]+(?P<title>.+)"
    r"|(?P<underlined>\w.*)\n(?P<underline>={3,}|-{3,})[ \t]*$"
    r"|(?P<header>(?=.*\|).+)\n(?=.*\|)(?=.*-)[-|: \t]+\n(?P<rows>(?:(?=.*\|).+\n?)*))",
    re.M,
)
_FRONT_MATTER = re.compile(r"---\n.*?\n---\n", re.S)


@dataclass(frozen=True)
class Section:
    """A part of a text, which lasts until the next begins. No passage spans two."""

    start: int = 0
    page: int | None = None
    sheet: str | None = None
    slide: int | None = None
    headings: Sequence[str] = ()


class Table(NamedTuple):
    """The span of the rows under a header."""

    start: int
    end: int
    header: str


@dataclass
class Outline:
    """A text's sections and tables, in order. Offsets are in characters."""

    sections: list[Section] = field(default_factory=lambda: [Section()])
    tables: list[Table] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._titles: dict[int, str] = {}

    @classmethod
    def load(cls, written: dict[str, Any]) -> Self:
        """Read what `dataclasses.asdict` gave."""
        sections = [Section(**each) for each in written["sections"]]
        return cls(sections, [Table(*each) for each in written["tables"]])

    def begin_part(self, section: Section) -> None:
        """Begin a page, a sheet or a slide."""
        if section.page is None:
            self._titles = {}
        self.sections.append(replace(section, headings=list(self._titles.values())))

    def begin_heading(self, start: int, level: int, title: str, *, follows_text: bool) -> None:
        """Begin a section. Headings with no text between them share one."""
        above = {each: text for each, text in self._titles.items() if each < level}
        self._titles = above | {level: " ".join(title.split())[:MAX_HEADING_CHARS]}
        section = replace(self.sections[-1], headings=list(self._titles.values()))
        if not follows_text:
            self.sections[-1] = section
        elif len(self.sections) < MAX_SECTIONS:
            self.sections.append(replace(section, start=start))
        elif self.sections[-1].headings:
            self.sections.append(replace(section, start=start, headings=()))

    def add_table(self, start: int, end: int, header: str) -> None:
        self.tables.append(Table(start, end, header.strip("\n")[:MAX_HEADER_CHARS]))


def find_header_row(rows: Sequence[Sequence[str]]) -> int:
    """Return the index of the first row that is about as full as most, and so is no title."""
    filled = [[n for n, cell in enumerate(row) if cell.strip()] for row in rows[:SAMPLED_ROWS]]
    usual = [columns for columns in filled if len(columns) > 1]
    if not usual:
        return 0
    count = median_low(map(len, usual))
    last = median_low(columns[-1] for columns in usual)
    is_full = [len(columns) * 2 > count and columns[-1] >= last for columns in filled]
    at = is_full.index(True) if any(is_full) else 0
    return at + 1 if at + 1 < len(filled) and _groups_columns(rows[at], rows[at + 1]) else at


def _groups_columns(row: Sequence[str], below: Sequence[str]) -> bool:
    """Tell whether a row only names groups of columns, whose own names are all below it."""
    spans = any(left and not right for left, right in pairwise(row[: len(below)]))
    return spans and len(below) >= len(row) and all(cell[:1].isalpha() for cell in below)


def outline_plain_text(text: str, media_types: set[str]) -> Outline:
    """Outline Markdown or CSV. Other text has no structure that can be relied on."""
    if media_types & {"text/csv", "text/tab-separated-values"}:
        return _outline_csv(text)
    return _outline_markdown(text) if "text/markdown" in media_types else Outline()


def _outline_csv(text: str) -> Outline:
    lines = list(islice(io.StringIO(text), SAMPLED_ROWS))
    delimiter = max("\t;|,", key=lambda mark: sum(mark in line for line in lines))
    reader = csv.reader(lines, delimiter=delimiter)
    rows = []
    ends = [0]
    with suppress(csv.Error):
        for row in reader:
            rows.append(row)
            ends.append(sum(map(len, lines[: reader.line_num])))
    outline = Outline()
    if rows:
        at = find_header_row(rows)
        outline.add_table(
            ends[at + 1], len(text), text[ends[at] : ends[at + 1]].replace("\n", " ").strip(" ")
        )
    return outline


def _outline_markdown(text: str) -> Outline:
    outline = Outline()
    fence = None
    heading_end = 0
    front_matter = _FRONT_MATTER.match(text)
    for found in _MARKDOWN.finditer(text, front_matter.end() if front_matter else 0):
        if found["fence"] and fence in (None, found["fence"]):
            fence = None if fence else found["fence"]
        elif fence:
            continue
        elif found["header"]:
            outline.add_table(found.start("rows"), found.end(), found["header"])
        else:
            level = len(found["hashes"] or "") or 1 + found["underline"].startswith("-")
            title = found["title"] or found["underlined"]
            follows_text = bool(text[heading_end : found.start()].strip())
            outline.begin_heading(found.start(), level, title, follows_text=follows_text)
            heading_end = found.end()
    return outline
