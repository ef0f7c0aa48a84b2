"""W3C Trace Context. Span ids are derived, so every process agrees on them without being told."""

import hashlib
import re
from dataclasses import dataclass
from typing import Self

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def is_traceparent(header: str) -> bool:
    return _TRACEPARENT.fullmatch(header) is not None


def span_id(name: str) -> str:
    """Derive the id of the span with that name."""
    return hashlib.sha256(f"span:{name}".encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Trace:
    """The trace that an execution belongs to."""

    id: str
    parent: str | None
    """The caller's span."""
    flags: str
    has_spans: bool
    """Whether Perdure adds spans of its own."""

    @classmethod
    def of(cls, execution_id: str, traceparent: str | None, exporting: bool) -> Self | None:
        """Continue the caller's trace, or start one if spans are exported."""
        if traceparent and is_traceparent(traceparent):
            _, id, parent, flags = traceparent.split("-")
            return cls(id, parent, flags, exporting and bool(int(flags, 16) & 1))
        if exporting:
            return cls(hashlib.sha256(execution_id.encode()).hexdigest()[:32], None, "01", True)
        return None

    def header(self, call_id: str) -> str:
        """Return the `traceparent` for an action: under its call's span, or else the caller's."""
        return f"00-{self.id}-{span_id(call_id) if self.has_spans else self.parent}-{self.flags}"
