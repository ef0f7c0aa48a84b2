"""The sources of an answer: the passages that its agent was shown, each with a short quote."""

import re
from collections.abc import Iterable

from perdure.core.codec import Json
from perdure.core.records import ActionRecord, Source
from perdure.runtime.workspace.ranking import detach_header
from perdure.runtime.workspace.terms import query_terms

MAX_SOURCES = 20
MAX_QUOTE_CHARS = 300
_COMPARED_CHARS = 8000
_SENTENCE = re.compile(r"\S[^\n]*?(?:[.!?](?=\s)|[\u3002\uff01\uff1f]|$)", re.MULTILINE)


def find_passages(records: Iterable[ActionRecord]) -> list[Json]:
    """Return the passages that an agent's own searches found."""
    results = [record.result for record in records if record.action == "workspace_retrieve"]
    return [item for each in results if isinstance(each, dict) for item in each.get("items", ())]


def build_sources(passages: Iterable[Json], answer: str) -> list[Source]:
    """Quote from each passage the sentence that has most in common with the answer.

    The passages that have most in common with it come first.
    """
    distinct = {(each.get("id"), each.get("path"), each["line"]): each for each in passages}
    if not distinct:
        return []
    terms = query_terms(answer[:_COMPARED_CHARS]).keys()
    scored = []
    for (id, path, line), passage in distinct.items():
        text = detach_header(passage["text"], passage.get("table_header"))
        sentences = [
            (len(terms & query_terms(found[0]).keys()), -found.start(), found[0])
            for found in _SENTENCE.finditer(text)
        ]
        shared, negated_start, sentence = max(sentences, default=(0, 0, ""))
        line += text.count("\n", 0, -negated_start)
        place = {name: passage.get(name) for name in ("page", "sheet", "slide")}
        scored.append((shared, Source(id=id, path=path, line=line, quote=sentence, **place)))
    scored.sort(key=lambda each: -each[0])
    return [source for _, source in scored[:MAX_SOURCES]]


def shorten_quotes(sources: list[Source], quotes: list[str]) -> list[Source]:
    """Give each source its quote, cut only now, so that a guard has seen the sentence whole."""
    return [
        source.model_copy(update={"quote": quote[:MAX_QUOTE_CHARS]})
        for source, quote in zip(sources, quotes, strict=True)
    ]
