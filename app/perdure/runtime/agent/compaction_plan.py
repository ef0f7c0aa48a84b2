"""Deciding what goes from a prompt that is too long.

All old results are cut at once. If that is not enough, the oldest turns go until half of their room
is free. So the prompt's start then stays the same for many turns, and the provider's cache is hit.
The latest results are cut only when they would leave the rest too little.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from perdure.core.messages import Message
from perdure.runtime.agent import history
from perdure.runtime.agent.conversation import (
    POINTER_TOKENS,
    Compaction,
    Conversation,
    Segment,
    Shortening,
)
from perdure.runtime.agent.summary import compute_summary_tokens
from perdure.runtime.models.model import ModelRequest
from perdure.runtime.models.tokens import estimate_messages, estimate_text, estimate_tools

KEPT_TOKENS = 60
"""Of each old result."""
NOTES_TOKENS = 250
"""For saying what is missing, and for offering the action that reads it."""


@dataclass(frozen=True)
class CompactionTarget:
    """How small a prompt has to become, and why."""

    limit: int
    """In estimated tokens, of the whole request."""
    reason: Literal["context_tokens", "overflow"] = "context_tokens"
    kept_share: float = 0.5
    """Of the room for old turns, once any have to go."""


class CompactionPlan:
    """One compaction, worked out but not yet stored or applied."""

    def __init__(self, conversation: Conversation, folder: str, target: CompactionTarget) -> None:
        """Begin with a plan that changes nothing.

        `folder` is where the execution's artifacts go.
        """
        self.compaction = Compaction(listed_tokens=target.limit // 10)
        self.dropped: list[Segment] = []
        self.files: dict[str, bytes] = {}
        """The artifacts to store, by path."""
        self.cut_results = 0
        self._conversation = conversation
        self._folder = folder
        self._target = target

    def make(self, request: ModelRequest, added: Sequence[Message], *, summarizes: bool) -> None:
        """Choose what to cut and what to drop, so that the request meets the target."""
        conversation = self._conversation
        target = self._target
        overhead = estimate_tools(request.tools) + NOTES_TOKENS
        if summarizes:
            overhead += compute_summary_tokens(target.limit)
        if len(conversation.rounds) > 1:
            overhead += self.compaction.listed_tokens
        room = target.limit - overhead - conversation.estimate_fixed() - estimate_messages(added)
        # An earlier turn must read the same in every execution, so its paths name none.
        turns = [
            _shorten(segment, Shortening(tokens=KEPT_TOKENS), "") for segment in conversation.turns
        ]
        rounds = [
            _shorten(segment, Shortening(tokens=KEPT_TOKENS), self._folder)
            for segment in conversation.rounds[:-1]
        ]
        sizes = [segment.tokens for segment in turns + rounds]
        latest = [self._fit_latest(each, room, sum(sizes)) for each in conversation.rounds[-1:]]
        room -= sum(segment.tokens for segment in latest)
        if latest or target.reason == "overflow":
            drop_count = _count_to_drop(sizes, room, target.kept_share)
        else:  # the conversation's next execution should come to the same count
            step = (target.limit - overhead - estimate_messages(conversation.system)) // 2
            drop_count = history.count_to_drop(sizes, room, step)
        self.dropped = (turns + rounds)[:drop_count]
        self.compaction.dropped = [segment.name for segment in self.dropped]
        before = conversation.turns[drop_count:] + conversation.rounds
        for old, new in zip(before, turns[drop_count:] + rounds + latest, strict=True):
            if new is not old:
                self._note_shortened(new)

    def _fit_latest(self, latest: Segment, room: int, older: int) -> Segment:
        """Leave up to a quarter of the room to what is older, which cannot be read again."""
        reserved = math.ceil(min(older, room // 4) / _full_share(self._target.kept_share))
        # With no room at all, an estimate that is too high would leave the model nothing to read.
        share = max(room - reserved, self._target.limit // 6)
        if latest.tokens <= share:
            return latest
        shorter = _shorten(latest, _share_room(latest, share), self._folder)
        if (excess := shorter.tokens - share) > 0:  # some ids make a pointer longer than others
            return _shorten(latest, _share_room(latest, share - 2 * excess), self._folder)
        return shorter

    def _note_shortened(self, segment: Segment) -> None:
        assert segment.shortening
        self.compaction.shortened[segment.name] = segment.shortening
        for text in segment.find_results_over(segment.shortening.tokens).values():
            self.files[self._folder + _name_file(text)] = text.encode(errors="replace")
            self.cut_results += 1


def _shorten(segment: Segment, shortening: Shortening, folder: str) -> Segment:
    """Return the segment with that shortening; or itself, if that would save nothing."""
    results = segment.find_results_over(shortening.tokens)
    shortening.artifacts = {index: folder + _name_file(text) for index, text in results.items()}
    shorter = replace(segment, shortening=shortening)
    return shorter if shorter.tokens < segment.tokens else segment


def _name_file(text: str) -> str:
    return f"result-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:12]}.txt"


def _share_room(segment: Segment, room: int) -> Shortening:
    """Share the room among a round's results. What a short one leaves goes to the others."""
    sizes = sorted(estimate_text(m.text) for m in segment.cuttable)
    room -= replace(segment, shortening=None).tokens - sum(sizes)
    while len(sizes) > 1 and sizes[0] <= room // len(sizes):
        room -= sizes.pop(0)
    each = room // max(len(sizes), 1) - POINTER_TOKENS
    return Shortening(tokens=max(0, each), keeps_calls=room > 0)


def _full_share(kept_share: float) -> float:
    """Return how much of their room old turns may fill before any are dropped."""
    return kept_share + 0.25


def _count_to_drop(sizes: Sequence[int], room: int, kept_share: float) -> int:
    """Say how many of the oldest go. None do while they leave the prompt room to grow."""
    if sum(sizes) <= room * _full_share(kept_share):
        return 0
    return history.count_to_drop(sizes, int(room * kept_share), 1)
