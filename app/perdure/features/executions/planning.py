"""From a request to a plan: checked, with every definition that it uses pinned."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

from pydantic import Field

from perdure.config.schema import AgentConfig, FlowConfig
from perdure.core.codec import Json
from perdure.core.errors import Forbidden, Invalid
from perdure.core.models import Count, Name, StrictModel, read_as
from perdure.core.records import TextIfAny
from perdure.engine.store.rows import ExecutionRow
from perdure.features.access.caller import DEFAULT_TENANT, Caller
from perdure.features.actions.service import ActionService
from perdure.features.catalog.service import TenantConfig
from perdure.features.definitions.service import VERSION_PATTERN, DefinitionService
from perdure.features.executions import bounds
from perdure.features.executions.checks import (
    check_agent,
    check_guards,
    check_memory,
    check_memory_extractor,
    check_task,
    check_tools,
    find_workflow,
    require_known,
)
from perdure.features.executions.pinning import Pinning, locate_errors
from perdure.features.executions.unused import find_unused_in_request
from perdure.features.skills.service import SkillService
from perdure.features.webhooks.service import WebhookService
from perdure.runtime.actions.identity import Identity
from perdure.runtime.agent import narrowing
from perdure.runtime.agent.prompt import SLOTS
from perdure.runtime.agent.recall import bind_filters
from perdure.runtime.flows.definition import Flow
from perdure.runtime.flows.options import AgentCall
from perdure.runtime.models.budget import Limits
from perdure.runtime.plan import PinnedWorkflow, Plan
from perdure.runtime.request import AgentDefinition, ExecutionRequest, ExecutionSpec, reveal

logger = logging.getLogger(__name__)


class Origin(StrictModel):
    """The stored definitions that an execution came from."""

    agent: Name | None = None
    agent_revision: Count | None = None
    agent_version: Annotated[TextIfAny, Field(pattern=VERSION_PATTERN)] = None
    flow: Name | None = None
    flow_revision: Count | None = None

    @classmethod
    def from_row(cls, row: ExecutionRow) -> Self:
        return cls(
            agent=row["agent"],
            agent_revision=row["agent_revision"],
            agent_version=row["agent_version"],
            flow=row["flow"],
            flow_revision=row["flow_revision"],
        )


class Planned(NamedTuple):
    """A plan, with where it came from and what its author should be warned of."""

    plan: Plan
    origin: Origin
    warnings: list[str]


@dataclass(frozen=True)
class Planner:
    """The checks and look-ups that turn a request into a plan."""

    actions: ActionService
    agents: DefinitionService
    flows: DefinitionService
    skills: SkillService
    webhooks: WebhookService

    async def plan(self, caller: Caller, request: ExecutionRequest) -> Planned:
        """Check a request, and pin all that it uses. Raises Invalid or Forbidden."""
        bounds.require_listed(caller.bounds, request)
        _require_admin_to_allow(caller, [request])
        tenant_config = await self.actions.load_tenant_config(caller.tenant, needed=())
        try:
            planned = await self._plan(caller, request, tenant_config)
        except Invalid as error:
            if error.code != "unknown_action":
                raise
            # Only now are the tenant's own looked up, which most requests are spared.
            tenant_config = await self.actions.load_tenant_config(caller.tenant)
            planned = await self._plan(caller, request, tenant_config)
        plan = planned.plan
        _add_identity(plan, caller, request)
        await self.skills.require_trusted(caller.tenant, plan.skills.values())
        await check_tools(caller.tenant, plan.actions, tenant_config)
        if plan.request.webhook:
            self.webhooks.check(plan.request.webhook)
        return planned

    async def _plan(
        self, caller: Caller, request: ExecutionRequest, tenant_config: TenantConfig
    ) -> Planned:
        origin: dict[str, Json] = {}
        if request.agent is None:
            given = request.model_fields_set & ExecutionSpec.model_fields.keys()
            fields = {name: getattr(request, name) for name in given}
        else:
            stored = await self.agents.resolve_for_label(
                caller.tenant, request.agent, caller.bounds.label
            )
            agent = AgentDefinition.model_validate(stored.definition)
            origin |= {"agent": stored.name, "agent_revision": stored.revision}
            origin["agent_version"] = stored.version
            fields = narrowing.combine(agent, request)
            if caller.user:
                bounds.require_within_token(request, agent)
            elif caller.bounds.limits_starts:
                bounds.require_within_agent(request, agent)
                if request.flow or request.dag:  # overridable, but with no more than its actions
                    fields.setdefault("actions", [])
        if fields.get("model") is None:
            fields["model"] = tenant_config.default_model
        identity = Identity(*_get_user_and_context(caller, request))
        if fields.get("retrieve"):
            fields["retrieve"] = bind_filters(fields["retrieve"], identity)
        execution_spec = read_as(ExecutionSpec, fields)
        check_agent(execution_spec, tenant_config)
        check_guards(execution_spec, tenant_config)
        check_memory(execution_spec, tenant_config, identity.user)
        if request.replaces and not execution_spec.session:
            raise Invalid("replaces: name the session whose turn it is.")
        check_task(execution_spec, tenant_config)
        bounds.require_own_session_and_workspace(caller.bounds, request, execution_spec)
        pinning = self.make_pinning(caller.tenant, tenant_config, execution_spec)
        pinning.identity = identity
        pinning.warn(find_unused_in_request(request, execution_spec))
        if execution_spec.workflow is not None:
            if caller.bounds.limits_starts:
                bounds.require_within_workflow(caller.bounds, request)
            workflow = find_workflow(execution_spec.workflow, tenant_config)
            workflow.read_arguments(execution_spec.input)
            pinned = PinnedWorkflow(name=workflow.name, version=workflow.version)
            plan = Plan(request=execution_spec, actions={}, workflow=pinned)
            return Planned(plan, Origin(**origin), pinning.warnings)
        if execution_spec.flow is None and execution_spec.dag is None:
            _require_a_question(execution_spec)
            return Planned(await pinning.build_agent_plan(), Origin(**origin), pinning.warnings)
        plan = await pinning.build_plan()
        if request.flow or request.dag:
            _require_admin_to_allow(caller, pinning.inline_calls)
        if caller.bounds.limits_starts and request.agent and (request.flow or request.dag):
            bounds.require_own_flow_within(
                caller.bounds, agent, plan, pinning.inline_calls, pinning.agent_definitions
            )
        if isinstance(execution_spec.flow, str):
            name, revision = pinning.revisions[execution_spec.flow]
            origin |= {"flow": name, "flow_revision": revision}
            if caller.bounds.limits_starts and request.agent is None:
                overridable = plan.flows[execution_spec.flow].overridable
                bounds.require_settable(request.model_fields_set - {"flow"}, overridable)
                if "limits" not in overridable:
                    narrowing.narrow_limits(Limits(), request.limits)
        return Planned(plan, Origin(**origin), pinning.warnings)

    async def check_agent(
        self,
        tenant: str,
        agent: AgentDefinition,
        author: Caller | None = None,
        *,
        name: str | None = None,
    ) -> list[str]:
        """Check an agent, and return its warnings. One from a file has no `author`."""
        tenant_config = await self.actions.load_tenant_config(tenant)
        check_agent(agent, tenant_config)
        check_guards(agent, tenant_config)
        require_known("effort", "effort", [agent.effort], tenant_config.efforts)
        check_memory_extractor(agent, tenant_config)
        if agent.memory and agent.memory.model:
            require_known("memory.model", "model", [agent.memory.model], tenant_config.profiles)
        if agent.webhook:
            self.webhooks.check(agent.webhook)
        pinning = self.make_pinning(tenant, tenant_config, agent)
        if agent.flow or agent.dag:
            await pinning.check()
        elif agent.workflow is not None:
            find_workflow(agent.workflow, tenant_config)
        else:
            await pinning.check_agent(name)
        _require_admin_to_allow(author, [agent, *pinning.inline_calls])
        return pinning.warnings

    async def check_flow(
        self,
        tenant: str,
        name: str,
        flow: Flow,
        author: Caller | None = None,
    ) -> list[str]:
        """Check a flow, and return its warnings. It may name itself, though it is not stored."""
        pinning = self.make_pinning(
            tenant, await self.actions.load_tenant_config(tenant), ExecutionSpec()
        )
        await pinning.check_named(name, flow)
        _require_admin_to_allow(author, pinning.inline_calls)
        return pinning.warnings

    async def check_configured(
        self, agents: Mapping[str, AgentConfig], flows: Mapping[str, FlowConfig]
    ) -> None:
        for name, agent in agents.items():
            for tenant in agent.tenants or [DEFAULT_TENANT]:
                with locate_errors(f"agents.{name}"):
                    for warning in await self.check_agent(tenant, agent):
                        logger.warning("agents.%s: %s", name, warning)
        for name, flow in flows.items():
            for tenant in flow.tenants or [DEFAULT_TENANT]:
                with locate_errors(f"flows.{name}"):
                    for warning in await self.check_flow(tenant, name, flow):
                        logger.warning("flows.%s: %s", name, warning)

    def make_pinning(
        self,
        tenant: str,
        tenant_config: TenantConfig,
        execution_spec: ExecutionSpec,
    ) -> Pinning:
        return Pinning(
            tenant,
            tenant_config,
            self.agents,
            self.flows,
            self.skills,
            execution_spec,
        )


def get_secrets(caller: Caller, request: ExecutionRequest) -> Mapping[str, str]:
    """Return the secrets that a request gives its execution: its token's, or its own."""
    return caller.user.secrets if caller.user else reveal(request.secrets)


def _get_user_and_context(
    caller: Caller, request: ExecutionRequest
) -> tuple[str | None, Mapping[str, Json]]:
    return (caller.user.id, caller.user.context) if caller.user else (request.user, request.context)


def _add_identity(plan: Plan, caller: Caller, request: ExecutionRequest) -> None:
    """Set only what was given, so that a plan without it stays as earlier releases wrote it."""
    user, context = _get_user_and_context(caller, request)
    given = {
        "user": user,
        "context": dict(context),
        "secret_names": sorted(get_secrets(caller, request)),
        "replaces": request.replaces,
    }
    for name, value in given.items():
        if value:
            setattr(plan, name, value)


def _require_admin_to_allow(
    author: Caller | None, written: Iterable[ExecutionSpec | AgentCall]
) -> None:
    if author and not author.has_scope("admin") and any(each.auto_allow for each in written):
        raise Forbidden("auto_allow needs a key with the scope 'admin'.", code="missing_scope")


def _require_a_question(execution_spec: ExecutionSpec) -> None:
    if execution_spec.model_for("executor") is None:
        raise Invalid("model: name one, since there is no default_model.", code="unknown_model")
    if not (execution_spec.goal or execution_spec.history or execution_spec.attachments) and all(
        getattr(execution_spec, s) is None for s in SLOTS
    ):
        raise Invalid("There is nothing to ask the model. Give an `input`.")
