"""The models, actions, agents and flows that the configuration and its plugins offer."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from perdure.config.models import ModelConfig, TenantScoped
from perdure.config.schema import AgentConfig, Config, FlowConfig
from perdure.config.settings import Settings
from perdure.core.errors import ModelFailed, StartupError
from perdure.core.models import read_as
from perdure.features.catalog.models import Models
from perdure.features.skills.configured import ConfiguredSource
from perdure.features.workspaces.service.embedding import RetrievalModels
from perdure.integrations.outbound.downloads import download
from perdure.integrations.outbound.egress import Egress
from perdure.integrations.outbound.http import Outbound
from perdure.integrations.providers.counters import Counters
from perdure.integrations.readers.readers import FileReaders
from perdure.integrations.tools.mcp.server import McpServer
from perdure.integrations.tools.pool import ResourcePool
from perdure.integrations.tools.toolbox import ConfiguredTools
from perdure.plugins import Plugin, load_plugins
from perdure.runtime.actions.action import Action, ResourceUnavailable, ServerListing
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.actions.handlers import Handler
from perdure.runtime.actions.names import SEPARATOR, get_server_name
from perdure.runtime.actions.policy import Policy, PolicyHook
from perdure.runtime.context import Download, MemoryExtractor
from perdure.runtime.guards import Guard
from perdure.runtime.models.model import Model
from perdure.runtime.output.contract import Validator
from perdure.runtime.tasks.effort import EFFORTS, Effort
from perdure.runtime.workflow_definition import Workflows
from perdure.runtime.workspace.contents import ExtractedText
from perdure.runtime.workspace.formats import get_suffix


class Catalog:
    """Everything that the configuration and its plugins define, for all tenants."""

    def __init__(
        self,
        config: Config,
        folder: Path,
        settings: Settings,
        counters: Counters,
        more_plugins: Sequence[Plugin] = (),
    ) -> None:
        """Build it from the configuration, which lies in `folder`. Raises StartupError."""
        self.config = config
        outbound = Outbound()
        self.outbound = outbound
        plugins = load_plugins(config.plugins, folder, more_plugins)
        self._plugins = plugins
        self.event_hooks = plugins.event_hooks
        self.counters = counters
        self.egress = Egress(config.egress.allow, outbound)
        self.models = Models(config, folder, settings, outbound, counters, plugins.providers)
        self.retrieval = RetrievalModels(
            config.retrieval, plugins, outbound, folder, settings.cache_dir
        )
        self.readers = FileReaders(plugins.readers)
        self.exporters = plugins.exporters
        self.toolbox = ConfiguredTools(
            config, folder, outbound, self.egress, self.readers, plugins.search_engines
        )
        self.toolbox.add(TenantScoped(), plugins.actions)
        self.skills = config.skills
        self.cors = config.cors
        self.skill_sources = [ConfiguredSource(each, folder) for each in config.skills.sources]
        if twice := sorted(config.flows.keys() & plugins.flows.keys()):
            raise StartupError(f"flows.{twice[0]}: a plugin defines this flow too.")
        built = {name: read_as(FlowConfig, flow.written()) for name, flow in plugins.flows.items()}
        self.flows = config.flows | built
        self._resources: dict[str, object] = {}
        self._tenant_configs: dict[str, TenantConfig] = {}

    def get_tenant_config(self, tenant: str) -> "TenantConfig":
        """Return the part that one tenant may use."""
        if tenant not in self._tenant_configs:
            config = self.config
            toolbox = self.toolbox
            servers = {n: each for n, each in toolbox.servers.items() if each.config.serves(tenant)}
            self._tenant_configs[tenant] = TenantConfig(
                default_model=config.default_model,
                profiles={alias: m for alias, m in config.models.items() if m.serves(tenant)},
                all_models=self.models.by_alias,
                actions=TenantActions(toolbox.list_actions(tenant), servers),
                agents={n: agent for n, agent in config.agents.items() if agent.serves(tenant)},
                flows={name: flow for name, flow in self.flows.items() if flow.serves(tenant)},
                handlers=self._plugins.handlers,
                workflows=self._plugins.group_workflows(),
                resources=self._resources,
                validators=self._plugins.validators,
                guards=self._plugins.guards,
                memory_extractors=self._plugins.memory_extractors,
                policy=[rule for rule in config.policy if rule.serves(tenant)],
                hooks=list(self._plugins.policies.values()),
                efforts=EFFORTS | self._plugins.efforts,
                egress=self.egress,
                readers=self.readers,
                pool=toolbox.pool,
            )
        return self._tenant_configs[tenant]

    @asynccontextmanager
    async def open_resources(self, stand_ins: Mapping[str, object] = {}) -> AsyncIterator[None]:
        """Keep the plugins' resources open, for a process that has workers. Raises StartupError.

        One that has a stand-in is not opened.
        """
        self._resources.update(stand_ins)
        async with AsyncExitStack() as stack:
            for name, open_resource in self._plugins.resources.items():
                if name in stand_ins:
                    continue
                try:
                    self._resources[name] = await stack.enter_async_context(open_resource())
                except Exception as error:
                    cause = f"{type(error).__name__}: {error}"
                    raise StartupError(f"The resource {name!r} cannot be opened: {cause}") from None
            yield

    async def close(self) -> None:
        await self.toolbox.pool.close()
        await self.models.close()
        await self.outbound.close()


@dataclass(frozen=True)
class TenantActions(Mapping[str, Action]):
    """A tenant's actions, by name.

    It takes any tool of an MCP server to exist, since only the server knows better.
    """

    named: Mapping[str, Action]
    servers: Mapping[str, McpServer]

    def __getitem__(self, name: str) -> Action:
        server = self.servers.get(get_server_name(name)) if SEPARATOR in name else None
        return server.build_action(name) if server else self.named[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.named)

    def __len__(self) -> int:
        return len(self.named)


@dataclass(frozen=True)
class TenantConfig:
    """The part of the catalog that one tenant may use. It is the runtime's TenantCatalog."""

    default_model: str | None
    profiles: Mapping[str, ModelConfig]
    all_models: Mapping[str, Model]
    actions: TenantActions
    agents: Mapping[str, AgentConfig]
    flows: Mapping[str, FlowConfig]
    handlers: Mapping[str, Handler]
    workflows: Workflows
    resources: Mapping[str, object]
    validators: Mapping[str, Validator]
    guards: Mapping[str, Guard]
    memory_extractors: Mapping[str, MemoryExtractor]
    policy: Policy
    hooks: Sequence[PolicyHook]
    efforts: Mapping[str, Effort]
    egress: Egress
    readers: FileReaders
    pool: ResourcePool

    async def tools(self, server: str, action_context: ActionContext) -> ServerListing:
        found = self.actions.servers.get(server)
        if found is None:
            raise ResourceUnavailable(f"The MCP server {server} is gone.", "Configure it again.")
        return await found.list_tools(action_context)

    async def fetch(self, url: str) -> Download:
        return await download(self.egress, url)

    def has_plugin_reader(self, name: str) -> bool:
        return get_suffix(name) in self.readers.plugged_in

    async def read_file(self, name: str, media_type: str, content: bytes) -> ExtractedText:
        return await self.readers.read(name, media_type, content)

    def action(self, name: str) -> Action | None:
        return self.actions.get(name)

    def models(self, alias: str | None) -> Sequence[Model]:
        return [self.all_models[name] for name in self.list_fallback_chain(alias)]

    def list_fallback_chain(self, alias: str | None) -> list[str]:
        """Return an alias and its fallbacks, theirs included, each once."""
        if alias is None or alias not in self.profiles:
            raise ModelFailed(f"The model {alias!r} is no longer configured.")
        chain = [alias]
        for name in chain:
            others = self.profiles[name].fallback
            chain += [o for o in dict.fromkeys(others) if o in self.profiles and o not in chain]
        return chain
