"""/v1/agents/{name}/a2a: an agent's card, and the route in front of its A2A server."""

import hashlib
import sys
from importlib import import_module

from fastapi import APIRouter, Response

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import NotFound
from perdure.core.threads import in_thread
from perdure.features.definitions.service import Definition
from perdure.http.locations import build_base_url
from perdure.http.protocols.agents import require_agent_in_path
from perdure.http.routing import AuthedRequest, AuthedRoute, requires_scope

router = APIRouter(prefix="/v1/agents/{name}/a2a", tags=["front doors"], route_class=AuthedRoute)

_SERVER = "perdure.http.protocols.a2a_server"
_RUN = requires_scope("run", or_user=True)
_INPUT_MODES = ["text/plain", "application/json", "application/pdf", "image/png", "image/jpeg"]


@router.get(
    "/.well-known/agent-card.json", openapi_extra=requires_scope("read", "run", or_user=True)
)
async def get_agent_card(request: AuthedRequest, name: str) -> Response:
    """Describe the agent to A2A clients."""
    agent = await _find_agent(request, name)
    base_url = build_base_url(request, request.services.settings.path_prefix)
    url = f"{base_url}/v1/agents/{name}/a2a"
    body = codec.encode(_build_card(agent, url, _may_push(request, agent)))
    headers = {"etag": f'"{hashlib.sha256(body).hexdigest()[:32]}"'}
    headers["cache-control"] = "private, max-age=60"
    return Response(body, headers=headers, media_type="application/json")


@router.post("/", include_in_schema=False, openapi_extra=_RUN)
@router.post("", openapi_extra=_RUN)
async def speak_a2a(request: AuthedRequest, name: str) -> Response:
    """Serve A2A 1.0 over JSON-RPC. A task is an execution, and a context is a session."""
    agent = await _find_agent(request, name)
    await _load_sdk()
    from perdure.http.protocols.a2a_server import answer_call

    return await answer_call(request, name, may_push=_may_push(request, agent))


async def _load_sdk() -> None:
    """Import the SDK on first use, in a thread, since that is too slow for the event loop."""
    if not hasattr(sys.modules.get(_SERVER), "answer_call"):
        await in_thread(lambda: import_module(_SERVER))


async def _find_agent(request: AuthedRequest, reference: str) -> Definition:
    bounds = request.caller.bounds
    if bounds.limits_starts and reference.partition("@")[0] not in (bounds.agents or ()):
        raise NotFound(f"There is no agent {reference!r} that this key may start.")
    with require_agent_in_path():
        agents = request.services.agents
        return await agents.resolve_for_label(request.caller.tenant, reference, bounds.label)


def _may_push(request: AuthedRequest, agent: Definition) -> bool:
    """Tell whether the caller may set the agent's `webhook`, which is what a push amounts to."""
    is_bounded = request.caller.user or request.caller.bounds.limits_starts
    return not is_bounded or "webhook" in agent.definition.get("overridable", ())


def _build_card(agent: Definition, url: str, may_push: bool) -> Json:
    description = agent.definition.get("description") or f"The agent {agent.name}."
    has_data = any(map(agent.definition.get, ("output", "flow", "dag", "workflow")))
    return {
        "name": agent.name,
        "description": description,
        "version": str(agent.revision or agent.version),
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        ],
        "capabilities": {"streaming": True, "pushNotifications": may_push},
        "securitySchemes": {"key": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"key": {"list": []}}}],
        "defaultInputModes": _INPUT_MODES,
        "defaultOutputModes": ["application/json" if has_data else "text/plain"],
        "skills": [
            {"id": agent.name, "name": agent.name, "description": description, "tags": ["agent"]}
        ],
    }
