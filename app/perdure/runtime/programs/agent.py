"""An execution that is a single agent."""

from perdure.core.events import StrategyChosen
from perdure.core.records import Outcome
from perdure.runtime.agent.loop import Agent
from perdure.runtime.context import ExecutionContext
from perdure.runtime.plan import Plan
from perdure.runtime.programs.program import Program


class AgentProgram(Program):
    """The program for any plan that no other matches."""

    @staticmethod
    def matches(plan: Plan) -> bool:
        return True

    async def run(self, context: ExecutionContext) -> Outcome:
        return await Agent(context, self.plan.request).run()

    def explain_strategy(self) -> StrategyChosen | None:
        request = self.plan.request
        if request.strategy != "auto":
            return None
        means = " and ".join(name for name in ("actions", "skills") if getattr(request, name))
        reason = f"There is no goal, so one agent answers, with {means or 'no actions'}."
        return StrategyChosen(strategy="direct", reason=reason)
