"""A flow's execution as it was created: the request, and every definition that it uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.models import read_as
from perdure.runtime.actions.action import ActionSpec
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.flows.definition import Dag, Flow
from perdure.runtime.flows.index import FlowIndex
from perdure.runtime.flows.machine.fan_out import index_plans
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.machine.reducer import apply_input
from perdure.runtime.flows.options import TASK_FIELDS, AgentCall
from perdure.runtime.flows.snapshot import Snapshot, read_input, read_snapshot
from perdure.runtime.skills.skill import PinnedSkill
from perdure.runtime.subagents.pins import PinnedAgent, specialize
from perdure.runtime.tasks.effort import Effort
from perdure.runtime.tasks.spec import TaskSpec


@dataclass(frozen=True)
class PinnedFlow:
    """The parts of a plan that a flow runs on."""

    request: AgentSpec
    main: Flow | Dag
    flows: Mapping[str, Flow]
    agents: Mapping[str, PinnedAgent]
    actions: Mapping[str, ActionSpec]
    handlers: Mapping[str, ActionSpec]
    skills: Mapping[str, PinnedSkill]
    identity: Mapping[str, Json] = field(default_factory=dict)
    """The values of `user` and `context`, which every expression can read."""
    planned_tasks_inherit: bool = False
    efforts: Mapping[str, Effort] = field(default_factory=dict)

    @cached_property
    def index(self) -> FlowIndex:
        return FlowIndex(self.main, self.flows)

    def load_machine(self, stored: str | None, tail: Sequence[str]) -> Machine:
        """Make the machine as it is after a stored snapshot and the inputs that followed it."""
        snapshot = read_snapshot(codec.loads(stored)) if stored else Snapshot()
        specs = [*self.actions.values(), *self.handlers.values()]
        can_write = bool(self.skills) or any(spec.effect != "read" for spec in specs)
        machine = Machine(self.index, self.request.limits, self.request.input, can_write, snapshot)
        machine.identity = self.identity
        index_plans(machine)
        for input in tail:
            apply_input(machine, read_input(codec.loads(input)))
        return machine

    def build_agent_spec(self, call: AgentCall, rendered: dict[str, Json]) -> PinnedAgent:
        """Return the spec of an agent step, given its rendered templates. Raises Invalid."""
        spec = merge_agent_spec(self.request, self.agents, call, rendered)
        if call.goal is None:
            return spec
        return spec.model_copy(update={"pinned_effort": self.efforts.get(spec.effort, Effort())})


def merge_agent_spec(
    request: AgentSpec,
    stored: Mapping[str, PinnedAgent],
    call: AgentCall,
    rendered: dict[str, Json],
) -> PinnedAgent:
    """Lay an agent step over the stored agent that it names, over the request. Raises Invalid."""
    fields = call.dump_fixed_fields() | rendered
    goal = fields.pop("goal", call.goal)
    spec = specialize(
        request, stored[call.agent] if call.agent else None, read_as(AgentSpec, fields)
    )
    if call.goal is None:
        return spec
    task = call.model_dump(include=set(TASK_FIELDS), exclude_unset=True, exclude_none=True)
    task["goal"] = "" if goal is None else codec.as_text(goal)
    return spec.model_copy(update=read_as(TaskSpec, task).written())
