"""An execution's plan: its request with every definition pinned, and how to run it."""

from collections.abc import Mapping
from typing import Literal, Protocol

from pydantic import BaseModel, Field

from perdure.runtime.actions.action import Action, ActionSpec, Granted
from perdure.runtime.agent.loop import Agent, Context, Installation
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.core import codec
from perdure.runtime.core.records import Outcome
from perdure.runtime.durable.run import Run
from perdure.runtime.flows.definition import Flow
from perdure.runtime.flows.driver import Driver
from perdure.runtime.flows.handlers import Handler
from perdure.runtime.flows.pinned import Pinned
from perdure.runtime.models.budget import Budget
from perdure.runtime.request import Work


class Plan(BaseModel):
    """A stored format. Flows and agents are kept under the references that name them."""

    version: Literal[1] = 1
    request: Work
    actions: dict[str, ActionSpec]
    flows: dict[str, Flow] = Field(default_factory=dict)
    agents: dict[str, AgentSpec] = Field(default_factory=dict)
    handlers: dict[str, ActionSpec] = Field(default_factory=dict)

    def encode(self) -> str:
        return codec.dumps({"version": self.version} | self.model_dump(exclude_unset=True))

    def pinned_flow(self) -> Pinned | None:
        """None if it is a single agent."""
        main = self.request.dag or self.request.flow
        if main is None:
            return None
        main = self.flows[main] if isinstance(main, str) else main
        return Pinned(self.request, main, self.flows, self.agents, self.actions, self.handlers)


class World(Installation, Protocol):
    @property
    def handlers(self) -> Mapping[str, Handler]: ...

    def action(self, name: str) -> Action | None:
        """The action as it is now; None if it was removed."""


async def execute(plan: Plan, run: Run, world: World) -> Outcome:
    """Run it, or replay it and carry on. Raises a Failure or an Interruption."""
    limits = plan.request.limits
    actions = {name: Granted(spec, world.action(name)) for name, spec in plan.actions.items()}
    context = Context(run, Budget(limits, run.journal.meter), world, actions)
    if pinned := plan.pinned_flow():
        return await run.drive(Driver(context, pinned, world.handlers).run(), limits.max_seconds)
    return await run.drive(_answer(plan, context), limits.max_seconds)


async def _answer(plan: Plan, context: Context) -> Outcome:
    await context.run.journal.load(["turn", "attachment"])
    return await Agent(context, plan.request).run()
