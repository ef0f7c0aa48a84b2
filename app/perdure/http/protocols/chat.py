"""/v1/chat/completions and /v1/models: stored agents, for OpenAI's clients."""

from fastapi import APIRouter, Response

from perdure.core.codec import Json
from perdure.core.errors import NotFound, describe_unknown
from perdure.features.definitions.service import Definition
from perdure.http.protocols.agents import list_startable_agents
from perdure.http.protocols.chat_reply import Completion, encode_error_frame
from perdure.http.protocols.chat_request import ChatRequest
from perdure.http.protocols.openai_route import Answering, OpenAiRoute
from perdure.http.protocols.starting import Exchange
from perdure.http.routing import AuthedRequest, IdempotencyKey, reply, requires_scope

router = APIRouter(prefix="/v1", tags=["front doors"], route_class=OpenAiRoute)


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
    turn = await body.as_turn(request)
    if body.stream:
        request.reserve_stream()
    with Exchange(request) as exchange:
        execution = await exchange.start(turn, idempotency_key)
        answering = await Answering.for_turn(request, execution, turn)
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        completion = Completion(execution, body.model, with_usage)
        if body.stream:
            return answering.stream(exchange, completion.stream_chunks, encode_error_frame)
        return await answering.wait(exchange, completion.build_whole)


def _as_model(agent: Definition) -> Json:
    created = int(agent.created_at.timestamp()) if agent.created_at else 0
    return {"id": agent.name, "object": "model", "created": created, "owned_by": "perdure"}
