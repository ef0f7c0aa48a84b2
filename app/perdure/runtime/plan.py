"""An execution's plan: its request with every definition pinned, and how to run it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field

from perdure.runtime import plan_defaults, stored
from perdure.runtime.actions.action import Action, ActionSpec, Granted
from perdure.runtime.actions.artifacts import READ_ARTIFACT, READER
from perdure.runtime.actions.desk import Desk, Home
from perdure.runtime.actions.discovery import discovered
from perdure.runtime.actions.policy import Hook, Policy
from perdure.runtime.agent import history
from perdure.runtime.agent.backdrop import Backdrop, Surroundings, inherited, recalled
from perdure.runtime.agent.loop import Agent, Context, Installation
from perdure.runtime.agent.memory import Exchange, remember
from perdure.runtime.agent.session import load_turns, load_turns_with_summary
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.records import Outcome
from perdure.runtime.core.trace import Trace
from perdure.runtime.durable.run import Run
from perdure.runtime.flows.definition import Flow
from perdure.runtime.flows.driver import Driver
from perdure.runtime.flows.handlers import Handler
from perdure.runtime.flows.pinned import Pinned
from perdure.runtime.forked import Forked, renew_approvals
from perdure.runtime.models.budget import Budget
from perdure.runtime.request import Work
from perdure.runtime.skills.skill import Library, Pin, Skills
from perdure.runtime.tasks.effort import Effort
from perdure.runtime.tasks.task import pursue


class Plan(BaseModel):
    """A stored format. Flows, agents and skills are kept under the references that name them."""

    model_config = ConfigDict(extra="forbid")  # or a newer release's field would be ignored

    version: Literal[1] = 1
    request: Work
    actions: dict[str, ActionSpec]
    flows: dict[str, Flow] = Field(default_factory=dict)
    agents: dict[str, AgentSpec] = Field(default_factory=dict)
    handlers: dict[str, ActionSpec] = Field(default_factory=dict)
    skills: dict[str, Pin] = Field(default_factory=dict)
    effort: Effort | None = None
    remembers: Exchange | None = None
    """If set, all it does is extract facts from this."""
    traceparent: str | None = None
    fork: Forked | None = None

    def encode(self) -> str:
        return codec.dumps({"version": self.version} | self.model_dump(exclude_unset=True))

    @staticmethod
    def decode(encoded: str) -> "Plan":
        """Read a plan that was checked when it was stored, by this release or another.

        Raises ValueError if it has a key, a kind or a version that this release does not know.
        """
        return _build_reader()(codec.loads(encoded))

    def pinned_flow(self) -> Pinned | None:
        """None if it is a single agent."""
        main = self.request.dag or self.request.flow
        if main is None:
            return None
        main = self.flows[main] if isinstance(main, str) else main
        return Pinned(
            self.request, main, self.flows, self.agents, self.actions, self.handlers, self.skills
        )


@cache
def _build_reader() -> Callable[[Json], Plan]:
    return stored.build_reader(Plan, plan_defaults.VERSION_1)


class World(Installation, Protocol):
    @property
    def handlers(self) -> Mapping[str, Handler]: ...

    @property
    def policy(self) -> Policy:
        """The tenant's."""

    @property
    def hooks(self) -> Sequence[Hook]: ...

    def action(self, name: str) -> Action | None:
        """The action as it is now; None if it was removed."""

    async def tools(self, server: str, desk: Desk) -> Mapping[str, ActionSpec]:
        """Raises ResourceUnavailable."""


async def execute(
    plan: Plan, run: Run, world: World, library: Library, around: Surroundings, trace: Trace | None
) -> Outcome:
    """Run it, or replay it and carry on. Raises a Failure or an Interruption."""

    async def program() -> Outcome:
        context = await context_for(plan, run, world, library, around, trace)
        if plan.fork:
            await renew_approvals(run, plan.fork)
        return await perform(plan, context, world, around)

    return await run.drive(program(), plan.request.limits.max_seconds)


async def context_for(
    plan: Plan, run: Run, world: World, library: Library, around: Surroundings, trace: Trace | None
) -> Context:
    work, home = plan.request, Home(run, around.tenant, around.agent, around.workspace, trace)
    budget, skills = Budget(work.limits, run.journal.meter), Skills(plan.skills, library)
    context = Context(home, budget, world, await _granted(plan, home, world), skills)
    if plan.fork:
        return replace(context, backdrop=await inherited(run))
    if work.session or work.memory:
        return replace(context, backdrop=await _backdrop(work, context, around))
    return context


async def perform(plan: Plan, context: Context, world: World, around: Surroundings) -> Outcome:
    work, journal = plan.request, context.run.journal
    if plan.remembers:
        await journal.load(["known", "turn", "stored"])
        return await remember(context, around, work, plan.remembers)
    if plan.effort:
        return await pursue(context, work, plan.effort, plan.fork.writes if plan.fork else ())
    if pinned := plan.pinned_flow():
        return await Driver(context, pinned, world.handlers).run()
    await journal.load(["turn", "attachment", "retrieval", "skills"])
    return await Agent(context, work).run()


async def _granted(plan: Plan, home: Home, world: World) -> dict[str, Granted]:
    work, specs = plan.request, {READER: READ_ARTIFACT.spec} | plan.actions
    if any(spec.kind == "mcp" for spec in specs.values()):
        specs = await discovered(home, specs, world.tools)
    # A single agent brings the request's policies itself, as a flow's agents bring their own.
    policies = [world.policy, *(work.policy if work.flow or work.dag else ())]
    return {
        name: Granted(name, spec, world.action(name), list(filter(None, policies)), world.hooks)
        for name, spec in specs.items()
    }


async def _backdrop(work: Work, context: Context, around: Surroundings) -> Backdrop:
    run, chars = context.run, work.max_history_chars
    await run.journal.load(["session", "memory"])
    turns, facts = [], []
    if work.session and work.compaction and work.compaction.summarize:
        turns = await load_turns_with_summary(context, around, work, work.session, chars)
    elif work.session:
        is_chosen = "max_history_chars" in work.model_fields_set
        turns = await load_turns(run, around, work.session, chars, tell_model=not is_chosen)
    if work.memory:
        stores = [around.memory_of(work.session)] if work.session else []
        stores += [around.workspace] if work.workspace else []
        facts = await recalled(run, stores, history.question_of(work), work.memory)
    return Backdrop(turns, facts, in_session=work.session is not None)
