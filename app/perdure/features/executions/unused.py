"""Finding the fields of a request, or of a step's stored agent, that would have no effect."""

from collections.abc import Iterator

from perdure.runtime.request import AgentDefinition, ExecutionRequest, ExecutionSpec

_NEEDS = {
    "effort": "goal",
    "on_busy": "session",
    "max_history_chars": "session",
    "skills_mode": "skills",
    "max_skill_chars": "skills",
}
_OF_ONE_AGENT = (
    "system",
    "info",
    "instruct",
    "examples",
    "history",
    "attachments",
    "retrieve",
    "delegates",
    "handoffs",
)
_OF_AN_EXECUTION = ("on_busy", "max_history_chars", "webhook")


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
    is_written_dag = execution_spec.dag and not execution_spec.dag.plan
    if execution_spec.flow or execution_spec.workflow or is_written_dag:
        for name in _OF_ONE_AGENT:
            if getattr(execution_spec, name):
                yield f"{name}: agent steps do not inherit it. Give it to the steps that need it."


def find_unmatched_in_step(agent: AgentDefinition, execution_spec: ExecutionSpec) -> Iterator[str]:
    """Describe each field that the step's result depends on, and that the execution lacks."""
    for name in ("session", "memory"):
        if getattr(agent, name) not in (None, getattr(execution_spec, name)):
            yield f"its `{name}` is not the execution's, which steps use. Set it in the request."
    for point, names in agent.guards or ():
        for name in names:
            if name not in getattr(execution_spec.guards, point, ()):
                yield f"its {point} guard {name!r} is not the execution's. Add it to `guards`."


def find_unused_in_step(agent: AgentDefinition, execution_spec: ExecutionSpec) -> Iterator[str]:
    """Describe each field of a stored agent that is ignored, though the step's result is right."""
    names = [
        name
        for name in _OF_AN_EXECUTION
        if name in agent.model_fields_set
        and getattr(agent, name) not in (None, getattr(execution_spec, name))
    ]
    if agent.metadata.keys() - execution_spec.metadata.keys():
        names.append("metadata")
    for name, most in agent.limits.written().items():
        allowed = getattr(execution_spec.limits, name)
        if name != "max_turns" and most is not None and (allowed is None or allowed > most):
            names.append(f"limits.{name}")
    for name in names:
        yield f"its `{name}` has no effect in a step, where the execution's applies."
