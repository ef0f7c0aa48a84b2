"""Bounding what a schema's regular expressions take to compile.

Twelve characters such as `\\p{L}{1,100}` compile to megabytes. The engine does not tell a pattern's
size, but it refuses one over a limit, so the size is found by trying ever higher limits.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import jsonschema_rs

from perdure.core.caching import cached_by_text
from perdure.core.codec import Json
from perdure.core.schemas.cost import walk_subschemas

MAX_PATTERN_BYTES = 48 << 20
"""Of all the different patterns in a schema, or in one request's schemas."""
_LIMITS = (8 << 10, 64 << 10, 256 << 10, 1 << 20, 3 << 20, 10 << 20)
"""The last is the engine's own."""


@dataclass
class _PatternBudget:
    sizes: dict[str, int] = field(default_factory=dict)
    is_open: bool = True
    """A task that a request starts inherits its budget, and may outlive it."""


_shared: ContextVar[_PatternBudget | None] = ContextVar("pattern_budget", default=None)


@contextmanager
def share_pattern_budget() -> Iterator[None]:
    """Count the patterns of all the schemas that are checked within it together."""
    budget = _PatternBudget()
    token = _shared.set(budget)
    try:
        yield
    finally:
        budget.is_open = False
        _shared.reset(token)


def check_patterns(schema: Json) -> None:
    """Raise ValueError once the patterns would take too much, without compiling the rest."""
    budget = _shared.get()
    sizes = budget.sizes if budget and budget.is_open else {}
    total = sum(sizes.values())
    for pattern in _find_patterns(schema):
        if pattern not in sizes:
            sizes[pattern] = _measure(pattern)
            total += sizes[pattern]
            if total > MAX_PATTERN_BYTES:
                raise ValueError(
                    f"the patterns compile to more than {MAX_PATTERN_BYTES >> 20} MiB. In place of "
                    "a counted repeat such as {1,100}, write + and give a maxLength"
                )


def measure_patterns(schema: Json) -> int:
    """Return the most bytes that a schema's patterns take once they are compiled."""
    return sum(map(_measure, set(_find_patterns(schema))))


def _find_patterns(schema: Json) -> Iterator[str]:
    for _, part in walk_subschemas(schema):
        if isinstance(pattern := part.get("pattern"), str):
            yield pattern
        if isinstance(by_pattern := part.get("patternProperties"), dict):
            yield from by_pattern


@cached_by_text
def _measure(pattern: str) -> int:
    """Return the lowest limit under which the pattern compiles.

    One that compiles under no limit is refused later, with the engine's own message.
    """
    for limit in _LIMITS:
        options = jsonschema_rs.FancyRegexOptions(size_limit=limit)
        try:
            jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options)
        except ValueError:
            continue
        return limit
    return _LIMITS[-1]
