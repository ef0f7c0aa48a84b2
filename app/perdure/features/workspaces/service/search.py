"""Searching a workspace: `retrieve` by relevance, and `grep` by pattern."""

import time
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice

from perdure.core.threads import in_thread
from perdure.features.workspaces.service.grep import Pattern
from perdure.features.workspaces.service.handle import WorkspaceHandle
from perdure.features.workspaces.store import index, search
from perdure.features.workspaces.store.documents import Where
from perdure.features.workspaces.store.rows import DocumentRow
from perdure.features.workspaces.store.search import CandidateSet
from perdure.runtime.workspace.contents import MAX_TEXT_BYTES
from perdure.runtime.workspace.queries import (
    Grep,
    Match,
    Matches,
    Note,
    Passage,
    Retrieve,
    Retrieved,
)
from perdure.runtime.workspace.ranking import Ranking, fuse, pack
from perdure.runtime.workspace.terms import weigh_terms
from perdure.runtime.workspace.vectors import RetrievalFault

CANDIDATES = 50
GREP_SECONDS = 3.0
GREP_DOCUMENTS = 1000


@dataclass(frozen=True)
class WorkspaceSearch:
    """The searches of one workspace."""

    handle: WorkspaceHandle

    async def retrieve(self, query: Retrieve) -> Retrieved:
        """Return the most relevant passages.

        It does without a part that is missing or failing, and says so.
        """
        notes: list[Note] = []
        count = max(CANDIDATES, query.limit)
        async with self.handle.for_reading() as (connection, workspace):
            labels = index.hash_labels(query.only, query.all_filters)
            candidates = await search.find_candidates(connection, workspace, labels)
        text = query.query
        similar = None
        if text and query.mode != "keyword":
            similar = await self._rank_by_similarity(candidates, text, count, notes)
        rankings: list[Ranking] = []
        async with self.handle.database.connection() as connection:
            if text and (query.mode != "vector" or similar is None):
                terms = weigh_terms(text, workspace.languages)
                rankings.append(await search.rank_by_keyword(connection, candidates, terms, count))
            if similar is not None:
                rankings.append(similar)
            ranking = fuse(rankings)[:count]
            is_by_tags = not ranking and (text is None or bool(query.tags))
            if is_by_tags:
                ranking = await search.list_newest(connection, candidates, count)
            ranked = await search.read_passages(connection, candidates, ranking)
        if is_by_tags and text and ranked:
            notes.append(Note(code="tags_only", message="Only the tags match, not the query."))
        reranked = await self._rerank(ranked, text, notes) if text and query.rerank else None
        items, omitted = pack(reranked or ranked, query, workspace.languages)
        mode = "keyword" if similar is None else query.mode
        return Retrieved(
            items=items, omitted=omitted, mode=mode, reranked=bool(reranked), notes=notes
        )

    async def grep(self, query: Grep) -> Matches:
        """Return matching lines, oldest first, with a cursor to go on from if the time is up."""
        pattern = Pattern(query)
        deadline = time.monotonic() + GREP_SECONDS
        key, at = map(int, (query.cursor or "0:0").split(":"))
        items: list[Match] = []
        while True:
            rows, texts = await self._read_texts_from(query, key)
            if not rows:
                return Matches(items=items, next_cursor=None)
            pending = [(row, texts[row["key"]]) for row in rows if row["key"] in texts]
            at = at if pending and pending[0][0]["key"] == key else 0
            scan = partial(_scan, pattern, pending, at, deadline, items, query.limit)
            if cursor := await in_thread(scan):
                return Matches(items=items, next_cursor=cursor)
            key = rows[-1]["key"] + 1
            at = 0
            if time.monotonic() > deadline:
                return Matches(items=items, next_cursor=f"{key}:0")

    async def _rank_by_similarity(
        self, candidates: CandidateSet, query: str, count: int, notes: list[Note]
    ) -> Ranking | None:
        embeddings = self.handle.embeddings
        workspace = candidates.workspace
        if obstacle := await embeddings.find_obstacle():
            notes.append(obstacle)
            return None
        if not workspace.passages:
            return []
        is_ours = workspace.space == embeddings.space
        if not is_ours or workspace.embedded < workspace.last_passage:
            message = f"Some passages are not embedded yet. {workspace.last_failure or ''}"
            notes.append(Note(code="embedding_pending", message=message.strip()))
        if not is_ours or not workspace.embedded:
            return None
        try:
            namespace = embeddings.get_namespace(workspace)
            return await embeddings.find_nearest(
                namespace, query, count, candidates.narrowing, candidates.few
            )
        except RetrievalFault as fault:
            notes.append(Note(code="vectors_failed", message=str(fault)))
            return None

    async def _rerank(
        self, ranked: list[Passage], query: str, notes: list[Note]
    ) -> list[Passage] | None:
        config = self.handle.embeddings.reranking
        if not (config and len(ranked) > 1):
            return None
        try:
            texts = [each.text or each.path or "" for each in ranked]
            scores = await self.handle.embeddings.rerank(query, texts)
        except RetrievalFault as fault:
            notes.append(Note(code="rerank_failed", message=str(fault)))
            return None
        ranking = sorted(enumerate(scores), key=lambda entry: -entry[1])
        if config.is_fused:
            ranking = fuse([ranking, [(at, each.score) for at, each in enumerate(ranked)]])
        return [ranked[at].model_copy(update={"score": score}) for at, score in ranking]

    async def _read_texts_from(
        self, query: Grep, key: int
    ) -> tuple[list[DocumentRow], dict[int, bytes]]:
        """Return the next documents, and the texts of those among them that may match."""
        async with self.handle.for_reading() as (connection, workspace):
            where = Where(workspace, query.only, query.all_filters).add("key >= ?", key)
            where.match_glob(query.glob)
            rows = await where.select(
                connection, "key", GREP_DOCUMENTS, "key, type, name, text_bytes"
            )
            sizes = accumulate(row["text_bytes"] for row in rows)
            rows = rows[: max(1, sum(size <= MAX_TEXT_BYTES for size in sizes))]
            exact = "" if query.regex or query.ignore_case else query.pattern
            return rows, await search.read_texts(connection, [row["key"] for row in rows], exact)


def _scan(
    pattern: Pattern,
    pending: list[tuple[DocumentRow, bytes]],
    at: int,
    deadline: float,
    items: list[Match],
    limit: int,
) -> str | None:
    """Add matches to `items`, and return a cursor if it had to stop."""
    for row, text in pending:
        for found in islice(pattern.find_lines(text, at, deadline), limit - len(items) + 1):
            if len(items) == limit and found.text is not None:
                return f"{row['key']}:{at}"
            at = found.resume_at
            if found.text is None:
                return f"{row['key']}:{at}"
            items.append(Match(**search.identify_document(row), line=found.line, text=found.text))
        at = 0
        if time.monotonic() > deadline:
            return f"{row['key'] + 1}:0"
    return None
