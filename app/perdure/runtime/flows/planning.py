"""Having a model write a DAG, and checking what it wrote before anything runs."""

from collections.abc import Mapping
from dataclasses import dataclass

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid, describe_unknown
from perdure.core.expressions.evaluation import find_names
from perdure.core.models import read_as
from perdure.runtime.actions.action import ActionSpec
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.flows.checks import check_dag
from perdure.runtime.flows.definition import ActionStep, AgentStep, Dag, Step
from perdure.runtime.flows.options import SKILL_FIELDS
from perdure.runtime.flows.planned_output import find_answering_task
from perdure.runtime.flows.templates import find_expression_strings
from perdure.runtime.output.spec import OutputSpec
from perdure.runtime.skills.skill import PinnedSkill

DEFAULT_MAX_TASKS = 20
CHECK = "the plan"
"""The name of the planner's validator. No plugin's can have a space."""
_TASK_KEYS = {"id", "description", "depends_on", "retry", "timeout", "on_error"}
_TASK_KEYS |= {"action", "arguments", "agent"}
_AGENT_KEYS = {"system", "info", "instruct", "examples", "input", "output", "actions"}
_NAMES = {"input", "value", "deps"}

_PROPERTIES = {
    "tasks": {"type": "array", "items": {"type": "object"}},
    "outputs": {"type": "object", "additionalProperties": {"type": "string"}},
}
_FORM = """Each task has an "id" (letters, digits and underscores), may have "depends_on" (a list of
ids), and is an action or a model call:
{"id": "a", "action": NAME, "arguments": {...}}
{"id": "b", "depends_on": ["a"], "agent": {"instruct": "...", "input": "{{ deps.a }}"}}
Within a string, {{ input }} stands for the input, and {{ deps.ID }} or {{ deps.ID.field }} for the
result of a task in this task's "depends_on". Tasks that do not depend on each other run at the same
time. A model call gives text, or fields if it has "output": {"fields": {"name": "str"}}."""
_OUTPUTS = '"outputs" maps each name of the final result to the id of the task that gives it.'
_ANSWER = """"answer" is the id of the model call that writes the final result from the tasks that
it depends on. It is asked for the declared fields, so give it no "output". Leave "outputs" out."""
_AUTO = 'If one direct answer, which may use the actions, would do as well, give {"tasks": []}.'


@dataclass(frozen=True)
class DagPlanner:
    """What a model is asked for one DAG, and what is made of the plan that it writes."""

    dag: Dag
    job: AgentSpec
    """The job as a single agent would get it."""
    actions: Mapping[str, ActionSpec]
    skills: Mapping[str, PinnedSkill]
    tasks_inherit: bool
    """Whether the plan's agents get the job's skills, and one of them its declared output."""

    def build_spec(self) -> AgentSpec:
        """Build the spec of the agent that writes the plan."""
        job = self.job
        tools = (codec.dumps(spec.as_tool(name)) for name, spec in self.actions.items())
        listed = "\n".join(tools) or "none"
        rules = [
            f"Do not do the work yourself. Plan it as a graph of at most {self._max_tasks} tasks.",
            f"{_FORM}\n{_ANSWER if self._inherited_output else _OUTPUTS}",
            f"The actions are:\n{listed}",
        ]
        if job.output and job.output.is_data:
            declared = codec.dumps(job.output.as_schema(for_checking=False))
            rules.append(f"The final result must fit this JSON Schema: {declared}")
        if self.tasks_inherit and job.skills:
            rules.append("Every model call is given the skills too.")
        if self.dag.plan == "auto":
            rules.append(_AUTO)
        instruct = [] if job.instruct is None else [codec.as_text(job.instruct)]
        answer = {"answer": {"type": "string"}} if self._inherited_output else {}
        schema = {"type": "object", "properties": _PROPERTIES | answer, "required": ["tasks"]}
        output = OutputSpec.model_validate({"schema": schema, "validators": [CHECK]})
        changes = {"instruct": "\n\n".join(instruct + rules), "output": output, "actions": []}
        return job.model_copy(update=changes)

    async def find_problem(self, plan: Json) -> str | None:
        """Return what is wrong with a model's plan, or None."""
        if not plan["tasks"]:
            return None if self.dag.plan == "auto" else "tasks: there must be at least one"
        try:
            written = check_dag(self._read(plan))
            for index, (task, given) in enumerate(zip(written.tasks, plan["tasks"], strict=True)):
                if cause := _find_forbidden(task, given, self.actions):
                    return f"tasks[{index}]: {cause}"
            self._find_answering_task(plan)
        except (Invalid, ValueError) as error:
            return str(error)
        return None

    def complete(self, plan: Json) -> Json:
        """Return a checked plan as the machine runs it, with what its tasks inherit."""
        if not self.tasks_inherit:
            return {"dag": plan, "input": self.job.input}
        answer = self._find_answering_task(plan)
        tasks = [self._complete_task(task, task["id"] == answer) for task in plan["tasks"]]
        if answer:
            return {"dag": {"tasks": tasks}, "input": self.job.input, "answer_task": answer}
        return {"dag": _select_graph(plan) | {"tasks": tasks}, "input": self.job.input}

    @property
    def _max_tasks(self) -> int:
        return self.dag.max_tasks or DEFAULT_MAX_TASKS

    @property
    def _inherited_output(self) -> OutputSpec | None:
        output = self.job.output
        return output if self.tasks_inherit and output and output.is_data else None

    def _read(self, plan: Json) -> Dag:
        return read_as(Dag, _select_graph(plan) | {"max_tasks": self._max_tasks})

    def _find_answering_task(self, plan: Json) -> str | None:
        output = self._inherited_output
        return find_answering_task(self._read(plan), plan.get("answer"), output) if output else None

    def _complete_task(self, task: Json, is_answer: bool) -> Json:
        if "agent" not in task:
            return task
        agent = dict(task["agent"])
        if self.job.skills:
            agent |= self.job.model_dump(include=set(SKILL_FIELDS), exclude_unset=True)
            cards = [self.skills[name].card for name in self.job.skills]
            needed = [name for card in cards for name in (*card.requires, *card.computes)]
            granted = [name for name in needed if name in self.actions]
            agent["actions"] = list(dict.fromkeys([*agent.get("actions", ()), *granted]))
        if is_answer and self.job.output:
            agent["output"] = self.job.output.written()
            return task | {"agent": agent, "answer": True}
        return task | {"agent": agent}


def _select_graph(plan: Json) -> dict[str, Json]:
    """Return the keys of a plan that a `Dag` has. A named answer takes the place of `outputs`."""
    left_out = ("answer", "outputs") if plan.get("answer") else ("answer",)
    return {key: value for key, value in plan.items() if key not in left_out}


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
