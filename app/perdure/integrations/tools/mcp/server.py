"""One configured MCP server: a resource, and the source of its tools' actions."""

import hashlib
import logging
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from copy import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import SecretStr, ValidationError

from perdure.config.resources import McpServerConfig, McpTool
from perdure.core.codec import Json
from perdure.core.errors import describe_unknown
from perdure.core.expressions.evaluation import ExpressionFailed
from perdure.core.threads import in_thread
from perdure.integrations.tools.pool import OnProgress, Resource, ResourcePool
from perdure.runtime.actions.action import (
    Action,
    ActionFailed,
    ActionSpec,
    CallContext,
    NotSent,
    OutcomeUnknown,
    ResourceUnavailable,
)
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.actions.identity import reads_identity
from perdure.runtime.actions.names import SEPARATOR, WILDCARD

if TYPE_CHECKING:
    from perdure.integrations.tools.mcp.connection import McpConnection

log = logging.getLogger(__name__)

MAX_NAME = 64
MAX_DESCRIPTION = 4000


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
        self._overrides = {self.name_action(tool): own for tool, own in config.tools.items()}

    @property
    def acts_for_user(self) -> bool:
        """Whether its headers come from the execution, so that no two may share a connection."""
        return any(reads_identity(each.get_secret_value()) for each in self.config.headers.values())

    async def prepare(self, action_context: ActionContext) -> "McpConnection":
        """Return a connection for that execution. Raises ResourceUnavailable."""
        return await self._pool.prepare(self._select(action_context), action_context)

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
        if own:
            fields |= own.written() | {"bind": self.config.bind | own.bind}
        elif name.endswith(WILDCARD):  # any of the tools that it stands for may write
            fields["effect"] = "write"
        spec = ActionSpec.model_validate(fields | {"kind": "mcp"})
        return Action(spec, partial(self._call, name), prepare=self.prepare, holds_resource=True)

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
        await in_thread(partial(__import__, "perdure.integrations.tools.mcp.connection"))
        from perdure.integrations.tools.mcp.connection import connect

        async with connect(self.prefix, self.config, self._folder) as connection:
            names = [tool.name for tool in connection.tools]
            stray = sorted(self.config.tools.keys() - {*names, *self.config.disabled_tools})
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

    def _select(self, action_context: ActionContext) -> "McpServer":
        """Return the server with the execution's own headers. Raises ResourceUnavailable."""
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
        return own

    async def _call(self, name: str, arguments: dict[str, Json], call: CallContext) -> Json:
        async with self._pool.use(
            self._select(call.action_context), call.action_context
        ) as connection:
            tools = (tool.name for tool in connection.tools if self.name_action(tool.name) == name)
            tool = next(tools, None)
            if tool is None:
                raise ActionFailed(f"The server no longer has {name}.")
            try:
                return await connection.call(tool, arguments, call.action_context)
            except (NotSent, OutcomeUnknown):
                if connection.is_broken:
                    self._pool.discard(connection)
                raise
