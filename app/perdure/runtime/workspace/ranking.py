"""Merging rankings, and fitting the best of one into a budget."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Literal

from perdure.runtime.workspace.queries import Omission, Passage, Retrieve
from perdure.runtime.workspace.terms import list_terms, weigh_terms

FUSION_DAMPING = 60
"""The usual constant of reciprocal rank fusion."""
SNIPPET_CHARS = 300
_SENTENCE = re.compile(r"\S.{0,200}?(?:。|[.!?] |$)|\S.{0,200}\s|\S.{0,200}", re.MULTILINE)
"""A long one comes in parts, so that a snippet shows its match."""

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


def pack(
    ranked: Sequence[Passage], request: Retrieve, languages: Sequence[str] = ()
) -> tuple[list[Passage], list[Omission]]:
    """Fit the passages into the budget.

    What does not fit is passed over, except the best, which is cut down.
    """
    items: list[Passage] = []
    omitted: list[Omission] = []
    room = request.budget.chars
    matcher = _Matcher(request.query or "", languages)
    for passage in ranked:
        if not items and len(passage.text) > room:
            passage = _cut_excerpt(passage, matcher, room)
        if len(items) == request.limit:
            omitted.append(_build_omission(passage, "limit"))
        elif len(passage.text) > room:
            omitted.append(_build_omission(passage, "budget"))
        else:
            items.append(_add_snippet(passage, matcher))
            room -= len(passage.text)
    return items, omitted


def attach_header(passage: Passage) -> Passage:
    """Put its table's header before a passage's text."""
    if passage.table_header is None:
        return passage
    return passage.model_copy(update={"text": f"{passage.table_header}\n{passage.text}"})


def detach_header(text: str, header: str | None) -> str:
    """Return the part of a passage's text that starts at its `line`."""
    return text.partition("\n")[2] if header else text


class _Matcher:
    """A finder of the place in a text where a query matches best."""

    def __init__(self, query: str, languages: Sequence[str]) -> None:
        self._wanted = weigh_terms(query, languages).keys()
        self._languages = languages

    def find_best_start(self, text: str) -> int:
        """Return where the sentence with most of the terms starts. Frequent ones count less."""
        matched = {
            sentence.start(): self._wanted & list_terms(sentence[0], self._languages)
            for sentence in _SENTENCE.finditer(text)
        }
        frequencies = Counter(chain.from_iterable(matched.values()))
        scores = {at: sum(1 + 1 / frequencies[t] for t in terms) for at, terms in matched.items()}
        return max(scores, key=scores.__getitem__, default=0)


def _cut_excerpt(passage: Passage, matcher: _Matcher, chars: int) -> Passage:
    """Cut a passage, from the sentence that matches best. A header may take half of the room."""
    text = detach_header(passage.text, passage.table_header)
    header = passage.table_header if len(passage.table_header or "") < chars // 2 else None
    chars -= len(header) + 1 if header else 0
    start = max(0, min(matcher.find_best_start(text), len(text) - chars))
    cut = {"text": text[start : start + chars], "line": passage.line + text.count("\n", 0, start)}
    return attach_header(
        passage.model_copy(update=cut | {"truncated": True, "table_header": header})
    )


def _add_snippet(passage: Passage, matcher: _Matcher) -> Passage:
    text = detach_header(passage.text, passage.table_header)
    start = matcher.find_best_start(text)
    snippet = text[start : start + SNIPPET_CHARS].partition("\n")[0].strip()
    line = passage.line + text.count("\n", 0, start)
    return passage.model_copy(update={"snippet": snippet, "snippet_line": line})


def _build_omission(passage: Passage, reason: Literal["budget", "limit"]) -> Omission:
    return Omission(
        id=passage.id,
        path=passage.path,
        line=passage.line,
        score=passage.score,
        chars=len(passage.text),
        reason=reason,
    )
