"""The strategy `loop`: one agent does all the work, and is told what each verification found.

Each round is a card, whose objective is those findings. The agent's conversation is one for all
rounds, so a worker that takes the task over first replays the earlier ones.

    loop/...                    the agent
    loop/start, retrieval       the guidance and the passages that it was shown first
    loop/round/N                the guidance that it was shown with that round's findings
    loop/turn/N/call/I/kept     that a change of the checklist is on the board
    card/round-N/1/...          the files of that round's report, as for any card
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from perdure.core.codec import Json
from perdure.core.messages import Message
from perdure.core.records import Outcome
from perdure.runtime.actions.action import Action, ActionSpec
from perdure.runtime.actions.artifacts import READ_ARTIFACT_NAME
from perdure.runtime.agent.hooks import CallResult, Toolset
from perdure.runtime.agent.loop import Agent
from perdure.runtime.tasks import ledger, reports
from perdure.runtime.tasks.board import Board, Card, ChecklistItem
from perdure.runtime.tasks.cards import CardAttempt
from perdure.runtime.tasks.state import TaskState
from perdure.runtime.tasks.tools import has_tools

NAME = "loop"
CHECKLIST = "update_checklist"
MAX_ITEMS = 50
_ITEM = {
    "type": "object",
    "properties": {"text": {"type": "string", "maxLength": 500}, "done": {"type": "boolean"}},
    "required": ["text", "done"],
}
_CHECKLIST = ActionSpec(
    kind="agent",  # since it runs within the execution
    effect="read",
    description="Replace your checklist. Call it beside other tools, as you plan and get on.",
    parameters={
        "type": "object",
        "properties": {"items": {"type": "array", "items": _ITEM, "maxItems": MAX_ITEMS}},
        "required": ["items"],
    },
)


def build_loop_card(board: Board) -> Card:
    """Build the card of the next round."""
    objective = "Reach the goal."
    if board.round:
        left = [
            f"Still on your checklist: {item.text}" for item in board.checklist if not item.done
        ]
        objective = "\n".join(["Mend this, and report again:", *board.obstacles, *left])
    return Card(id=_name_card(board.round + 1), objective=objective)


async def work(task: TaskState, card: Card) -> None:
    """Have the loop's agent take the round that the card stands for."""
    if isinstance(task.loop, LoopWorker):
        task.loop.begin(card)
    else:
        task.loop = LoopWorker(task, card)
    await task.loop.make()


class LoopWorker(CardAttempt):
    """The attempts at all of a loop's cards, and the hook on the one agent that makes them."""

    def __init__(self, task: TaskState, card: Card) -> None:
        super().__init__(task, card)
        self._round = 1
        """Which one the agent is in. It is behind the board's while it replays."""
        self._latest: tuple[Agent, Outcome] | None = None

    async def on_start(self, toolset: Toolset) -> Mapping[str, str]:
        if has_tools(self._task):
            action = Action(_CHECKLIST, None, run_inline=self._update_checklist)
            like = self._task.context.actions[READ_ARTIFACT_NAME]
            granted = replace(like, name=CHECKLIST, pinned=_CHECKLIST, current=action)
            toolset.offer(replace(granted, policies=(), hooks=()), is_exempt=True)
        return await super().on_start(toolset)

    async def after_turn(
        self, toolset: Toolset, step: str, results: Sequence[CallResult]
    ) -> list[Message]:
        if self._round == self._task.board.round:  # or its evidence is on the board already
            for result in results:
                if result.record.action != CHECKLIST:
                    self._enter_call(result)
        news = await self._take_new_guidance(f"{step}/guided")
        return [Message(role="user", text=f"[GUIDANCE]\n{text}") for text in news]

    async def _run_worker(self) -> Json:
        task = self._task
        agent, report = self._latest or await self._take_first_round()
        while self._round < task.board.round:
            self._round += 1
            findings = task.board.cards[_name_card(self._round)].objective
            news = await self._take_new_guidance(f"{NAME}/round/{self._round}")
            texts = [f"[NOT ACCEPTED]\n{findings}", *(f"[GUIDANCE]\n{text}" for text in news)]
            report = await agent.go_on(report, [Message(role="user", text=text) for text in texts])
        self._latest = agent, report
        return report.data

    async def _take_first_round(self) -> tuple[Agent, Outcome]:
        task = self._task
        await task.journal.load([task.scope.prefix + NAME])
        guidance = await self._take_new_guidance(f"{NAME}/start")
        passages = await self._research(NAME, "")
        if task.board.round == 1:
            self._add_evidence(ledger.build_from_passages(passages))
        stage_input = task.build_brief() | {"guidance": guidance, "passages": passages}
        instruct = reports.LOOP + reports.CHECKLIST * has_tools(task)
        agent = self._make_worker(NAME, "executor", instruct, stage_input)
        return agent, await agent.run()

    async def _check_report(self, report: Json) -> tuple[Card, str | None]:
        """Keep what is wrong with its files for the next round. Only giving up ends the loop."""
        problem = await self._store_files(report)
        if report["status"] == "facts_missing" and self._has_not_looked():
            problem = f"Read or search the workspace before giving up. {report['summary']}"
        elif report["status"] != "done":
            return self._card, f"Its worker could not finish: {report['summary']}"
        kept = {"summary": report["summary"], "setbacks": [problem] if problem else []}
        return self._card.model_copy(update=kept), None

    def _has_not_looked(self) -> bool:
        """Tell whether its first round made no call, though it was not shown all the workspace."""
        unshown = self._task.board.unshown
        has_unshown = unshown is not None and not unshown.is_empty
        return has_unshown and self._round == 1 and not self._gathered

    async def _reflect(self, report: Json, problem: str | None) -> str | None:
        return problem

    def _count_repairs(self) -> int:
        return 0

    async def _update_checklist(self, step: str, arguments: dict[str, Json]) -> Json:
        items = [ChecklistItem(text=each["text"], done=each["done"]) for each in arguments["items"]]

        async def keep() -> None:
            self._task.change(checklist=items)

        await self._task.run.step(f"{step}/kept", keep, is_local=True)
        return {"left": sum(not item.done for item in items)}


def _name_card(round: int) -> str:
    return f"round-{round}"
