"""An execution that is a single agent."""

from functools import partial

from perdure.core.backoff import retry_on_outage
from perdure.core.events import StrategyChosen
from perdure.core.records import Outcome
from perdure.runtime.agent.caller_tools import CallerToolsHook
from perdure.runtime.agent.loop import AgentRole
from perdure.runtime.context import ExecutionContext
from perdure.runtime.plan import Plan
from perdure.runtime.programs.program import Program
from perdure.runtime.subagents.hooks import name_of
from perdure.runtime.subagents.runner import AgentRunner


class AgentProgram(Program):
    """The program for any plan that no other matches."""

    @staticmethod
    def matches(plan: Plan) -> bool:
        return True

    async def run(self, context: ExecutionContext) -> Outcome:
        request = self.plan.request
        target = await self._find_current_agent(context) if request.handoffs else None
        runner = AgentRunner(self.plan.agents)
        caller = CallerToolsHook(context, self.plan.caller) if self.plan.caller else None
        if caller:
            await caller.keep_rounds()
        outcome = await runner.run_from(target, context, request, AgentRole(caller=caller))
        outcome.answered_by = outcome.answered_by or context.agent
        return outcome

    async def _find_current_agent(self, context: ExecutionContext) -> str | None:
        """Return the agent that an earlier turn handed the conversation to."""
        session = self.plan.request.session

        async def find() -> str | None:
            name = self.plan.caller and self.plan.caller.agent
            if session and not name:
                read = partial(context.sessions.find_answering_agent, session, context.agent)
                name = await retry_on_outage(read)
            agents = self.plan.agents
            targets = [
                ref for spec in (self.plan.request, *agents.values()) for ref in spec.handoffs
            ]
            return next((ref for ref in targets if name_of(ref) == name != context.agent), None)

        target: str | None = await context.run.step("session/agent", find)
        return target

    def explain_strategy(self) -> StrategyChosen | None:
        request = self.plan.request
        if request.strategy != "auto":
            return None
        offered = ("actions", "skills", "delegates", "handoffs")
        means = " and ".join(name for name in offered if getattr(request, name))
        reason = f"There is no goal, so one agent answers, with {means or 'no actions'}."
        return StrategyChosen(strategy="direct", reason=reason)
