"""Finding the fields of a request, or of a step's stored agent, that would have no effect."""

from collections.abc import Iterator

from perdure.features.catalog.service import TenantConfig
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.flows.options import AgentCall
from perdure.runtime.request import AgentDefinition, ExecutionRequest, ExecutionSpec

_NEEDS = {
    "effort": "goal",
    "on_busy": "session",
    "max_history_chars": "session",
    "skills_mode": "skills",
    "max_skill_chars": "skills",
}
_OF_ONE_AGENT = ("system", "info", "instruct", "examples", "history", "attachments", "retrieve")
_OF_A_TASK = ("goal", "success_criteria", "deliverables")
_OF_AN_EXECUTION = ("effort", "on_busy", "max_history_chars", "webhook")
_WITHOUT_FILES = ("http", "client", "mcp", "question")


def find_unused_in_request(
    request: ExecutionRequest, execution_spec: ExecutionSpec
) -> Iterator[str]:
    """Describe each field that is ignored.

    `execution_spec` is the request on top of its stored agent.
    """
    given = request.model_fields_set | (execution_spec.model_fields_set & {"effort"})
    for name, needed in _NEEDS.items():
        if name in given and not getattr(execution_spec, needed):
            yield f"{name}: it has no effect without `{needed}`."
    if execution_spec.flow or (execution_spec.dag and not execution_spec.dag.plan):
        for name in _OF_ONE_AGENT:
            if getattr(execution_spec, name):
                yield f"{name}: agent steps do not inherit it. Give it to the steps that need it."


def find_unsupported_in_step(agent: AgentDefinition) -> Iterator[str]:
    """Describe each field of a stored agent that no step can honour."""
    names = [name for name in _OF_A_TASK if getattr(agent, name)]
    if agent.strategy in ("flat", "taskboard"):
        names.append("strategy")
    for name in names:
        yield f"its `{name}` makes it a task, which a step cannot run. Start it as an execution."


def find_unmatched_in_step(
    agent: AgentDefinition, execution_spec: ExecutionSpec, uses_workspace: bool
) -> Iterator[str]:
    """Describe each field that the step's result depends on, and that the execution lacks."""
    needed = ["session", "memory"]
    if uses_workspace:
        needed.append("workspace")
    for name in needed:
        if getattr(agent, name) not in (None, getattr(execution_spec, name)):
            yield f"its `{name}` is not the execution's, which steps use. Set it in the request."


def find_unused_in_step(
    agent: AgentDefinition, execution_spec: ExecutionSpec, uses_workspace: bool
) -> Iterator[str]:
    """Describe each field of a stored agent that is ignored, though the step's result is right."""
    names = [
        name
        for name in _OF_AN_EXECUTION
        if name in agent.model_fields_set
        and getattr(agent, name) not in (None, getattr(execution_spec, name))
    ]
    if agent.workspace not in (None, execution_spec.workspace) and not uses_workspace:
        names.append("workspace")
    if agent.metadata.keys() - execution_spec.metadata.keys():
        names.append("metadata")
    for name, most in agent.limits.written().items():
        allowed = getattr(execution_spec.limits, name)
        if name != "max_turns" and most is not None and (allowed is None or allowed > most):
            names.append(f"limits.{name}")
    for name in names:
        yield f"its `{name}` has no effect in a step, where the execution's applies."


def may_use_workspace(call: AgentCall, step: AgentSpec, tenant_config: TenantConfig) -> bool:
    """Return whether the step's result may depend on which workspace it has."""
    reads_files = (
        call.retrieve or call.attachments or any(attachment.path for attachment in step.attachments)
    )
    may_act_there = any(
        tenant_config.actions[name].spec.kind not in _WITHOUT_FILES for name in step.actions
    )
    return bool(step.retrieve or step.skills or reads_files or may_act_there)
