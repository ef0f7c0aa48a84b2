"""/v1/actions"""

from fastapi import APIRouter, Response

from perdure.config.actions import ActionDefinition
from perdure.features.definitions.service import Definition
from perdure.http.routing import AuthedRequest, AuthedRoute, Limit, Page, needs, page, reply
from perdure.runtime.actions.action import ActionName

router = APIRouter(prefix="/v1/actions", tags=["actions"], route_class=AuthedRoute)


@router.get("", response_model=Page[Definition], openapi_extra=needs("read", "define"))
async def list_actions(call: AuthedRequest, cursor: str = "", limit: Limit = 100) -> Response:
    """By name, without their addresses and credentials. An MCP server shows as `SERVER__*`."""
    found = await call.services.actions.search(call.caller.tenant, cursor, limit + 1)
    return reply(page(found, limit, lambda action: action.name))


@router.get("/{name}", response_model=Definition, openapi_extra=needs("read", "define"))
async def get_action(call: AuthedRequest, name: str) -> Response:
    return reply(await call.services.actions.get(call.caller.tenant, name))


@router.put("/{name}", response_model=Definition, openapi_extra=needs("define"))
async def put_action(call: AuthedRequest, name: ActionName, action: ActionDefinition) -> Response:
    """An `http` or `client` action. Its `url`, `headers` and `signing_secret` are never shown."""
    return reply(await call.services.actions.put(call.caller, name, action))


@router.delete("/{name}", response_model=Definition, openapi_extra=needs("define"))
async def retire_action(call: AuthedRequest, name: str) -> Response:
    """Calls of it fail from now on, also in executions that are under way."""
    return reply(await call.services.actions.retire(call.caller, name))
