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
from perdure.core.events import StrategyChosen, StreamReset, TextDelta
from perdure.core.records import Criterion, Deliverable, Error, Outcome
from perdure.runtime.agent import attachments
from perdure.runtime.agent.attachments import TextFile
from perdure.runtime.agent.loop import AgentRole
from perdure.runtime.context import ExecutionContext
from perdure.runtime.tasks import cards, files, ledger, loop, planner, reports, verifier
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
        found = await task.read_back("readback/last", [each.path for each in board.artifacts])
        task.change(
            artifacts=[file for file, _ in found], obstacles=[failure.message, *board.obstacles]
        )
        _withdraw_answer(task)
        raise
    if board.obstacles:
        message = f"The task was not accepted. {' '.join(board.obstacles)}"
        return Outcome(
            error=Error(code="task_not_accepted", message=message), task=board.summarize()
        )
    answer = board.answer
    return Outcome(text=answer["text"], data=answer["data"], task=board.summarize(accepted=True))


async def advance(task: TaskState) -> None:
    """Take the task through the phase that its board is in."""
    await _PHASES[task.board.phase](task)


async def attempt_card(task: TaskState, card: Card) -> None:
    """Make one attempt at a card."""
    if task.board.strategy == "loop":
        await loop.work(task, card)
    else:
        await cards.CardAttempt(task, card).make()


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
    changes: dict[str, Json] = {}
    if task.is_current:
        shown, changes["unshown"] = await files.read_small_files(task)
        given += shown
        if task.board.strategy is None:
            changes["strategy"] = _choose_loop(task)
    research_cards = []
    if task.effort.research == "card" and changes.get("strategy", task.board.strategy) != "loop":
        research_cards.append(
            Card(id=cards.RESEARCH, objective=_RESEARCH_OBJECTIVE, required=False)
        )
    task.change(phase="planning", evidence=given, cards=research_cards, **changes)


def _choose_loop(task: TaskState) -> str:
    if not task.scope.prefix:
        reason = "A loop needs no planner, and so the fewest requests."
        task.journal.emit(StrategyChosen(strategy="loop", reason=reason))
    return "loop"


async def _plan(task: TaskState) -> None:
    await cards.run_cards(task)  # the research, if there is any
    await planner.plan(task)


async def _work(task: TaskState) -> None:
    if task.board.strategy == "loop":
        for card in task.board.list_runnable():
            await attempt_card(task, card)
    else:
        await cards.run_cards(task)
    task.change(phase="verifying")


async def _verify(task: TaskState) -> None:
    board = task.board
    is_loop = board.strategy == "loop"
    artifacts, fresh = await _read_work_back(task)
    required = [each for each in artifacts if each.path in task.spec.deliverables]
    obstacles = verifier.find_obstacles(board, required)
    if is_loop and not _has_given_up(board):
        obstacles += _get_last_card(board).setbacks
    answer = None
    if not obstacles:
        try:
            answer = await _write_answer(task, fresh)
            fresh.append(_as_evidence(task, answer))
        except (OutputInvalid, OutputTruncated) as failure:
            obstacles.append(f"There is no usable final response. {failure}")
    judged: list[Criterion] = []
    fingerprints: dict[str, str] = {}
    if not (is_loop and obstacles):  # a planner would use the verdicts, but a loop needs none yet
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
    has_rounds = board.round < planner.count_allowed_rounds(task) and not _has_given_up(board)
    task.change(
        phase="planning" if obstacles and has_rounds else "ended",
        artifacts=artifacts,
        evidence=fresh,
        criteria=judged,
        fingerprints=fingerprints,
        obstacles=obstacles,
        answer=None if obstacles or not answer else _keep_answer(task, answer),
    )


async def _read_work_back(task: TaskState) -> tuple[list[Deliverable], list[ledger.Evidence]]:
    """Read back the deliverables and the task's other files, and return those that it delivers."""
    board = task.board
    wanted = list(dict.fromkeys(task.spec.deliverables))
    own = await task.list_own_files(f"own/{board.round}")
    others = [path for path in own if path not in wanted]
    found = await task.read_back(f"readback/{board.round}", others + wanted)
    evidence = [
        each.model_copy(update={"id": f"file{n}@{board.round}"})
        for n, (_, each) in enumerate(found, 1)
    ]
    artifacts = [file for file, _ in found[len(others) :]]
    if task.is_current and not wanted:  # it names its own
        artifacts = [file for file, _ in found if file.status == "written"]
    return artifacts, evidence


def _get_last_card(board: Board) -> Card:
    return next(reversed(board.cards.values()))


def _has_given_up(board: Board) -> bool:
    return board.strategy == "loop" and _get_last_card(board).status == "blocked"


def _keep_answer(task: TaskState, answer: Outcome) -> Json:
    """Return what the board keeps of the answer. Beside data, the workers' summaries are prose."""
    kept = answer.model_dump(include={"text", "data"})
    if task.is_current:
        cards = list(task.board.cards.values())
        told = cards[-1:] if task.board.strategy != "taskboard" else cards
        summaries = "\n\n".join(card.summary for card in told if card.summary)
        kept["response"] = answer.text if answer.data is None else summaries
    return kept


async def _write_answer(task: TaskState, written: list[ledger.Evidence]) -> Outcome:
    board = task.board
    scope = task.scope
    done = [card for card in board.cards.values() if card.summary is not None]
    cited = {id for card in done for claim in card.claims for id in claim.evidence}
    cited |= {each.id for each in board.evidence if files.is_shown(each)}
    if board.strategy == "loop":
        done = done[-1:]
        cited = {each.id for each in board.evidence if each.kind != "answer"}
        if task.spec.output is None:
            return await _pass_summary_on(task, done[0].summary or "")
    evidence = [each for each in board.evidence if each.id in cited and each.kind != "readback"]
    given = task.build_brief() | {
        "cards": {card.id: card.summary for card in done},
        "claims": [claim.claim for card in done for claim in card.claims][-60:],
        "obstacles": board.obstacles,
        "evidence": task.format_evidence("finalizer", evidence + written),
    }
    prefix = f"{scope.prefix}{ANSWER}/{board.round}/"
    role = AgentRole(prefix, scope.answer_step, scope.is_answer, stage="finalizer")
    return await task.perform(role, reports.ANSWER, given, task.spec.output)


async def _pass_summary_on(task: TaskState, summary: str) -> Outcome:
    """Make a loop's own report the answer, which spares a request."""
    scope = task.scope

    async def stream() -> None:
        task.journal.emit(TextDelta(step=scope.answer_step, answer=scope.is_answer, delta=summary))

    await task.run.step(f"{scope.prefix}{ANSWER}/{task.board.round}/passed", stream, is_local=True)
    return Outcome(text=summary)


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
