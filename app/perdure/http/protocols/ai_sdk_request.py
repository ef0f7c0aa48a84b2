"""The body that the AI SDK's `useChat` posts, as a conversation."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.http.protocols.agents import CamelCase
from perdure.http.protocols.conversation import ConversationCall, ConversationMessage


class UiApproval(CamelCase):
    id: str
    approved: bool | None = Field(None, strict=True)
    reason: str | None = None


class UiPart(CamelCase):
    """A part of any type, with the fields that Perdure reads."""

    type: str
    text: str = ""
    url: str | None = None
    media_type: str | None = None
    filename: str | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None
    state: str | None = None
    input: Json = None
    output: Json = None
    error_text: str | None = None
    approval: UiApproval | None = None

    @property
    def has_result(self) -> bool:
        return self.state in ("output-available", "output-error", "output-denied")

    def format_result(self) -> str:
        if self.state == "output-available":
            return codec.as_text(self.output)
        return f"Error: {self.error_text or 'The call was denied.'}"


class UiMessage(CamelCase):
    id: str = ""
    role: Literal["system", "user", "assistant"]
    parts: list[UiPart]

    def list_conversation_messages(self) -> Iterator[ConversationMessage]:
        """Yield the messages in it. An assistant's has a step for each reply of its model."""
        steps: list[list[UiPart]] = [[]]
        for part in self.parts:
            if part.type == "step-start" and self.role == "assistant":
                steps.append([])
            steps[-1].append(part)
        for parts in steps:
            text = "\n".join(part.text for part in parts if part.type == "text")
            files = [
                {"url": part.url, "media_type": part.media_type or None, "name": part.filename}
                for part in parts
                if part.type == "file" and self.role == "user"
            ]
            made = {p.tool_call_id: p for p in parts if p.tool_call_id and p.has_result}
            calls = [
                ConversationCall(id, part.tool_name or part.type.removeprefix("tool-"), part.input)
                for id, part in made.items()
            ]
            if text or calls or self.role == "user":
                yield ConversationMessage(self.role, text, files, calls, id=self.id)
            for id, part in made.items():
                yield ConversationMessage("tool", part.format_result(), call_id=id)


class UiTool(CamelCase):
    description: str | None = None
    parameters: dict[str, Json] | None = Field(None, description="A JSON Schema.")


class UiChatRequest(CamelCase):
    """What `DefaultChatTransport` sends, with the page's tools from the transport's `body`."""

    id: str = Field(min_length=1, max_length=255, description="The chat's, which is a session.")
    messages: list[UiMessage] = Field(min_length=1)
    trigger: str = "submit-message"
    message_id: str | None = None
    tools: dict[str, UiTool] | None = Field(None, description="By name.")
