"""Cutting a text into the passages that are ranked. Put together again, they are the text."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from perdure.core.codec import Json
from perdure.runtime.workspace.outline import Outline, Section, Table
from perdure.runtime.workspace.terms import Terms, index_terms

PASSAGE_BYTES = 2400
"""Bytes, because a Chinese character says about as much as three Latin ones."""
_BREAKS = ("\n\n", "\n", ". ", "。", " ")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class NewPassage:
    """A passage that is about to be indexed."""

    text: str
    line: int
    terms: Terms
    place: dict[str, Json]
    """Its `page`, `sheet`, `slide`, `headings` and `table_header`, where it has them."""


def make_storable(text: str) -> str:
    """Return a copy that Postgres takes as text."""
    return _UNSTORABLE.sub("\ufffd", text)


def split_passages(text: str, title: str = "", outline: Outline | None = None) -> list[NewPassage]:
    """Cut a text into passages, which are also found by their headings and their table's header.

    The first is found by the words of the title too. With a title, even no text has a passage.
    """
    outline = outline or Outline()
    passages: list[NewPassage] = []
    line = 1
    for section, start, piece in _split_sections(make_storable(text), outline.sections):
        header = _find_header(outline.tables, start)
        context = [*section.headings, section.sheet or "", header, "" if passages else title]
        found_by = [words for words in context if words not in piece]
        terms = index_terms(make_storable("\n".join([*found_by, piece])))
        passages.append(NewPassage(piece, line, terms, _describe_place(section, header)))
        line += piece.count("\n")
    if title and not passages:
        return [NewPassage("", 1, index_terms(title), {})]
    return passages


def _split_sections(text: str, sections: list[Section]) -> Iterator[tuple[Section, int, str]]:
    ends = [*(section.start for section in sections[1:]), len(text)]
    for section, end in zip(sections, ends, strict=True):
        start = section.start
        for piece in _split(text[start:end]):
            yield section, start, piece
            start += len(piece)


def _find_header(tables: list[Table], start: int) -> str:
    """Return the header of the table among whose rows a passage starts."""
    after = bisect_right(tables, start, key=lambda table: table.start)
    return tables[after - 1].header if after and start < tables[after - 1].end else ""


def _describe_place(section: Section, header: str) -> dict[str, Json]:
    place = {
        "page": section.page,
        "sheet": make_storable(section.sheet or ""),
        "slide": section.slide,
        "headings": list(map(make_storable, section.headings)),
        "table_header": make_storable(header),
    }
    return {name: value for name, value in place.items() if value}


def cut_to_bytes(text: str, max_bytes: int) -> str:
    """Return as many of the text's first characters as fit in so many bytes."""
    return text[:max_bytes].encode()[:max_bytes].decode(errors="ignore")


def _split(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        piece = cut_to_bytes(text[start : start + PASSAGE_BYTES], PASSAGE_BYTES)
        if start + len(piece) < len(text):
            for mark in _BREAKS:
                at = piece.rfind(mark, len(piece) // 2)
                if at >= 0:
                    piece = piece[: at + len(mark)]
                    break
        yield piece
        start += len(piece)
