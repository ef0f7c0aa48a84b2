"""What the runtime needs from a model, whatever its provider."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from pydantic import BaseModel

from perdure.runtime.core.codec import Json
from perdure.runtime.core.messages import Message, Tool
from perdure.runtime.core.records import Usage


@dataclass(frozen=True)
class ModelRequest:
    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    options: Mapping[str, Json] = field(default_factory=dict)
    schema: dict[str, Json] | None = None
    """The answer's JSON Schema, for providers with a schema mode. The prompt has it too."""
    max_output_tokens: int | None = None


class Reply(BaseModel):
    message: Message
    reasoning: str = ""
    cut: Literal["model", "max_tokens", "max_cost_usd"] | None = None
    """Whose limit on output tokens cut the reply short."""


@dataclass
class Receipt:
    """The facts of one attempt, filled in as they become known so that a failure has them too."""

    model: str | None = None
    key_id: str | None = None
    usage: Usage | None = None
    billable: bool = False
    """Whether the provider may have done work for it."""
    finish_reason: str | None = None
    first_event_seconds: float | None = None


class ModelFault(Exception):
    def __init__(
        self,
        message: str,
        *,
        may_pass: bool,
        retry_after: float | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.may_pass, self.retry_after, self.status = may_pass, retry_after, status
        self.another_key = False
        """Only the key was refused, and the pool has another to try at once."""


class Hear(Protocol):
    async def __call__(self, text: str, reasoning: str, /) -> None:
        """Takes whatever one read from the network brought."""


class Model(Protocol):
    @property
    def alias(self) -> str: ...

    @property
    def provider(self) -> str: ...

    @property
    def max_attempts(self) -> int: ...

    @property
    def max_output_tokens(self) -> int | None: ...

    def cost(self, usage: Usage) -> float | None:
        """In USD; None if the model has no known price."""

    async def complete(self, request: ModelRequest, hear: Hear, receipt: Receipt) -> Reply:
        """One attempt. Raises ModelFault."""
