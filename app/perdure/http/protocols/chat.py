"""/v1/chat/completions and /v1/models: stored agents, for OpenAI's clients."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import NotFound, PerdureError, describe_unknown
from perdure.core.records import Execution
from perdure.features.definitions.service import Definition
from perdure.http import problems
from perdure.http.protocols.agents import explain_no_answer, list_startable_agents
from perdure.http.protocols.chat_reply import Completion, build_error, encode_error_frame
from perdure.http.protocols.chat_request import ChatRequest
from perdure.http.routing import AuthedRequest, AuthedRoute, IdempotencyKey, reply, requires_scope
from perdure.http.streaming import Stream
from perdure.runtime.request import ExecutionRequest

WAIT_SECONDS = 540
"""OpenAI's clients give up after 600, and then ask again, which would start another execution."""
_WITHDRAWING = (
    "actions",
    "skills",
    "output",
    "flow",
    "dag",
    "goal",
    "workflow",
    "delegates",
    "handoffs",
)
_STATUSES = {"failed": 502, "cancelled": 409, "waiting": 409}


class _ChatRoute(AuthedRoute):
    """A route whose problems also have the member `error`, where OpenAI's clients look."""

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
                return _build_chat_problem(404, "model_not_found", refusal.message)
            response = _build_chat_problem(
                problems.get_status(refusal), refusal.code, refusal.message
            )
            response.headers.update(problems.get_headers(refusal))
            return response

        return translated


router = APIRouter(prefix="/v1", tags=["front doors"], route_class=_ChatRoute)


@router.get("/models", openapi_extra=requires_scope("read", "run", or_user=True))
async def list_models(request: AuthedRequest) -> Response:
    """List the agents that this key may start, in OpenAI's shape."""
    return reply(
        {
            "object": "list",
            "data": [_as_model(each) for each in await list_startable_agents(request)],
        }
    )


@router.get("/models/{name}", openapi_extra=requires_scope("read", "run", or_user=True))
async def get_model(request: AuthedRequest, name: str) -> Response:
    """Return an agent by `name` or `name@revision`, in OpenAI's shape."""
    agents = [agent.name for agent in await list_startable_agents(request)]
    if name.partition("@")[0] not in agents:
        raise NotFound(describe_unknown("agent", name, agents), code="model_not_found")
    agent = await request.services.agents.resolve(request.caller.tenant, name)
    return reply(_as_model(agent) | {"id": name})


@router.post("/chat/completions", openapi_extra=requires_scope("run", or_user=True))
async def create_chat_completion(
    request: AuthedRequest, body: ChatRequest, idempotency_key: IdempotencyKey = None
) -> Response:
    """Run the agent that `model` names. The completion's id is the execution's."""
    executions = request.services.executions
    execution_request = body.as_execution()
    if body.stream:
        request.reserve_stream()
    execution = await executions.start(request.caller, execution_request, idempotency_key)
    is_plain = await _is_plain(request, execution_request, execution)
    completion = Completion(execution, body.model, is_plain, request.caller.user is not None)
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        with Stream(request.services, execution.id) as stream:
            chunks = completion.stream_chunks(stream.replay(), with_usage)
            return stream.send(execution, chunks, encode_error_frame)
    async with request.while_valid():
        execution = await executions.wait_until_settled(
            request.caller.tenant, execution.id, WAIT_SECONDS, execution
        )
    execution = completion.show(execution)
    if ending := completion.find_answer(execution):
        response = reply(completion.build_whole(*ending, execution.usage))
    else:
        response = _build_chat_problem(
            _STATUSES.get(execution.status, 504), *explain_no_answer(execution)
        )
        response.headers["x-should-retry"] = "false"  # a retry would repeat its actions
    response.headers["location"] = f"/v1/executions/{execution.id}"
    return response


async def _is_plain(
    request: AuthedRequest, execution_request: ExecutionRequest, execution: Execution
) -> bool:
    revision = f"@{execution.agent_revision}" if execution.agent_revision else ""
    try:
        agent = await request.services.agents.get(
            request.caller.tenant, f"{execution.agent}{revision}"
        )
    except PerdureError:  # the execution is accepted by now, and holding text back is always safe
        return False
    return not (execution_request.output or any(map(agent.definition.get, _WITHDRAWING)))


def _as_model(agent: Definition) -> Json:
    created = int(agent.created_at.timestamp()) if agent.created_at else 0
    return {"id": agent.name, "object": "model", "created": created, "owned_by": "perdure"}


def _build_chat_problem(status: int, code: str, message: str) -> Response:
    plain = problems.build_problem(status, code, message)
    del plain.headers["content-length"]
    body = codec.loads(bytes(plain.body)) | build_error(code, message, status)
    return Response(codec.encode(body), status, plain.headers)
