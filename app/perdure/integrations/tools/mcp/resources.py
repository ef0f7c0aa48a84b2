"""A server's resources, as two more tools: one lists them, and one reads one."""

from collections.abc import Sequence
from contextlib import suppress

from mcp import Client, types
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from perdure.core.codec import Json
from perdure.integrations.tools.mcp.server import LIST_RESOURCES, READ_RESOURCE

TOOLS = [
    types.Tool(
        name=LIST_RESOURCES,
        description="List this server's resources, and the templates for the URIs of others.",
        input_schema={
            "type": "object",
            "properties": {
                "cursor": {"type": "string", "description": "A next_cursor, for the next page."}
            },
        },
    ),
    types.Tool(
        name=READ_RESOURCE,
        description="Read one of this server's resources.",
        input_schema={
            "type": "object",
            "properties": {"uri": {"type": "string"}},
            "required": ["uri"],
        },
    ),
]
_SHOWN = {"uri", "uri_template", "name", "title", "description", "mime_type", "size"}
_MAX_TEMPLATE_PAGES = 10


async def has_resources(client: Client) -> bool:
    """Tell whether the server has any. Some SDKs declare the capability for every server."""
    if client.server_capabilities.resources is None:
        return False
    with suppress(Exception):  # its tools are of use anyway
        return any((await _list(client, None)).values())
    return False


async def call(client: Client, tool: str, arguments: dict[str, Json]) -> types.CallToolResult:
    """Answer a call of one of the two tools."""
    if tool == LIST_RESOURCES:
        listing = await _list(client, arguments.get("cursor") or None)
        return types.CallToolResult(content=[], structured_content=listing)
    contents = (await client.read_resource(arguments["uri"])).contents
    if len(contents) == 1 and isinstance(contents[0], types.TextResourceContents):
        return types.CallToolResult(content=[types.TextContent(text=contents[0].text)])
    return types.CallToolResult(content=[types.EmbeddedResource(resource=c) for c in contents])


async def _list(client: Client, cursor: str | None) -> dict[str, Json]:
    page = await client.list_resources(cursor=cursor)
    found: dict[str, Sequence[BaseModel]] = {
        "resources": page.resources,
        "templates": await _list_templates(client) if cursor is None else [],
    }
    return {
        kind: [each.model_dump(mode="json", include=_SHOWN, exclude_none=True) for each in listed]
        for kind, listed in found.items()
    } | {"next_cursor": page.next_cursor}


async def _list_templates(client: Client) -> list[types.ResourceTemplate]:
    templates: list[types.ResourceTemplate] = []
    cursor = None
    try:
        for _ in range(_MAX_TEMPLATE_PAGES):
            page = await client.list_resource_templates(cursor=cursor)
            templates += page.resource_templates
            if page.next_cursor in (None, cursor):
                break
            cursor = page.next_cursor
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise
    return templates
