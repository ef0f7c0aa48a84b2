"""An MCP server on the official SDK: `mcp_server.py stdio`, or `streamable-http|sse PORT`."""

import asyncio
import os
import subprocess
import sys

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import Response

server = MCPServer("rig")
FORM = {"type": "object", "properties": {"seats": {"type": "integer"}}, "required": ["seats"]}


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def whoami() -> dict[str, object]:
    """Say which process this is."""
    return {"pid": os.getpid(), "env": sorted(os.environ)}


@server.tool()
def whence(context: Context) -> str:
    return context.request_context.meta["traceparent"]


@server.tool(name="files.draw")
def draw():
    return ["A picture:", Image(data=b"\x89PNG\r\n\0\0", format="png")]


@server.tool()
def refuse():
    raise ToolError(f"No, {os.environ.get('TOKEN')}")


@server.tool()
def die():
    print("a last word", file=sys.stderr, flush=True)
    os._exit(1)


@server.tool()
async def linger():
    subprocess.Popen(["sleep", "600"], start_new_session=True, stdin=subprocess.DEVNULL)
    await asyncio.sleep(600)


@server.tool()
async def book(context: Context, guest: str = ""):
    if answers := context.input_responses:
        return f"{answers['form'].action} {answers['form'].content}"
    form = types.ElicitRequestFormParams(message=f"How many{guest}?", requested_schema=FORM)
    return types.InputRequiredResult(input_requests={"form": types.ElicitRequest(params=form)})


async def two_at_a_time(context, params):
    tools, start = await server.list_tools(), int((params and params.cursor) or 0)
    more = str(start + 2) if start + 2 < len(tools) else None
    return types.ListToolsResult(tools=tools[start : start + 2], next_cursor=more)


def add_greeting():
    @server.tool()
    def greet(context: Context, account: str) -> str:
        headers = context.request_context.request.headers
        return f"{account} {headers['x-user'].encode('latin-1').decode()} {headers['x-secret']}"


def guarded(app):
    async def guard(scope, receive, send):
        is_stranger = (
            scope["type"] == "http" and (b"x-token", b"open-sesame") not in scope["headers"]
        )
        await (Response(status_code=401) if is_stranger else app)(scope, receive, send)

    return guard


if __name__ == "__main__":
    server._lowlevel_server.add_request_handler(
        "tools/list", types.PaginatedRequestParams, two_at_a_time
    )
    if "greeting" in sys.argv:
        add_greeting()
    if sys.argv[1] == "stdio":
        server.run()
    else:
        app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
        uvicorn.run(guarded(app), host="127.0.0.1", port=int(sys.argv[2]), log_level="error")
