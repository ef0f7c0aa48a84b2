"""One configured MCP server: a resource, and the source of its tools' actions."""

import hashlib
import logging
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import SecretStr, ValidationError

from perdure.config.resources import McpServerConfig, McpTool
from perdure.core.codec import Json
from perdure.core.errors import Invalid, describe_unknown
from perdure.core.expressions.evaluation import ExpressionFailed
from perdure.core.threads import in_thread
from perdure.integrations.outbound.egress import Egress, EgressDenied
from perdure.integrations.outbound.http import Unreachable
from perdure.integrations.tools.mcp.consents import Consents, Grantor
from perdure.integrations.tools.pool import OnProgress, Resource, ResourcePool
from perdure.integrations.tools.processes.spawning import Launch
from perdure.runtime.actions.action import (
    Action,
    ActionFailed,
    ActionSpec,
    CallContext,
    NotSent,
    OutcomeUnknown,
    ResourceUnavailable,
    ServerListing,
    ServerNotes,
    SignInRequired,
)
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.actions.identity import reads_identity
from perdure.runtime.actions.names import SEPARATOR, WILDCARD

if TYPE_CHECKING:
    from perdure.integrations.tools.mcp.connection import McpConnection
    from perdure.integrations.tools.mcp.oauth import Authorization

log = logging.getLogger(__name__)

MAX_NAME = 64
MAX_DESCRIPTION = 4000
MAX_INSTRUCTIONS = 8000
LIST_RESOURCES = "mcp_list_resources"
READ_RESOURCE = "mcp_read_resource"
RESOURCE_TOOLS = (LIST_RESOURCES, READ_RESOURCE)
"""The tools that Perdure adds to a server which has resources."""


class McpServer(Resource["McpConnection"]):
    """An MCP server, as a resource that the pool starts."""

    def __init__(
        self, prefix: str, config: McpServerConfig, folder: Path, pool: ResourcePool
    ) -> None:
        self.prefix = prefix
        self.config = config
        self._folder = folder
        self._pool = pool
        self.name = f"mcp:{prefix}"
        self.scope = config.scope
        self.seen_tools: set[str] = set()
        suspects = "command and env" if config.command else "url and headers"
        suspects = "url and oauth" if config.oauth else suspects
        self.remedy = f"Check mcp_servers.{prefix}: its {suspects}."
        self.egress: Egress | None = None
        """The guard for all its requests, if it is not the operator who has defined it."""
        self.consents: Consents | None = None
        self._acting_for: tuple[Grantor, str] | None = None
        """Once it is selected for an execution: whose consent it uses, and that execution's id."""
        self._overrides = {self.name_action(tool): own for tool, own in config.tools.items()}

    @property
    def acts_for_user(self) -> bool:
        """Whether its credentials depend on the execution, so that no two share a connection."""
        config = self.config
        templates = (each.get_secret_value() for each in config.headers.values())
        return bool(config.oauth and config.oauth.needs_consent) or any(
            map(reads_identity, templates)
        )

    async def authorize(self, grantor: Grantor, execution_id: str) -> "Authorization":
        """Return the OAuth client that holds that person's tokens. Raises Invalid."""
        await _import_sdk()
        from perdure.integrations.tools.mcp.oauth import Authorization, Consent

        if not (self.consents and self.config.oauth and self.config.oauth.needs_consent):
            raise Invalid(f"The MCP server {self.prefix} takes no sign-in here.")
        return Authorization(
            self.config, Consent(self.consents, grantor, execution_id), self.egress
        )

    async def list_tools(self, action_context: ActionContext) -> ServerListing:
        """List the tools that it has for that execution. Raises ResourceUnavailable."""
        connection = await self._pool.prepare(await self.select(action_context), action_context)
        await connection.refresh_tools()
        instructions = connection.client.instructions if self.config.use_instructions else None
        instructions = action_context.identity.redact(instructions or "")[:MAX_INSTRUCTIONS].strip()
        notes = ServerNotes(instructions or None, self.config.search_above)
        return ServerListing(self.list_specs(connection), notes)

    def name_action(self, tool: str) -> str:
        """Return a name that every provider accepts.

        A hash tells apart those that had to be changed.
        """
        name = f"{self.prefix}{SEPARATOR}{tool}"
        plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        if plain == name and len(name) <= MAX_NAME:
            return name
        digest = hashlib.sha256(tool.encode(errors="replace")).hexdigest()
        return f"{plain[: MAX_NAME - 7]}_{digest[:6]}"

    def build_action(self, name: str) -> Action:
        """Build a tool's action from the configuration. The server's own hints are not trusted."""
        own = self._overrides.get(name)
        fields = {field: getattr(self.config, field) for field in McpTool.model_fields}
        if name in map(self.name_action, RESOURCE_TOOLS):
            fields["effect"] = "read"
        if own:
            fields |= own.written() | {"bind": self.config.bind | own.bind}
        elif name.endswith(WILDCARD):  # any of the tools that it stands for may write
            fields["effect"] = "write"
        spec = ActionSpec.model_validate(fields | {"kind": "mcp"})
        return Action(spec, partial(self._call, name), prepare=self._prepare, holds_resource=True)

    def list_specs(self, connection: "McpConnection") -> Mapping[str, ActionSpec]:
        specs = {}
        for tool in connection.tools:
            name = self.name_action(tool.name)
            description = (tool.description or "")[:MAX_DESCRIPTION]
            listed = {"description": description, "parameters": tool.input_schema}
            try:
                specs[name] = ActionSpec.model_validate(
                    self.build_action(name).spec.written() | listed
                )
            except ValidationError:
                log.warning("%s is left out: its input schema is not valid JSON Schema", name)
        self.seen_tools = set(specs)
        return specs

    @asynccontextmanager
    async def open(self, progress: OnProgress) -> AsyncIterator["McpConnection"]:
        async with AsyncExitStack() as stack:
            connection = await self._connect(stack)
            names = [tool.name for tool in connection.tools]
            known = {*names, *connection.repairs.left_out, *self.config.disabled_tools}
            stray = sorted(self.config.tools.keys() - {*known, *RESOURCE_TOOLS})
            if not stray:
                yield connection
        if stray:  # or the tool that was meant would run without its approval
            raise ResourceUnavailable(
                f"mcp_servers.{self.prefix}.tools: {describe_unknown('tool', stray[0], names)}",
                "Use the server's own name for it.",
            )

    async def is_healthy(self, handle: "McpConnection") -> bool:
        return await handle.is_healthy()

    def describe(self, handle: "McpConnection") -> str:
        specs = self.list_specs(handle)
        return f"{len(specs)} tools: {', '.join(specs)}"

    async def select(self, action_context: ActionContext) -> "McpServer":
        """Return the server with the execution's own credentials. Raises ResourceUnavailable."""
        if not self.acts_for_user:
            return self
        templates = {name: each.get_secret_value() for name, each in self.config.headers.items()}
        try:
            headers = action_context.identity.fill_headers(templates)
        except ExpressionFailed as error:
            remedy = f"Give the execution what mcp_servers.{self.prefix}.headers reads."
            raise ResourceUnavailable(error.message, remedy) from None
        own = copy(self)
        filled = {name: SecretStr(value) for name, value in headers.items()}
        own.config = self.config.model_copy(update={"headers": filled})
        own.scope = "execution"
        own.variant = tuple(headers.values())
        if self.config.oauth and self.config.oauth.needs_consent:
            grantor = Grantor(action_context.tenant, action_context.identity.user, self.prefix)
            own._acting_for = grantor, action_context.execution_id
        return own

    async def _connect(
        self, stack: AsyncExitStack, launch: Launch | None = None
    ) -> "McpConnection":
        """Open a connection, which lasts as long as the stack. Raises ResourceUnavailable."""
        await _import_sdk()
        from perdure.integrations.tools.mcp.connection import connect
        from perdure.integrations.tools.mcp.guarded import GuardedTransport
        from perdure.integrations.tools.mcp.oauth import Authorization

        config = self.config
        guard = None
        authorization = None
        try:
            if self.egress and config.url:
                # Only for a clear message, since the transport checks every request.
                await self.egress.resolve_allowed(config.url)
                guard = GuardedTransport(self.egress)
            if self._acting_for:
                authorization = await self.authorize(*self._acting_for)
            elif config.oauth:
                authorization = Authorization(config, None, self.egress)
        except (EgressDenied, Unreachable, Invalid) as error:
            raise ResourceUnavailable(str(error), "The MCP server was not contacted.") from None
        connecting = connect(
            self.prefix,
            config,
            self._folder,
            remedy=self.remedy,
            launch=launch,
            guard=guard,
            authorization=authorization,
        )
        return await stack.enter_async_context(connecting)

    async def _prepare(self, action_context: ActionContext) -> None:
        with suppress(SignInRequired):  # the try meets it again, and can wait for it
            await self._pool.prepare(await self.select(action_context), action_context)

    async def _call(self, name: str, arguments: dict[str, Json], call: CallContext) -> Json:
        try:
            server = await self.select(call.action_context)
        except ResourceUnavailable as error:
            raise NotSent(str(error)) from None
        async with self._pool.use(server, call.action_context) as connection:
            if (tool := self._find_tool(connection, name)) is None:
                await connection.refresh_tools()  # another worker may have listed them later
            if (tool := tool or self._find_tool(connection, name)) is None:
                raise ActionFailed(f"The server no longer has {name}.")
            try:
                return await connection.call(tool, arguments, call.action_context)
            except (NotSent, OutcomeUnknown):
                if connection.is_broken:
                    self._pool.discard(connection)
                raise

    def _find_tool(self, connection: "McpConnection", action: str) -> str | None:
        names = (tool.name for tool in connection.tools)
        return next((name for name in names if self.name_action(name) == action), None)


async def _import_sdk() -> None:
    """Import the modules that use the SDK in a thread, since that takes a second."""
    await in_thread(partial(__import__, "perdure.integrations.tools.mcp.connection"))
