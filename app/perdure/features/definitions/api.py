"""/v1/agents and /v1/flows"""

from collections.abc import Callable

from fastapi import APIRouter, Response

from perdure.core.paging import build_page
from perdure.features.definitions.service import Definition, DefinitionService
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    NameInPath,
    Page,
    reply,
    requires_scope,
)
from perdure.runtime.request import AgentDefinition, FlowDefinition

_DEFINE = requires_scope("define")
_SEE = requires_scope("read", "define")


def _build_router(
    kind: str, get_service: Callable[[AuthedRequest], DefinitionService]
) -> APIRouter:
    router = APIRouter(prefix=f"/v1/{kind}s", tags=[f"{kind}s"], route_class=AuthedRoute)

    @router.get("", name=f"list_{kind}s", response_model=Page[Definition], openapi_extra=_SEE)
    async def search(request: AuthedRequest, cursor: str = "", limit: Limit = 100) -> Response:
        """List the latest revision of each, by name."""
        found = await get_service(request).search(request.caller.tenant, cursor, limit + 1)
        return reply(build_page([(definition.name, definition) for definition in found], limit))

    @router.get("/{name}", name=f"get_{kind}", response_model=Definition, openapi_extra=_SEE)
    async def get(request: AuthedRequest, name: str) -> Response:
        """Return one by `name` or `name@revision`."""
        return reply(await get_service(request).get(request.caller.tenant, name))

    @router.delete(
        "/{name}", name=f"retire_{kind}", response_model=Definition, openapi_extra=_DEFINE
    )
    async def retire(request: AuthedRequest, name: NameInPath) -> Response:
        """Retire it. No new execution can use any of its revisions. Those under way go on."""
        return reply(await get_service(request).retire(request.caller, name))

    return router


agents = _build_router("agent", lambda request: request.services.agents)
flows = _build_router("flow", lambda request: request.services.flows)


@agents.put("/{name}", response_model=Definition, openapi_extra=_DEFINE)
async def put_agent(request: AuthedRequest, name: NameInPath, agent: AgentDefinition) -> Response:
    """Store a new revision, unless it equals the latest."""
    warnings = await request.services.planner.check_agent(
        request.caller.tenant, agent, request.caller
    )
    stored = await request.services.agents.put(request.caller, name, agent)
    return reply(stored.model_copy(update={"warnings": warnings}))


@flows.put("/{name}", response_model=Definition, openapi_extra=_DEFINE)
async def put_flow(request: AuthedRequest, name: NameInPath, flow: FlowDefinition) -> Response:
    """Store a new revision, unless it equals the latest."""
    warnings = await request.services.planner.check_flow(
        request.caller.tenant, name, flow, request.caller
    )
    stored = await request.services.flows.put(request.caller, name, flow)
    return reply(stored.model_copy(update={"warnings": warnings}))
