"""An execution with a goal, whose work is planned and verified."""

from functools import partial

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Failure
from perdure.core.records import Error, Execution, Outcome
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable.journal import is_under
from perdure.runtime.plan import Plan
from perdure.runtime.programs.program import Program
from perdure.runtime.recording import cut
from perdure.runtime.recording.cut import Cut
from perdure.runtime.recording.recording import Recording, Seed
from perdure.runtime.recording.replayer import Replayer
from perdure.runtime.subagents.runner import AgentRunner
from perdure.runtime.tasks.board import Board, BoardPatch
from perdure.runtime.tasks.state import TaskScope, TaskState
from perdure.runtime.tasks.task import advance, attempt_card, run_task


class TaskProgram(Program):
    """The program for a plan with an `effort`."""

    @staticmethod
    def matches(plan: Plan) -> bool:
        return plan.effort is not None

    async def run(self, context: ExecutionContext) -> Outcome:
        plan = self.plan
        assert plan.effort
        return await run_task(context, plan.request, plan.effort, self._make_scope(context))

    def initialize(self, execution: Execution, seed: Seed) -> None:
        patches = [entry.value for entry in seed.entries if is_under(entry.name, "board")]
        execution.task = Board.of(self.plan.request, patches).summarize()

    def cut_before_failure(self, recording: Recording, error: Error) -> Cut:
        """Keep the finished work. One that was not accepted goes through its last round again."""
        entries = cut.drop_dead_ends(recording.entries)
        patches = {at: e.value for at, e in enumerate(entries) if is_under(e.name, "board")}
        end = len(entries)
        if error.code == "task_not_accepted":
            end = 1 + max(at for at, patch in patches.items() if patch.get("phase") == "planning")
        elif patches and patches[max(patches)].get("obstacles", [])[:1] == [error.message]:
            end = max(patches)
        return cut.keep(recording, {entry.name for entry in entries[:end]} - {"readback/last"})

    async def replay(self, replayer: Replayer) -> None:
        """Lead the task through its patches as they came, since cards end in no fixed order."""
        board = Board.of(self.plan.request)
        while encoded := replayer.journal.held.get(f"board/{board.revision + 1}"):
            recorded = codec.loads(encoded)
            patch = BoardPatch.model_validate(recorded)
            if patch.phase or any(card.status != "running" for card in patch.cards):
                await self._check_patch(replayer, board, recorded)
            board.apply(patch)
        await super().replay(replayer)

    def _make_scope(self, context: ExecutionContext) -> TaskScope:
        runner = AgentRunner(self.plan.agents)
        return TaskScope(
            make_worker_hooks=partial(runner.make_delegate_hooks, context, self.plan.request)
        )

    async def _check_patch(self, replayer: Replayer, board: Board, recorded: Json) -> None:
        name = f"board/{board.revision + 1}"
        redo = partial(self._redo, board, BoardPatch.model_validate(recorded))
        ended = await replayer.run(redo, must_finish=True)
        if isinstance(ended, Failure):
            replayer.compare(name, "board", recorded, {"error": ended.code})
        replayed = dict(replayer.journal.written).get(name)
        if replayed is not None:
            replayer.compare(name, "board", *_keep_differing(recorded, replayed))

    async def _redo(self, board: Board, patch: BoardPatch, context: ExecutionContext) -> None:
        """Do what led to the patch, from the board as it was."""
        assert self.plan.effort
        task = TaskState(
            context,
            self.plan.request,
            self.plan.effort,
            board.model_copy(deep=True),
            self._make_scope(context),
        )
        if patch.phase:
            await advance(task)
        else:
            await attempt_card(task, board.cards[patch.cards[0].id])


def _keep_differing(recorded: Json, replayed: Json) -> list[Json]:
    """Reduce two patches to where they differ. Fingerprints only hash what is compared anyway."""
    names = [
        name
        for name in recorded | replayed
        if recorded.get(name) != replayed.get(name) and name != "fingerprints"
    ]
    return [{name: patch.get(name) for name in names} for patch in (recorded, replayed)]
