"""Repairing a server's replies, since the SDK refuses a whole reply for one odd part of it."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import types
from mcp_types.methods import validate_server_result
from pydantic import TypeAdapter

from perdure.core.codec import Json

log = logging.getLogger(__name__)

_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)


class ReplyRepairs:
    """The SDK's middleware that repairs lists of tools, and tools' results."""

    def __init__(self, server: str) -> None:
        self._server = server
        self.left_out: set[str] = set()
        """The tools that the server has, and that cannot be called."""

    async def __call__(
        self, message: Any, call_next: Callable[[Any], Awaitable[dict[str, Json]]]
    ) -> dict[str, Json]:
        reply = await call_next(message)
        if message.method == "tools/list" and isinstance(reply.get("tools"), list):
            named = [t for t in reply["tools"] if isinstance(t, dict) and t.get("name")]
            tools = [self._repair_tool(t, reply, message.context.protocol_version) for t in named]
            return reply | {"tools": list(filter(None, tools))}
        if message.method == "tools/call" and reply.get("resultType", "complete") == "complete":
            blocks = reply.get("content")
            if isinstance(blocks, list):
                return reply | {"content": list(map(_repair_block, blocks))}
            if blocks is None and "structuredContent" in reply:
                return reply | {"content": []}
        return reply

    def _repair_tool(self, listed: dict[str, Json], page: dict[str, Json], version: str) -> Json:
        """Return only the parts of a tool that are used, or None if it cannot be called."""
        description = listed.get("description")
        execution = listed.get("execution")
        try:
            if isinstance(execution, dict) and execution.get("taskSupport") == "required":
                raise ValueError("it runs only as one of MCP's tasks")
            tool = {
                "name": listed["name"],
                "description": description if isinstance(description, str) else "",
                "inputSchema": _repair_schema(listed.get("inputSchema")),
            }
            validate_server_result("tools/list", version, page | {"tools": [tool]})
        except ValueError as error:
            name = str(listed["name"])
            if name not in self.left_out:
                cause = str(error).partition("\n")[0]
                log.warning("The tool %.100r of %s is left out: %s", name, self._server, cause)
            self.left_out.add(name)
            return None
        return tool


def _repair_schema(schema: Json) -> dict[str, Json]:
    """Return an input schema in the form that MCP asks for. Raises ValueError."""
    given = schema if isinstance(schema, dict) else {}
    repaired = {keyword: value for keyword, value in given.items() if value is not None}
    kinds = repaired.get("type", "object")
    if "object" not in (kinds if isinstance(kinds, list) else [kinds]):
        raise ValueError("its arguments are not an object")
    if properties := repaired.get("properties"):
        if isinstance(properties, dict):  # MCP's older versions take no boolean for a schema
            repaired["properties"] = {
                name: ({} if each else {"not": {}}) if isinstance(each, bool) else each
                for name, each in properties.items()
            }
    elif properties == []:  # as PHP and Lua write an empty object
        repaired["properties"] = {}
    return repaired | {"type": "object"}


def _repair_block(block: Json) -> Json:
    try:
        _BLOCK.validate_python(block, by_name=False)
    except ValueError:
        kind = block.get("type") if isinstance(block, dict) else None
        return {"type": "text", "text": f"[A part of the type {kind!r:.50} could not be read.]"}
    return block
