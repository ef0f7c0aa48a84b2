"""What the engine asks of a kind of execution."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from perdure.core.events import StrategyChosen
from perdure.core.records import Error, Execution, Outcome
from perdure.runtime.actions.policy import Policy
from perdure.runtime.context import ExecutionContext
from perdure.runtime.fork_approvals import ForkOrigin
from perdure.runtime.plan import Plan
from perdure.runtime.recording import cut
from perdure.runtime.recording.cut import Cut
from perdure.runtime.recording.recording import Recording, Seed
from perdure.runtime.recording.replayer import Replayer


class Program(ABC):
    """How one kind of execution runs, forks and replays.

    A subclass needs only `matches` and `run`. The other methods suit any code that is a sequence
    of durable steps.
    """

    computes_result = False
    """Whether its data comes from code or expressions, and so has not passed the output guards."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @staticmethod
    @abstractmethod
    def matches(plan: Plan) -> bool:
        """Tell whether the plan is of this kind."""

    @abstractmethod
    async def run(self, context: ExecutionContext) -> Outcome:
        """Run from the start, or replay the journal and carry on. Raises a Failure."""

    def initialize(self, execution: Execution, seed: Seed) -> None:
        """Set the fields that only this kind shows, on an execution that is about to be stored."""
        return

    def explain_strategy(self) -> StrategyChosen | None:
        """Say what `strategy: auto` picks, where the request alone decides."""
        return None

    def list_policies(self) -> Sequence[Policy]:
        """Return the policies that every call faces, besides the tenant's and its agent's."""
        return ()

    # Forks

    def require_forkable(self) -> None:
        """Raise Conflict if this kind can be neither forked nor retried."""
        return

    def cut_before(self, recording: Recording, step: str) -> Cut:
        """Keep what was committed before that step started. Raises a Refusal."""
        return cut.keep(recording, cut.find_entries_before(recording, step))

    def cut_all(self, recording: Recording) -> Cut:
        """Keep no step, but only the history and the memories. Raises a Refusal."""
        return cut.keep(recording, ())

    def cut_before_failure(self, recording: Recording, error: Error) -> Cut:
        """Keep all that was finished, except what would only fail again. Raises a Refusal."""
        entries = cut.drop_dead_ends(recording.entries)
        names = {entry.name for entry in entries}
        return cut.keep(recording, names - cut.find_last_answer(entries))

    def describe_fork(self, kept: Cut) -> ForkOrigin:
        """Return what a fork has to know of its original."""
        plan = self.plan
        has_tasks = (
            plan.effort
            or plan.efforts
            or plan.workflow
            or any(a.pinned_effort for a in plan.agents.values())
        )
        calls = [entry.value["id"] for entry in kept.kept if entry.is_call and has_tasks]
        return ForkOrigin(approvals=kept.approvals, writes=calls)

    # Replays

    def list_validators(self) -> set[str]:
        """Return the names of the plugins' validators that it may call."""
        outputs = (spec.output for spec in (self.plan.request, *self.plan.agents.values()))
        rules = (rule for output in outputs if output for rule in output.validators)
        return {rule for rule in rules if isinstance(rule, str)}

    async def replay(self, replayer: Replayer) -> None:
        """Run the recording again with today's code, and report where that differs."""
        await replayer.check_outcome(self.run)
        if replayer.is_complete:
            replayer.check_all_used("")
