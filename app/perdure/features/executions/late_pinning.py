"""Pinning the definitions that a workflow's steps name, which are known only once it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.models import read_as
from perdure.features.catalog.service import TenantConfig
from perdure.features.executions.planning import Planner
from perdure.runtime.actions.action import ActionSpec
from perdure.runtime.actions.identity import Identity
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.request import ExecutionSpec


@dataclass(frozen=True)
class TenantDefinitions:
    """One execution's DefinitionSource."""

    planner: Planner
    tenant: str
    request: ExecutionSpec
    identity: Identity = field(default_factory=Identity)

    async def pin(self, needs: Mapping[str, Json]) -> Json:
        action = needs.get("action")
        config = await self.planner.actions.load_tenant_config(
            self.tenant, [action] if action else None
        )
        pinning = self.planner.make_pinning(self.tenant, config, self.request)
        pinning.identity = self.identity
        if action:
            pinning.pin_action(action)
        else:
            await pinning.pin_agent_use(needs["agent"], read_as(AgentSpec, needs["spec"]))
        await self.planner.skills.require_trusted(self.tenant, pinning.skills.values())
        return codec.loads(codec.encode(pinning.get_pins().model_dump(exclude_unset=True)))

    async def load_catalog(self, actions: Mapping[str, ActionSpec]) -> TenantConfig:
        return await self.planner.actions.load_tenant_config(self.tenant, actions)
