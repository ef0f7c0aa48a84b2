"""/v1/agents/{name}/ag-ui. A run starts an execution, or answers what one waits for."""

from typing import Annotated, Literal

from fastapi import APIRouter, Response
from pydantic import ConfigDict, Field

from perdure.core.codec import Json
from perdure.core.errors import Invalid, NotFound
from perdure.core.ids import derived_id
from perdure.core.models import StrictModel, TextOr, read_as
from perdure.core.records import Execution, InboxItem
from perdure.features.inbox.service import InboxAnswer
from perdure.http.protocols.ag_ui_run import AgUiRun, encode_run_error
from perdure.http.protocols.agents import CamelCase, ConversationMessage, as_request
from perdure.http.routing import AuthedRequest, AuthedRoute, requires_scope
from perdure.http.streaming import Stream
from perdure.http.views import get_audience

router = APIRouter(tags=["front doors"], route_class=AuthedRoute)

_Id = Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f]+$")]
_SPEAKERS = ("system", "developer", "user", "assistant")


class AgUiText(CamelCase):
    type: Literal["text"]
    text: str


class AgUiSource(CamelCase):
    type: Literal["data", "url"]
    value: str
    mime_type: str | None = None


class AgUiMedia(CamelCase):
    type: Literal["image", "document"]
    source: AgUiSource


class _Content(CamelCase):
    content: TextOr[str, list[Annotated[AgUiText | AgUiMedia, Field(discriminator="type")]]] | None


class AgUiMessage(CamelCase):
    model_config = ConfigDict(extra="allow")

    id: str
    role: str
    content: Json = None

    def as_conversation_message(self) -> ConversationMessage:
        content = read_as(_Content, {"content": self.content}).content
        if not isinstance(content, list):
            return ConversationMessage(self.role, content or "")
        sources = [part.source for part in content if isinstance(part, AgUiMedia)]
        return ConversationMessage(
            self.role,
            "\n".join(part.text for part in content if isinstance(part, AgUiText)),
            [{source.type: source.value, "media_type": source.mime_type} for source in sources],
        )


class AgUiContext(CamelCase):
    description: str
    value: str


class AgUiResume(CamelCase):
    interrupt_id: _Id = Field(description="An inbox item's id.")
    status: Literal["resolved", "cancelled"]
    payload: Json = None


class AgUiInput(CamelCase):
    """AG-UI's `RunAgentInput`. Its `tools`, `state` and `forwardedProps` are not used."""

    thread_id: _Id
    run_id: _Id
    messages: list[AgUiMessage]
    context: list[AgUiContext] | None = None
    resume: list[AgUiResume] | None = Field(None, max_length=1000)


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
    """
    resume = body.resume or []
    request.reserve_stream()
    execution = await (_resume(request, name, resume) if resume else _start(request, name, body))
    run = AgUiRun(
        {"threadId": body.thread_id, "runId": body.run_id},
        [message.model_dump(exclude_unset=True) for message in body.messages],
        frozenset(entry.interrupt_id for entry in resume),
        get_audience(request.caller),
    )
    with Stream(request.services, execution.id) as stream:
        return stream.send(execution, run.stream_frames(stream.replay()), encode_run_error)


async def _start(request: AuthedRequest, agent: str, body: AgUiInput) -> Execution:
    execution_request = as_request(
        agent,
        [
            message.as_conversation_message()
            for message in body.messages
            if message.role in _SPEAKERS
        ],
        info=[context.model_dump() for context in body.context or ()],
        metadata={"thread_id": body.thread_id, "run_id": body.run_id},
    )
    key = derived_id("agui", request.caller.key_id, agent, body.thread_id, body.run_id)
    try:
        return await request.services.executions.start(request.caller, execution_request, key)
    except Invalid as error:
        if error.code == "unknown_agent":
            raise NotFound(error.message) from None
        raise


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
