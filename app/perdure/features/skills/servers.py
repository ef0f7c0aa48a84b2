"""A skill's MCP servers. Its author is no operator, so they get the sandbox or the egress guard."""

import hashlib
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from perdure.config.resources import McpServerConfig, McpServers
from perdure.core.models import describe
from perdure.integrations.outbound.egress import Egress
from perdure.integrations.tools.mcp.server import McpServer
from perdure.integrations.tools.pool import OnProgress, ResourcePool
from perdure.integrations.tools.processes.spawning import Launch
from perdure.runtime.skills.skill import SkillDocument

if TYPE_CHECKING:
    from perdure.integrations.tools.mcp.connection import McpConnection

Confine = Callable[[McpServerConfig], AbstractAsyncContextManager[Launch]]

_SERVERS: TypeAdapter[dict[str, McpServerConfig]] = TypeAdapter(McpServers)
_HOW_TO_REACH = {"type", "transport", "url", "serverUrl", "httpUrl", "headers", "disabled"}
_HOW_TO_REACH |= {"command", "args", "env"}


def read_server_configs(document: SkillDocument) -> Mapping[str, McpServerConfig]:
    """Read a skill's MCP servers.

    A skill has no say in its tools' effects or approvals. Raises ValueError.
    """
    entries = {
        name: {key: entry[key] for key in entry.keys() & _HOW_TO_REACH} | {"scope": "execution"}
        for name, entry in document.servers.items()
    }
    try:
        return _SERVERS.validate_python(entries)
    except ValidationError as error:
        raise ValueError(f"mcpServers: {describe(error.errors())}") from None


def shorten_name(name: str, most: int) -> str:
    """Make a name fit into an action's. A hash tells apart those that had to be changed."""
    plain = re.sub(r"[^A-Za-z0-9-]", "-", name)
    if plain == name and len(name) <= most:
        return name
    return f"{plain[: most - 7]}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


class SkillServer(McpServer):
    """An MCP server that a skill declares."""

    def __init__(
        self,
        prefix: str,
        revision: str,
        config: McpServerConfig,
        pool: ResourcePool,
        egress: Egress,
        confine: Confine,
    ) -> None:
        super().__init__(prefix, config, Path(), pool)
        self.name = f"{self.name}@{revision[:12]}"
        self.remedy = "Check the skill's mcpServers."
        self.egress = egress
        self._confine = confine

    @property
    def acts_for_user(self) -> bool:
        """Never, since a skill's author must not be able to ask for a user's secrets."""
        return False

    @asynccontextmanager
    async def open(self, progress: OnProgress) -> AsyncIterator["McpConnection"]:
        async with AsyncExitStack() as stack:
            launch = None
            if self.config.command:
                launch = await stack.enter_async_context(self._confine(self.config))
            yield await self._connect(stack, launch)
