"""Stored agents as MCP tools. A server lives for one request, so any process can take the next."""

import logging
from typing import Any, Self

from fastapi import Response
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from pydantic import Field, model_validator
from starlette.types import Receive, Scope, Send

from perdure import __version__
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import NotFound, PerdureError
from perdure.core.models import StrictModel, read_as
from perdure.core.records import ENDED, Execution
from perdure.http.protocols.agents import explain_no_answer, format_answer, list_startable_agents
from perdure.http.routing import AuthedRequest
from perdure.runtime.request import ExecutionRequest

WAIT_SECONDS = 50
"""Many clients give up on a call after 60."""

logging.getLogger("mcp").setLevel(logging.CRITICAL)  # its log quotes whole messages


class _Arguments(StrictModel):
    input: Json = None
    session: str | None = None
    execution_id: str | None = Field(None, pattern=r"^ex_[0-9a-f]+$")

    @model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        if (self.input is None) == (self.execution_id is None):
            raise ValueError("give either input or execution_id")
        codec.check_storable(self.input)
        return self


_PROPERTIES = {
    "input": "What to ask the agent.",
    "session": "Calls with the same session form one conversation.",
    "execution_id": "In place of input: collect the answer of a call that had not finished.",
}
_SCHEMA = {
    "type": "object",
    "properties": {n: {"type": "string", "description": text} for n, text in _PROPERTIES.items()},
    "additionalProperties": False,
}


class McpRequestHandler(Response):
    """A response that reads one MCP message and answers it, as the authenticated key."""

    def __init__(self, request: AuthedRequest) -> None:
        super().__init__()
        self._request = request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        server: Server[Any] = Server(
            "perdure",
            version=__version__,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        transport = StreamableHTTPSessionManager(
            server,
            json_response=True,
            stateless=True,
            max_request_body_size=self._request.services.settings.max_body_bytes,
        )
        async with transport.run():
            await transport.handle_request(scope, receive, send)

    async def _list_tools(self, _: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=agent.name,
                description=codec.without_surrogates(agent.definition.get("description"))
                or f"Ask the agent {agent.name}.",
                input_schema=_SCHEMA,
            )
            for agent in await list_startable_agents(self._request)
        ]
        return types.ListToolsResult(tools=tools)

    async def _call_tool(
        self, _: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            execution = await self._run(params.name, read_as(_Arguments, params.arguments or {}))
        except PerdureError as error:
            if error.code in ("unknown_agent", "retired_agent"):
                raise MCPError(types.INVALID_PARAMS, error.message) from None
            return _build_result(f"{error.code}: {error.message}", is_error=True)
        meta = {"perdure/execution_id": execution.id, "perdure/status": execution.status}
        if execution.status == "completed":
            data = execution.data if isinstance(execution.data, dict) else None
            shown = None if execution.data_is_private else codec.without_surrogates(data)
            structured = {} if shown is None else {"structured_content": shown}
            return _build_result(format_answer(execution), _meta=meta, **structured)
        text = ": ".join(explain_no_answer(execution))
        if execution.status not in ENDED:
            text += " It goes on. Do not ask anew: call this tool later with that execution_id."
        return _build_result(text, is_error=True, _meta=meta)

    async def _run(self, agent: str, arguments: _Arguments) -> Execution:
        executions = self._request.services.executions
        caller = self._request.caller
        if arguments.execution_id:
            execution = await executions.get(caller.tenant, arguments.execution_id)
            if execution.agent != agent.partition("@")[0]:
                raise NotFound(f"The agent {agent!r} has no execution {execution.id}.")
        else:
            fields = arguments.model_dump(exclude_none=True) | {"agent": agent}
            execution = await executions.start(caller, read_as(ExecutionRequest, fields), None)
        async with self._request.while_valid():
            return await executions.wait_until_settled(
                caller.tenant, execution.id, WAIT_SECONDS, execution
            )


def _build_result(text: str, **others: Any) -> types.CallToolResult:
    content = types.TextContent(text=codec.without_surrogates(text))
    return types.CallToolResult(content=[content], **others)
