"""Putting each alias together from the configuration: provider, keys and limits."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from perdure.config.credentials import CloudCredentials
from perdure.config.models import ModelConfig
from perdure.config.schema import Config
from perdure.config.settings import Settings
from perdure.core.errors import StartupError, describe_unknown
from perdure.core.records import Usage
from perdure.embedded.llama import LlamaServer
from perdure.integrations.outbound.http import Outbound
from perdure.integrations.providers.counters import Counters
from perdure.integrations.providers.credentials.cache import TokenCache
from perdure.integrations.providers.credentials.sources import (
    fetch_token,
    require_extra,
    with_defaults,
)
from perdure.integrations.providers.functions import FunctionProvider, Generate
from perdure.integrations.providers.health import Health
from perdure.integrations.providers.http import WIRES, HttpProvider, choose_wire
from perdure.integrations.providers.keys import KeyPool, RotatingKeys
from perdure.integrations.providers.local import LocalProvider
from perdure.integrations.providers.model import ProvidedModel
from perdure.integrations.providers.provider import Provider
from perdure.integrations.providers.throttle import Throttle
from perdure.runtime.models.model import Model

QUEUE_SHARE = 10
"""Requests that wait for one model may take a tenth of a worker's capacity."""


class Models:
    """Every configured model, by alias."""

    def __init__(
        self,
        config: Config,
        folder: Path,
        settings: Settings,
        outbound: Outbound,
        counters: Counters,
        plugged_in: Mapping[str, Generate],
    ) -> None:
        if taken := sorted(plugged_in.keys() & {*WIRES, "local"}):
            raise StartupError(f"A plugin defines the provider {taken[0]!r}, which is built in.")
        self._folder = folder
        self._settings = settings
        self._outbound = outbound
        self._plugged_in = plugged_in
        self._servers: list[LlamaServer] = []
        self._tokens: dict[CloudCredentials, TokenCache] = {}
        pools = {name: RotatingKeys(name, p, counters) for name, p in config.key_pools.items()}
        max_waiting = max(1, settings.worker_capacity // QUEUE_SHARE)
        self.by_alias: dict[str, Model] = {
            alias: ProvidedModel(
                alias,
                model,
                self._build_provider(alias, model),
                pools[model.key_pool] if model.key_pool else self._build_own_keys(alias, model),
                Throttle(alias, model.limits, counters, max_waiting, settings.lease_seconds),
                Health(alias, model, counters),
            )
            for alias, model in config.models.items()
        }

    def warm_up(self) -> None:
        """Start local models and load prices now, so that no execution need wait for them."""
        for server in self._servers:
            server.start()
        for model in self.by_alias.values():
            model.cost(Usage())

    async def close(self) -> None:
        for server in self._servers:
            await server.stop()

    def _build_own_keys(self, alias: str, config: ModelConfig) -> KeyPool:
        """Return an alias's one key, or the token that it shares with those of one identity."""
        if config.credentials is None:
            return KeyPool(config.own_key)
        require_extra(alias, config.credentials.cloud)
        credentials = with_defaults(config.credentials, config)
        return self._tokens.setdefault(credentials, TokenCache(partial(fetch_token, credentials)))

    def _build_provider(self, alias: str, config: ModelConfig) -> Provider:
        name = config.provider
        if name == "local":
            server = LlamaServer(config, self._folder, self._settings, self._outbound)
            self._servers.append(server)
            return LocalProvider(
                server.wait_until_serving, HttpProvider(WIRES["openai"], self._outbound)
            )
        if name in WIRES:
            return HttpProvider(choose_wire(config), self._outbound)
        if name in self._plugged_in:
            return FunctionProvider(self._plugged_in[name])
        problem = describe_unknown("provider", name, [*WIRES, "local", *self._plugged_in])
        raise StartupError(f"models.{alias}.provider: {problem}")
