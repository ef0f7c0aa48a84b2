"""/v1/agents/{name}/ai-sdk: stored agents, for the AI SDK's `useChat`."""

import re
from typing import Any

from fastapi import APIRouter, Response

from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.records import Execution, InboxItem
from perdure.features.inbox.service import InboxAnswer
from perdure.http.protocols.agents import read_traits, require_agent_in_path
from perdure.http.protocols.ai_sdk_reply import (
    ANSWERED_IN_PAGE,
    UiMessageWriter,
    encode_error_chunk,
)
from perdure.http.protocols.ai_sdk_request import UiChatRequest, UiMessage, UiPart
from perdure.http.protocols.starting import start_once
from perdure.http.protocols.threads import Thread, build_thread_turn, name_session
from perdure.http.routing import AuthedRequest, AuthedRoute, requires_scope
from perdure.http.streaming import Stream
from perdure.http.views import get_audience

router = APIRouter(prefix="/v1/agents/{name}/ai-sdk", tags=["front doors"], route_class=AuthedRoute)

_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}
_ACTION_CALL = re.compile(r"(ex_[0-9a-f]{28}):(.+)")


@router.post(
    "",
    response_class=Response,
    responses=_STREAM,
    openapi_extra=requires_scope("run", or_user=True),
)
async def run_ai_sdk(request: AuthedRequest, name: str, body: UiChatRequest) -> Response:
    """Start an execution, or answer what one waits for, and stream it as a UI message.

    Answering an approval also needs the scope `approve`, unless it is a user's own.
    """
    request.reserve_stream()
    last = body.messages[-1]
    # An approval may be answered after later messages, and `messageId` then names its own.
    message = next((each for each in body.messages if each.id == body.message_id), last)
    if message.role == "assistant" and (answered := await _answer(request, name, message)):
        execution = await request.services.executions.get(
            request.caller.tenant, answered.execution_id
        )
        return await _stream(request, execution, message.id, answered.id)
    with require_agent_in_path():
        execution = await _start(request, name, body)
    return await _stream(request, execution, last.id if last.role == "assistant" else "")


@router.get(
    "/{chat:path}/stream",
    response_class=Response,
    responses=_STREAM | {204: {"description": "No reply is under way."}},
    openapi_extra=requires_scope("read", "run", or_user=True),
)
async def resume_ai_sdk(request: AuthedRequest, name: str, chat: str) -> Response:
    """Stream the chat's unfinished reply from its start."""
    caller = request.caller
    conversations = request.services.conversations
    with require_agent_in_path():
        agent = await request.services.agents.resolve(caller.tenant, name)
    session = name_session(caller, chat)
    turns = await conversations.list_thread(caller, session) if session else []
    open_turns = [turn for turn in turns if turn.is_open and turn.agent == agent.name]
    if not open_turns:
        return Response(status_code=204)
    turn = open_turns[-1]
    execution = await conversations.get(caller, turn.execution_id)
    return await _stream(request, execution, str(turn.metadata.get("reply_id", "")))


async def _start(request: AuthedRequest, agent: str, body: UiChatRequest) -> Execution:
    last = body.messages[-1]
    messages = [each for message in body.messages for each in message.list_conversation_messages()]
    tools = [{"name": name} | tool.model_dump() for name, tool in (body.tools or {}).items()]
    thread = Thread(body.id, messages, tools, is_edit=body.message_id == last.id)
    metadata: dict[str, Json] = {"reply_id": last.id} if last.role == "assistant" else {}
    turn = await build_thread_turn(request, agent, thread, metadata)
    is_deliberate = body.trigger == "regenerate-message" or (thread.is_edit and last.role == "user")
    if is_deliberate or not last.id:
        return await request.services.conversations.start(request.caller, turn, None)
    return await start_once(
        request, turn, [body.id, last.id, messages[-1].call_id, messages[-1].text]
    )


async def _answer(request: AuthedRequest, agent: str, message: UiMessage) -> InboxItem | None:
    """Pass the message's answers on to the inbox, and return the latest item that it answers."""
    caller = request.caller
    calls = [part for part in message.parts if part.tool_call_id]
    latest = _ACTION_CALL.fullmatch(calls[-1].tool_call_id or "") if calls else None
    if latest is None:
        return None
    execution = await request.services.conversations.get(caller, latest[1])
    if execution.agent != agent.partition("@")[0]:
        raise Invalid(f"messages: the calls are not those of {agent!r}.")
    parts = {part.tool_call_id: part for part in calls}
    answered = None
    for item in await _list_items(request, execution):
        part = parts.get(f"{execution.id}:{item.step}")
        if part and (answer := _as_inbox_answer(item, part)):
            answered = item
            if item.status == "pending":  # or else the stream tells what became of it
                await request.services.inbox.resolve(caller, item.id, answer)
    if answered is None:
        raise Invalid("messages: the last one is the assistant's, and answers none of its calls.")
    return answered


async def _list_items(request: AuthedRequest, execution: Execution) -> list[InboxItem]:
    """List the execution's items that this caller is shown, oldest first."""
    caller = request.caller
    items = await request.services.conversations.list_items(execution)
    return [i for i in items if i.kind in ANSWERED_IN_PAGE and (i.for_user or not caller.user)]


def _as_inbox_answer(item: InboxItem, part: UiPart) -> InboxAnswer | None:
    if item.kind == "approval":
        approval = part.approval
        if approval is None or approval.id != item.id or approval.approved is None:
            return None
        return InboxAnswer("approved" if approval.approved else "denied", reason=approval.reason)
    if part.state == "output-available":
        return InboxAnswer("answered", part.output)
    return InboxAnswer("denied", reason=part.error_text) if part.has_result else None


async def _stream(
    request: AuthedRequest, execution: Execution, message_id: str, answered: str | None = None
) -> Response:
    traits = await read_traits(request, execution)
    writer = UiMessageWriter(execution, traits, get_audience(request.caller), answered)
    with Stream(request.services, execution.id) as stream:
        chunks = writer.stream_chunks(stream.replay(), message_id or execution.id)
        response = stream.send(execution, chunks, encode_error_chunk)
    response.headers["x-vercel-ai-ui-message-stream"] = "v1"
    return response
