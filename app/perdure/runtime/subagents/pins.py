"""Stored agents as an execution pins them, and what each inherits from where it is used."""

from collections.abc import Callable
from functools import cache

from pydantic import BaseModel, ConfigDict, Field

from perdure.core.codec import Json
from perdure.core.models import read_as
from perdure.core.records import Outcome
from perdure.runtime import plan_defaults, stored
from perdure.runtime.actions.action import ActionSpec
from perdure.runtime.agent import narrowing
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.skills.skill import PinnedSkill
from perdure.runtime.tasks.effort import Effort
from perdure.runtime.tasks.spec import TaskSpec


class PinnedAgent(TaskSpec):
    """A stored agent as another agent, a flow or a workflow uses it. A stored format."""

    description: str = ""
    pinned_effort: Effort | None = None
    """Set if it is a task."""

    def get_value(self, outcome: Outcome) -> Json:
        """Return what its caller gets: its data if it declares any, and otherwise its text."""
        return outcome.data if self.output and self.output.is_data else outcome.text


class Pins(BaseModel):
    """All the definitions that one of a workflow's steps needs. A stored format."""

    model_config = ConfigDict(extra="forbid")

    actions: dict[str, ActionSpec] = Field(default_factory=dict)
    agents: dict[str, PinnedAgent] = Field(default_factory=dict)
    skills: dict[str, PinnedSkill] = Field(default_factory=dict)

    @staticmethod
    def decode(value: Json) -> "Pins":
        return _build_reader()(value)


def specialize(parent: AgentSpec, agent: PinnedAgent | None, asked: AgentSpec) -> PinnedAgent:
    """Put what a step asks over the stored agent that it names, over its parent. Raises Invalid."""
    if agent is None:
        spec = PinnedAgent.model_construct(asked.model_fields_set, **vars(asked))
    else:
        combined = read_as(AgentSpec, narrowing.combine(agent, asked))
        spec = agent.model_copy(update={n: getattr(combined, n) for n in combined.model_fields_set})
    inherited: dict[str, Json] = {}
    if spec.model_for("executor") is None:
        inherited["model"] = parent.model_for("executor")
        inherited["options"] = parent.options | spec.options
    elif spec.model is None:  # for a task's other stages
        inherited["model"] = parent.model
    if spec.compaction is None and parent.compaction:
        inherited["compaction"] = parent.compaction
    turns = [s.limits.max_turns for s in (parent, spec) if "max_turns" in s.limits.model_fields_set]
    if turns:
        inherited["limits"] = spec.limits.model_copy(update={"max_turns": min(turns)})
    return spec.model_copy(update=inherited)


@cache
def _build_reader() -> Callable[[Json], Pins]:
    return stored.build_reader(Pins, plan_defaults.VERSION_1)
