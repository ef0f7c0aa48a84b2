"""The actions that the configuration turns on, and the resources behind them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perdure.config.models import TenantScoped
from perdure.config.schema import Config
from perdure.core.errors import StartupError
from perdure.integrations.outbound.egress import Egress
from perdure.integrations.outbound.http import Outbound
from perdure.integrations.readers.readers import FileReaders
from perdure.integrations.tools.a2a.agent import RemoteAgent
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
    """Every configured action, with the tenants that may use it."""

    def __init__(
        self,
        config: Config,
        folder: Path,
        outbound: Outbound,
        egress: Egress,
        readers: FileReaders,
        engines: Mapping[str, SearchEngine],
    ) -> None:
        """Build the actions. Nothing is started until it is needed. Raises StartupError."""
        pool = ResourcePool()
        self.pool = pool
        self.servers = {
            n: McpServer(n, each, folder, pool) for n, each in config.mcp_servers.items()
        }
        self.resources: list[Resource[Any]] = [
            server for server in self.servers.values() if not server.acts_for_user
        ]
        self.search = WebSearch(config.search, outbound, engines) if config.search else None
        self._actions: dict[str, tuple[TenantScoped, Action]] = {}
        self.add(
            TenantScoped(),
            WORKSPACE_ACTIONS | {READ_ARTIFACT_NAME: READ_ARTIFACT, "ask_user": ASK_USER},
        )
        self.code: CodeActions | None = None
        if config.sandbox:
            code = CodeActions(config.sandbox.resolve_paths(folder), pool)
            self.code = code
            self.add(config.sandbox, code.build_actions())
            self.resources.append(code.sandbox)
        if config.compute:
            monty = Monty(config.compute, pool)
            self.add(config.compute, {"compute": monty.build_action()})
            self.resources.append(monty)
        if config.sqlite:
            self.add(config.sqlite, Sqlite(config.sqlite).build_actions())
        if config.browse:
            browse = Browse(config.browse, egress, readers, pool)
            self.add(config.browse, {"browse": browse.build_action()})
            if browse.chromium:
                self.resources.append(browse.chromium)
        if config.search and self.search:
            self.add(config.search, {"search": self.search.build_action()})
        for name, agent_config in config.acp_agents.items():
            agent = AcpAgent(name, agent_config, folder, pool)
            self.add(agent_config, {name: agent.build_action()})
            self.resources.append(agent)
        for name, remote in config.a2a_agents.items():
            self.add(remote, {name: RemoteAgent(remote, outbound).build_action()})
        for name, action in config.actions.items():
            endpoint = HttpEndpoint(outbound, action, readers) if action.url else None
            self.add(action, {name: Action(action.build_spec(), endpoint)})

    def add(self, scope: TenantScoped, actions: Mapping[str, Action]) -> None:
        for name, action in actions.items():
            if name in self._actions:
                raise StartupError(f"The action {name!r} is defined twice, or is built in.")
            if SEPARATOR in name and get_server_name(name) in self.servers:
                raise StartupError(f"The action {name!r} is named like a tool of an MCP server.")
            self._actions[name] = scope, action

    def list_actions(self, tenant: str) -> dict[str, Action]:
        return {n: action for n, (scope, action) in self._actions.items() if scope.serves(tenant)}
