"""Having a model write a DAG, and checking what it wrote before anything runs."""

from collections.abc import Mapping

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid, describe_unknown
from perdure.core.expressions.evaluation import find_names
from perdure.core.models import read_as
from perdure.runtime.actions.action import ActionSpec
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.flows.checks import check_dag
from perdure.runtime.flows.definition import ActionStep, AgentStep, Dag, Step
from perdure.runtime.flows.templates import find_expression_strings
from perdure.runtime.output.spec import OutputSpec

DEFAULT_MAX_TASKS = 20
CHECK = "the plan"
"""The name of the planner's validator. No plugin's can have a space."""
_TASK_KEYS = {"id", "description", "depends_on", "retry", "timeout", "on_error"}
_TASK_KEYS |= {"action", "arguments", "agent"}
_AGENT_KEYS = {"system", "info", "instruct", "examples", "input", "output", "actions"}
_NAMES = {"input", "value", "deps"}

_SCHEMA = {
    "type": "object",
    "properties": {
        "tasks": {"type": "array", "items": {"type": "object"}},
        "outputs": {"type": "object", "additionalProperties": {"type": "string"}},
    },
    "required": ["tasks"],
}
_FORM = """Each task has an "id" (letters, digits and underscores), may have "depends_on" (a list of
ids), and is an action or a model call:
{"id": "a", "action": NAME, "arguments": {...}}
{"id": "b", "depends_on": ["a"], "agent": {"instruct": "...", "input": "{{ deps.a }}"}}
Within a string, {{ input }} stands for the input, and {{ deps.ID }} or {{ deps.ID.field }} for the
result of a task in this task's "depends_on". Tasks that do not depend on each other run at the same
time. A model call gives text, or fields if it has "output": {"fields": {"name": "str"}}.
"outputs" maps each name of the final result to the id of the task that gives it."""
_AUTO = 'If one direct answer, which may use the actions, would do as well, give {"tasks": []}.'


def build_planner_spec(
    dag: Dag, job_spec: AgentSpec, actions: Mapping[str, ActionSpec]
) -> AgentSpec:
    """Build the planner's spec from the job as a single agent would get it."""
    listed = "\n".join(codec.dumps(spec.as_tool(name)) for name, spec in actions.items()) or "none"
    max_tasks = dag.max_tasks or DEFAULT_MAX_TASKS
    job = f"Do not do the work yourself. Plan it as a graph of at most {max_tasks} tasks."
    rules = [job, _FORM, f"The actions are:\n{listed}"]
    if job_spec.output and job_spec.output.is_data:
        schema = codec.dumps(job_spec.output.as_schema(for_checking=False))
        rules.append(f"The final result must fit this JSON Schema: {schema}")
    if dag.plan == "auto":
        rules.append(_AUTO)
    instruct = [] if job_spec.instruct is None else [codec.as_text(job_spec.instruct)]
    output = OutputSpec.model_validate({"schema": _SCHEMA, "validators": [CHECK]})
    changes = {"instruct": "\n\n".join(instruct + rules), "output": output, "actions": []}
    return job_spec.model_copy(update=changes)


def find_plan_problem(plan: Json, dag: Dag, actions: Mapping[str, ActionSpec]) -> str | None:
    """Return what is wrong with a model's plan, or None."""
    if not plan["tasks"]:
        return None if dag.plan == "auto" else "tasks: there must be at least one"
    try:
        written = read_as(Dag, plan | {"max_tasks": dag.max_tasks or DEFAULT_MAX_TASKS})
        check_dag(written)
        for index, (task, given) in enumerate(zip(written.tasks, plan["tasks"], strict=True)):
            if cause := _find_forbidden(task, given, actions):
                return f"tasks[{index}]: {cause}"
    except (Invalid, ValueError) as error:
        return str(error)
    return None


def _find_forbidden(task: Step, given: Json, actions: Mapping[str, ActionSpec]) -> str | None:
    """Return what a planned task does that it may not, or None.

    A plan is a model's text, so it gets no more than a model's own action calls would.
    """
    if not isinstance(task, ActionStep | AgentStep) or given.keys() - _TASK_KEYS:
        return f"a task may have only these keys: {', '.join(sorted(_TASK_KEYS))}"
    if isinstance(task.on_error, list):
        return 'on_error can only be "skip"'
    if isinstance(task, AgentStep):
        if task.agent.model_fields_set - _AGENT_KEYS:
            return f"an agent is a mapping with only these keys: {', '.join(sorted(_AGENT_KEYS))}"
        if task.agent.output and task.agent.output.validators:
            return "an output cannot have validators"
    for name in task.agent.actions if isinstance(task, AgentStep) else [task.action]:
        if name not in actions:
            return describe_unknown("action", name, actions)
    for _, text in find_expression_strings(task.templates()):
        if undefined := find_names(text) - _NAMES:
            return f"{min(undefined)!r} is undefined; use input or deps"
    return None
