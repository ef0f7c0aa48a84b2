"""The actions that the configuration turns on, and the resources behind them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perdure.config.models import Shared
from perdure.config.schema import Config
from perdure.core.errors import StartupError
from perdure.integrations.outbound.egress import Egress
from perdure.integrations.outbound.http import Outbound
from perdure.integrations.readers.readers import FileReaders
from perdure.integrations.tools.acp import AcpAgent
from perdure.integrations.tools.compute import Monty
from perdure.integrations.tools.http import HttpEndpoint
from perdure.integrations.tools.mcp.server import McpServer
from perdure.integrations.tools.pool import Resource, ResourcePool
from perdure.integrations.tools.sandbox.actions import CodeActions
from perdure.integrations.tools.sqlite import Sqlite
from perdure.integrations.tools.web.browse import Browse
from perdure.integrations.tools.web.search import SearchEngine, WebSearch
from perdure.runtime.actions.action import ASK_USER, Action
from perdure.runtime.actions.artifacts import READ_ARTIFACT, READ_ARTIFACT_NAME
from perdure.runtime.actions.names import SEPARATOR, get_server_name
from perdure.runtime.actions.workspace import WORKSPACE_ACTIONS


class ConfiguredTools:
    def __init__(
        self,
        config: Config,
        folder: Path,
        outbound: Outbound,
        egress: Egress,
        readers: FileReaders,
        engines: Mapping[str, SearchEngine],
    ) -> None:
        """Nothing is started until it is needed. Raises StartupError."""
        self.pool = pool = ResourcePool()
        self.servers = {
            n: McpServer(n, each, folder, pool) for n, each in config.mcp_servers.items()
        }
        self.resources: list[Resource[Any]] = list(self.servers.values())
        self.search = WebSearch(config.search, outbound, engines) if config.search else None
        self._actions: dict[str, tuple[Shared, Action]] = {}
        self.add(
            Shared(), WORKSPACE_ACTIONS | {READ_ARTIFACT_NAME: READ_ARTIFACT, "ask_user": ASK_USER}
        )
        self.code: CodeActions | None = None
        if config.sandbox:
            self.code = code = CodeActions(config.sandbox.seen_from(folder), pool)
            self.add(config.sandbox, code.actions())
            self.resources.append(code.sandbox)
        if config.compute:
            self.add(config.compute, {"compute": (monty := Monty(config.compute, pool)).action()})
            self.resources.append(monty)
        if config.sqlite:
            self.add(config.sqlite, Sqlite(config.sqlite).actions())
        if config.browse:
            browse = Browse(config.browse, egress, readers, pool)
            self.add(config.browse, {"browse": browse.action()})
            self.resources += [browse.chromium] if browse.chromium else []
        if config.search and self.search:
            self.add(config.search, {"search": self.search.action()})
        for name, coder in config.acp_agents.items():
            self.add(coder, {name: (agent := AcpAgent(name, coder, folder, pool)).action()})
            self.resources.append(agent)
        for name, action in config.actions.items():
            endpoint = HttpEndpoint(outbound, action) if action.url else None
            self.add(action, {name: Action(action.spec(), endpoint)})

    def add(self, offered: Shared, actions: Mapping[str, Action]) -> None:
        for name, action in actions.items():
            if name in self._actions:
                raise StartupError(f"The action {name!r} is defined twice, or is built in.")
            if SEPARATOR in name and get_server_name(name) in self.servers:
                raise StartupError(f"The action {name!r} is named like a tool of an MCP server.")
            self._actions[name] = offered, action

    def actions_for(self, tenant: str) -> dict[str, Action]:
        return {
            n: action for n, (offered, action) in self._actions.items() if offered.serves(tenant)
        }
