"""/v1/chat/completions and /v1/models: stored agents, for OpenAI's clients."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import NotFound, PerdureError, unknown
from perdure.core.records import Execution
from perdure.features.definitions.service import Definition
from perdure.http import problems
from perdure.http.protocols.agents import startable, why_no_answer
from perdure.http.protocols.chat_reply import Completion, error, error_frame
from perdure.http.protocols.chat_request import ChatRequest
from perdure.http.routing import AuthedRequest, AuthedRoute, IdempotencyKey, needs, reply
from perdure.http.streaming import Stream
from perdure.runtime.request import ExecutionRequest

WAIT_SECONDS = 540
"""OpenAI's clients give up after 600, and then ask again, which would start another execution."""
_WITHDRAWING = ("actions", "skills", "output", "flow", "dag", "goal")
_STATUSES = {"failed": 502, "cancelled": 409, "waiting": 409}


class _ChatRoute(AuthedRoute):
    """Its problems also have the member `error`, which is where OpenAI's clients look."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def translated(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as invalid:
                refusal: PerdureError = problems.as_invalid(invalid)
            except PerdureError as raised:
                refusal = raised
            if refusal.code in ("unknown_agent", "retired_agent"):
                return _problem(404, "model_not_found", refusal.message)
            response = _problem(problems.status_of(refusal), refusal.code, refusal.message)
            response.headers.update(problems.headers_of(refusal))
            return response

        return translated


router = APIRouter(prefix="/v1", tags=["front doors"], route_class=_ChatRoute)


@router.get("/models", openapi_extra=needs("read", "run"))
async def list_models(call: AuthedRequest) -> Response:
    """The agents that this key may start, in OpenAI's shape."""
    return reply({"object": "list", "data": [_as_model(each) for each in await startable(call)]})


@router.get("/models/{name}", openapi_extra=needs("read", "run"))
async def get_model(call: AuthedRequest, name: str) -> Response:
    """By `name` or `name@revision`."""
    agents = [agent.name for agent in await startable(call)]
    if name.partition("@")[0] not in agents:
        raise NotFound(unknown("agent", name, agents), code="model_not_found")
    agent = await call.services.agents.resolve(call.caller.tenant, name)
    return reply(_as_model(agent) | {"id": name})


@router.post("/chat/completions", openapi_extra=needs("run"))
async def create_chat_completion(
    call: AuthedRequest, request: ChatRequest, idempotency_key: IdempotencyKey = None
) -> Response:
    """Run the agent that `model` names. The completion's id is the execution's."""
    executions = call.services.executions
    asked = request.as_execution()
    if request.stream:
        call.reserve_stream()
    execution = await executions.start(call.caller, asked, idempotency_key)
    completion = Completion(execution, request.model, await _is_plain(call, asked, execution))
    if request.stream:
        with_usage = bool(request.stream_options and request.stream_options.include_usage)
        with Stream(call.services, execution.id) as stream:
            chunks = completion.chunks(stream.replay(), with_usage)
            return stream.send(execution, chunks, error_frame)
    async with call.while_valid():
        execution = await executions.settled(
            call.caller.tenant, execution.id, WAIT_SECONDS, execution
        )
    if ending := completion.ending(execution):
        response = reply(completion.whole(*ending, execution.usage))
    else:
        response = _problem(_STATUSES.get(execution.status, 504), *why_no_answer(execution))
        response.headers["x-should-retry"] = "false"  # a retry would repeat its actions
    response.headers["location"] = f"/v1/executions/{execution.id}"
    return response


async def _is_plain(call: AuthedRequest, request: ExecutionRequest, execution: Execution) -> bool:
    revision = f"@{execution.agent_revision}" if execution.agent_revision else ""
    try:
        agent = await call.services.agents.get(call.caller.tenant, f"{execution.agent}{revision}")
    except PerdureError:  # the execution is accepted by now, and holding text back is always safe
        return False
    return not (request.output or any(map(agent.definition.get, _WITHDRAWING)))


def _as_model(agent: Definition) -> Json:
    created = int(agent.created_at.timestamp()) if agent.created_at else 0
    return {"id": agent.name, "object": "model", "created": created, "owned_by": "perdure"}


def _problem(status: int, code: str, message: str) -> Response:
    plain = problems.problem(status, code, message)
    del plain.headers["content-length"]
    body = codec.loads(bytes(plain.body)) | error(code, message, status)
    return Response(codec.encode(body), status, plain.headers)
