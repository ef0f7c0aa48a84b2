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
    """A passage that is about to be indexed."""

    text: str
    line: int
    terms: Terms


def make_storable(text: str) -> str:
    """Return a copy that Postgres takes as text."""
    return _UNSTORABLE.sub("\ufffd", text)


def split_passages(text: str, title: str = "") -> list[NewPassage]:
    """Cut a text into passages. The first is also found by the words of the title."""
    passages: list[NewPassage] = []
    line = 1
    for piece in _split(make_storable(text)):
        passages.append(
            NewPassage(piece, line, index_terms(piece if passages else f"{title}\n{piece}"))
        )
        line += piece.count("\n")
    return passages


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
