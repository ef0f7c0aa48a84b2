"""A request of OpenAI's Responses API, and the execution that it asks for."""

import re
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid, NotFound, OutputTruncated
from perdure.core.models import InputModel, TextOr, read_as
from perdure.core.records import Execution
from perdure.features.conversations.service import TurnRequest
from perdure.http.protocols.agents import format_answer, show
from perdure.http.protocols.conversation import (
    Conversation,
    ConversationCall,
    ConversationMessage,
    build_turn,
)
from perdure.http.protocols.openai_fields import read_output, read_toolbox, select_options
from perdure.http.routing import AuthedRequest
from perdure.runtime.agent.caller_tools import CallerTurn
from perdure.runtime.agent.spec import PastMessage

KEPT_FIELDS = "perdure/response"
"""The key in an execution's metadata for what a response must know when it is read again."""
MAX_REFERENCES = 1000
_MESSAGE_ID = re.compile(r"msg_([0-9a-f]{28})_[0-9]+")


class _Text(InputModel):
    type: Literal["input_text", "output_text", "text"]
    text: str


class _Refusal(InputModel):
    type: Literal["refusal"]
    refusal: str


class _Image(InputModel):
    type: Literal["input_image"]
    image_url: str


class _File(InputModel):
    type: Literal["input_file"]
    file_data: str | None = None
    file_url: str | None = None
    filename: str | None = None


_Part = Annotated[_Text | _Refusal | _Image | _File, Field(discriminator="type")]


class _Message(InputModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: TextOr[str, list[_Part]]

    def as_conversation_message(self) -> ConversationMessage:
        if isinstance(self.content, str):
            return ConversationMessage(self.role, self.content)
        texts: list[str] = []
        attachments: list[Json] = []
        for part in self.content:
            match part:
                case _Text(text=text) | _Refusal(refusal=text):
                    texts.append(text)
                case _Image():
                    attachments.append({"url": part.image_url})
                case _File():
                    source = {"url": part.file_url} if part.file_url else {"data": part.file_data}
                    attachments.append(source | {"name": part.filename})
        return ConversationMessage(self.role, "\n".join(texts), attachments)


class _Call(InputModel):
    call_id: str
    name: str
    arguments: str = ""

    def as_conversation_message(self) -> ConversationMessage:
        call = ConversationCall(self.call_id, self.name, self.arguments)
        return ConversationMessage("assistant", "", calls=[call])


class _Result(InputModel):
    call_id: str = Field(min_length=1)
    output: TextOr[str, list[_Text]]

    def as_conversation_message(self) -> ConversationMessage:
        output = self.output
        text = output if isinstance(output, str) else "\n".join(part.text for part in output)
        return ConversationMessage("tool", text, call_id=self.call_id)


_ITEMS: dict[str, type[_Message | _Call | _Result]] = {
    "message": _Message,
    "function_call": _Call,
    "function_call_output": _Result,
}


class ResponseFormat(InputModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Json = Field(None, alias="schema")


class ResponseText(InputModel):
    format: ResponseFormat | None = None
    verbosity: str | None = None


class ResponseReasoning(InputModel):
    effort: str | None = None


class ResponseRequest(InputModel):
    """A request for a response. Other fields, such as `temperature`, become its `options`."""

    model_config = ConfigDict(extra="allow")

    model: str = Field(description="A stored agent: `name` or `name@revision`.")
    input: TextOr[str, list[dict[str, Json]]] = Field(description="Text, or OpenAI's input items.")
    instructions: str | None = None
    previous_response_id: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]{1,100}$")
    stream: bool | None = None
    stream_options: Json = None
    background: bool | None = None
    tools: list[dict[str, Json]] | None = None
    tool_choice: Json = None
    parallel_tool_calls: bool | None = None
    text: ResponseText | None = None
    reasoning: ResponseReasoning | None = None
    metadata: dict[str, Json] | None = None

    async def as_turn(self, request: AuthedRequest) -> TurnRequest:
        others = dict(self.model_extra or {})
        for name in ("conversation", "prompt"):
            if others.get(name):
                raise Invalid(f"{name}: Perdure stores none. Use previous_response_id, or input.")
        text = self.text or ResponseText()
        others["verbosity"] = text.verbosity
        others["reasoning_effort"] = self.reasoning and self.reasoning.effort
        output = text.format and read_output(text.format.type, text.format.json_schema)
        toolbox = read_toolbox(self.tools or [], self.tool_choice, self.parallel_tool_calls)
        kept = {
            "previous_response_id": self.previous_response_id,
            "background": self.background,
            "is_held": bool(output or (toolbox.tools and toolbox.choice == "required")),
        }
        kept = {name: value for name, value in kept.items() if value}
        metadata = {k: v for k, v in (self.metadata or {}).items() if k != KEPT_FIELDS}
        conversation, restored = await self._read_conversation(request)
        turn = await build_turn(
            request,
            self.model,
            conversation,
            toolbox,
            options=select_options(others),
            output=output,
            metadata=metadata | ({KEPT_FIELDS: kept} if kept else {}),
        )
        if self.instructions:
            caller_turn = turn.caller_turn or CallerTurn()
            restored["caller_turn"] = caller_turn.model_copy(update={"has_instructions": True})
        return replace(turn, **restored)

    async def _read_conversation(
        self, request: AuthedRequest
    ) -> tuple[Conversation, dict[str, Json]]:
        """Return the conversation, and the fields of its turn that the previous response gives."""
        rules = [ConversationMessage("system", self.instructions)] if self.instructions else []
        messages = await self._read_input(request)
        if self.previous_response_id is None:
            return Conversation.from_messages([*rules, *messages]), {}
        previous = await _get_previous(request, self.previous_response_id)
        stored = await request.services.conversations.read_exchange(previous)
        if any(message.role == "user" for message in messages):
            attached = [each for each in stored.attachments if not each.path]
            question = PastMessage(role="user", content=stored.question, attachments=attached)
            earlier = [*stored.earlier, question, *stored.replies]
            return Conversation.from_messages([*rules, *messages]), {"earlier": earlier}
        asked = ConversationMessage("user", codec.as_text(stored.question))
        if not any(message.calls for message in messages):
            calls = [ConversationCall(c.id, c.name, c.arguments) for c in previous.tool_calls]
            messages.insert(0, ConversationMessage("assistant", "", calls=calls))
        restored: dict[str, Json] = {"earlier": stored.earlier, "attachments": stored.attachments}
        return Conversation.from_messages([*rules, asked, *messages]), restored

    async def _read_input(self, request: AuthedRequest) -> list[ConversationMessage]:
        if isinstance(self.input, str):
            return [ConversationMessage("user", self.input)]
        messages: list[ConversationMessage] = []
        referred: set[str] = set()
        for index, item in enumerate(self.input):
            kind = str(item.get("type") or ("message" if "role" in item else "item_reference"))
            try:
                if kind in _ITEMS:
                    messages.append(read_as(_ITEMS[kind], item).as_conversation_message())
                elif kind == "item_reference":
                    messages += await _resolve_reference(request, str(item.get("id")), referred)
                elif kind != "reasoning":  # which only the model that wrote it can read
                    raise Invalid(f"an item of the type {kind[:64]!r} is not supported.")
            except Invalid as error:
                raise Invalid(f"input[{index}]: {error.message}") from None
        return messages


async def _resolve_reference(
    request: AuthedRequest, id: str, referred: set[str]
) -> list[ConversationMessage]:
    """Return the answer of the response that the item is of, unless another has brought it."""
    found = _MESSAGE_ID.fullmatch(id)
    if found is None:
        raise NotFound(f"There is no item {id[:100]!r}.")
    if found[1] in referred:
        return []
    if len(referred) == MAX_REFERENCES:
        raise Invalid(f"a request may refer to {MAX_REFERENCES} responses at most.")
    referred.add(found[1])
    execution = await _get_own(request, f"ex_{found[1]}")
    return [ConversationMessage("assistant", format_answer(show(request, execution)))]


async def _get_own(request: AuthedRequest, id: str) -> Execution:
    """Return an execution whose text may go into the caller's next, which is for the same user."""
    execution = await request.services.conversations.get(request.caller, id)
    if execution.user != request.caller.resolve_user(None):
        raise NotFound(f"The response {id} is a user's, and only that user's token can go on.")
    bounds = request.caller.bounds
    if bounds.limits_starts and execution.agent not in (bounds.agents or ()):
        raise NotFound(f"The response {id} is of an agent that this key may not start.")
    return execution


async def _get_previous(request: AuthedRequest, id: str) -> Execution:
    try:
        previous = await _get_own(request, id)
    except NotFound as error:
        raise NotFound(error.message, code="previous_response_not_found") from None
    is_cut = previous.error and previous.error.code == OutputTruncated.code
    if previous.status != "completed" and not is_cut:
        raise Invalid(f"previous_response_id: it is {previous.status}, and has no answer.")
    return show(request, previous)
