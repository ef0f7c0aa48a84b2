"""A live connection to an MCP server, through the official SDK."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from perdure import __version__
from perdure.config.resources import McpServerConfig
from perdure.core import codec
from perdure.core.codec import Json
from perdure.integrations.outbound.secrets import redact
from perdure.integrations.tools.mcp import resources
from perdure.integrations.tools.mcp.elicitation import ask_person, read_sign_in
from perdure.integrations.tools.mcp.oauth import Authorization
from perdure.integrations.tools.mcp.progress import ProgressReporter
from perdure.integrations.tools.mcp.repairs import ReplyRepairs
from perdure.integrations.tools.mcp.results import convert_result
from perdure.integrations.tools.mcp.server import RESOURCE_TOOLS
from perdure.integrations.tools.processes.spawning import Launch, with_basics
from perdure.integrations.tools.secrets import list_possible_secrets, list_program_secrets
from perdure.runtime.actions.action import (
    DAY,
    MAX_RESULT_BYTES,
    ActionFailed,
    NotSent,
    OutcomeUnknown,
    ResourceUnavailable,
    SignInRequired,
)
from perdure.runtime.actions.context import ActionContext

log = logging.getLogger(__name__)

CHECK_SECONDS = 5
RELIST_SECONDS = 60
MAX_PAGES = 200
MAX_MESSAGE_BYTES = 8 * MAX_RESULT_BYTES
_NOT_RUN = (
    types.INVALID_PARAMS,
    types.METHOD_NOT_FOUND,
    types.URL_ELICITATION_REQUIRED,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
)
"""Not PARSE_ERROR or INVALID_REQUEST, which the SDK also makes of an answer that it cannot read."""
_calling: ContextVar[ActionContext | None] = ContextVar("calling", default=None)

# Its log quotes URLs and whole messages. What matters of that reaches the execution's events.
for _name in ("mcp", "client"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class McpConnection:
    """One open connection, with the server's tools and the calls in flight."""

    client: Client

    def __init__(
        self, name: str, config: McpServerConfig, authorization: Authorization | None
    ) -> None:
        self.authorization = authorization
        self._name = name
        self._config = config
        self.tools: list[types.Tool] = []
        self.repairs = ReplyRepairs(name)
        self.is_broken = False
        self.stderr_tail = b""
        self.last_status = 0
        self.last_token = ""
        self._callers: list[ActionContext] = []
        self._relist_at = 0.0
        self._was_call_abandoned = False

    async def list_tools(self) -> None:
        tools = {tool.name: tool for tool in await self._fetch_tools()}
        for name in tools.keys() & RESOURCE_TOOLS:  # or it would be taken for a `read`
            log.warning("The tool %r of %s is left out: its name is reserved", name, self._name)
            del tools[name]
        config = self._config
        # Bound arguments confine a user to their own data, and do not apply to resources.
        is_confined = config.bind or any(each.bind for each in config.tools.values())
        added = [tool for tool in resources.TOOLS if not is_confined or tool.name in config.tools]
        if added and await resources.has_resources(self.client):
            tools |= {tool.name: tool for tool in added}
        self.tools = [tool for name, tool in tools.items() if name not in config.disabled_tools]
        self._relist_at = time.monotonic() + RELIST_SECONDS

    async def refresh_tools(self) -> None:
        """List the tools again if the list is old. If that fails, the old one stays."""
        if time.monotonic() >= self._relist_at:
            self._relist_at = time.monotonic() + RELIST_SECONDS
            with suppress(Exception):
                async with asyncio.timeout(self._config.start_timeout):
                    await self.list_tools()

    async def on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._relist_at = 0.0

    async def is_healthy(self) -> bool:
        """Check before a call, so that a server which died while idle leaves no doubt about it.

        A slow server is taken for dead only if it has left its last call unanswered too.
        """
        session = self.client.session
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                if self.client.protocol_version in MODERN_PROTOCOL_VERSIONS:  # which have no ping
                    await session.send_discover(self.client.protocol_version)
                else:
                    await session.send_ping()
        except TimeoutError:
            return not (self.is_broken or self._was_call_abandoned)
        except Exception as error:
            if not (isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND):
                return False
        return not self.is_broken

    async def call(
        self, tool: str, arguments: dict[str, Json], action_context: ActionContext
    ) -> Json:
        token = _calling.set(action_context)
        self._callers.append(action_context)
        self._was_call_abandoned = False
        try:
            result = await self._send(tool, codec.without_surrogates(arguments), action_context)
        except asyncio.CancelledError:
            self._was_call_abandoned = True
            raise
        except Exception as error:
            raise await self._translate(error, action_context) from None
        finally:
            self._callers.remove(action_context)
            _calling.reset(token)
        return await convert_result(result, action_context, self.redact_secrets)

    async def _fetch_tools(self) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursors: list[str | None] = [None]
        while self.client.server_capabilities.tools is not None and len(cursors) <= MAX_PAGES:
            try:
                page = await self.client.list_tools(cursor=cursors[-1])
            except MCPError as error:
                if cursors[-1] == "" and error.code == types.INVALID_PARAMS:
                    break  # this server meant "no more" by it
                raise
            tools += page.tools
            if page.next_cursor in cursors:
                break
            cursors.append(page.next_cursor)
        return tools

    async def _send(
        self, tool: str, arguments: dict[str, Json], action_context: ActionContext
    ) -> types.CallToolResult:
        if tool in RESOURCE_TOOLS:
            return await resources.call(self.client, tool, arguments)
        meta: Any = {"perdure/idempotency_key": action_context.record.id}
        if action_context.traceparent:
            meta["traceparent"] = action_context.traceparent
        report = ProgressReporter(f"mcp:{self._name}", action_context, self.redact_secrets)
        return await self.client.call_tool(tool, arguments, progress_callback=report, meta=meta)

    async def _translate(self, error: Exception, action_context: ActionContext) -> Exception:
        """Return what a call's error means: above all, whether the tool may have run."""
        match error:
            case OAuthError() if self.authorization:
                return await self.authorization.translate(error)
            case SessionNotFoundError():
                self.is_broken = True
                return NotSent("The server had forgotten the session.")
            case ConnectionClosedError():
                self.is_broken = True
                if _was_never_sent(error.__cause__):
                    return NotSent("The server cannot be reached.")
                cause = f"The server went away during the call. {self.describe_stderr()}"
                return OutcomeUnknown(cause.strip())
            case MCPError():
                if error.code == types.URL_ELICITATION_REQUIRED and (
                    required := read_sign_in(error.error, self._config.sign_in_timeout)
                ):
                    return required
                is_refusal = error.code in _NOT_RUN or action_context.record.effect == "read"
                cause = f"The server answered with an error: {self.redact_secrets(error.message)}"
                return (ActionFailed if is_refusal else OutcomeUnknown)(cause)
        return OutcomeUnknown(f"The server's answer is unusable: {self.explain(error)}")

    async def elicit(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        """Put a server's question to a person.

        An older server does not say which call asks, so all must be one execution's.
        """
        action_context = _calling.get()
        if action_context is None and len({each.execution_id for each in self._callers}) == 1:
            action_context = self._callers[-1]
        if action_context is None:
            return types.ElicitResult(action="cancel")
        return await ask_person(params, action_context, self._config.question_timeout)

    def describe_stderr(self) -> str:
        lines = self.stderr_tail.decode(errors="replace").strip().splitlines()
        return self.redact_secrets(" ".join(lines[-3:]))

    def explain(self, error: BaseException) -> str:
        error = _ungroup(error)
        if self.last_status >= 400:
            return f"It answered {self.last_status}."
        if isinstance(error, httpx2.HTTPStatusError):  # whose message quotes the URL
            return f"It answered {error.response.status_code}."
        return (
            self.describe_stderr()
            or self.redact_secrets(str(error.__cause__ or error))
            or type(error).__name__
        )

    def redact_secrets(self, text: str) -> str:
        config = self._config
        secrets = [self.last_token, *(each.get_secret_value() for each in config.headers.values())]
        if config.url:
            secrets += [config.url, *list_possible_secrets(config.url)]
        secrets += list_program_secrets(config.args, config.reveal_environment().values())
        return redact(text, secrets)[:2000]


@asynccontextmanager
async def connect(
    name: str,
    config: McpServerConfig,
    folder: Path,
    *,
    remedy: str = "",
    launch: Launch | None = None,
    guard: httpx2.AsyncBaseTransport | None = None,
    authorization: Authorization | None = None,
) -> AsyncIterator[McpConnection]:
    """Start a server, or connect to one.

    `launch` stands in for the command, and `guard` carries the requests to the URL.
    """
    connection = McpConnection(name, config, authorization)
    is_up = False
    try:
        async with asyncio.timeout(config.start_timeout) as starting, AsyncExitStack() as stack:
            client = Client(
                await _open_transport(connection, config, folder, stack, launch, guard),
                client_info=types.Implementation(name="perdure", version=__version__),
                elicitation_callback=connection.elicit,
                mode="legacy" if config.type == "sse" else "auto",
                validate_tool_results=False,
                cache=None,
                middleware=[connection.repairs],
                message_handler=connection.on_message,
            )
            connection.client = await stack.enter_async_context(client)
            await connection.list_tools()
            starting.reschedule(None)
            is_up = True
            yield connection
    except Exception as error:
        if not is_up:
            cause = connection.explain(error).rstrip(".")
            if authorization and isinstance(refusal := _ungroup(error), OAuthError):
                meaning = await authorization.translate(refusal)
                if isinstance(meaning, SignInRequired):
                    raise meaning from None
                cause = str(meaning).rstrip(".")
            if starting.expired():
                cause = f"It did not answer within {config.start_timeout:g} s"
            raise ResourceUnavailable(
                f"The MCP server {name} did not start: {cause}.", remedy
            ) from None
    finally:
        connection.is_broken = True


def _ungroup(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _was_never_sent(cause: BaseException | None) -> bool:
    """Tell whether a call failed before it was sent.

    A GET resumes the answer to a call that did arrive.
    """
    return isinstance(cause, httpx2.ConnectError) and cause.request.method == "POST"


async def _open_transport(
    connection: McpConnection,
    config: McpServerConfig,
    folder: Path,
    stack: AsyncExitStack,
    launch: Launch | None,
    guard: httpx2.AsyncBaseTransport | None,
) -> Any:
    if config.command:
        launch = launch or Launch(
            [config.command, *config.args], with_basics(config.reveal_environment())
        )
        program, *arguments = launch.build_command()
        env = dict(launch.env)
        cwd = launch.cwd or folder / os.path.expanduser(config.cwd or ".")
        server = StdioServerParameters(command=program, args=arguments, env=env, cwd=cwd)
        return stdio_client(server, _capture_stderr(connection, stack))
    url = config.url or ""
    headers: Any = {n: v.get_secret_value().encode() for n, v in config.headers.items()}
    auth = connection.authorization.auth if connection.authorization else None
    if config.type == "sse":
        own: Any = (
            {"httpx_client_factory": partial(httpx2.AsyncClient, transport=guard)} if guard else {}
        )
        return sse_client(
            url,
            headers,
            auth=auth,
            sse_read_timeout=DAY,
            max_sse_event_size=MAX_MESSAGE_BYTES,
            **own,
        )

    async def note(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            connection.last_status = response.status_code
            connection.last_token = response.request.headers.get("authorization", "")

    timeout = httpx2.Timeout(30, read=None)
    http = httpx2.AsyncClient(
        headers=headers,
        auth=auth,
        timeout=timeout,
        event_hooks={"response": [note]},
        transport=guard,
    )
    return streamable_http_client(
        url,
        http_client=await stack.enter_async_context(http),
        max_sse_event_size=MAX_MESSAGE_BYTES,
        keep_open_on_network_error=True,
    )


def _capture_stderr(connection: McpConnection, stack: AsyncExitStack) -> Any:
    """Keep only the end of stderr, to explain a failure, since a server may log its arguments."""
    loop = asyncio.get_running_loop()
    reading, writing = os.pipe()
    os.set_blocking(reading, False)

    def keep() -> None:
        with suppress(BlockingIOError):
            connection.stderr_tail = (connection.stderr_tail + os.read(reading, 1 << 16))[-2000:]

    loop.add_reader(reading, keep)
    stack.callback(os.close, reading)
    stack.callback(loop.remove_reader, reading)
    stack.callback(keep)
    return stack.enter_context(os.fdopen(writing, "w"))
