"""/v1/agents/{name}/ag-ui. A run starts an execution, or answers what one waits for."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Response
from pydantic import ConfigDict, Field

from perdure.core.codec import Json
from perdure.core.errors import Invalid, NotFound, Unavailable
from perdure.core.ids import derived_id
from perdure.core.models import StrictModel, TextOr, read_as
from perdure.core.records import Execution, InboxItem
from perdure.features.executions.launch import Idempotency, hash_request
from perdure.features.inbox.service import InboxAnswer
from perdure.http.protocols.ag_ui_run import AgUiRun, encode_run_error
from perdure.http.protocols.agents import CamelCase, read_traits, require_agent_in_path
from perdure.http.protocols.conversation import ConversationCall, ConversationMessage
from perdure.http.protocols.starting import start_once
from perdure.http.protocols.threads import Thread, build_thread_turn
from perdure.http.routing import AuthedRequest, AuthedRoute, requires_scope
from perdure.http.streaming import Stream
from perdure.http.views import get_audience

router = APIRouter(tags=["front doors"], route_class=AuthedRoute)

_Id = Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f]+$")]
_SPEAKERS = ("system", "developer", "user", "assistant", "tool")


class AgUiText(CamelCase):
    type: Literal["text"]
    text: str


class AgUiSource(CamelCase):
    type: Literal["data", "url", "file"]
    value: str
    mime_type: str | None = None


class AgUiMedia(CamelCase):
    type: Literal["image", "document", "audio", "video"]
    source: AgUiSource


class _Function(CamelCase):
    name: str
    arguments: str = ""


class _ToolCall(CamelCase):
    id: str
    function: _Function


class _Details(CamelCase):
    content: TextOr[str, list[Annotated[AgUiText | AgUiMedia, Field(discriminator="type")]]] | None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    error: str | None = None


class AgUiMessage(CamelCase):
    model_config = ConfigDict(extra="allow")

    id: str
    role: str
    content: Json = None

    def as_conversation_message(self) -> ConversationMessage:
        details = read_as(_Details, {"content": self.content} | (self.model_extra or {}))
        texts: list[str] = []
        attachments: list[Json] = []
        for part in (
            [details.content] if isinstance(details.content, str) else details.content or ()
        ):
            if not isinstance(part, AgUiMedia):
                texts.append(part if isinstance(part, str) else part.text)
            elif part.source.type == "file" or self.role != "user":  # only its provider has a file
                texts.append(f"[Attached, and not available: {part.type}]")
            else:
                source = part.source
                attachments.append({source.type: source.value, "media_type": source.mime_type})
        if details.error:
            texts.append(f"Error: {details.error}")
        calls = [
            ConversationCall(call.id, call.function.name, call.function.arguments)
            for call in details.tool_calls or ()
        ]
        text = "\n".join(filter(None, texts))
        return ConversationMessage(
            self.role, text, attachments, calls, details.tool_call_id, self.id
        )


class AgUiContext(CamelCase):
    description: str
    value: str


class AgUiResume(CamelCase):
    interrupt_id: _Id = Field(description="An inbox item's id.")
    status: Literal["resolved", "cancelled"]
    payload: Json = None


class AgUiInput(CamelCase):
    """AG-UI's `RunAgentInput`. Its `forwardedProps` are not used."""

    thread_id: _Id
    run_id: _Id
    messages: list[AgUiMessage]
    context: list[AgUiContext] | None = None
    tools: Json = Field(None, description="The frontend's own: name, description and parameters.")
    state: Json = None
    resume: list[AgUiResume] | None = Field(None, max_length=1000)


class _Tools(CamelCase):
    tools: list[dict[str, Json]] | None


class _Verdict(StrictModel):
    approved: bool = Field(strict=True)
    edited_args: dict[str, Json] | None = Field(None, alias="editedArgs")
    reason: str | None = None


@router.post(
    "/v1/agents/{name}/ag-ui",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}},
    openapi_extra=requires_scope("run", or_user=True),
)
async def run_ag_ui(request: AuthedRequest, name: str, body: AgUiInput) -> Response:
    """Start an execution, or answer what one waits for, and stream it as an AG-UI run.

    Answering an approval in `resume` also needs the scope `approve`, unless it is a user's own.
    Closing the connection cancels the execution, unless it waits for an inbox item.
    """
    resume = body.resume or []
    request.reserve_stream()
    execution = await (_resume(request, name, resume) if resume else _start(request, name, body))
    run = AgUiRun(
        {"threadId": body.thread_id, "runId": body.run_id},
        [message.model_dump(exclude_unset=True) for message in body.messages],
        frozenset(entry.interrupt_id for entry in resume),
        get_audience(request.caller),
        body.state,
        (await read_traits(request, execution)).has_fields,
    )
    with Stream(request.services, execution.id) as stream:
        frames = run.stream_frames(stream.replay())
        return stream.send(
            execution, frames, encode_run_error, partial(_stop, request, execution.id)
        )


async def _start(request: AuthedRequest, agent: str, body: AgUiInput) -> Execution:
    messages = [each.as_conversation_message() for each in body.messages if each.role in _SPEAKERS]
    info: list[Json] = [context.model_dump() for context in body.context or ()]
    if body.state:
        info.append({"description": "The state of the user's page", "value": body.state})
    tools = read_as(_Tools, {"tools": body.tools}).tools or []
    thread = Thread(body.thread_id, messages, tools, info)
    metadata = {"thread_id": body.thread_id, "run_id": body.run_id}
    with require_agent_in_path():
        turn = await build_thread_turn(request, agent, thread, metadata)
        if turn.caller_turn and turn.caller_turn.carried:  # whichever run brings these results
            return await start_once(request, turn, [body.thread_id, messages[-1].call_id])
        key = derived_id("agui", request.caller.key_id, agent, body.thread_id, body.run_id)
        idempotency = Idempotency(key, hash_request(request.document))
        return await request.services.conversations.start(request.caller, turn, idempotency)


async def _stop(request: AuthedRequest, id: str) -> None:
    """Cancel the execution, since a frontend's Stop only closes the connection.

    One that waits for somebody's decision outlasts the page.
    """
    executions = request.services.executions
    with suppress(NotFound, Unavailable):
        execution = await executions.get(request.caller.tenant, id)
        if not any(wait.inbox_id for wait in execution.waiting_on):
            await executions.cancel(request.caller.tenant, id)


async def _resume(request: AuthedRequest, agent: str, entries: list[AgUiResume]) -> Execution:
    inbox = request.services.inbox
    tenant = request.caller.tenant
    items = [await inbox.get(request.caller, entry.interrupt_id) for entry in entries]
    execution = await request.services.executions.get(tenant, items[0].execution_id)
    is_ours = execution.agent == agent.partition("@")[0]
    if not is_ours or any(item.execution_id != execution.id for item in items):
        raise Invalid(f"resume: the interrupts must be those of one run of {agent!r}.")
    answers = [
        (item, _as_inbox_answer(item, entry)) for item, entry in zip(items, entries, strict=True)
    ]
    for item, answer in answers:
        if answer:
            await inbox.resolve(request.caller, item.id, answer)
    return execution


def _as_inbox_answer(item: InboxItem, entry: AgUiResume) -> InboxAnswer | None:
    """Turn a resume entry into an answer.

    Cancelling is also how a client gets past an item that expired or was answered elsewhere.
    """
    if entry.status == "cancelled":
        return InboxAnswer("denied") if item.status == "pending" else None
    if item.kind != "approval":
        return InboxAnswer("answered", entry.payload)
    try:
        verdict = read_as(_Verdict, entry.payload or {})
    except Invalid as error:
        raise Invalid(f"resume: the payload for {item.id}: {error.message}") from None
    if verdict.approved:
        return InboxAnswer("approved", verdict.edited_args, verdict.reason)
    return InboxAnswer("denied", reason=verdict.reason)
