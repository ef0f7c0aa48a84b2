"""/v1/actions"""

from fastapi import APIRouter, Response

from perdure.config.actions import ActionDefinition
from perdure.core.paging import build_page
from perdure.features.definitions.service import Definition
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    Page,
    reply,
    requires_scope,
)
from perdure.runtime.actions.action import ActionName

router = APIRouter(prefix="/v1/actions", tags=["actions"], route_class=AuthedRoute)


@router.get("", response_model=Page[Definition], openapi_extra=requires_scope("read", "define"))
async def list_actions(request: AuthedRequest, cursor: str = "", limit: Limit = 100) -> Response:
    """List actions by name, without their addresses and credentials.

    An MCP server shows as `SERVER__*`.
    """
    found = await request.services.actions.search(request.caller.tenant, cursor, limit + 1)
    return reply(build_page([(action.name, action) for action in found], limit))


@router.get("/{name}", response_model=Definition, openapi_extra=requires_scope("read", "define"))
async def get_action(request: AuthedRequest, name: str) -> Response:
    return reply(await request.services.actions.get(request.caller.tenant, name))


@router.put("/{name}", response_model=Definition, openapi_extra=requires_scope("define"))
async def put_action(
    request: AuthedRequest, name: ActionName, action: ActionDefinition
) -> Response:
    """Store an `http` or `client` action.

    Its `url`, `headers` and `signing_secret` are never shown.
    """
    return reply(await request.services.actions.put(request.caller, name, action))


@router.delete("/{name}", response_model=Definition, openapi_extra=requires_scope("define"))
async def retire_action(request: AuthedRequest, name: str) -> Response:
    """Retire an action. Calls of it fail from now on, also in executions that are under way."""
    return reply(await request.services.actions.retire(request.caller, name))
