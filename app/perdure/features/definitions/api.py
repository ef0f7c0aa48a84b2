"""/v1/agents and /v1/flows"""

from collections.abc import Callable

from fastapi import APIRouter, Response

from perdure.features.definitions.service import Definition, DefinitionService
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    NameInPath,
    Page,
    needs,
    page,
    reply,
)
from perdure.runtime.request import AgentDefinition, FlowDefinition

_DEFINE = needs("define")
_SEE = needs("read", "define")


def _router(kind: str, shelf: Callable[[AuthedRequest], DefinitionService]) -> APIRouter:
    router = APIRouter(prefix=f"/v1/{kind}s", tags=[f"{kind}s"], route_class=AuthedRoute)

    @router.get("", name=f"list_{kind}s", response_model=Page[Definition], openapi_extra=_SEE)
    async def search(call: AuthedRequest, cursor: str = "", limit: Limit = 100) -> Response:
        """The latest revision of each, by name."""
        found = await shelf(call).search(call.caller.tenant, cursor, limit + 1)
        return reply(page(found, limit, lambda definition: definition.name))

    @router.get("/{name}", name=f"get_{kind}", response_model=Definition, openapi_extra=_SEE)
    async def get(call: AuthedRequest, name: str) -> Response:
        """By `name` or `name@revision`."""
        return reply(await shelf(call).get(call.caller.tenant, name))

    @router.delete(
        "/{name}", name=f"retire_{kind}", response_model=Definition, openapi_extra=_DEFINE
    )
    async def retire(call: AuthedRequest, name: NameInPath) -> Response:
        """No new execution can use any of its revisions. Those under way go on."""
        return reply(await shelf(call).retire(call.caller, name))

    return router


agents = _router("agent", lambda call: call.services.agents)
flows = _router("flow", lambda call: call.services.flows)


@agents.put("/{name}", response_model=Definition, openapi_extra=_DEFINE)
async def put_agent(call: AuthedRequest, name: NameInPath, agent: AgentDefinition) -> Response:
    """Store a new revision, unless it equals the latest."""
    warnings = await call.services.planner.check_agent(call.caller.tenant, agent, call.caller)
    stored = await call.services.agents.put(call.caller, name, agent)
    return reply(stored.model_copy(update={"warnings": warnings}))


@flows.put("/{name}", response_model=Definition, openapi_extra=_DEFINE)
async def put_flow(call: AuthedRequest, name: NameInPath, flow: FlowDefinition) -> Response:
    """Store a new revision, unless it equals the latest."""
    warnings = await call.services.planner.check_flow(call.caller.tenant, name, flow, call.caller)
    stored = await call.services.flows.put(call.caller, name, flow)
    return reply(stored.model_copy(update={"warnings": warnings}))
