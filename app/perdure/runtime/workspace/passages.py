"""Cutting a text into the passages that are ranked. Put together again, they are the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from perdure.runtime.workspace.terms import Terms, index_terms

PASSAGE_BYTES = 2400
"""Bytes, because a Chinese character says about as much as three Latin ones."""
_BREAKS = ("\n\n", "\n", ". ", "。", " ")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class NewPassage:
    text: str
    line: int
    terms: Terms


def storable(text: str) -> str:
    """A copy that Postgres takes as text."""
    return _UNSTORABLE.sub("\ufffd", text)


def passages_of(text: str, title: str = "") -> list[NewPassage]:
    """The first is also found by the words of the title."""
    passages: list[NewPassage] = []
    line = 1
    for piece in _pieces(storable(text)):
        passages.append(
            NewPassage(piece, line, index_terms(piece if passages else f"{title}\n{piece}"))
        )
        line += piece.count("\n")
    return passages


def start_of(text: str, most_bytes: int) -> str:
    return text[:most_bytes].encode()[:most_bytes].decode(errors="ignore")


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        piece = start_of(text[start : start + PASSAGE_BYTES], PASSAGE_BYTES)
        if start + len(piece) < len(text):
            for mark in _BREAKS:
                if (at := piece.rfind(mark, len(piece) // 2)) >= 0:
                    piece = piece[: at + len(mark)]
                    break
        yield piece
        start += len(piece)
