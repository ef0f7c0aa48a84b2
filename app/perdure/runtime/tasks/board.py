"""A task's whole state, and the patches that are the only way to change it.

Patches are journaled as `board/N`, so a worker that resumes, and the API, both fold the same log.
They are a stored format.
"""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal, Self

from pydantic import Field

from perdure.core.codec import Json
from perdure.core.records import Criterion, Deliverable, Record, Task
from perdure.runtime.tasks.ledger import Claim, Evidence
from perdure.runtime.tasks.spec import TaskSpec

Strategy = Literal["direct", "loop", "flat", "taskboard"]
Phase = Literal["starting", "planning", "working", "verifying", "ended"]
CardStatus = Literal[
    "pending", "running", "setback", "completed", "blocked", "failed", "skipped", "cancelled"
]
_NEXT_STATUSES: dict[CardStatus, tuple[CardStatus, ...]] = {
    "pending": ("pending", "running", "skipped"),
    "running": ("completed", "setback", "blocked", "failed"),
    "setback": ("running",),
    "blocked": ("pending",),
    "failed": ("pending", "skipped"),
    "completed": (),
    "skipped": ("pending",),
    "cancelled": (),
}
_REPLACED = (
    "phase",
    "strategy",
    "artifacts",
    "heeded",
    "obstacles",
    "checklist",
    "unshown",
    "answer",
)
_SETTLED = ("completed", "failed", "skipped")


class Card(Record):
    """One piece of a task's work."""

    id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")]
    objective: str
    depends_on: list[str] = Field(default_factory=list)
    criteria: list[str] = Field(default_factory=list, description="Those that it works towards.")
    required: bool = Field(True, description="If not, its failure holds nothing up.")
    status: CardStatus = "pending"
    attempts: int = 0
    setbacks: list[str] = Field(default_factory=list, description="Since it was last planned.")
    summary: str | None = None
    claims: list[Claim] = Field(default_factory=list)
    withdrawn: list[str] = Field(default_factory=list, description="Claims that found no evidence.")


class Guidance(Record):
    """What a person told a task while it ran."""

    id: str
    text: str
    author: str | None = None


class ChecklistItem(Record):
    """One thing that the agent of a `loop` means to do."""

    text: str
    done: bool = False


class UnshownFiles(Record):
    """What the workspace has besides the files that workers are shown."""

    paths: list[str] = Field(default_factory=list)
    has_more: bool = False
    """It has records, or too many files to name."""

    @property
    def is_empty(self) -> bool:
        return not (self.paths or self.has_more)


class BoardPatch(Record):
    """One change to a board.

    Cards and criteria replace those with their ids; evidence and guidance are added.
    """

    base_revision: int = 0
    phase: Phase | None = None
    strategy: Strategy | None = None
    cards: list[Card] = Field(default_factory=list)
    criteria: list[Criterion] = Field(default_factory=list)
    fingerprints: dict[str, str] = Field(default_factory=dict)
    artifacts: list[Deliverable] | None = None
    evidence: list[Evidence] = Field(default_factory=list)
    guidance: list[Guidance] = Field(default_factory=list)
    heeded: int | None = None
    obstacles: list[str] | None = None
    checklist: list[ChecklistItem] | None = None
    unshown: UnshownFiles | None = None
    answer: Json = None


class Board(Record):
    """A task's cards, criteria and deliverables, as they now stand."""

    revision: int = 0
    strategy: Strategy | None = None
    phase: Phase = "starting"
    round: int = Field(0, description="How often it has been planned.")
    cards: dict[str, Card] = Field(default_factory=dict)
    criteria: dict[str, Criterion]
    artifacts: list[Deliverable]
    guidance: list[Guidance] = Field(default_factory=list)
    waiting_guidance: list[Guidance] = Field(
        default_factory=list, description="Sent, and to be taken in at a worker's next turn."
    )
    obstacles: list[str] = Field(default_factory=list, description="What kept it from acceptance.")
    checklist: list[ChecklistItem] = Field(default_factory=list, description="Of a `loop`.")
    unshown: UnshownFiles | None = Field(None, exclude=True)
    """None for a task that shows no files."""
    evidence: list[Evidence] = Field(default_factory=list, exclude=True)
    fingerprints: dict[str, str] = Field(default_factory=dict, exclude=True)
    """By criterion: of all that its verdict rests on."""
    heeded: int = Field(0, exclude=True)
    """How much of the guidance a planner has seen, or a worker who then finished."""
    answer: Json = Field(None, exclude=True)

    @classmethod
    def of(cls, spec: TaskSpec, patches: Iterable[Json] = ()) -> Self:
        """Build a task's first board, and apply the patches to it."""
        texts = enumerate(spec.success_criteria or [spec.goal or ""], 1)
        board = cls(
            strategy=None if spec.strategy == "auto" else spec.strategy,
            criteria={f"c{n}": Criterion(id=f"c{n}", text=text) for n, text in texts},
            artifacts=[Deliverable(path=path) for path in dict.fromkeys(spec.deliverables)],
        )
        for patch in patches:
            board.apply(BoardPatch.model_validate(patch))
        return board

    def check(self, patch: BoardPatch) -> None:
        """Raise ValueError if the patch does not fit the board as it stands."""
        if patch.base_revision != self.revision:
            raise ValueError(f"the board is at revision {self.revision}, not {patch.base_revision}")
        changed = {card.id: card for card in patch.cards}
        if len(changed) < len(patch.cards):
            raise ValueError("two cards have the same id")
        cards = self.cards | changed
        for card in patch.cards:
            self._check_card(card, cards)
        try:
            TopologicalSorter({id: card.depends_on for id, card in cards.items()}).prepare()
        except CycleError as error:
            raise ValueError(
                f"these cards wait for each other: {' -> '.join(error.args[1])}"
            ) from None

    def apply(self, patch: BoardPatch) -> None:
        self.check(patch)
        self.revision += 1
        if patch.phase == "working":
            self.round += 1
        self.cards |= {card.id: card for card in patch.cards}
        self.criteria |= {criterion.id: criterion for criterion in patch.criteria}
        self.fingerprints |= patch.fingerprints
        self.evidence += patch.evidence
        self.guidance += patch.guidance
        for name in _REPLACED:
            value = getattr(patch, name)
            if value is not None:
                setattr(self, name, value)

    def end(self, *, is_cancelled: bool) -> None:
        """Show that the execution has ended, which a cancel or a failure does with no patch."""
        self.phase = "ended"
        for card in self.cards.values():
            if card.status in ("running", "setback"):
                card.status = "cancelled" if is_cancelled else "failed"
            elif card.status == "pending":
                card.status = "skipped"

    def find_criterion(self, written: str) -> str:
        """Return the id of the criterion that is meant by its id, its number or its text."""
        name = written.strip().strip(".").casefold()
        meant = [
            id
            for id, criterion in self.criteria.items()
            if name in (id, id[1:], criterion.text.strip().strip(".").casefold())
        ]
        return meant[0] if len(meant) == 1 else written

    def list_runnable(self) -> list[Card]:
        """List the cards that can be worked on now."""
        return [
            card
            for card in self.cards.values()
            if card.status in ("pending", "running", "setback")
            and all(self.cards[id].status in _SETTLED for id in card.depends_on)
        ]

    def summarize(self, *, accepted: bool = False) -> Task:
        """Describe the board as an execution's `task`."""
        criteria = list(self.criteria.values())
        return Task(
            accepted=accepted,
            artifact_status=self._rate_artifacts(accepted),
            strategy=self.strategy,
            progress=sum(criterion.status == "met" for criterion in criteria) / len(criteria),
            criteria=criteria,
            artifacts=self.artifacts,
            obstacles=self.obstacles,
            response=self.answer.get("response") if accepted else None,
        )

    def _rate_artifacts(self, accepted: bool) -> Literal["accepted", "degraded", "partial", "none"]:
        cards = self.cards.values()
        if accepted:
            is_degraded = self.strategy == "taskboard" and any(c.status == "failed" for c in cards)
            return "degraded" if is_degraded else "accepted"
        has_work = any(a.sha256 for a in self.artifacts) or any(c.summary for c in cards)
        return "partial" if has_work else "none"

    def _check_card(self, card: Card, cards: dict[str, Card]) -> None:
        earlier = self.cards.get(card.id)
        if earlier and earlier.required and (not card.required or card.status == "skipped"):
            raise ValueError(
                f"the card {card.id} is required: it can be rewritten, but not dropped"
            )
        if earlier and card.status not in _NEXT_STATUSES[earlier.status]:
            raise ValueError(
                f"the card {card.id} is {earlier.status}, and cannot become {card.status}"
            )
        for kind, ids, known in (
            ("card", card.depends_on, cards),
            ("criterion", card.criteria, self.criteria),
        ):
            if unknown_ids := [id for id in ids if id not in known]:
                raise ValueError(
                    f"the card {card.id} names the unknown {kind} {unknown_ids[0]!r}; "
                    f"the ids are {', '.join(known)}"
                )
