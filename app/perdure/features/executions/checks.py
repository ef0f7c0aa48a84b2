"""Checking that the tenant has every model, action and validator that an agent names."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from perdure.core.errors import Invalid, describe_unknown
from perdure.core.records import Usage
from perdure.features.catalog.service import TenantConfig
from perdure.integrations.outbound.egress import EgressDenied
from perdure.runtime.actions.action import ActionSpec, ResourceUnavailable
from perdure.runtime.actions.names import WILDCARD, get_server_name, is_among
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.request import ExecutionSpec
from perdure.runtime.skills.reading import READ_SKILL
from perdure.runtime.skills.skill import PinnedSkill
from perdure.runtime.tasks.spec import TASK_STRATEGIES, TaskSpec
from perdure.runtime.workflow_definition import Workflow

LISTING_SECONDS = 5


def check_agent(spec: AgentSpec, tenant_config: TenantConfig) -> None:
    """Raise Invalid for whatever the agent names that the tenant does not have."""
    require_known("actions", "action", spec.actions, tenant_config.actions)
    if spec.output:
        named = [rule for rule in spec.output.validators if isinstance(rule, str)]
        require_known("output.validators", "validator", named, tenant_config.validators)
        _check_validating_actions(spec, tenant_config)
    attached = {f"attachments[{index}]": each for index, each in enumerate(spec.attachments)}
    for number, past in enumerate(spec.history):
        for index, each in enumerate(past.attachments):
            attached[f"history[{number}].attachments[{index}]"] = each
    for location, attachment in attached.items():
        if attachment.is_remote:
            try:
                tenant_config.egress.check(attachment.url or "")
            except EgressDenied as denied:
                raise Invalid(f"{location}: {denied}", code="egress_denied") from None
    aliases = {f"stage_models.{stage}": alias for stage, alias in spec.stage_models.items()}
    alias = spec.model if spec.model is not None else tenant_config.default_model
    if alias is not None:
        aliases["model"] = alias
    if spec.compaction and spec.compaction.model is not None:
        aliases["compaction.model"] = spec.compaction.model
    for location, alias in aliases.items():
        require_known(location, "model", [alias], tenant_config.profiles)
        _check_price(spec, alias, tenant_config)
    if alias := aliases.get("stage_models.executor") or aliases.get("model"):
        _check_options(spec, alias, tenant_config)


def check_task(execution_spec: ExecutionSpec, tenant_config: TenantConfig) -> None:
    """Check a whole request's goal and effort. A stored agent may leave the goal to its callers."""
    if execution_spec.goal:
        require_known("effort", "effort", [execution_spec.effort], tenant_config.efforts)
    elif (
        execution_spec.success_criteria
        or execution_spec.deliverables
        or execution_spec.strategy in TASK_STRATEGIES
    ):
        raise Invalid("goal: criteria, deliverables, loop, flat and taskboard all need one.")


def check_guards(execution_spec: ExecutionSpec, tenant_config: TenantConfig) -> None:
    for point, names in execution_spec.guards or ():
        require_known(f"guards.{point}", "guard", names, tenant_config.guards)


def check_memory(
    execution_spec: ExecutionSpec, tenant_config: TenantConfig, user: str | None
) -> None:
    if execution_spec.memory is None:
        return
    check_memory_extractor(execution_spec, tenant_config)
    scope = execution_spec.memory.scope
    owners = {
        "session": execution_spec.session,
        "user": user,
        "workspace": execution_spec.workspace,
    }
    needed = "workspace" if scope == "shared" else scope
    if owners[needed] is None:
        raise Invalid(f"memory: with the scope {scope!r}, name a {needed}.")
    alias = execution_spec.memory.model or execution_spec.model_for("executor")
    if alias is None:
        raise Invalid(
            "memory.model: name one, since there is no default_model.", code="unknown_model"
        )
    require_known("memory.model", "model", [alias], tenant_config.profiles)
    _check_price(execution_spec, alias, tenant_config)


def check_memory_extractor(execution_spec: ExecutionSpec, tenant_config: TenantConfig) -> None:
    if execution_spec.memory and (name := execution_spec.memory.extractor) is not None:
        require_known("memory.extractor", "extractor", [name], tenant_config.memory_extractors)


def check_skills(
    pins: Sequence[PinnedSkill], actions: Collection[str], tenant_config: TenantConfig
) -> None:
    """Check that the agent has the actions that its skills need.

    A skill is given no action that its agent lacks, except one that runs the model's code.
    """
    if pins and READ_SKILL in actions:
        raise Invalid(f"actions: with skills, the name {READ_SKILL} is taken.")
    can_compute = "compute" in tenant_config.actions or "python" in tenant_config.actions
    for index, pin in enumerate(pins):
        if any(other.name == pin.name for other in pins[:index]):
            raise Invalid(f"skills: {pin.name!r} is named twice.")
        for name in (*pin.card.requires, *(() if can_compute else pin.card.computes)):
            if not is_among(name, actions):
                other_way = "" if name in pin.card.requires else ", or configure compute"
                message = f"skills: {pin.name} needs {name!r}. Add it to actions{other_way}."
                raise Invalid(message, code="missing_capability")


async def check_tools(
    tenant: str, actions: Mapping[str, ActionSpec], tenant_config: TenantConfig
) -> None:
    """Check that the MCP servers have the tools named.

    If a server does not answer in time, the request is accepted, and its worker will check.
    """
    names = [n for n, spec in actions.items() if spec.kind == "mcp" and not n.endswith(WILDCARD)]
    for prefix in dict.fromkeys(map(get_server_name, names)):
        server = tenant_config.actions.servers[prefix]
        wanted = [n for n in names if get_server_name(n) == prefix]
        if not (server.acts_for_user or server.seen_tools.issuperset(wanted)):
            with suppress(ResourceUnavailable, TimeoutError):
                async with asyncio.timeout(LISTING_SECONDS):
                    connection = await tenant_config.pool.get_shared(server, tenant)
                    await connection.refresh_tools()
                require_known("actions", "action", wanted, server.list_specs(connection))


def _check_validating_actions(spec: AgentSpec, tenant_config: TenantConfig) -> None:
    names = spec.validating_actions
    require_known("output.validators", "action", names, tenant_config.actions)
    is_program = isinstance(spec, ExecutionSpec) and (spec.flow or spec.dag or spec.workflow)
    if names and (is_program or (isinstance(spec, TaskSpec) and spec.is_task)):
        raise Invalid(
            "output.validators: an action can judge an agent's answer, but not the result of a "
            "task, a flow, a DAG or a workflow. Use a plugin's validator or a check."
        )
    for name in names:
        if tenant_config.actions[name].spec.effect != "read":
            raise Invalid(f"output.validators: the action {name!r} must have the effect read.")


def _check_options(spec: AgentSpec, alias: str, tenant_config: TenantConfig) -> None:
    for option in spec.options:
        if not tenant_config.profiles[alias].allows(option):
            raise Invalid(f"options.{option}: it is not among the allowed_options of {alias!r}.")


def _check_price(spec: AgentSpec, alias: str, tenant_config: TenantConfig) -> None:
    for model in tenant_config.models(alias) if spec.limits.max_cost_usd else ():
        if model.cost(Usage()) is None:
            message = f"limits.max_cost_usd: the model {model.alias!r} has no known price."
            raise Invalid(message, code="unpriced_model")


def require_known(location: str, what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise Invalid(
                f"{location}: {describe_unknown(what, name, known)}", code=f"unknown_{what}"
            )


def find_workflow(reference: str, tenant_config: TenantConfig) -> Workflow:
    """Return the workflow `name@version`, or the newest of `name`. Raises Invalid."""
    name, has_version, version = reference.partition("@")
    require_known("workflow", "workflow", [name], tenant_config.workflows)
    versions = tenant_config.workflows[name]
    if not has_version:
        return versions[max(versions)]
    for number, workflow in versions.items():
        if str(number) == version:
            return workflow
    listed = ", ".join(map(str, sorted(versions)))
    message = f"workflow: {name} has no version {version!r}. It has {listed}."
    raise Invalid(message, code="unknown_workflow")
