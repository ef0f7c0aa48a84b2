"""The server's own catalog and planner, with nothing stored and no way out of the process."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NoReturn, cast

from perdure.config.loading import build_config, load_config
from perdure.config.settings import Settings
from perdure.core.codec import Json
from perdure.core.errors import Invalid, StartupError
from perdure.db.database import Database
from perdure.features.access.vault import Vault
from perdure.features.actions.service import ActionService
from perdure.features.catalog.service import Catalog, TenantConfig
from perdure.features.definitions.service import DefinitionService
from perdure.features.definitions.store import DefinitionStore
from perdure.features.executions.planning import Planner
from perdure.features.skills.service import SkillService
from perdure.features.webhooks.service import WebhookService
from perdure.integrations.providers.counters import Counters
from perdure.plugins import Plugin
from perdure.runtime.actions.action import Action, ResourceUnavailable, ServerListing
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.actions.names import SEPARATOR, WILDCARD
from perdure.runtime.context import Download
from perdure.runtime.skills.skill import PinnedSkill
from perdure.testing.errors import HarnessError, refuse_unsupported
from perdure.testing.script import Script, ScriptedModel
from perdure.testing.stubs import Stubs

ConfigSource = str | os.PathLike[str] | Mapping[str, Json] | None
_NO_DATABASE = cast(Database, None)
_VAULT = Vault("no secret is ever sealed with this")


def load_catalog(
    source: ConfigSource, plugins: Sequence[Plugin | str], environment: Mapping[str, str]
) -> Catalog:
    """Read the configuration and its plugins, which starts nothing. Raises StartupError."""
    if source is None or isinstance(source, Mapping):
        folder = Path.cwd()
        try:
            config = build_config(source or {}, environment, folder)
        except (ValueError, Invalid) as error:
            raise StartupError(f"The configuration: {error}") from None
    else:
        folder = Path(source).resolve().parent
        config = load_config(Path(source), environment)
    if isinstance(plugins, str | Plugin) or not all(isinstance(p, str | Plugin) for p in plugins):
        raise TypeError("plugins is a list of Plugin objects, or of the names of their modules.")
    modules = [*config.plugins, *(each for each in plugins if isinstance(each, str))]
    return Catalog(
        config.model_copy(update={"plugins": modules}),
        folder,
        Settings(data_dir=folder, cache_dir=folder),  # nothing that writes there is started
        Counters(),
        [each for each in plugins if isinstance(each, Plugin)],
    )


def build_planner(catalog: Catalog, script: Script, stubs: Stubs) -> Planner:
    """Build a planner whose catalogs have the script for their models, and the stubs."""
    return Planner(
        _StubbedActions(catalog, script, stubs),
        _ConfiguredOnly(_NO_DATABASE, "agent", lambda name: catalog.get_tenant_config(name).agents),
        _ConfiguredOnly(_NO_DATABASE, "flow", lambda name: catalog.get_tenant_config(name).flows),
        _NoSkills(_NO_DATABASE, catalog),
        WebhookService(_NO_DATABASE, _VAULT, catalog.egress),
    )


async def check_definitions(planner: Planner, catalog: Catalog) -> None:
    """Check the configured agents and flows, as a server does at its start. Raises StartupError."""
    try:
        # One that has skills is refused when it is used, so that the others can be tested.
        for name, agent in catalog.config.agents.items():
            with suppress(HarnessError):
                await planner.check_configured({name: agent}, {})
        for name, flow in catalog.flows.items():
            with suppress(HarnessError):
                await planner.check_configured({}, {name: flow})
    except Invalid as error:
        raise StartupError(f"The configuration: {error}") from None


@dataclass(frozen=True)
class _StubbedConfig(TenantConfig):
    stubs: Stubs
    needed: Collection[str]
    """The actions that the execution has pinned."""

    def action(self, name: str) -> Action | None:
        action = super().action(name)
        return action and self.stubs.replace_action(name, action)

    async def tools(self, server: str, action_context: ActionContext) -> ServerListing:
        """Take the server to have the tools that are named or stubbed, with any arguments."""
        tools = {
            name: self.actions[name].spec.model_copy(update={"parameters": {"type": "object"}})
            for name in sorted({*self.needed, *self.stubs.actions})
            if name.startswith(f"{server}{SEPARATOR}") and not name.endswith(WILDCARD)
        }
        return ServerListing(tools)

    async def fetch(self, url: str) -> Download:
        refuse_unsupported(f"the download of {url}")


class _NoServers:
    """The pool, as the planner sees it when no MCP server answers."""

    async def get_shared(self, *_: object) -> NoReturn:
        raise ResourceUnavailable("A test starts no MCP server.", "Stub its tools.")


class _StubbedActions(ActionService):
    def __init__(self, catalog: Catalog, script: Script, stubs: Stubs) -> None:
        super().__init__(_NO_DATABASE, catalog, _VAULT)
        self._stubs = stubs
        self._models = {
            alias: ScriptedModel(model, script) for alias, model in catalog.models.by_alias.items()
        }

    async def load_tenant_config(
        self, tenant: str, needed: Collection[str] | None = None
    ) -> TenantConfig:
        real = self._catalog.get_tenant_config(tenant)
        stubs = self._stubs
        parts: dict[str, Json] = {field.name: getattr(real, field.name) for field in fields(real)}
        parts["all_models"] = self._models
        parts["pool"] = _NoServers()
        parts["handlers"] = {n: stubs.replace_handler(n, each) for n, each in real.handlers.items()}
        return _StubbedConfig(**parts, stubs=stubs, needed=needed or ())


class _EmptyStore:
    async def find(self, *_: object) -> None:
        return None

    async def read_labels(self, *_: object) -> dict[str, object]:
        return {}

    async def list_latest(self, *_: object) -> list[object]:
        return []


class _ConfiguredOnly(DefinitionService):
    def _get_store(self, tenant: str) -> DefinitionStore:
        return cast(DefinitionStore, _EmptyStore())


class _NoSkills(SkillService):
    async def pin(self, tenant: str, references: Iterable[str]) -> dict[str, PinnedSkill]:
        if names := list(references):
            refuse_unsupported(f"skills, such as {names[0]!r}")
        return {}
