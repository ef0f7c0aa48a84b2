"""The one way to add to the agent loop without changing it.

A replay calls a hook again, so whatever it could see differently then, it must journal.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from perdure.core.codec import Json
from perdure.core.messages import Message, Tool, ToolCall
from perdure.core.paths import Segments
from perdure.core.records import ActionRecord
from perdure.runtime.actions.action import GrantedAction


@dataclass(frozen=True)
class CallResult:
    """One call that the model asked for, and what came of it."""

    call: ToolCall
    record: ActionRecord
    result: Message
    """What the model is shown. A hook may change its text."""


class Toolset(Protocol):
    """An agent's actions."""

    def offer(self, granted: GrantedAction, *, is_exempt: bool = False) -> None:
        """Give the model one more action, from its next turn on.

        One that `is_exempt` does not face the agent's policies.
        """

    def set_hidden(self, action: str, is_hidden: bool) -> None:
        """Stop or start showing the model an action that it has been given."""

    def find(self, action: str) -> GrantedAction | None:
        """Return an action that the model has been given."""

    async def call(self, step: str, granted: GrantedAction, arguments: Json = None) -> ActionRecord:
        """Call an action for the agent, under its policies and hooks."""

    def redescribe(self, tool: Tool) -> None:
        """Show the model another description of an action, if it is being shown that one."""


class AgentHook:
    """The base of all hooks.

    Override the methods that you need. They are listed in the order in which they are called.
    """

    def wrap_action(self, action: GrantedAction) -> GrantedAction:
        """Return the action as this agent should have it, such as with one more policy."""
        return action

    async def on_start(self, toolset: Toolset) -> Mapping[str, str]:
        """Return sections for the first prompt, by title."""
        return {}

    async def before_turn(self, step: str) -> list[Message]:
        """Return messages for the model to read first. Compaction never drops them."""
        return []

    def on_field(self, segments: Segments, value: Json) -> None:
        """Receive a finished field of the answer, when clients do. It is provisional."""

    def on_reset(self) -> None:
        """Learn that the fields so far were withdrawn."""

    async def before_call(self, action: GrantedAction) -> None:
        """Run before a call, which waits for this."""

    def after_call(self, record: ActionRecord) -> None:
        """Run as soon as one call has ended."""

    async def after_turn(
        self, toolset: Toolset, step: str, results: Sequence[CallResult]
    ) -> list[Message]:
        """Return messages to follow a turn's results. Compaction never drops them."""
        return []

    def wants_turn(self, step: str) -> bool:
        """Tell whether to set an accepted answer aside, and take that turn as well."""
        return False
