"""/v1/responses: stored agents, for the clients of OpenAI's Responses API."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from perdure.core.codec import Json
from perdure.core.records import Execution
from perdure.http.protocols.openai_route import Answering, OpenAiRoute
from perdure.http.protocols.responses_reply import ResponseWriter, get_kept_fields
from perdure.http.protocols.responses_request import KEPT_FIELDS, ResponseRequest
from perdure.http.protocols.starting import Exchange
from perdure.http.routing import AuthedRequest, IdempotencyKey, reply, requires_scope

router = APIRouter(prefix="/v1/responses", tags=["front doors"], route_class=OpenAiRoute)


@router.post("", openapi_extra=requires_scope("run", or_user=True))
async def create_response(
    request: AuthedRequest, body: ResponseRequest, idempotency_key: IdempotencyKey = None
) -> Response:
    """Run the agent that `model` names. The response's id is the execution's."""
    turn = await body.as_turn(request)
    if body.stream:
        request.reserve_stream()
    with Exchange(request) as exchange:
        execution = await exchange.start(turn, idempotency_key)
        answering = await Answering.for_turn(request, execution, turn)
        writer = ResponseWriter(execution, body.model, body.metadata or {})
        if body.stream:
            return answering.stream(
                exchange,
                writer.stream_events,
                writer.encode_error,
                is_resumable=bool(body.background),
            )
        if not body.background:
            return await answering.wait(exchange, writer.build_whole)
        await exchange.close(is_answered=True)
        return reply(writer.build_whole(answering.read_ending(execution)))


@router.get("/{id}", openapi_extra=requires_scope("read", "run", or_user=True))
async def get_response(
    request: AuthedRequest,
    id: str,
    stream: bool = False,
    starting_after: Annotated[int, Query(ge=-1, description="A `sequence_number`.")] = -1,
    include: Annotated[list[str] | None, Query(alias="include[]", description="Unused.")] = None,
    include_obfuscation: Annotated[bool, Query(description="Unused.")] = False,
) -> Response:
    """Return a response as it is now, or stream its events."""
    execution = await request.services.conversations.get(request.caller, id)
    answering, writer = await _open(request, execution, starting_after)
    if stream:
        return answering.stream(
            Exchange(request), writer.stream_events, writer.encode_error, is_resumable=True
        )
    return reply(writer.build_whole(answering.read_ending(execution)))


@router.post("/{id}/cancel", openapi_extra=requires_scope("run", or_user=True))
async def cancel_response(request: AuthedRequest, id: str) -> Response:
    """Cancel a response's execution. One that has ended stays as it ended."""
    await request.services.conversations.get(request.caller, id)
    execution = await request.services.executions.cancel(request.caller.tenant, id)
    answering, writer = await _open(request, execution)
    return reply(writer.build_whole(answering.read_ending(execution)))


async def _open(
    request: AuthedRequest, execution: Execution, starting_after: int = -1
) -> tuple[Answering, ResponseWriter]:
    metadata: Json = {}
    if not request.caller.user:  # since it also has the agent's own
        metadata = {k: v for k, v in execution.metadata.items() if k != KEPT_FIELDS}
    is_held = bool(get_kept_fields(execution).get("is_held"))
    answering = await Answering.prepare(request, execution, is_held)
    return answering, ResponseWriter(execution, execution.agent or "", metadata, starting_after)
