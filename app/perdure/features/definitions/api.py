"""/v1/agents and /v1/flows"""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Path, Response
from pydantic import Field

from perdure.core.models import LABEL_PATTERN, StrictModel
from perdure.core.paging import build_page
from perdure.features.definitions.service import Definition, DefinitionService
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    NameInPath,
    Page,
    Position,
    reply,
    requires_scope,
)
from perdure.runtime.request import AgentDefinition, FlowDefinition

_DEFINE = requires_scope("define")
_SEE = requires_scope("read", "define")
LabelInPath = Annotated[str, Path(pattern=LABEL_PATTERN)]


class LabelTarget(StrictModel):
    revision: int = Field(ge=1, le=999_999_999)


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
        """Return one by `name`, `name@revision`, `name@label` or, if configured, `name@version`."""
        return reply(await get_service(request).get(request.caller.tenant, name))

    @router.delete(
        "/{name}", name=f"retire_{kind}", response_model=Definition, openapi_extra=_DEFINE
    )
    async def retire(request: AuthedRequest, name: NameInPath) -> Response:
        """Retire it. No new execution can use any of its revisions. Those under way go on."""
        return reply(await get_service(request).retire(request.caller, name))

    _add_revision_routes(router, kind, get_service)
    return router


def _add_revision_routes(
    router: APIRouter, kind: str, get_service: Callable[[AuthedRequest], DefinitionService]
) -> None:
    @router.get(
        "/{name}/revisions",
        name=f"list_{kind}_revisions",
        response_model=Page[Definition],
        openapi_extra=_SEE,
    )
    async def list_revisions(
        request: AuthedRequest, name: NameInPath, cursor: Position = 0, limit: Limit = 100
    ) -> Response:
        """List its revisions, newest first. One of the configuration has versions instead."""
        tenant = request.caller.tenant
        found = await get_service(request).list_revisions(tenant, name, cursor or None, limit + 1)
        return reply(build_page(found, limit))

    path = "/{name}/labels/{label}"

    @router.put(path, name=f"put_{kind}_label", response_model=Definition, openapi_extra=_DEFINE)
    async def put_label(
        request: AuthedRequest, name: NameInPath, label: LabelInPath, body: LabelTarget
    ) -> Response:
        """Make `name@label` stand for a revision, to release it or to roll back to it."""
        service = get_service(request)
        return reply(await service.put_label(request.caller, name, label, body.revision))

    @router.delete(
        path, name=f"remove_{kind}_label", response_model=Definition, openapi_extra=_DEFINE
    )
    async def remove_label(
        request: AuthedRequest, name: NameInPath, label: LabelInPath
    ) -> Response:
        """Remove a label, and return the revision that had it."""
        return reply(await get_service(request).remove_label(request.caller, name, label))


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
