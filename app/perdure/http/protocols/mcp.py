"""/mcp: the route in front of the MCP server, whose SDK is loaded by the first request."""

import sys
from importlib import import_module

from fastapi import APIRouter, Response

from perdure.core.errors import Malformed
from perdure.core.threads import in_thread
from perdure.http.routing import AuthedRequest, AuthedRoute, requires_scope

router = APIRouter(tags=["front doors"], route_class=AuthedRoute)

_SERVER = "perdure.http.protocols.mcp_server"


@router.post(
    "/mcp",
    responses={"4XX": {"content": {"application/json": {}}}},
    openapi_extra=requires_scope("run"),
)
async def speak_mcp(request: AuthedRequest) -> Response:
    """Serve MCP over Streamable HTTP, with no sessions. Each stored agent is a tool."""
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise Malformed("MCP messages are sent with `Content-Type: application/json`.")
    if not hasattr(sys.modules.get(_SERVER), "McpRequestHandler"):
        await in_thread(lambda: import_module(_SERVER))  # too slow for the event loop
    from perdure.http.protocols.mcp_server import McpRequestHandler

    return McpRequestHandler(request)
