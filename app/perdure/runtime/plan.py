"""An execution's plan: its request with every definition pinned."""

from collections.abc import Callable
from functools import cache
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.users import UserId, make_session_key
from perdure.runtime import plan_defaults, stored
from perdure.runtime.actions.action import ActionSpec
from perdure.runtime.agent.caller_tools import CallerTurn
from perdure.runtime.agent.memory import RememberedTurn
from perdure.runtime.flows.definition import Flow
from perdure.runtime.flows.pinned import PinnedFlow
from perdure.runtime.fork_approvals import ForkOrigin
from perdure.runtime.request import ExecutionSpec
from perdure.runtime.skills.skill import PinnedSkill
from perdure.runtime.subagents.pins import PinnedAgent
from perdure.runtime.tasks.effort import Effort


class PinnedWorkflow(BaseModel):
    """All that a plan can pin of a workflow, which is code."""

    name: str
    version: int


class Plan(BaseModel):
    """A request, and the definitions that it refers to.

    A stored format. Flows, agents and skills are kept under the references that name them.
    """

    model_config = ConfigDict(extra="forbid")  # or a newer release's field would be ignored

    version: Literal[1] = 1
    request: ExecutionSpec
    actions: dict[str, ActionSpec]
    flows: dict[str, Flow] = Field(default_factory=dict)
    agents: dict[str, PinnedAgent] = Field(default_factory=dict)
    handlers: dict[str, ActionSpec] = Field(default_factory=dict)
    skills: dict[str, PinnedSkill] = Field(default_factory=dict)
    workflow: PinnedWorkflow | None = None
    effort: Effort | None = None
    efforts: dict[str, Effort] = Field(default_factory=dict)
    """By name, those of a flow's steps that have a goal."""
    remembers: RememberedTurn | None = None
    """If set, all that the execution does is extract facts from this turn."""
    traceparent: str | None = None
    fork: ForkOrigin | None = None
    user: UserId | None = None
    context: dict[str, Json] = Field(default_factory=dict)
    secret_names: list[str] = Field(default_factory=list)
    """Their values are stored apart, since a plan is exported."""
    replaces: str | None = None
    caller: CallerTurn | None = None
    planned_tasks_inherit: bool = False
    """Whether the tasks that a model writes for its DAG get the request's skills and output.

    A plan that was stored without this resumes and replays without it.
    """

    @property
    def session_key(self) -> str | None:
        """The key under which its session is stored."""
        return self.request.session and make_session_key(self.user, self.request.session)

    def encode(self) -> str:
        return codec.dumps({"version": self.version} | self.model_dump(exclude_unset=True))

    @staticmethod
    def decode(encoded: str) -> "Plan":
        """Read a plan that was checked when it was stored, by this release or another.

        Raises ValueError if it has a key, a kind or a version that this release does not know.
        """
        return _build_reader()(codec.loads(encoded))

    def pinned_flow(self) -> PinnedFlow:
        """Return the flow or DAG that it runs. Raises ValueError if it has none."""
        main = self.request.dag or self.request.flow
        if main is None:
            raise ValueError("plan: it is not a flow's.")
        main = self.flows[main] if isinstance(main, str) else main
        return PinnedFlow(
            self.request,
            main,
            self.flows,
            self.agents,
            self.actions,
            self.handlers,
            self.skills,
            {"user": self.user, "context": self.context},
            self.planned_tasks_inherit,
            self.efforts,
        )


@cache
def _build_reader() -> Callable[[Json], Plan]:
    return stored.build_reader(Plan, plan_defaults.VERSION_1)
