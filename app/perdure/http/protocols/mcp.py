"""/mcp: the route in front of the MCP server, whose SDK is loaded by the first request."""

import re
import sys
from importlib import import_module

from fastapi import APIRouter, Request, Response

from perdure.core.errors import Forbidden, Malformed, NotFound
from perdure.core.threads import in_thread
from perdure.http.locations import RESOURCE_METADATA, build_base_url
from perdure.http.routing import AuthedRequest, AuthedRoute, read_bytes, reply, requires_scope
from perdure.services import Services

router = APIRouter(tags=["front doors"], route_class=AuthedRoute)
metadata_router = APIRouter(include_in_schema=False)

_LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_SERVER = "perdure.http.protocols.mcp_server"


@router.post(
    "/mcp",
    responses={"4XX": {"content": {"application/json": {}}}},
    openapi_extra=requires_scope("run"),
)
async def speak_mcp(request: AuthedRequest) -> Response:
    """Serve MCP over Streamable HTTP, with no sessions. Each stored agent is a tool."""
    _check_origin(request)
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise Malformed("MCP messages are sent with `Content-Type: application/json`.")
    if not hasattr(sys.modules.get(_SERVER), "answer_message"):
        await in_thread(lambda: import_module(_SERVER))  # too slow for the event loop
    from perdure.http.protocols.mcp_server import answer_message

    return await answer_message(request, await read_bytes(request))


@metadata_router.get(RESOURCE_METADATA)
@metadata_router.get(f"{RESOURCE_METADATA}/mcp")
async def describe_resource(request: Request) -> Response:
    """Tell an MCP client where its user signs in, as RFC 9728 has it."""
    services: Services = request.app.state.services
    if (oidc := services.catalog.config.oidc) is None:
        raise NotFound("The configuration has no oidc, so /mcp takes only API keys.")
    return reply(
        {
            "resource": f"{build_base_url(request, services.settings.path_prefix)}/mcp",
            "resource_name": "Perdure",
            "authorization_servers": [oidc.issuer],
            "bearer_methods_supported": ["header"],
        }
    )


def _check_origin(request: AuthedRequest) -> None:
    """Refuse a web page's request, unless the page is local or its origin is configured."""
    origin = request.headers.get("origin")
    allowed = request.services.catalog.cors.origins
    if origin and not (_LOOPBACK.fullmatch(origin) or {origin, "*"} & set(allowed)):
        message = f"The origin {origin[:200]!r} is not in the configuration's cors.origins."
        raise Forbidden(message, code="wrong_origin")
