"""What adds to an agent's loop without changing it.

A replay calls an aide again, so whatever it could see differently then, it must journal.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from perdure.runtime.actions.action import Granted
from perdure.runtime.core.messages import Message, ToolCall
from perdure.runtime.core.records import ActionRecord


@dataclass(frozen=True)
class Exchange:
    call: ToolCall
    record: ActionRecord
    result: Message
    """What the model is shown. An aide may change its text."""


class Offering(Protocol):
    def offer(self, granted: Granted) -> None:
        """Give the model one more action, from its next turn on."""

    def find(self, action: str) -> Granted | None:
        """Among those that it has been given."""


class Aide:
    async def opening(self, agent: Offering) -> Mapping[str, str]:
        """Sections for the first prompt, by title."""
        return {}

    async def after_calls(
        self, agent: Offering, step: str, exchanges: Sequence[Exchange]
    ) -> list[Message]:
        """Messages to follow a turn's results. Compaction never drops them."""
        return []
