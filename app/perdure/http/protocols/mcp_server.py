"""MCP's transport. A server lives for one request, so any process can take the next.

The protocols from before 2026 elicit within a session, which this server does not keep. A client's
session id therefore only notes that it takes elicitations, and a question is sent under its inbox
item's id, which is all that the process that gets the answer needs.
"""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from fastapi import Response
from mcp import types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import ValidationError
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from perdure import __version__
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Conflict, Malformed
from perdure.core.ids import new_id
from perdure.core.records import InboxItem
from perdure.http.protocols.mcp_questions import build_elicitation, pass_on_answer
from perdure.http.protocols.mcp_tools import AgentTools
from perdure.http.routing import AuthedRequest

_SESSION = "mcp-session-id"
_TAKES_FORMS = "forms"

logging.getLogger("mcp").setLevel(logging.CRITICAL)  # its log quotes whole messages


async def answer_message(request: AuthedRequest, body: bytes) -> Response:
    """Return the response to one MCP message."""
    message: Json = None
    with suppress(ValueError):  # the SDK says what is wrong with it
        message = codec.loads_untrusted(body)
    match message:
        case {"id": str(id), "result": dict(result)} if id.isascii() and id.isprintable():
            try:
                with suppress(Conflict):  # an operator was first
                    await pass_on_answer(request, id, types.ElicitResult.model_validate(result))
            except ValidationError:
                raise Malformed("The result is not that of an elicitation.") from None
            return Response(status_code=202)
    return _Exchange(request, body, message)


class _Exchange(Response):
    """A response that has the SDK answer one message, as the authenticated key."""

    def __init__(self, request: AuthedRequest, body: bytes, message: Json) -> None:
        super().__init__()
        self._request = request
        self._unread = [body]
        self._message = message
        self._has_begun = asyncio.Event()
        takes_streams = "text/event-stream" in request.headers.get("accept", "")
        self._may_ask = takes_streams and request.headers.get(_SESSION, "").startswith(_TAKES_FORMS)
        self._is_streamed = takes_streams and _needs_a_stream(message, may_ask=self._may_ask)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_again() -> Message:
            if self._unread:
                return {"type": "http.request", "body": self._unread.pop()}
            return await receive()

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start" and _offers_forms(self._message):
                MutableHeaders(scope=message)[_SESSION] = new_id(_TAKES_FORMS)
            await send(message)
            self._has_begun.set()

        async def ask(item: InboxItem) -> None:
            asked = build_elicitation(item).model_dump(by_alias=True, exclude_none=True)
            frame = b"event: message\ndata: %s\n\n" % codec.encode(
                {"jsonrpc": "2.0", "id": item.id} | asked
            )
            await self._has_begun.wait()
            await send({"type": "http.response.body", "body": frame, "more_body": True})

        tools = AgentTools(self._request, ask if self._may_ask else None)
        server: Server[Any] = Server(
            "perdure",
            version=__version__,
            on_list_tools=tools.list_tools,
            on_call_tool=tools.call_tool,
        )
        transport = StreamableHTTPSessionManager(
            server,
            json_response=not self._is_streamed,
            stateless=True,
            max_request_body_size=self._request.services.settings.max_body_bytes,
        )
        async with transport.run():
            await transport.handle_request(scope, receive_again, send_marked)


def _offers_forms(message: Json) -> bool:
    match message:
        case {"method": "initialize", "params": {"capabilities": {"elicitation": dict(modes)}}}:
            return "form" in modes or not modes
    return False


def _needs_a_stream(message: Json, *, may_ask: bool) -> bool:
    match message:
        case {"method": "tools/call", "params": {"_meta": {"progressToken": _}}}:
            return True
        case {"method": "tools/call"}:
            return may_ask
    return False
