"""A reply while it is being collected."""

import secrets
import string
from dataclasses import dataclass, field

from perdure.core.codec import Json
from perdure.core.messages import ToolCall
from perdure.core.records import Usage


@dataclass
class DraftCall:
    """A tool call whose arguments may still be arriving."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    opaque: Json = None


class ReplyDraft:
    """The parts of a reply that have arrived so far."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        """Pieces of each since they were last taken."""
        self.calls: list[DraftCall] = []
        self.opaque: Json = None
        """What must be sent back with this message."""
        self.usage: Usage | None = None
        self.finish_reason: str | None = None
        """In the provider's own words. Setting it says that the reply is whole."""
        self.refusal = ""
        """What the model said in place of an answer."""
        self.cut = False
        """Whether the limit on output tokens cut it short."""
        self.done = False
        """Nothing more will come."""

    def finish(self) -> None:
        """Set `calls` and `opaque`, if a subclass has left them until the end."""

    def build_calls(self) -> tuple[ToolCall, ...]:
        calls: dict[str, ToolCall] = {}
        for call in self.calls:
            id = call.id if call.id and call.id not in calls else new_call_id()
            arguments = "".join(call.arguments)
            calls[id] = ToolCall(id=id, name=call.name, arguments=arguments, opaque=call.opaque)
        return tuple(calls.values())


def new_call_id() -> str:
    """Return nine letters and digits, which is the one form that every provider accepts."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
