"""Writing the inverted index.

A passage holds its terms and their counts. `postings` holds, for each term, its passages in the
order of their impact, so a search can read just the best of them. Whatever a filter can ask for is
a term too, a label, which counts for nothing.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from perdure.core import codec
from perdure.db.database import Connection
from perdure.features.workspaces.store.workspaces import WorkspaceRow
from perdure.runtime.workspace.names import list_folders
from perdure.runtime.workspace.outline import Outline
from perdure.runtime.workspace.passages import split_passages
from perdure.runtime.workspace.queries import Filters

T = TypeVar("T")

SLICE = 100
"""Passages to a statement, which keeps each one far from its time-out."""
_IMPACT = "(1000000 * count / (1000 * count + 300 + 9 * length))::smallint"
"""BM25's weight of a term, in thousandths, if passages averaged 100 words. A stored format: a
posting is found again by working this out."""
_COLUMNS = (
    "workspace",
    "number",
    "tenant",
    "document",
    "line",
    "length",
    "terms",
    "counts",
    "text",
    "place",
)


class IndexedPassage(NamedTuple):
    """A passage with its terms and their counts."""

    line: int
    length: int
    terms: list[int]
    counts: list[int]
    text: str
    place: str | None
    languages: list[str]

    @property
    def stored(self) -> tuple[object, ...]:
        """What its own row holds."""
        return self.line, self.length, self.terms, self.counts, self.text, self.place


@lru_cache(maxsize=20_000)
def hash_term(term: str) -> int:
    return int.from_bytes(hashlib.blake2b(term.encode(), digest_size=8).digest(), signed=True)


def hash_labels(type: str | None, filters: Filters) -> list[int]:
    facets = [("type", type), ("collection", filters.collection), ("kind", filters.kind)]
    facets += [("folder", filters.folder), *(("tag", tag) for tag in filters.tags)]
    facets += [(f"scope\0{name}", value) for name, value in filters.scope.items()]
    return [hash_term(f"\0{facet}\0{value}") for facet, value in facets if value]


def prepare(text: str, title: str = "", outline: Outline | None = None) -> list[IndexedPassage]:
    """Split a text into passages, and count their terms.

    This is the slow part, and needs no database.
    """
    prepared = []
    for passage in split_passages(text, title, outline):
        counts = passage.terms.counts
        terms = list(map(hash_term, counts))
        prepared.append(
            IndexedPassage(
                passage.line,
                passage.terms.length,
                terms,
                [*counts.values()],
                passage.text,
                codec.dumps(passage.place) if passage.place else None,
                passage.terms.languages,
            )
        )
    return prepared


def add_labels(
    passages: Sequence[IndexedPassage], type: str, facets: Filters, path: str = ""
) -> list[IndexedPassage]:
    labels = set(hash_labels(type, facets))
    for folder in list_folders(path):
        labels.update(hash_labels(None, Filters.model_construct(folder=folder)))
    zeros = [0] * len(labels)
    return [p._replace(terms=[*p.terms, *labels], counts=p.counts + zeros) for p in passages]


async def add(
    connection: Connection, workspace: WorkspaceRow, passages: Sequence[tuple[int, IndexedPassage]]
) -> None:
    """Index passages, under the lock. Each comes with its document's key."""
    for some in _split(passages):
        last = await connection.fetchval(
            """UPDATE workspaces SET passages = passages + $2, last_passage = last_passage + $2,
                   total_length = total_length + $3, needs_upkeep = true,
                   languages = ARRAY(SELECT DISTINCT unnest(languages || $4::text[]))
               WHERE id = $1 RETURNING last_passage""",
            workspace.id,
            len(some),
            sum(passage.length for _, passage in some),
            list({language for _, passage in some for language in passage.languages}),
        )
        rows = [
            (workspace.id, number, workspace.tenant, document, *passage.stored)
            for number, (document, passage) in enumerate(some, last - len(some) + 1)
        ]
        await connection.copy_records_to_table("passages", records=rows, columns=_COLUMNS)
        await connection.execute(
            f"""WITH entries AS (
                    SELECT term, {_IMPACT} AS impact, number
                    FROM passages, unnest(terms, counts) AS entry (term, count)
                    WHERE workspace = $1 AND number > $3
                ), posted AS (
                    INSERT INTO postings (workspace, tenant, term, impact, passage)
                    SELECT $1, $2, term, impact, number FROM entries ORDER BY term, impact
                )
                INSERT INTO terms (workspace, tenant, term, passages)
                SELECT $1, $2, term, count(*) FROM entries GROUP BY term
                ON CONFLICT (workspace, term)
                DO UPDATE SET passages = terms.passages + excluded.passages""",
            workspace.id,
            workspace.tenant,
            last - len(some),
        )


async def remove(connection: Connection, workspace: WorkspaceRow, documents: list[int]) -> None:
    """Take documents out of the index, under the lock.

    Rows are found one by one, so that no plan can walk the whole workspace.
    """
    sql = "SELECT number FROM passages WHERE document = ANY($1::bigint[])"
    for numbers in _split([row[0] for row in await connection.fetch(sql, documents)]):
        unused = await connection.fetchval(
            f"""WITH gone AS (
                    DELETE FROM passages WHERE workspace = $1 AND number = ANY($3::bigint[])
                    RETURNING number, length, terms, counts
                ), entries AS (
                    SELECT term, {_IMPACT} AS impact, number
                    FROM gone, unnest(terms, counts) AS entry (term, count)
                ), unposted AS (
                    DELETE FROM postings WHERE ctid = ANY(ARRAY(
                        SELECT found.ctid FROM entries e, LATERAL (
                            SELECT ctid FROM postings WHERE workspace = $1 AND term = e.term
                            AND impact = e.impact AND passage = e.number OFFSET 0) AS found))
                ), counted AS (
                    UPDATE workspaces SET needs_upkeep = true,
                        passages = passages - (SELECT count(*) FROM gone),
                        total_length = total_length - (SELECT sum(length) FROM gone)
                    WHERE id = $1
                ), noted AS (
                    INSERT INTO dropped_passages (workspace, tenant, number)
                    SELECT $1, $2, number FROM gone WHERE $4
                ), lowered AS (
                    INSERT INTO terms (workspace, tenant, term, passages)
                    SELECT $1, $2, term, -count(*) FROM entries GROUP BY term
                    ON CONFLICT (workspace, term)
                    DO UPDATE SET passages = terms.passages + excluded.passages
                    RETURNING term, passages
                )
                SELECT ARRAY(SELECT term FROM lowered WHERE passages = 0)""",
            workspace.id,
            workspace.tenant,
            numbers,
            bool(workspace.space),
        )
        sql = "DELETE FROM terms WHERE workspace = $1 AND term = ANY($2::bigint[])"
        await connection.execute(sql, workspace.id, unused)


def _split(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + SLICE] for start in range(0, len(items), SLICE))
