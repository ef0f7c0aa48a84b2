"""An OpenAI chat completion request, and the execution that it asks for."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.models import InputModel, TextOr
from perdure.http.protocols.agents import ConversationMessage, as_request
from perdure.runtime.request import ExecutionRequest

_OWN_TOOLS = ("tools", "functions")
_OPENAIS_OWN = ("user", "safety_identifier", "store", "service_tier", "prompt_cache_key")
_IGNORED = frozenset({*_OWN_TOOLS, *_OPENAIS_OWN, "tool_choice", "parallel_tool_calls"})
_DEFAULTS: dict[str, Json] = {"logprobs": False, "logit_bias": {}, "modalities": ["text"]}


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


_Part = Annotated[ChatText | ChatImage | ChatFile, Field(discriminator="type")]


class ChatMessage(InputModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: TextOr[str, list[_Part]] | None = None

    def as_conversation_message(self) -> ConversationMessage:
        if not isinstance(self.content, list):
            return ConversationMessage(self.role, self.content or "")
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
        return ConversationMessage(self.role, "\n".join(texts), attachments)


class ChatFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Json] = Field(default_factory=dict)

    def as_output(self) -> Json:
        if self.type == "json_schema":
            return {"schema": self.json_schema.get("schema")}
        return {"schema": {"type": "object"}} if self.type == "json_object" else None


class ChatStreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(InputModel):
    """A chat completion request.

    Other fields, such as `temperature`, become the execution's `options`.
    """

    model_config = ConfigDict(extra="allow")

    model: str = Field(description="A stored agent: `name` or `name@revision`.")
    messages: list[ChatMessage]
    stream: bool | None = None
    stream_options: ChatStreamOptions | None = None
    response_format: ChatFormat | None = None
    metadata: dict[str, Json] | None = None
    n: Literal[1] | None = None

    def as_execution(self) -> ExecutionRequest:
        others = self.model_extra or {}
        for name in _OWN_TOOLS:
            if others.get(name):
                raise Invalid(f"{name}: an agent calls its own actions, and takes no others.")
        options = {k: v for k, v in others.items() if v not in (None, _DEFAULTS.get(k))}
        if "max_completion_tokens" in options:
            options["max_tokens"] = options.pop("max_completion_tokens")
        return as_request(
            self.model,
            [message.as_conversation_message() for message in self.messages],
            options={k: v for k, v in options.items() if k not in _IGNORED},
            output=self.response_format and self.response_format.as_output(),
            metadata=self.metadata,
        )
