"""The one message type that every provider translates to and from."""

from typing import Literal

from pydantic import BaseModel

from perdure.core.codec import Json

RESULT_HEADING = "Result of {}: "
"""With an action's name, it precedes a result for a model that has no messages for tools."""


class ToolCall(BaseModel):
    """A model's request to call an action."""

    id: str
    name: str
    arguments: str
    """Exactly as the model wrote them."""
    opaque: Json = None
    """What the provider wants back with this call, such as a signature."""


class Media(BaseModel):
    """An image, or a file that is not text."""

    media_type: str
    name: str
    data: str
    """In base64."""

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


class Message(BaseModel):
    """One message of a conversation with a model."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    media: tuple[Media, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    """The call that a `tool` message answers."""
    is_error: bool = False
    opaque: Json = None
    """What the provider wants back with an `assistant` message, such as thinking blocks."""
    author: str | None = None
    """The model that wrote it. Opaque data goes back to that model alone."""


class Tool(BaseModel):
    """An action as a model sees it."""

    name: str
    description: str
    parameters: dict[str, Json]
