"""What was seen from outside. Times are on one monotonic clock."""

from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]
Kind = Literal["text", "action", "approval", "flow", "session", "workflow", "delegate"]
UNDOS = {
    "reserve_stock": "release_stock",
    "reserve_courier": "release_courier",
    "reserve_box": "release_box",
    "charge": "reverse",
}
"""The workflow's writes that can be undone, each with the action that undoes it."""
LAST_EVENTS = ("execution.completed", "execution.failed", "execution.cancelled")


@dataclass
class Order:
    """One execution, as its client lived it. Prompts and actions' arguments carry its number."""

    number: int
    kind: Kind
    will_approve: bool
    hangs_up_after: int
    """The client drops its own stream once, at this event."""
    earlier: list[int] = field(default_factory=list)
    """The turns before it in its session."""
    id: str | None = None
    """Once the API has accepted it."""
    events: list[Json] = field(default_factory=list)
    connections: int = 0
    approved_at: float | None = None
    """When the first request to approve it was sent."""
    decisions: dict[str, str] = field(default_factory=dict)
    """By action, what the operator said of a write whose outcome was unknown."""

    @property
    def has_ended(self) -> bool:
        return bool(self.events) and self.events[-1]["type"] in LAST_EVENTS


@dataclass
class Write:
    action: str
    number: int
    at: float


@dataclass
class Question:
    """A request to the model."""

    number: int
    kind: str
    """The kind that its prompt names, which differs between a delegate and its parent."""
    turn: int
    worker: str
    at: float
    history: list[str]
    """The earlier answers that it was shown."""
    leads_to_a_write: bool
    answer: str | None

    @property
    def identity(self) -> tuple[int, str, int]:
        """What a repeat of this request has in common with it."""
        return self.number, self.kind, self.turn


@dataclass
class Evidence:
    orders: list[Order] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """The requests that were answered with 500."""
    stored: list[Json] = field(default_factory=list)
    """The executions that the API listed afterwards."""
    logs: dict[str, list[Json]] = field(default_factory=dict)
    """And their events, by id."""
