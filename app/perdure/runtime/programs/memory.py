"""The execution that follows a finished turn, to extract facts from it."""

from perdure.core.errors import Conflict
from perdure.core.records import Outcome
from perdure.runtime.agent.memory import remember
from perdure.runtime.context import ExecutionContext
from perdure.runtime.plan import Plan
from perdure.runtime.programs.agent import AgentProgram
from perdure.runtime.recording.replayer import Replayer


class MemoryProgram(AgentProgram):
    """The program for a plan that `remembers` a turn."""

    @staticmethod
    def matches(plan: Plan) -> bool:
        return plan.remembers is not None

    async def run(self, context: ExecutionContext) -> Outcome:
        assert self.plan.remembers
        return await remember(context, self.plan.request, self.plan.remembers)

    def require_forkable(self) -> None:
        raise Conflict("An extraction of memories cannot be forked.", code="not_forkable")

    async def replay(self, replayer: Replayer) -> None:
        if replayer.execution.error:  # a refused write to its memory is not in the journal
            replayer.is_complete = False
        await super().replay(replayer)
