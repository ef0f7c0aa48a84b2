"""Working the board: each card starts as soon as it can, and its report is checked, not believed.

Under `card/ID/N`, for a card's Nth attempt:

    start, retrieval    the guidance and the passages that it was shown
    work/...            its worker
    readback            the files that it says it wrote
    cite/K/...          a repair of its citations
    reflect/...         a second opinion
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from perdure.runtime.actions.discovery import expanded
from perdure.runtime.actions.policy import PolicyCall, Ruling
from perdure.runtime.agent.aide import Aide, Exchange, Offering
from perdure.runtime.agent.backdrop import retrieved
from perdure.runtime.agent.loop import Context
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import LimitExceeded, OutputInvalid, OutputTruncated
from perdure.runtime.core.messages import Message
from perdure.runtime.durable.run import cancel_all
from perdure.runtime.tasks import ledger, reports
from perdure.runtime.tasks.board import Card
from perdure.runtime.tasks.crew import Crew
from perdure.runtime.tasks.ledger import Claim, Evidence
from perdure.runtime.workspace.names import check_path
from perdure.runtime.workspace.queries import MAX_QUERY_CHARS, CharBudget, PromptRetrieve

AT_ONCE = 8
RESEARCH = "_research"
"""The id of the card that studies before the first plan. It can only read."""


async def work(crew: Crew) -> None:
    """Until no card can go on."""
    run, running = crew.run, dict[str, asyncio.Task[None]]()
    try:
        while True:
            for card in crew.board.runnable():
                if card.id not in running and len(running) < AT_ONCE:
                    running[card.id] = run.spawn(Attempt(crew, card).make())
            if not running:
                return
            await run.park(_first_of(list(running.values())))
            for id in [id for id, task in running.items() if task.done()]:
                running.pop(id).result()
    finally:
        await cancel_all(list(running.values()))


def _first_of(tasks: Sequence[asyncio.Task[None]]) -> asyncio.Future[None]:
    """It must be done before the run next looks for idleness, so no task may stand in between."""
    first = asyncio.get_running_loop().create_future()

    def notice(_: object) -> None:
        if not first.done():
            first.set_result(None)

    for task in tasks:
        task.add_done_callback(notice)
    return first


class Attempt(Aide):
    def __init__(self, crew: Crew, card: Card) -> None:
        if card.status != "running":
            card = card.model_copy(update={"status": "running", "attempts": card.attempts + 1})
            crew.change(cards=[card])
        self._crew, self._card, self._name = crew, card, f"card/{card.id}/{card.attempts}"
        self._gathered: list[Evidence] = []
        self._numbered = sum(e.id.startswith(f"{card.id}.") for e in crew.board.evidence)
        self._guided = 0
        self._worker: Offering | None = None

    async def make(self) -> None:
        crew, card = self._crew, self._card
        await crew.journal.load([self._name])
        report: Json = None
        try:
            report = await self._report()
            card, problem = await self._checked(report)
        except (OutputInvalid, OutputTruncated) as failure:
            problem = f"Its report was unusable. {failure}"
        except LimitExceeded as failure:
            if failure.limit != "max_turns":
                raise
            problem = "It used all its turns without finishing."
        problem = await self._reflected(report, problem)
        setbacks = [*card.setbacks, problem[:2000]] if problem else card.setbacks
        if not problem:
            status = "completed"
        elif len(setbacks) <= crew.effort.repairs:
            status = "setback"
        else:
            status = "blocked" if card.required else "failed"
        card = card.model_copy(update={"status": status, "setbacks": setbacks})
        heeded = max(self._guided, crew.board.heeded) if not problem else None
        crew.change(cards=[card], evidence=self._gathered, heeded=heeded)
        crew.writing = {write: id for write, id in crew.writing.items() if id != card.id}

    async def opening(self, agent: Offering) -> Mapping[str, str]:
        self._worker = agent
        return {}

    async def after_calls(
        self, agent: Offering, step: str, exchanges: Sequence[Exchange]
    ) -> list[Message]:
        """Each result is entered, and shown with its ids. New guidance follows them."""
        for exchange in exchanges:
            is_atomic = self._is_atomic(exchange.record.action)
            entered = self._enter(
                ledger.of_call(exchange.record, exchange.call.id, is_atomic=is_atomic)
            )
            self._crew.writing |= {e.write: self._card.id for e in entered if e.write}
            ids = ", ".join(
                f"{e.id} ({e.title})" if e.kind == "retrieval" else e.id for e in entered
            )
            exchange.result.text = f"[evidence {ids}]\n{exchange.result.text}"
        news = await self._new_guidance(f"{step}/guided")
        return [Message(role="user", text=f"[GUIDANCE]\n{text}") for text in news]

    async def _report(self) -> Json:
        crew, card, board = self._crew, self._card, self._crew.board
        guidance = await self._new_guidance(f"{self._name}/start")
        before = self._earlier_cards()
        owners = {card.id, *(each.id for each in before)}
        known = [e for e in board.evidence if e.id.rpartition(".")[0] in owners]
        self._enter(ledger.of_passages(await self._research()))
        stage: Json = "researcher" if card.id == RESEARCH else "executor"
        given = crew.brief() | {
            "guidance": guidance,
            "your_card": card.objective,
            "earlier_cards": {each.id: each.summary or each.status for each in before},
            "earlier_attempts": card.setbacks,
            "obstacles": board.obstacles,
            "evidence": crew.evidence_for(stage, [*known, *self._gathered]),
        }
        granted = crew.context.actions
        actions = expanded(crew.work.all_actions, granted)
        return await crew.ask(
            f"{self._name}/work",
            stage,
            reports.WORK,
            given,
            reports.REPORT,
            actions=[
                name for name in actions if card.id != RESEARCH or granted[name].effect == "read"
            ],
            aide=self,
            context=self._guarded(),
        )

    async def _checked(self, report: Json) -> tuple[Card, str | None]:
        """The card with what it may keep of the report, and what is wrong."""
        paths = []
        for path in report.get("files", ()):
            with suppress(ValueError):
                paths.append(check_path(path))
        files = await self._crew.read_back(f"{self._name}/readback", list(dict.fromkeys(paths)))
        self._enter([evidence for _, evidence in files])
        unwritten = [
            f"{file.path} is {file.status}" for file, _ in files if file.status != "written"
        ]
        if len(paths) < len(report.get("files", ())):
            unwritten.append("a path is not valid")
        if report["status"] == "blocked":
            return self._card, f"Its worker could not finish: {report['summary']}"
        if unwritten:
            return self._card, f"It says that it wrote files, but {', '.join(unwritten)}."
        claims, withdrawn, problem = await self._cited(
            [Claim(**c) for c in report.get("claims", ())]
        )
        if problem:
            return self._card, problem
        kept = {"summary": report["summary"][:8000], "claims": claims, "withdrawn": withdrawn}
        return self._card.model_copy(update=kept), None

    async def _cited(self, claims: list[Claim]) -> tuple[list[Claim], list[str], str | None]:
        """Whoever repairs a citation has no actions, and so cannot touch the work."""
        crew, evidence = self._crew, [*self._crew.board.evidence, *self._gathered]
        evidence = [each for each in evidence if each.kind != "answer"]
        sound, unsound = ledger.bind(claims, evidence)
        withdrawn: list[str] = []
        for number in range(1, crew.effort.repairs + 1) if unsound else ():
            listed = [
                {"number": n, "claim": c.claim, "problem": why}
                for n, (c, why) in enumerate(unsound, 1)
            ]
            given = {"claims": listed, "evidence": crew.evidence_for("executor", evidence)}
            answer = await crew.ask(
                f"{self._name}/cite/{number}", "executor", reports.CITE, given, reports.CITATIONS
            )
            cited = {each.pop("number"): each for each in map(dict, answer["citations"])}
            again = [
                claim.model_copy(update=cited.get(n, {})) for n, (claim, _) in enumerate(unsound, 1)
            ]
            withdrawn += [claim.claim for claim in again if not claim.evidence]
            mended, unsound = ledger.bind([claim for claim in again if claim.evidence], evidence)
            sound += mended
            if not unsound:
                break
        wrong = "; ".join(f"for {claim.claim[:200]!r}, {why}" for claim, why in unsound)
        return sound, withdrawn, f"Its citations do not hold: {wrong}." if unsound else None

    async def _reflected(self, report: Json, problem: str | None) -> str | None:
        crew, card = self._crew, self._card
        will_retry = len(card.setbacks) < crew.effort.repairs
        is_wanted = crew.effort.reflection == "always" or (
            problem and crew.effort.reflection == "setbacks"
        )
        if is_wanted and will_retry:
            given = crew.brief() | {"card": card.objective, "report": report, "problem": problem}
            given["evidence"] = crew.evidence_for("reflector", self._gathered)
            with suppress(OutputInvalid, OutputTruncated):
                opinion = await crew.ask(
                    f"{self._name}/reflect", "reflector", reports.REFLECT, given, reports.OPINION
                )
                if problem or not opinion["good_enough"]:
                    return f"{problem or 'A review sent it back.'} Advice: {opinion['advice']}"
        return problem

    async def _research(self) -> list[Json]:
        crew, options = self._crew, self._crew.work.retrieve
        if options is None and crew.effort.research == "none":
            return []
        options = options or PromptRetrieve(
            limit=5, budget=CharBudget(chars=crew.room("executor") // 8)
        )
        query = options.query or f"{self._card.objective}\n{crew.work.goal}"[:MAX_QUERY_CHARS]
        spec = crew.work.model_copy(
            update={"retrieve": options.model_copy(update={"query": query})}
        )
        return await retrieved(
            crew.run, f"{self._name}/retrieval", spec, crew.context.home.workspace
        )

    async def _new_guidance(self, name: str) -> list[str]:
        async def count() -> int:
            await self._crew.take_guidance()
            return len(self._crew.board.guidance)

        start, self._guided = self._guided, await self._crew.run.step(name, count)
        return [guidance.text for guidance in self._crew.board.guidance[start : self._guided]]

    def _earlier_cards(self) -> list[Card]:
        """Those that it builds on: on a board its dependencies and theirs, and otherwise all."""
        board, card = self._crew.board, self._card
        if board.strategy != "taskboard":
            return [other for other in board.cards.values() if other.id != card.id]
        ids = list(card.depends_on)
        if RESEARCH in board.cards and card.id != RESEARCH:
            ids.append(RESEARCH)
        for id in ids:
            ids += [other for other in board.cards[id].depends_on if other not in ids]
        return [board.cards[id] for id in dict.fromkeys(ids)]

    def _guarded(self) -> Context:
        """A new worker repeats nothing that another one did, unless a person says so."""

        async def once(call: PolicyCall) -> Ruling:
            if call.effect != "write" or self._is_atomic(call.action):
                return Ruling("allow")
            write = ledger.digest(call.action, call.arguments)
            if made := next((e for e in crew.board.evidence if e.write == write), None):
                return Ruling("ask", f"This task has made this very call before ({made.id}).")
            if (first := crew.writing.setdefault(write, self._card.id)) != self._card.id:
                return Ruling("ask", f"The card {first} has asked for this very call too.")
            return Ruling("allow")

        crew, context = self._crew, self._crew.context
        guarded = {name: replace(g, hooks=(*g.hooks, once)) for name, g in context.actions.items()}
        return replace(context, actions=guarded)

    def _is_atomic(self, action: str) -> bool:
        """Only its worker knows the actions that a skill has added."""
        granted = self._worker.find(action) if self._worker else None
        return granted is not None and granted.pinned.atomic

    def _enter(self, found: Sequence[Evidence]) -> list[Evidence]:
        first = self._numbered + len(self._gathered) + 1
        entered = [
            e.model_copy(update={"id": f"{self._card.id}.{n}"}) for n, e in enumerate(found, first)
        ]
        self._gathered += entered
        return entered
