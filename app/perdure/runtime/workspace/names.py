"""The names that a workspace's contents go by: labels, paths and globs."""

import re
import unicodedata
from typing import Annotated

from pydantic import AfterValidator, Field

MAX_PATH_BYTES = 1024
MAX_SEGMENT_BYTES = 255
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_GLOB_PART = re.compile(r"\*\*/|\*\*|\[!?[^\]\[]+\]|.", re.S)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def _check_label(label: str) -> str:
    if _UNPRINTABLE.search(label):
        raise ValueError("it holds a control character")
    return label


def check_path(path: str) -> str:
    """Return the path in composed form, since macOS writes `é` as two characters.

    Raises ValueError.
    """
    path = unicodedata.normalize("NFC", _check_label(path)).removeprefix("./")
    segments = path.split("/")
    if ".." in segments or path.startswith("/"):
        raise ValueError("a path cannot leave the workspace, by .. or by a leading /")
    if "\\" in path:
        raise ValueError("write a path with /, not \\")
    if "" in segments or "." in segments:
        raise ValueError("a path names a file, with no empty or . segment")
    if len(path.encode()) > MAX_PATH_BYTES or any(
        len(segment.encode()) > MAX_SEGMENT_BYTES for segment in segments
    ):
        raise ValueError(
            f"a path may have {MAX_PATH_BYTES} bytes, and each segment {MAX_SEGMENT_BYTES}"
        )
    return path


def list_folders(path: str) -> list[str]:
    """List the folders that hold a path: `a/b/c` lies in `a` and in `a/b`."""
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def translate_glob(glob: str) -> str:
    """Translate a glob to a regular expression that matches whole paths. Raises ValueError."""
    parts = []
    depth = 0
    for part in _GLOB_PART.findall(unicodedata.normalize("NFC", glob).removeprefix("./")):
        if part in _WILDCARDS:
            parts.append(_WILDCARDS[part])
        elif len(part) > 1:
            negated = part.startswith("[!")
            members = re.findall("(.)(?:-(.))?", part[2:-1] if negated else part[1:-1])
            if any(high and low > high for low, high in members):
                raise ValueError(f"the range in {part} runs backwards")
            ranges = (f"{_escape(low)}-{_escape(high or low)}" for low, high in members)
            opening = "[^/" if negated else "["
            parts.append(f"{opening}{''.join(ranges)}]")
        elif part == "{" or (depth and part in ",}"):
            parts.append({"{": "(?:", ",": "|", "}": ")"}[part])
            depth += {"{": 1, "}": -1}.get(part, 0)
        else:
            parts.append(_escape(part))
    if depth:
        raise ValueError("a { is not closed")
    return f"^{''.join(parts)}$"


def find_glob_folder(glob: str) -> str | None:
    """Return the deepest folder that holds every match."""
    fixed = re.split(r"[*?[{]", unicodedata.normalize("NFC", glob).removeprefix("./"))[0]
    return fixed.rpartition("/")[0] or None


def _escape(text: str) -> str:
    return re.sub(r"[^\w\x80-\U0010ffff]", r"\\\g<0>", text)


def _check_glob(glob: str) -> str:
    translate_glob(_check_label(glob))
    return glob


Label = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_check_label)]
Tags = Annotated[list[Label], Field(max_length=64)]
RecordScope = Annotated[
    dict[Label, Label], Field(max_length=16, description="Whose it is, such as `{user: u7}`.")
]
FilePath = Annotated[str, AfterValidator(check_path)]
FolderPath = Annotated[str, AfterValidator(lambda path: check_path(path.removesuffix("/")))]
Glob = Annotated[
    str,
    Field(min_length=1, max_length=200, description="Such as `docs/**/*.{md,txt}`."),
    AfterValidator(_check_glob),
]
RecordId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:@+=-]{0,199}$")]
StoreName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:@+=-]{0,199}$")]
"""Of a workspace or a session. Perdure's own begin with `@`, so no caller can name them."""
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
