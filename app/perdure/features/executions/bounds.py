"""What a key with bounds may ask for. Each check raises Forbidden."""

from collections.abc import Collection, Mapping

from perdure.core.errors import Forbidden
from perdure.features.access.caller import Bounds
from perdure.runtime.actions.names import is_among
from perdure.runtime.agent.narrowing import narrow_limits
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.flows.options import AgentCall
from perdure.runtime.models.budget import Limits
from perdure.runtime.plan import Plan
from perdure.runtime.request import AgentDefinition, ExecutionRequest, ExecutionSpec

ALWAYS_SETTABLE = frozenset(
    {
        "input",
        "info",
        "attachments",
        "metadata",
        "session",
        "workspace",
        "start_at",
        "start_in",
        "user",
        "context",
        "secrets",
        "replaces",
        "actions",
        "skills",
        "delegates",
        "handoffs",
        "limits",
    }
)
"""The last five can only narrow."""
USER_SETTABLE = frozenset({"agent", "input", "attachments", "session", "on_busy", "replaces"})
_BROUGHT_BY_PROTOCOLS = frozenset({"history", "metadata", "info"})


def require_listed(bounds: Bounds, request: ExecutionRequest) -> None:
    """Refuse an agent, a flow or a workflow that the key does not list."""
    if not bounds.limits_starts:
        return
    if request.agent is not None:
        is_listed = request.agent.partition("@")[0] in (bounds.agents or ())
    elif request.workflow is not None:
        is_listed = request.workflow.partition("@")[0] in (bounds.workflows or ())
    else:
        is_listed = isinstance(request.flow, str) and request.flow.partition("@")[0] in (
            bounds.flows or ()
        )
    if not is_listed:
        names = [*(bounds.agents or ()), *(bounds.flows or ()), *(bounds.workflows or ())]
        raise _out_of_bounds(f"This key may start only these: {', '.join(names) or 'none'}.")


def require_user_settable(fields: Collection[str]) -> None:
    """Refuse a field that a user's token may not set."""
    if refused := sorted(set(fields) - USER_SETTABLE):
        raise _out_of_bounds(f"A user's token may not set {refused[0]!r}.")


def require_within_token(request: ExecutionRequest, agent: AgentDefinition) -> None:
    """Refuse a user's request that could change the agent.

    The chat protocols send a conversation whole, a page's state as `info`, and whatever the
    agent marks as overridable.
    """
    require_user_settable(request.model_fields_set - _BROUGHT_BY_PROTOCOLS - set(agent.overridable))
    _require_own_validators(request, agent)
    if "@" in (request.agent or ""):
        raise _out_of_bounds("A user's token names an agent with no revision or label.")
    if any(past.role == "system" for past in request.history):
        raise _out_of_bounds("A user's token may not send a system message.")


def require_own_session_and_workspace(
    bounds: Bounds, request: ExecutionRequest, execution_spec: ExecutionSpec
) -> None:
    """Refuse a session or a workspace outside the key's prefixes.

    An agent may bring any of its own, as long as the key cannot choose what is read there.
    """
    bounds.require("sessions", request.session)
    bounds.require("workspaces", request.workspace)
    chooses_files = any(attachment.path for attachment in request.attachments)
    sets_task = request.goal or request.success_criteria or request.deliverables
    if chooses_files or sets_task or request.retrieve or request.flow or request.dag:
        bounds.require("workspaces", execution_spec.workspace)


def require_settable(fields: Collection[str], overridable: Collection[str]) -> None:
    """Refuse a field that is neither always settable nor marked overridable."""
    if refused := sorted(set(fields) - ALWAYS_SETTABLE - set(overridable)):
        raise _out_of_bounds(
            f"This key may not set {refused[0]!r}, which is not marked overridable."
        )


def require_within_workflow(bounds: Bounds, request: ExecutionRequest) -> None:
    """Refuse a request that sets more than it may, or swaps in a workflow that is not listed."""
    if request.agent is None:
        require_settable(request.model_fields_set - {"workflow"}, ())
        narrow_limits(Limits(), request.limits)
    elif request.workflow and request.workflow.partition("@")[0] not in (bounds.workflows or ()):
        raise _out_of_bounds(f"This key may not start the workflow {request.workflow!r}.")


def require_within_agent(override: AgentSpec | AgentCall, agent: AgentDefinition) -> None:
    """Refuse a request or a step that changes more of a stored agent than it may."""
    require_settable(override.model_fields_set - {"agent"}, agent.overridable)
    _require_own_validators(override, agent)
    is_fixed = agent.skills_mode == "required" and "skills" not in agent.overridable
    if is_fixed and "skills" in override.model_fields_set:
        for name in agent.skills:
            if name not in override.skills:
                raise _out_of_bounds(f"This key may not drop the required skill {name!r}.")


def require_own_flow_within(
    bounds: Bounds,
    agent: AgentDefinition,
    plan: Plan,
    calls: Collection[AgentCall],
    stored: Mapping[str, AgentDefinition],
) -> None:
    """Refuse a flow, sent in place of the agent's, that does more than the key may."""
    for kind, used, listed in (
        ("handler", plan.handlers, None),
        ("agent", stored, bounds.agents),
        ("flow", plan.flows, bounds.flows),
    ):
        for reference in used:
            if reference.partition("@")[0] not in (listed or ()):
                raise _out_of_bounds(
                    f"This key may not use the {kind} {reference!r} in a flow of its own."
                )
    for call in calls:
        if call.agent:
            require_within_agent(call, stored[call.agent])
            if call.attachments or call.goal:  # either would read that agent's own workspace
                bounds.require("workspaces", stored[call.agent].workspace)
        else:
            _require_plain_step_within(call, plan.request, agent.overridable)


def _require_plain_step_within(
    call: AgentCall, execution_spec: ExecutionSpec, overridable: list[str]
) -> None:
    """Refuse a step that picks its own model, options or skills. It may write its own prompt."""
    differs = {
        "model": call.model not in (None, execution_spec.model_for("executor")),
        "options": execution_spec.options | call.options != execution_spec.options,
        "compaction": call.compaction not in (None, execution_spec.compaction),
        "goal": call.goal is not None,  # which brings the workspace's actions
    }
    require_settable([name for name in differs if differs[name]], overridable)
    most_turns = execution_spec.limits.max_turns
    if call.limits and call.limits.max_turns > most_turns and "limits" not in overridable:
        raise _out_of_bounds(f"This key may not raise max_turns above {most_turns}.")
    for name in call.skills:
        if name not in execution_spec.skills:
            raise _out_of_bounds(f"This key may not use the skill {name!r}.")


def _require_own_validators(override: AgentSpec | AgentCall, agent: AgentDefinition) -> None:
    """Refuse an overridden `output` that would call an action which the agent lacks."""
    for name in override.output.validating_actions if override.output else ():
        if not is_among(name, [*agent.actions, *agent.validating_actions]):
            raise _out_of_bounds(f"The agent does not have the action {name!r} to validate with.")


def _out_of_bounds(message: str) -> Forbidden:
    return Forbidden(message, code="out_of_bounds")
