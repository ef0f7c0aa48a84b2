"""Working the board: each card starts as soon as it can, and its report is checked, not believed.

Under `card/ID/N`, for a card's Nth attempt:

    start, retrieval    the guidance and the passages that it was shown
    work/...            its worker
    write/K/...         the Kth file that it handed over
    readback            the files that it wrote, or says that it did
    cite/K/...          a repair of its citations
    reflect/...         a second opinion
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from perdure.core.codec import Json
from perdure.core.errors import LimitExceeded, OutputInvalid, OutputTruncated
from perdure.core.messages import Message
from perdure.runtime.actions.action import GrantedAction
from perdure.runtime.actions.names import expand_wildcards
from perdure.runtime.actions.policy import PolicyCall, Ruling
from perdure.runtime.agent.hooks import AgentHook, CallResult, Toolset
from perdure.runtime.agent.loop import Agent
from perdure.runtime.agent.recall import retrieve_passages
from perdure.runtime.agent.spec import Stage
from perdure.runtime.durable.branches import Branch, cancel_and_wait
from perdure.runtime.tasks import files, ledger, reports
from perdure.runtime.tasks.board import Card
from perdure.runtime.tasks.ledger import Claim, Evidence
from perdure.runtime.tasks.state import TaskState
from perdure.runtime.tasks.tools import BriefToolsHook, has_tools
from perdure.runtime.workspace.names import check_path
from perdure.runtime.workspace.queries import MAX_QUERY_CHARS, CharBudget, PromptRetrieve

MAX_CONCURRENT_CARDS = 8
RESEARCH = "_research"
"""The id of the card that studies before the first plan. It can only read."""
_FILE_WRITES = ("workspace_write", "workspace_edit", "workspace_patch")


async def run_cards(task: TaskState) -> None:
    """Work on the cards, side by side, until none can go on."""
    run = task.run
    running: dict[str, Branch[None]] = {}
    try:
        while True:
            for card in task.board.list_runnable():
                if card.id not in running and len(running) < MAX_CONCURRENT_CARDS:
                    running[card.id] = run.spawn(CardAttempt(task, card).make())
            if not running:
                return
            await run.wait_for_any(list(running.values()))
            for id in [id for id, branch in running.items() if branch.done()]:
                running.pop(id).result()
    finally:
        await cancel_and_wait(list(running.values()))


class CardAttempt(AgentHook):
    """One attempt at a card, and the hook on the agent that works on it."""

    def __init__(self, task: TaskState, card: Card) -> None:
        self._task = task
        self._guidance_seen = 0
        self._worker: Toolset | None = None
        self.begin(card)

    def begin(self, card: Card) -> None:
        """Mark the card as running, and begin to gather its evidence."""
        task = self._task
        if card.status != "running":
            card = card.model_copy(update={"status": "running", "attempts": card.attempts + 1})
            task.change(cards=[card])
        self._card = card
        self._name = f"card/{card.id}/{card.attempts}"
        self._gathered: list[Evidence] = []
        self._written: list[str] = []
        self._earlier_evidence_count = sum(
            e.id.startswith(f"{card.id}.") for e in task.board.evidence
        )

    async def make(self) -> None:
        """Work on the card, check the report, and put the card's new status on the board."""
        task = self._task
        card = self._card
        await task.journal.load([task.scope.prefix + self._name])
        report: Json = None
        try:
            report = await self._run_worker()
            card, problem = await self._check_report(report)
        except (OutputInvalid, OutputTruncated) as failure:
            problem = f"Its report was unusable. {failure}"
        except LimitExceeded as failure:
            if failure.limit != "max_turns":
                raise
            problem = "It used all its turns without finishing."
        self._finish(card, await self._reflect(report, problem))

    def _finish(self, card: Card, problem: str | None) -> None:
        """Put the card's new status on the board, with the evidence that the attempt gathered."""
        task = self._task
        setbacks = [*card.setbacks, problem[:2000]] if problem else card.setbacks
        if not problem:
            status = "completed"
        elif len(setbacks) <= self._count_repairs():
            status = "setback"
        else:
            status = "blocked" if card.required else "failed"
        card = card.model_copy(update={"status": status, "setbacks": setbacks})
        heeded = max(self._guidance_seen, task.board.heeded) if not problem else None
        task.change(cards=[card], evidence=self._gathered, heeded=heeded)
        task.pending_writes = {
            write: id for write, id in task.pending_writes.items() if id != card.id
        }

    def _count_repairs(self) -> int:
        return self._task.effort.repairs

    def wrap_action(self, action: GrantedAction) -> GrantedAction:
        return replace(action, hooks=(*action.hooks, self._ask_before_repeating))

    async def on_start(self, toolset: Toolset) -> Mapping[str, str]:
        self._worker = toolset
        return {}

    async def after_turn(
        self, toolset: Toolset, step: str, results: Sequence[CallResult]
    ) -> list[Message]:
        """Enter each result as evidence and show it with its ids, then pass on new guidance."""
        for result in results:
            entered = self._enter_call(result)
            ids = ", ".join(
                f"{e.id} ({e.title})" if e.kind == "retrieval" else e.id for e in entered
            )
            result.result.text = f"[evidence {ids}]\n{result.result.text}"
        news = await self._take_new_guidance(f"{step}/guided")
        return [Message(role="user", text=f"[GUIDANCE]\n{text}") for text in news]

    def _enter_call(self, result: CallResult) -> list[Evidence]:
        """Enter what a call gave as evidence, and note any file that it wrote."""
        record = result.record
        is_atomic = self._is_atomic(record.action)
        entered = self._add_evidence(
            ledger.build_from_call(record, result.call.id, is_atomic=is_atomic)
        )
        self._task.pending_writes |= {e.write: self._card.id for e in entered if e.write}
        if self._task.is_current and record.action in _FILE_WRITES and record.status == "success":
            self._written.append(record.arguments["path"])
        return entered

    async def _run_worker(self) -> Json:
        """Run the card's worker, and return its report."""
        task = self._task
        card = self._card
        board = task.board
        guidance = await self._take_new_guidance(f"{self._name}/start")
        before = self._list_earlier_cards()
        owners = {card.id, *(each.id for each in before)}
        known = [e for e in board.evidence if e.id.rpartition(".")[0] in owners]
        self._add_evidence(
            ledger.build_from_passages(await self._research(self._name, card.objective))
        )
        stage: Json = "researcher" if card.id == RESEARCH else "executor"
        stage_input = task.build_brief() | {
            "guidance": guidance,
            "your_card": card.objective,
            "earlier_cards": {each.id: each.summary or each.status for each in before},
            "earlier_attempts": card.setbacks,
            "obstacles": board.obstacles,
            "evidence": task.format_evidence(stage, [*known, *self._gathered]),
        }
        worker = self._make_worker(f"{self._name}/work", stage, reports.WORK, stage_input)
        return (await worker.run()).data

    def _make_worker(self, name: str, stage: Stage, instruct: str, stage_input: Json) -> Agent:
        """Make a worker with the files that it is shown, and the actions that it needs."""
        task = self._task
        granted = task.context.actions
        actions = expand_wildcards(task.spec.all_actions, granted)
        unshown = task.board.unshown
        role = replace(
            task.make_role(name, stage),
            hooks=[self, BriefToolsHook(task)] if unshown else [self],
            attached=files.list_shown(task.board),
            asked_schema=reports.build_report_schema(
                task.board, task.spec.deliverables, has_tools=has_tools(task)
            ),
        )
        return task.make_agent(
            role,
            instruct + (reports.WITH_TOOLS if has_tools(task) else ""),
            stage_input | {"other_files": unshown and unshown.paths},
            task.make_output(reports.REPORT),
            [each for each in actions if stage != "researcher" or granted[each].effect == "read"],
        )

    async def _store_files(self, report: Json) -> str | None:
        """Store the files that a report hands over, read back all that it wrote, and judge them."""
        task = self._task
        may_write = report["status"] == "done" and self._card.id != RESEARCH
        stored, problems = await files.store(
            task, self._name, report.get("write", ()) if may_write else ()
        )
        paths = [*self._written, *stored]
        for path in report.get("files", ()):
            try:
                paths.append(check_path(path))
            except ValueError:
                problems.append("a path is not valid")
        found = await task.read_back(f"{self._name}/readback", list(dict.fromkeys(paths)))
        self._add_evidence([evidence for _, evidence in found])
        unwritten = [
            f"{file.path} is {file.status}" for file, _ in found if file.status != "written"
        ]
        if not (unwritten or problems):
            return None
        advice = " Put a file's whole content in `write`." * task.is_current
        return f"It says that it wrote files, but {', '.join(unwritten + problems)}.{advice}"

    async def _check_report(self, report: Json) -> tuple[Card, str | None]:
        """Return the card with what it may keep of the report, and what is wrong with that."""
        problem = await self._store_files(report)
        if report["status"] != "done":
            return self._card, f"Its worker could not finish: {report['summary']}"
        if problem:
            return self._card, problem
        claims, withdrawn, problem = await self._check_citations(
            [Claim(**c) for c in report.get("claims", ())]
        )
        if problem:
            return self._card, problem
        kept = {"summary": report["summary"][:8000], "claims": claims, "withdrawn": withdrawn}
        return self._card.model_copy(update=kept), None

    async def _check_citations(
        self, claims: list[Claim]
    ) -> tuple[list[Claim], list[str], str | None]:
        """Bind the claims to evidence.

        Return the sound ones, the withdrawn ones, and any problem. Whoever repairs a citation has
        no actions, and so cannot touch the work.
        """
        task = self._task
        evidence = [*task.board.evidence, *self._gathered]
        evidence = [each for each in evidence if each.kind != "answer"]
        sound, unsound = ledger.bind_claims(claims, evidence)
        withdrawn: list[str] = []
        for number in range(1, task.effort.repairs + 1) if unsound else ():
            listed = [
                {"number": n, "claim": c.claim, "problem": why}
                for n, (c, why) in enumerate(unsound, 1)
            ]
            stage_input = {"claims": listed, "evidence": task.format_evidence("executor", evidence)}
            answer = await task.ask(
                f"{self._name}/cite/{number}",
                "executor",
                reports.CITE,
                stage_input,
                reports.CITATIONS,
                asked=reports.build_citations_schema(len(unsound), [e.id for e in evidence[-100:]]),
            )
            cited = {each.pop("number"): each for each in map(dict, answer["citations"])}
            again = [
                claim.model_copy(update=cited.get(n, {})) for n, (claim, _) in enumerate(unsound, 1)
            ]
            withdrawn += [claim.claim for claim in again if not claim.evidence]
            mended, unsound = ledger.bind_claims(
                [claim for claim in again if claim.evidence], evidence
            )
            sound += mended
            if not unsound:
                break
        wrong = "; ".join(f"for {claim.claim[:200]!r}, {why}" for claim, why in unsound)
        return sound, withdrawn, f"Its citations do not hold: {wrong}." if unsound else None

    async def _reflect(self, report: Json, problem: str | None) -> str | None:
        """Get a second opinion if the effort asks for one, and add its advice to the problem."""
        task = self._task
        card = self._card
        will_retry = len(card.setbacks) < task.effort.repairs
        is_wanted = task.effort.reflection == "always" or (
            problem and task.effort.reflection == "setbacks"
        )
        if is_wanted and will_retry:
            stage_input = task.build_brief() | {
                "card": card.objective,
                "report": report,
                "problem": problem,
            }
            stage_input["evidence"] = task.format_evidence("reflector", self._gathered)
            with suppress(OutputInvalid, OutputTruncated):
                opinion = await task.ask(
                    f"{self._name}/reflect",
                    "reflector",
                    reports.ADVISE if problem else reports.REFLECT,
                    stage_input,
                    reports.ADVICE if problem else reports.OPINION,
                )
                if problem or not opinion["good_enough"]:
                    return f"{problem or 'A review sent it back.'} Advice: {opinion['advice']}"
        return problem

    async def _research(self, name: str, objective: str) -> list[Json]:
        task = self._task
        options = task.spec.retrieve
        unshown = task.board.unshown
        has_seen_all = unshown and unshown.is_empty
        if options is None and (task.effort.research == "none" or has_seen_all):
            return []
        options = options or PromptRetrieve(
            limit=5, budget=CharBudget(chars=task.measure_room("executor") // 8)
        )
        query = options.query or f"{objective}\n{task.spec.goal}"[:MAX_QUERY_CHARS]
        spec = task.spec.model_copy(
            update={"retrieve": options.model_copy(update={"query": query})}
        )
        return await retrieve_passages(task.context, f"{task.scope.prefix}{name}/retrieval", spec)

    async def _take_new_guidance(self, name: str) -> list[str]:
        async def count() -> int:
            await self._task.take_guidance()
            return len(self._task.board.guidance)

        start = self._guidance_seen
        self._guidance_seen = await self._task.run.step(
            self._task.scope.prefix + name, count, is_local=True
        )
        return [
            guidance.text for guidance in self._task.board.guidance[start : self._guidance_seen]
        ]

    def _list_earlier_cards(self) -> list[Card]:
        """List the cards that it builds on: on a board all its dependencies, and otherwise all."""
        board = self._task.board
        card = self._card
        if board.strategy != "taskboard":
            return [other for other in board.cards.values() if other.id != card.id]
        ids = list(card.depends_on)
        if RESEARCH in board.cards and card.id != RESEARCH:
            ids.append(RESEARCH)
        for id in ids:
            ids += [other for other in board.cards[id].depends_on if other not in ids]
        return [board.cards[id] for id in dict.fromkeys(ids)]

    async def _ask_before_repeating(self, call: PolicyCall) -> Ruling:
        """Keep a worker from repeating another one's write, unless a person says so."""
        if call.effect != "write" or self._is_atomic(call.action):
            return Ruling("allow")
        write = ledger.digest(call.action, call.arguments)
        if made := next((e for e in self._task.board.evidence if e.write == write), None):
            return Ruling("ask", f"This task has made this very call before ({made.id}).")
        first = self._task.pending_writes.setdefault(write, self._card.id)
        if first != self._card.id:
            return Ruling("ask", f"The card {first} has asked for this very call too.")
        return Ruling("allow")

    def _is_atomic(self, action: str) -> bool:
        """Tell whether the action is atomic.

        Only its worker knows the actions that a skill has added.
        """
        granted = self._worker.find(action) if self._worker else None
        return granted is not None and granted.pinned.atomic

    def _add_evidence(self, found: Sequence[Evidence]) -> list[Evidence]:
        """Return the evidence its ids, and keep it for the card's patch."""
        first = self._earlier_evidence_count + len(self._gathered) + 1
        entered = [
            e.model_copy(update={"id": f"{self._card.id}.{n}"}) for n, e in enumerate(found, first)
        ]
        self._gathered += entered
        return entered
