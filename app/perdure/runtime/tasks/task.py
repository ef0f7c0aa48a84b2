"""A task's rounds: plan, work, verify, until it is accepted or has used its effort.

Where it stands is all on the board, so resuming replays only the agents that were at work.

    attachment/N        as for a single agent
    own/N               the files in the ledger that it wrote itself, after the Nth round
    readback/N          those and the deliverables, as they then are
    answer/N/...        that round's final response
"""

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Failure, OutputInvalid, OutputTruncated
from perdure.core.events import StreamReset
from perdure.core.records import Error, Outcome
from perdure.runtime.agent import attachments
from perdure.runtime.agent.attachments import TextFile
from perdure.runtime.agent.loop import AgentRole
from perdure.runtime.context import ExecutionContext
from perdure.runtime.tasks import cards, ledger, planner, reports, verifier
from perdure.runtime.tasks.board import Board, Card
from perdure.runtime.tasks.effort import Effort
from perdure.runtime.tasks.spec import TaskSpec
from perdure.runtime.tasks.state import TaskScope, TaskState

ANSWER = "answer"
_RESEARCH_OBJECTIVE = "Find out what the goal will need, from what you can read. Change nothing."


async def run_task(
    context: ExecutionContext, spec: TaskSpec, effort: Effort, scope: TaskScope
) -> Outcome:
    """Run a task from where its journaled board stands, until it ends. Raises a Failure."""
    journal = context.run.journal
    patches: list[Json] = []
    await journal.load([f"{scope.prefix}board"])
    while (patch := journal.get(f"{scope.prefix}board/{len(patches) + 1}")) is not None:
        patches.append(patch)
    board = Board.of(spec, patches)
    task = TaskState(context, spec, effort, board, scope)
    try:
        while board.phase != "ended":
            await task.take_guidance()
            await advance(task)
    except Failure as failure:
        if scope.prefix:  # nobody would read its board
            _withdraw_answer(task)
            raise
        files = await task.read_back("readback/last", [each.path for each in board.artifacts])
        task.change(
            artifacts=[file for file, _ in files], obstacles=[failure.message, *board.obstacles]
        )
        _withdraw_answer(task)
        raise
    if board.obstacles:
        message = f"The task was not accepted. {' '.join(board.obstacles)}"
        return Outcome(
            error=Error(code="task_not_accepted", message=message), task=board.summarize()
        )
    return Outcome(**board.answer, task=board.summarize(accepted=True))


async def advance(task: TaskState) -> None:
    """Take the task through the phase that its board is in."""
    await _PHASES[task.board.phase](task)


async def _start(task: TaskState) -> None:
    spec = task.spec
    context = task.context
    attached = await attachments.load(context, task.scope.prefix, spec.attachments)
    given_text = "\n".join(
        codec.as_text(slot) for slot in (spec.info, spec.input) if slot is not None
    )
    given = (
        [ledger.build_evidence(given_text, id="input", kind="input", title="what was given")]
        if given_text
        else []
    )
    given += [
        ledger.build_evidence(
            file.text, id=f"input.{n}", kind="input", title=file.name, names=[file.name]
        )
        for n, file in enumerate(attached, 1)
        if isinstance(file, TextFile)
    ]
    research_cards = []
    if task.effort.research == "card":
        research_cards.append(
            Card(id=cards.RESEARCH, objective=_RESEARCH_OBJECTIVE, required=False)
        )
    task.change(phase="planning", evidence=given, cards=research_cards)


async def _plan(task: TaskState) -> None:
    await cards.run_cards(task)  # the research, if there is any
    await planner.plan(task)


async def _work(task: TaskState) -> None:
    await cards.run_cards(task)
    task.change(phase="verifying")


async def _verify(task: TaskState) -> None:
    board = task.board
    wanted = [each.path for each in board.artifacts]
    others = [
        path for path in await task.list_own_files(f"own/{board.round}") if path not in wanted
    ]
    files = await task.read_back(f"readback/{board.round}", others + wanted)
    artifacts = [file for file, _ in files[len(others) :]]
    fresh = [
        e.model_copy(update={"id": f"file{n}@{board.round}"}) for n, (_, e) in enumerate(files, 1)
    ]
    obstacles = verifier.find_obstacles(board, artifacts)
    answer = None
    if not obstacles:
        try:
            answer = await _write_answer(task, fresh)
            fresh.append(_as_evidence(task, answer))
        except (OutputInvalid, OutputTruncated) as failure:
            obstacles.append(f"There is no usable final response. {failure}")
    earlier = [each for each in board.evidence if each.kind != "answer" or answer]
    judged, fingerprints = await verifier.verify(task, earlier + fresh)
    criteria = (board.criteria | {each.id: each for each in judged}).values()
    obstacles += [
        f"{c.id} ({c.text[:200]}) is not met: {c.reason}" for c in criteria if c.status != "met"
    ]
    await task.take_guidance()
    if not obstacles and len(board.guidance) > board.heeded:
        obstacles.append("New guidance has not been followed yet.")
    if obstacles:
        _withdraw_answer(task)
    will_replan = obstacles and board.round < planner.count_allowed_rounds(task)
    task.change(
        phase="planning" if will_replan else "ended",
        artifacts=artifacts,
        evidence=fresh,
        criteria=judged,
        fingerprints=fingerprints,
        obstacles=obstacles,
        answer=None if obstacles or not answer else answer.model_dump(include={"text", "data"}),
    )


async def _write_answer(task: TaskState, files: list[ledger.Evidence]) -> Outcome:
    board = task.board
    done = [card for card in board.cards.values() if card.summary is not None]
    cited = {id for card in done for claim in card.claims for id in claim.evidence}
    evidence = [each for each in board.evidence if each.id in cited and each.kind != "readback"]
    given = task.build_brief() | {
        "cards": {card.id: card.summary for card in done},
        "claims": [claim.claim for card in done for claim in card.claims][-60:],
        "obstacles": board.obstacles,
        "evidence": task.format_evidence("finalizer", evidence + files),
    }
    scope = task.scope
    prefix = f"{scope.prefix}{ANSWER}/{board.round}/"
    role = AgentRole(prefix, scope.answer_step, scope.is_answer, stage="finalizer")
    return await task.perform(role, reports.ANSWER, given, task.spec.output)


def _as_evidence(task: TaskState, answer: Outcome) -> ledger.Evidence:
    text = answer.text or ""
    id = f"answer@{task.board.round}"
    return ledger.build_evidence(
        text, task.max_verified_chars, id=id, kind="answer", title=ANSWER, names=[ANSWER]
    )


def _withdraw_answer(task: TaskState) -> None:
    if task.board.phase == "verifying":
        scope = task.scope
        reset = StreamReset(step=scope.answer_step, answer=scope.is_answer, reason="not_accepted")
        task.journal.emit(reset)


_PHASES = {"starting": _start, "planning": _plan, "working": _work, "verifying": _verify}
