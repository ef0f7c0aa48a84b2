"""An execution that is a flow or a DAG."""

from collections.abc import Sequence

from perdure.core.events import StrategyChosen
from perdure.core.records import Error, Execution, Outcome
from perdure.runtime.actions.policy import Policy
from perdure.runtime.context import ExecutionContext
from perdure.runtime.flows import portable
from perdure.runtime.flows.driver import FlowDriver
from perdure.runtime.flows.pinned import PinnedFlow
from perdure.runtime.plan import Plan
from perdure.runtime.programs import flow_cuts
from perdure.runtime.programs.flow_replay import FlowReplay
from perdure.runtime.programs.program import Program
from perdure.runtime.recording.cut import Cut
from perdure.runtime.recording.recording import Recording, Seed
from perdure.runtime.recording.replayer import Replayer


class FlowProgram(Program):
    """The program for a plan with a `flow` or a `dag`."""

    computes_result = True

    @staticmethod
    def matches(plan: Plan) -> bool:
        return plan.request.flow is not None or plan.request.dag is not None

    @property
    def _pinned(self) -> PinnedFlow:
        return self.plan.pinned_flow()

    async def run(self, context: ExecutionContext) -> Outcome:
        return await FlowDriver(context, self._pinned).run()

    def initialize(self, execution: Execution, seed: Seed) -> None:
        execution.lifecycle = "sealed" if seed.is_sealed else "open"

    def explain_strategy(self) -> StrategyChosen | None:
        request = self.plan.request
        if request.strategy == "auto" and request.dag and request.dag.plan != "auto":
            return StrategyChosen(strategy="dag", reason="The request has a DAG.")
        return None

    def list_policies(self) -> Sequence[Policy]:
        return self.plan.request.policy

    def cut_before(self, recording: Recording, step: str) -> Cut:
        return flow_cuts.cut_before(recording, step)

    def cut_all(self, recording: Recording) -> Cut:
        return flow_cuts.cut_all(recording)

    def cut_before_failure(self, recording: Recording, error: Error) -> Cut:
        return flow_cuts.cut_before_failure(recording)

    def list_validators(self) -> set[str]:
        return {name for kind, name in portable.list_needs(self._pinned) if kind == "validator"}

    async def replay(self, replayer: Replayer) -> None:
        has_closed = await FlowReplay(replayer, self._pinned).follow_inputs()
        if has_closed:
            await replayer.check_outcome(self.run)
