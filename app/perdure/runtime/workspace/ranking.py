"""Merging rankings, and fitting the best of one into a budget."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from perdure.runtime.workspace.queries import Omission, Passage, Retrieve
from perdure.runtime.workspace.terms import index_terms, query_terms

FUSION_DAMPING = 60
"""The usual constant of reciprocal rank fusion."""
_SENTENCE_START = re.compile(r"(?<=[\n。])|(?<=[.!?] )")

Ranking = list[tuple[int, float]]
"""Passages by number, with their scores, best first."""


def fuse(rankings: Sequence[Ranking]) -> Ranking:
    """Merge rankings by rank alone, since the scores of different methods have no common scale."""
    if len(rankings) == 1:
        return rankings[0]
    scores: dict[int, float] = defaultdict(float)
    for ranking in rankings:
        for rank, (passage, _) in enumerate(ranking, 1):
            scores[passage] += 1 / (FUSION_DAMPING + rank)
    return sorted(scores.items(), key=lambda entry: -entry[1])


def pack(ranked: Sequence[Passage], request: Retrieve) -> tuple[list[Passage], list[Omission]]:
    """Fit the passages into the budget.

    What does not fit is passed over, except the best, which is cut down.
    """
    items: list[Passage] = []
    omitted: list[Omission] = []
    room = request.budget.chars
    for passage in ranked:
        if not items and len(passage.text) > room:
            passage = _cut_excerpt(passage, request.query, room)
        if len(items) == request.limit:
            omitted.append(_build_omission(passage, "limit"))
        elif len(passage.text) > room:
            omitted.append(_build_omission(passage, "budget"))
        else:
            items.append(passage)
            room -= len(passage.text)
    return items, omitted


def _cut_excerpt(passage: Passage, query: str, chars: int) -> Passage:
    """Cut a passage, from the sentence that has most of the query's terms."""
    text = passage.text
    wanted = query_terms(query).keys()
    starts = [0, *(match.start() for match in _SENTENCE_START.finditer(text))]
    best, _ = max(
        zip(starts, [*starts[1:], len(text)], strict=True),
        key=lambda span: len(wanted & index_terms(text[span[0] : span[1]]).counts.keys()),
    )
    start = min(best, len(text) - chars)
    cut = {"text": text[start : start + chars], "line": passage.line + text.count("\n", 0, start)}
    return passage.model_copy(update=cut | {"truncated": True})


def _build_omission(passage: Passage, reason: Literal["budget", "limit"]) -> Omission:
    return Omission(
        id=passage.id,
        path=passage.path,
        line=passage.line,
        score=passage.score,
        chars=len(passage.text),
        reason=reason,
    )
