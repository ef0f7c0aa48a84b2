"""Changing a text: by exact strings, or by a unified diff. Each raises ValueError, or does it all.

Models miscount lines, so a hunk is located by its text. Its header only settles a tie.
"""

import re
from dataclasses import dataclass, field

from perdure.runtime.workspace.contents import MAX_TEXT_BYTES

_HUNK = re.compile(r"@@(?: -(\d{1,9})(?:,\d+)? \+\d+(?:,\d+)? @@)?")
_FILE_HEADER = re.compile(r"^--- .*\n\+\+\+ .*\n(?=@@)", re.M)
_CREATION = re.compile(r"^--- /dev/null\b.*\n\+\+\+ ", re.M)
_GIT_HEADER = re.compile(r"^(diff --git |index \w+\.\.|(new|deleted) file mode |```).*\n?", re.M)


def replace_exactly(text: str, old: str, new: str, *, everywhere: bool) -> str:
    """Replace `old`, which must occur exactly once unless it is to go `everywhere`."""
    if old not in text:
        old = old.replace("\r\n", "\n")
        new = new.replace("\r\n", "\n")
    found = text.count(old)
    if found == 0:
        raise ValueError("The file does not hold `old`. Read it again, and copy the text exactly.")
    if not everywhere and text.find(old, text.find(old) + 1) >= 0:
        raise ValueError(
            f"`old` occurs {max(found, 2)} times. Give more of its surroundings, or set `all`."
        )
    if len(text) + found * (len(new) - len(old)) > MAX_TEXT_BYTES:
        raise ValueError(f"That would make the file larger than {MAX_TEXT_BYTES} bytes.")
    return text.replace(old, new)


@dataclass
class _Hunk:
    line: int | None
    old: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    ends_bare: set[str] = field(default_factory=set)
    """The marks of the lines that are said to end the file without a line break."""


def apply_patch(text: str, diff: str) -> str:
    """Apply all the hunks of a unified diff for one file."""
    if text and _CREATION.search(diff):
        raise ValueError("The diff creates a file, and this one exists already. Read it first.")
    ends_open = bool(text) and not text.endswith("\n")
    lines = text.removesuffix("\n").split("\n") if text else []
    patched: list[str] = []
    done = 0
    for number, hunk in enumerate(_parse_hunks(diff), 1):
        at = _locate_hunk(lines, done, hunk, number)
        patched += lines[done:at] + hunk.new
        done = at + len(hunk.old)
        if hunk.ends_bare and done == len(lines):
            ends_open = hunk.ends_bare != {"-"}
    patched += lines[done:]
    return "\n".join(patched) + ("\n" if patched and not ends_open else "")


def _parse_hunks(diff: str) -> list[_Hunk]:
    body, files = _FILE_HEADER.subn("", _GIT_HEADER.sub("", diff.replace("\r\n", "\n")))
    if files > 1:
        raise ValueError("The diff changes several files. Send one for each.")
    hunks: list[_Hunk] = []
    last = ""
    for line in body.strip("\n").split("\n"):
        mark = line[:1] or " "
        rest = line[1:]
        if header := _HUNK.match(line):
            hunks.append(_Hunk(int(header[1]) if header[1] else None))
        elif not hunks or mark not in " +-\\":
            raise ValueError(f"This is not a line of a unified diff's hunk: {line[:80]!r}.")
        elif mark == "\\":
            hunks[-1].ends_bare.add(last)
        else:
            if mark != "+":
                hunks[-1].old.append(rest)
            if mark != "-":
                hunks[-1].new.append(rest)
            last = mark
    return hunks


def _locate_hunk(lines: list[str], start: int, hunk: _Hunk, number: int) -> int:
    if not hunk.old:
        if lines and (hunk.line is None or not start <= hunk.line <= len(lines)):
            raise ValueError(f"Hunk {number} has no context lines, and no line number that fits.")
        return hunk.line if lines and hunk.line else 0
    stated_index = (hunk.line or 0) - 1
    if stated_index >= start and lines[stated_index : stated_index + len(hunk.old)] == hunk.old:
        return stated_index
    rest = "\n".join(["", *lines[start:], ""])
    wanted = "\n".join(["", *hunk.old, ""])
    found = rest.find(wanted)
    if found < 0:
        raise ValueError(
            f"Hunk {number} does not match the file, from {hunk.old[0][:80]!r} on. Read it again."
        )
    if rest.find(wanted, found + 1) >= 0:
        raise ValueError(f"Hunk {number} matches in several places. Give it more context lines.")
    return start + rest.count("\n", 0, found)
