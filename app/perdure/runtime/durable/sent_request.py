"""A model request, as an execution's log of requests takes it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from perdure.core.codec import Json
from perdure.core.messages import Message, Tool


class SentRequest(NamedTuple):
    """What one attempt sent to a model. It is kept for people to read, and no replay needs it."""

    step: str
    attempt: int
    alias: str
    model: str | None
    messages: Sequence[Message]
    tools: Sequence[Tool]
    options: Mapping[str, Json]
    schema: dict[str, Json] | None
