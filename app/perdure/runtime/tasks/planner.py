"""The strategies. Each is a policy for what goes on the board next; the rest is shared.

plan/N/...      the planner's agent, before the Nth round
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy

from pydantic import ValidationError

from perdure.core.codec import Json
from perdure.core.errors import OutputInvalid, OutputTruncated
from perdure.core.events import StrategyChosen
from perdure.core.models import describe
from perdure.runtime.actions.names import expand_wildcards
from perdure.runtime.agent.server_tools import list_deferred
from perdure.runtime.output.contract import Validator
from perdure.runtime.tasks import files
from perdure.runtime.tasks.board import Board, BoardPatch, Card, Strategy
from perdure.runtime.tasks.loop import build_loop_card
from perdure.runtime.tasks.state import TaskState

_TEXTS = {"type": "array", "items": {"type": "string"}}
_OBJECTIVE = {"type": "string", "minLength": 1}
_STEP = {
    "type": "object",
    "properties": {"objective": _OBJECTIVE, "criteria": _TEXTS},
    "required": ["objective"],
}
_CARD = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "objective": _OBJECTIVE,
        "depends_on": _TEXTS,
        "criteria": _TEXTS,
        "required": {"type": "boolean"},
    },
    "required": ["id", "objective"],
}
_CARDS = {
    "type": "object",
    "properties": {"cards": {"type": "array", "items": _CARD}, "drop": _TEXTS},
    "required": ["cards"],
}
_FLAT = (
    "Plan the next step towards the goal, for a worker who reads and writes the files, and has any "
    "listed actions. Do not do the work. Take on as much as one worker can finish, and repeat "
    "nothing that is done. There are {left} steps left."
)
_BOARD = (
    "Plan the work as cards, for workers who read and write the files, and have any listed "
    "actions. Do not do the work. Use as few as will do, and {most} at most in all. Cards run at "
    "the same time unless one `depends_on` another, whose results it then sees; two that write one "
    "file must not. Set `required` to false if the goal can be met without it. If there are cards "
    "already, give only what changes: new ones, and under its own id, a better objective for one "
    "that is blocked."
)


def count_allowed_rounds(task: TaskState) -> int:
    """Count the rounds that the task may have.

    Guidance earns one, or it could come too late to be followed.
    """
    effort = task.effort
    board = task.board
    rounds = {"flat": effort.steps, "taskboard": effort.plans, "loop": effort.plans}
    return rounds.get(board.strategy or "", 1) + len(board.guidance)


async def plan(task: TaskState) -> None:
    """Put the next round's cards on the board."""
    board = task.board
    heeded = len(board.guidance)
    if board.strategy == "loop":
        return task.change(phase="working", cards=[build_loop_card(board)])
    cards = None
    with suppress(OutputInvalid, OutputTruncated):
        if board.strategy == "flat":
            cards = await _plan_step(task)
        elif board.strategy != "direct":
            cards = await _plan_cards(task)
    if cards is None:  # a worker may still get there, with a planner that cannot plan
        cards = [
            _build_step_card(
                board, {"objective": "Reach the goal, and mend whatever is in its way."}
            )
        ]
    strategy: Strategy | None = board.strategy
    if strategy is None:
        strategy, cards = _choose_strategy(task, cards)
    return task.change(phase="working", strategy=strategy, cards=cards, heeded=heeded)


async def _plan_step(task: TaskState) -> list[Card]:
    async def check(step: Json) -> str | None:
        return _find_problem(
            task, {"cards": [step | {"id": _build_step_card(task.board, step).id}]}
        )

    instruct = _FLAT.format(left=count_allowed_rounds(task) - task.board.round)
    return [_build_step_card(task.board, await _ask(task, instruct, _STEP, check))]


async def _plan_cards(task: TaskState) -> list[Card]:
    async def check(proposal: Json) -> str | None:
        if len(task.board.cards.keys() | {c["id"] for c in proposal["cards"]}) > task.effort.cards:
            return f"The board may hold {task.effort.cards} cards in all."
        return (
            _find_problem(task, proposal)
            if proposal["cards"]
            else "There must be a card to work on."
        )

    return _build_cards(
        task.board, await _ask(task, _BOARD.format(most=task.effort.cards), _CARDS, check)
    )


def _choose_strategy(task: TaskState, cards: list[Card]) -> tuple[Strategy, list[Card]]:
    """Pick a strategy from the board that it asked for, as `auto` did in version 1."""
    strategy: Strategy = "taskboard"
    reason = f"The plan has {len(cards)} cards."
    if len(cards) == 1:
        strategy = "flat"
        reason = "The plan is a single step."
        cards = [cards[0].model_copy(update={"required": False})]
    if not task.scope.prefix:
        task.journal.emit(StrategyChosen(strategy=strategy, reason=reason))
    return strategy, cards


async def _ask(task: TaskState, instruct: str, schema: Json, check: Validator) -> Json:
    board = task.board
    granted = task.context.actions
    names = expand_wildcards(task.spec.actions, granted)
    deferred = list_deferred([granted[name] for name in names])
    card_fields = {"id", "objective", "depends_on", "required", "status", "setbacks", "summary"}
    stage_input = task.build_brief() | {
        "actions": {
            name: "" if name in deferred else granted[name].pinned.description[:200]
            for name in names
        },
        "cards": [_shorten(card.model_dump(include=card_fields)) for card in board.cards.values()][
            -30:
        ],
        "obstacles": board.obstacles,
        "evidence": task.format_evidence(
            "planner", [e for e in board.evidence if e.kind != "input" and not files.is_shown(e)]
        ),
    }
    return await task.ask(
        f"plan/{board.round + 1}",
        "planner",
        instruct,
        stage_input | {"other_files": board.unshown and board.unshown.paths},
        schema,
        check=check,
        asked=_narrow_schema(schema, board),
        attached=files.list_shown(board),
    )


def _narrow_schema(schema: Json, board: Board) -> Json:
    """Put the board's ids into a planner's schema, and leave out what has no choice in it."""
    asked = deepcopy(schema)
    fields = asked["properties"]
    card_fields = fields["cards"]["items"]["properties"] if "cards" in fields else fields
    card_fields["criteria"] = _list_of(board.criteria, "Those that it works towards.")
    if len(board.criteria) == 1:
        del card_fields["criteria"]
    optional = [card.id for card in board.cards.values() if not card.required]
    if fields.pop("drop", None) and optional:
        fields["drop"] = _list_of(optional, "Optional cards to take off the board.")
    return asked


def _list_of(ids: Iterable[str], description: str) -> Json:
    return {"type": "array", "items": {"enum": list(ids)}, "description": description}


def _shorten(card: Mapping[str, Json]) -> Json:
    return {k: v[:600] if isinstance(v, str) else v for k, v in card.items() if v not in (None, [])}


def _build_step_card(board: Board, step: Json) -> Card:
    """Build the card of a `flat` step. It is never required, since the next one replaces it."""
    id = f"step-{board.round + 1}"
    while id in board.cards:
        id += "x"
    return Card(id=id, required=False, **_resolve_criteria(board, step))


def _build_cards(board: Board, proposal: Json) -> list[Card]:
    cards = []
    for proposed in proposal["cards"]:
        earlier = board.cards.get(proposed["id"])
        kept = (
            earlier.model_dump(include={"attempts", "required", "depends_on", "criteria"})
            if earlier
            else {}
        )
        cards.append(Card(**kept | _resolve_criteria(board, proposed)))
    dropped = [board.cards[id] for id in proposal.get("drop", ()) if id in board.cards]
    return cards + [card.model_copy(update={"status": "skipped"}) for card in dropped]


def _resolve_criteria(board: Board, proposed: Json) -> Json:
    named = proposed.get("criteria")
    return proposed | ({"criteria": list(map(board.find_criterion, named))} if named else {})


def _find_problem(task: TaskState, proposal: Json) -> str | None:
    try:
        task.board.check(
            BoardPatch(base_revision=task.board.revision, cards=_build_cards(task.board, proposal))
        )
    except ValueError as error:
        return describe(error.errors()) if isinstance(error, ValidationError) else str(error)
    return None
