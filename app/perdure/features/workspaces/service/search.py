"""retrieve and grep."""

import time
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice

from perdure.core.threads import in_thread
from perdure.engine.store.executions import Row
from perdure.features.workspaces.service.grep import Pattern
from perdure.features.workspaces.service.handle import WorkspaceHandle
from perdure.features.workspaces.store import index, search
from perdure.features.workspaces.store.documents import Where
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
from perdure.runtime.workspace.terms import query_terms
from perdure.runtime.workspace.vectors import RetrievalFault

CANDIDATES = 50
GREP_SECONDS = 3.0
GREP_DOCUMENTS = 1000


@dataclass(frozen=True)
class WorkspaceSearch:
    site: WorkspaceHandle

    async def retrieve(self, asked: Retrieve) -> Retrieved:
        """It does without a part that is missing or failing, and says so."""
        notes: list[Note] = []
        count = max(CANDIDATES, asked.limit)
        rankings = list[Ranking]()
        async with self.site.reading() as (connection, workspace):
            labels = index.labels_of(asked.only, asked.all_filters)
            pool = await search.pool(connection, workspace, labels)
        similar = (
            None if asked.mode == "keyword" else await self._similar(pool, asked, count, notes)
        )
        async with self.site.database.connection() as connection:
            if asked.mode != "vector" or similar is None:
                terms = query_terms(asked.query)
                rankings.append(await search.by_keyword(connection, pool, terms, count))
            rankings += [] if similar is None else [similar]
            ranked = await search.passages(connection, pool, fuse(rankings)[:count])
        reranked = await self._reranked(ranked, asked, notes)
        items, omitted = pack(reranked or ranked, asked)
        mode = "keyword" if similar is None else asked.mode
        return Retrieved(
            items=items, omitted=omitted, mode=mode, reranked=bool(reranked), notes=notes
        )

    async def grep(self, asked: Grep) -> Matches:
        """Oldest first. When the time is up, it gives a cursor from which to go on."""
        pattern = Pattern(asked)
        deadline = time.monotonic() + GREP_SECONDS
        key, at = map(int, (asked.cursor or "0:0").split(":"))
        items: list[Match] = []
        while True:
            rows, texts = await self._texts_from(asked, key)
            if not rows:
                return Matches(items=items, next_cursor=None)
            pending = [(row, texts[row["key"]]) for row in rows if row["key"] in texts]
            at = at if pending and pending[0][0]["key"] == key else 0
            scan = partial(_scan, pattern, pending, at, deadline, items, asked.limit)
            if cursor := await in_thread(scan):
                return Matches(items=items, next_cursor=cursor)
            key = rows[-1]["key"] + 1
            at = 0
            if time.monotonic() > deadline:
                return Matches(items=items, next_cursor=f"{key}:0")

    async def _similar(
        self, pool: CandidateSet, asked: Retrieve, count: int, notes: list[Note]
    ) -> Ranking | None:
        semantics = self.site.semantics
        workspace = pool.workspace
        if obstacle := await semantics.obstacle():
            notes.append(obstacle)
            return None
        if not workspace.passages:
            return []
        is_ours = workspace.space == semantics.space
        if not is_ours or workspace.embedded < workspace.last_passage:
            message = f"Some passages are not embedded yet. {workspace.last_failure or ''}"
            notes.append(Note(code="embedding_pending", message=message.strip()))
        if not is_ours or not workspace.embedded:
            return None
        try:
            shelf = semantics.shelf(workspace)
            return await semantics.nearest(shelf, asked.query, count, pool.narrowing, pool.few)
        except RetrievalFault as fault:
            notes.append(Note(code="vectors_failed", message=str(fault)))
            return None

    async def _reranked(
        self, ranked: list[Passage], asked: Retrieve, notes: list[Note]
    ) -> list[Passage] | None:
        if not (asked.rerank and self.site.semantics.reranking and len(ranked) > 1):
            return None
        try:
            scores = await self.site.semantics.rerank(asked.query, [each.text for each in ranked])
        except RetrievalFault as fault:
            notes.append(Note(code="rerank_failed", message=str(fault)))
            return None
        scored = [p.model_copy(update={"score": s}) for p, s in zip(ranked, scores, strict=True)]
        return sorted(scored, key=lambda passage: -passage.score)

    async def _texts_from(self, asked: Grep, key: int) -> tuple[list[Row], dict[int, bytes]]:
        """The next documents, and the texts of those among them that may match."""
        async with self.site.reading() as (connection, workspace):
            where = Where(workspace, asked.only, asked.all_filters).add("key >= ?", key)
            where.matching(asked.glob)
            rows = await where.select(
                connection, "key", GREP_DOCUMENTS, "key, type, name, text_bytes"
            )
            sizes = accumulate(row["text_bytes"] for row in rows)
            rows = rows[: max(1, sum(size <= MAX_TEXT_BYTES for size in sizes))]
            exact = "" if asked.regex or asked.ignore_case else asked.pattern
            return rows, await search.texts(connection, [row["key"] for row in rows], exact)


def _scan(
    pattern: Pattern,
    pending: list[tuple[Row, bytes]],
    at: int,
    deadline: float,
    items: list[Match],
    limit: int,
) -> str | None:
    """Adds to `items`. Gives a cursor if it had to stop."""
    for row, text in pending:
        for found in islice(pattern.lines(text, at, deadline), limit - len(items) + 1):
            if len(items) == limit and found.text is not None:
                return f"{row['key']}:{at}"
            at = found.resume_at
            if found.text is None:
                return f"{row['key']}:{at}"
            items.append(Match(**search.place_of(row), line=found.line, text=found.text))
        at = 0
        if time.monotonic() > deadline:
            return f"{row['key'] + 1}:0"
    return None
