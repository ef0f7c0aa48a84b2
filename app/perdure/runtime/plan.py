"""An execution's plan: its request with every definition pinned, and how to run it."""

from typing import Literal, Protocol

from pydantic import BaseModel

from perdure.runtime.actions.action import Action, ActionSpec, Granted
from perdure.runtime.agent.loop import Agent, Context, Installation
from perdure.runtime.core import codec
from perdure.runtime.core.records import Outcome
from perdure.runtime.durable.run import Run
from perdure.runtime.models.budget import Budget
from perdure.runtime.request import Work


class Plan(BaseModel):
    """A stored format."""

    version: Literal[1] = 1
    request: Work
    actions: dict[str, ActionSpec]

    def encode(self) -> str:
        return codec.dumps({"version": self.version} | self.model_dump(exclude_unset=True))


class World(Installation, Protocol):
    def action(self, name: str) -> Action | None:
        """The action as it is now; None if it was removed."""


async def execute(plan: Plan, run: Run, world: World) -> Outcome:
    """Run it, or replay it and carry on. Raises a Failure or an Interruption."""
    limits = plan.request.limits
    actions = {name: Granted(spec, world.action(name)) for name, spec in plan.actions.items()}
    context = Context(run, Budget(limits, run.journal.meter), world, actions)
    return await run.drive(_program(plan, context), limits.max_seconds)


async def _program(plan: Plan, context: Context) -> Outcome:
    await context.run.journal.load(["turn/", "attachment/"])
    return await Agent(context, plan.request).run()
