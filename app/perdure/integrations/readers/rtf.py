"""Rich Text Format. striprtf keeps only the body's words, so the rest is made words first."""

import re
from bisect import bisect
from collections.abc import Iterator
from itertools import groupby, zip_longest

from striprtf.striprtf import rtf_to_text

from perdure.core.text import decode_text
from perdure.integrations.readers.document import Document
from perdure.integrations.readers.notation import mark_lowered, mark_raised, mark_struck

EDGE_TWIPS = 30
"""Editors round, so edges that are this near are the same."""
_CELL = "\ufdd4"
_EDGES = "\ufdd5"
_ASIDE = re.compile(r"\{(?:\\\*)?\s*\\(?:footnote|annotation|(?:header|footer)[flr]?)(?![a-z])")
_RUN = re.compile(
    r"\\(super|sub|up[1-9]\d*|dn[1-9]\d*|strike|striked1|deleted)(?![a-z0-9])"
    r"((?:\\(?!nosupersub|plain|par\b|up0|dn0|strike0|deleted0|cell\b|u-?\d)[a-z]+-?\d*"
    r"|[\r\n]| (?=\\))*+) ?"
    r"((?:[^\\{}]|\\'\w\w|\\u-?\d+|\\(?:[lr](?:dbl)?quote|e[mn]dash|tab)\b|\\[~_-])+)"
)
_TABLE_WORD = re.compile(r"\\\\|\\(trowd|cellx|cell|row|intbl|pard|par|line)(?![a-z])(-?\d+)? ?")
_STRAY_BULLET = re.compile(r"(?m)^ *\ufffd\t")
_LEFT_OUT = {
    r"\\(pict|object)(?![a-z])": "Pictures and embedded files were left out",
    r"\\(shptxt|dptxbxtext|mmath)(?![a-zA-Z])": "Text boxes and equations were left out",
}


def read(content: bytes, media_type: str, document: Document) -> None:
    source = decode_text(content).text
    for pattern, what in _LEFT_OUT.items():
        if re.search(pattern, source):
            document.omit(what)
    source = _ASIDE.sub(r"{\\line ", source).replace("\\pntext", "\\listtext")
    source = _mark_tables(_RUN.sub(_mark_run, source))
    text = rtf_to_text(source, errors="replace")  # type: ignore[no-untyped-call]
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = _STRAY_BULLET.sub("- ", text)
    for is_table, lines in groupby(text.split("\n"), lambda line: _CELL in line):
        if is_table:
            document.add_table(_list_rows(list(lines)))
        else:
            document.add_text("\n".join(line.partition(_EDGES)[0] for line in lines))


def _mark_run(found: re.Match[str]) -> str:
    word, controls, text = found.groups()
    if word == "deleted":
        return f"{controls}{{}}"
    if word.startswith("strike"):
        return f"{controls}{{}}{mark_struck(text)}"
    mark = mark_raised if word.startswith(("super", "up")) else mark_lowered
    return f"{controls}{{}}{mark(text)}"


def _mark_tables(source: str) -> str:
    """Make each row one line, with a mark after each cell, and then the cells' right edges."""
    edges: list[str] = []
    is_in_table = False

    def mark(found: re.Match[str]) -> str:
        nonlocal is_in_table
        match found[1]:
            case "trowd":
                edges.clear()
            case "cellx":
                edges.append(found[2] or "0")
            case "intbl" | "pard":
                is_in_table = found[1] == "intbl"
            case "par" | "line" if is_in_table:
                return "{} "
            case "cell":
                return f"{{}}{_CELL}"
            case "row":
                is_in_table = False
                return f"{{}}{_EDGES}{' '.join(edges)}{found[0]}"
        return found[0]

    return _TABLE_WORD.sub(mark, source)


def _list_rows(lines: list[str]) -> Iterator[list[str]]:
    """Yield the rows, in which a merged cell is one that reaches past the fullest row's edges."""
    rows = [line.partition(_EDGES) for line in lines]
    edges = [list(map(int, re.findall(r"-?\d+", row[2]))) for row in rows]
    grid = max(map(sorted, edges), key=len)
    for (text, _, _), own in zip(rows, edges, strict=True):
        cells: list[str] = []
        for cell, edge in zip_longest(text.split(_CELL), own):
            cells.append(cell or "")
            if edge is not None and len(own) < len(grid):
                cells += [""] * (bisect(grid, edge + EDGE_TWIPS) - len(cells))
        yield cells
