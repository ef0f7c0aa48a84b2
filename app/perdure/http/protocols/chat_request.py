"""An OpenAI chat completion request, and the execution that it asks for."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.models import InputModel, TextOr
from perdure.features.conversations.service import TurnRequest
from perdure.http.protocols.conversation import (
    Conversation,
    ConversationCall,
    ConversationMessage,
    build_turn,
)
from perdure.http.protocols.openai_fields import read_output, read_toolbox, select_options
from perdure.http.routing import AuthedRequest


class ChatText(BaseModel):
    type: Literal["text"]
    text: str


class ChatImageUrl(BaseModel):
    url: str


class ChatImage(BaseModel):
    type: Literal["image_url"]
    image_url: ChatImageUrl


class ChatFileData(BaseModel):
    file_data: str
    filename: str | None = None


class ChatFile(BaseModel):
    type: Literal["file"]
    file: ChatFileData


class ChatAudioData(BaseModel):
    data: str
    format: Literal["wav", "mp3"]


class ChatAudio(BaseModel):
    type: Literal["input_audio"]
    input_audio: ChatAudioData


class ChatRefusal(BaseModel):
    type: Literal["refusal"]
    refusal: str


_Part = Annotated[
    ChatText | ChatImage | ChatFile | ChatAudio | ChatRefusal, Field(discriminator="type")
]


class ChatFunctionCall(BaseModel):
    name: str
    arguments: str = ""


class ChatToolCall(BaseModel):
    id: str
    function: ChatFunctionCall


class ChatMessage(InputModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: TextOr[str, list[_Part]] | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str | None = None

    def as_conversation_message(self) -> ConversationMessage:
        if self.role == "tool" and not self.tool_call_id:
            raise Invalid("messages: a tool's message needs its tool_call_id.")
        calls = [
            ConversationCall(call.id, call.function.name, call.function.arguments)
            for call in self.tool_calls or ()
        ]
        call_id = self.tool_call_id if self.role == "tool" else None
        return ConversationMessage(self.role, *self._read_content(), calls, call_id)

    def _read_content(self) -> tuple[str, list[Json]]:
        if not isinstance(self.content, list):
            return self.content or "", []
        texts: list[str] = []
        attachments: list[Json] = []
        for part in self.content:
            match part:
                case ChatText():
                    texts.append(part.text)
                case ChatImage():
                    attachments.append({"url": part.image_url.url})
                case ChatFile():
                    attachments.append({"data": part.file.file_data, "name": part.file.filename})
                case ChatAudio(input_audio=audio):
                    media_type = "audio/mpeg" if audio.format == "mp3" else "audio/wav"
                    attachments.append({"data": audio.data, "media_type": media_type})
                case ChatRefusal():
                    texts.append(part.refusal)
        return "\n".join(texts), attachments


class ChatFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Json] = Field(default_factory=dict)


class ChatStreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(InputModel):
    """A chat completion request.

    `tools`, `tool_choice` and `parallel_tool_calls` are as OpenAI describes them. Other fields,
    such as `temperature`, become the execution's `options`.
    """

    model_config = ConfigDict(extra="allow")

    model: str = Field(description="A stored agent: `name` or `name@revision`.")
    messages: list[ChatMessage]
    stream: bool | None = None
    stream_options: ChatStreamOptions | None = None
    response_format: ChatFormat | None = None
    metadata: dict[str, Json] | None = None
    n: Literal[1] | None = None

    async def as_turn(self, request: AuthedRequest) -> TurnRequest:
        others = dict(self.model_extra or {})
        if others.pop("functions", None):
            raise Invalid("functions: OpenAI has replaced them. Send `tools`.")
        toolbox = read_toolbox(
            others.pop("tools", None) or [],
            others.pop("tool_choice", None),
            others.pop("parallel_tool_calls", None),
        )
        messages = [message.as_conversation_message() for message in self.messages]
        format = self.response_format
        return await build_turn(
            request,
            self.model,
            Conversation.from_messages(messages),
            toolbox,
            options=select_options(others),
            output=format and read_output(format.type, format.json_schema.get("schema")),
            metadata=self.metadata,
        )
