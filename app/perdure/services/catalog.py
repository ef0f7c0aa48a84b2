"""The models, actions, agents and flows that the configuration and its plugins offer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from perdure.config.models import ModelConfig
from perdure.config.schema import ActionConfig, AgentConfig, Config, FlowConfig
from perdure.config.settings import Settings
from perdure.outbound.downloads import download
from perdure.outbound.egress import Egress
from perdure.outbound.http import Outbound
from perdure.plugins import load_plugins
from perdure.providers.counters import Counters
from perdure.readers.readers import Readers
from perdure.resources.http import HttpEndpoint
from perdure.runtime.actions.action import Action
from perdure.runtime.agent.attachments import Download
from perdure.runtime.core.declared import read_as
from perdure.runtime.core.errors import ModelFailed, StartupError
from perdure.runtime.flows.handlers import Handler
from perdure.runtime.models.model import Model
from perdure.runtime.output.contract import Validator
from perdure.runtime.workspace.actions import SPECS
from perdure.services.models import Models
from perdure.services.workspace.semantics import RetrievalModels

_BUILT_IN = {name: Action(spec, None) for name, spec in SPECS.items()}


class Catalog:
    def __init__(self, config: Config, folder: Path, settings: Settings, counters: Counters):
        """`folder` is the configuration's. Raises StartupError."""
        self._config, self._outbound = config, Outbound()
        self._egress = Egress(config.egress.allow, self._outbound)
        self._plugins = load_plugins(config.plugins, folder)
        self.models = Models(
            config, folder, settings, self._outbound, counters, self._plugins.providers
        )
        self.retrieval = RetrievalModels(
            config.retrieval, self._plugins, self._outbound, folder, settings.cache_dir
        )
        self.readers, self.exporters = Readers(self._plugins.readers), self._plugins.exporters
        self._actions = {name: self._action(action) for name, action in config.actions.items()}
        if twice := sorted(self._actions.keys() & self._plugins.actions.keys()):
            raise StartupError(f"actions.{twice[0]}: a plugin defines this action too.")
        if taken := sorted(SPECS.keys() & {*self._actions, *self._plugins.actions}):
            raise StartupError(f"The action {taken[0]!r} is built in. Give yours another name.")
        if twice := sorted(config.flows.keys() & self._plugins.flows.keys()):
            raise StartupError(f"flows.{twice[0]}: a plugin defines this flow too.")
        built = {name: read_as(FlowConfig, f.written()) for name, f in self._plugins.flows.items()}
        self.flows = config.flows | built
        self._offers: dict[str, Offer] = {}

    def offer(self, tenant: str) -> "Offer":
        if tenant not in self._offers:
            config = self._config
            actions = {n: self._actions[n] for n, a in config.actions.items() if a.serves(tenant)}
            self._offers[tenant] = Offer(
                default_model=config.default_model,
                profiles={alias: m for alias, m in config.models.items() if m.serves(tenant)},
                all_models=self.models.by_alias,
                actions=actions | self._plugins.actions | _BUILT_IN,
                agents={
                    name: agent for name, agent in config.agents.items() if agent.serves(tenant)
                },
                flows={name: flow for name, flow in self.flows.items() if flow.serves(tenant)},
                handlers=self._plugins.handlers,
                validators=self._plugins.validators,
                egress=self._egress,
            )
        return self._offers[tenant]

    async def close(self) -> None:
        await self.models.close()
        await self._outbound.close()

    def _action(self, config: ActionConfig) -> Action:
        if config.url is None:
            return Action(config.spec(), None)
        headers = {name.lower(): value.get_secret_value() for name, value in config.headers.items()}
        endpoint = HttpEndpoint(self._outbound, config.url, headers, config.effect == "write")
        return Action(config.spec(), endpoint)


@dataclass(frozen=True)
class Offer:
    """The part of the catalog that one tenant may use. It is the runtime's World."""

    default_model: str | None
    profiles: Mapping[str, ModelConfig]
    all_models: Mapping[str, Model]
    actions: Mapping[str, Action]
    agents: Mapping[str, AgentConfig]
    flows: Mapping[str, FlowConfig]
    handlers: Mapping[str, Handler]
    validators: Mapping[str, Validator]
    egress: Egress

    async def fetch(self, url: str) -> Download:
        return await download(self.egress, url)

    def action(self, name: str) -> Action | None:
        return self.actions.get(name)

    def models(self, alias: str | None) -> Sequence[Model]:
        return [self.all_models[name] for name in self.chain(alias)]

    def chain(self, alias: str | None) -> list[str]:
        """An alias and its fallbacks, theirs included, each once."""
        if alias is None or alias not in self.profiles:
            raise ModelFailed(f"The model {alias!r} is no longer configured.")
        chain = [alias]
        for name in chain:
            others = self.profiles[name].fallback
            chain += [o for o in dict.fromkeys(others) if o in self.profiles and o not in chain]
        return chain
