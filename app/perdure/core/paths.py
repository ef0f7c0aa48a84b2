"""Paths into JSON values: `items[2].name`, and `items[*].name` for every item."""

import re
from collections.abc import Iterable, Iterator, Sequence

from perdure.core.codec import Json

Segments = tuple[str | int, ...]
ANY_INDEX = -1
"""The segment that `[*]` parses to."""

_SEGMENT = re.compile(r"\[(\*|\d{1,9})\]|(?:^|\.)([^.\[\]]+)")


def extend(path: str, segment: str | int) -> str:
    """Return the path with one more segment."""
    if isinstance(segment, int):
        return f"{path}[{'*' if segment == ANY_INDEX else segment}]"
    return f"{path}.{segment}" if path else segment


def format_path(segments: Iterable[str | int]) -> str:
    """Write segments as a path."""
    path = ""
    for segment in segments:
        path = extend(path, segment)
    return path


def parse_path(path: str) -> Segments:
    """Split a path into its segments. Raises ValueError."""
    segments: list[str | int] = []
    position = 0
    while match := _SEGMENT.match(path, position):
        index, key = match.groups()
        if index is None:
            segments.append(key)
        else:
            segments.append(ANY_INDEX if index == "*" else int(index))
        position = match.end()
    if not segments or position < len(path):
        raise ValueError(f"{path!r} is not a path; write one like 'items[*].id'")
    return tuple(segments)


def matches(pattern: Segments, segments: Segments) -> bool:
    """Tell whether a pattern, which may hold `[*]`, names that path."""
    return len(pattern) == len(segments) and all(
        wanted == found or (wanted == ANY_INDEX and isinstance(found, int))
        for wanted, found in zip(pattern, segments, strict=True)
    )


def select(
    value: Json, pattern: Sequence[str | int], at: Segments = ()
) -> Iterator[tuple[Segments, Json]]:
    """Yield each existing path in `value` that the pattern names, with what it holds."""
    if not pattern:
        yield at, value
        return
    head = pattern[0]
    rest = pattern[1:]
    if isinstance(head, str):
        if isinstance(value, dict) and head in value:
            yield from select(value[head], rest, (*at, head))
    elif isinstance(value, list):
        for index in range(len(value)) if head == ANY_INDEX else [head]:
            if index < len(value):
                yield from select(value[index], rest, (*at, index))
