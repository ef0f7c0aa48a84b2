"""/v1/mcp-servers"""

from fastapi import APIRouter, Response

from perdure.config.resources import McpServerDefinition, McpServerName
from perdure.core.paging import build_page
from perdure.features.definitions.service import Definition
from perdure.http.routing import AuthedRequest, AuthedRoute, Limit, Page, reply, requires_scope

router = APIRouter(prefix="/v1/mcp-servers", tags=["actions"], route_class=AuthedRoute)


@router.get("", response_model=Page[Definition], openapi_extra=requires_scope("read", "define"))
async def list_mcp_servers(
    request: AuthedRequest, cursor: str = "", limit: Limit = 100
) -> Response:
    """List MCP servers by name, without their addresses and credentials."""
    found = await request.services.mcp_servers.search(request.caller.tenant, cursor, limit + 1)
    return reply(build_page([(server.name, server) for server in found], limit))


@router.get("/{name}", response_model=Definition, openapi_extra=requires_scope("read", "define"))
async def get_mcp_server(request: AuthedRequest, name: str) -> Response:
    return reply(await request.services.mcp_servers.get(request.caller.tenant, name))


@router.put("/{name}", response_model=Definition, openapi_extra=requires_scope("define"))
async def put_mcp_server(
    request: AuthedRequest, name: McpServerName, server: McpServerDefinition
) -> Response:
    """Store a server, reached over HTTP. Its `url`, `headers` and `oauth` are never shown."""
    return reply(await request.services.mcp_servers.put(request.caller, name, server))


@router.delete("/{name}", response_model=Definition, openapi_extra=requires_scope("define"))
async def retire_mcp_server(request: AuthedRequest, name: str) -> Response:
    """Retire a server, and delete its users' tokens. Calls of its tools fail from now on."""
    return reply(await request.services.mcp_servers.retire(request.caller, name))
