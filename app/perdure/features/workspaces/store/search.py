"""Reading the index.

BM25 takes two passes, so that its cost stops growing with the workspace. The first reads each
term's strongest postings and adds up their impacts. The second scores the most promising passages
exactly. With no more than `FEW` passages to choose from, all are scored.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from perdure.core import codec
from perdure.db.database import Connection
from perdure.features.workspaces.store.index import hash_term
from perdure.features.workspaces.store.rows import DocumentRow, PassageRow
from perdure.features.workspaces.store.workspaces import WorkspaceRow
from perdure.runtime.workspace.queries import Passage
from perdure.runtime.workspace.ranking import Ranking, attach_header

K1 = 1.2
B = 0.75
FEW = 2000
DEPTH = 2000
RESCORED = 1000
MAX_TERMS = 32
"""Of a long query, the most telling."""


@dataclass(frozen=True)
class CandidateSet:
    """The passages that a search may choose from."""

    workspace: WorkspaceRow
    labels: list[int]
    narrowing: list[int]
    """Those that some passage lacked. Ranking spares itself the others."""
    few: list[int] | None
    """If there are only few: their numbers, perhaps among some that lack a label."""
    rarest: int | None
    """The label that the fewest passages have."""


async def find_candidates(
    connection: Connection, workspace: WorkspaceRow, labels: list[int]
) -> CandidateSet:
    sizes = await _read_frequencies(connection, workspace, labels)
    narrowing = [label for label in labels if sizes.get(label) != workspace.passages]
    rarest = min(labels, key=lambda label: sizes.get(label, 0), default=None)
    few = None
    if narrowing and rarest is not None and sizes.get(rarest, 0) <= FEW:
        sql = "SELECT ARRAY(SELECT passage FROM postings WHERE workspace = $1 AND term = $2)"
        few = await connection.fetchval(sql, workspace.id, rarest)
    elif workspace.passages <= FEW:
        sql = "SELECT ARRAY(SELECT number FROM passages WHERE workspace = $1)"
        few = await connection.fetchval(sql, workspace.id)
    return CandidateSet(workspace, labels, narrowing, few, rarest)


async def rank_by_keyword(
    connection: Connection, pool: CandidateSet, query: Mapping[str, float], n: int
) -> Ranking:
    workspace = pool.workspace
    wanted = {hash_term(term): count for term, count in query.items()}
    frequencies = await _read_frequencies(connection, workspace, list(wanted))
    weights = {
        term: wanted[term]
        * math.log(1 + (max(workspace.passages - among, 0) + 0.5) / (among + 0.5))
        for term, among in frequencies.items()
    }
    terms = sorted(weights, key=lambda term: -weights[term])[:MAX_TERMS]
    if not terms or not workspace.passages:
        return []
    arguments = workspace.id, terms, [weights[term] for term in terms], pool.narrowing
    candidates = pool.few
    if candidates is None:
        candidates = await connection.fetchval(_PROMISING, *arguments)
    average = max(workspace.total_length / workspace.passages, 1)
    return [
        (row[0], row[1])
        for row in await connection.fetch(_BM25, *arguments, candidates, average, n)
    ]


_PROMISING = f"""
SELECT ARRAY(
    SELECT passage FROM unnest($2::bigint[], $3::float8[]) AS wanted (term, weight), LATERAL (
        SELECT passage, impact FROM postings WHERE workspace = $1 AND term = wanted.term
        AND ($4::bigint[] = '{{}}' OR (
            SELECT terms @> $4 FROM passages WHERE workspace = $1 AND number = passage))
        ORDER BY impact DESC, passage DESC LIMIT {DEPTH}) AS strongest
    GROUP BY passage ORDER BY sum(weight * impact) DESC, passage DESC LIMIT {RESCORED})
"""
# `|| '{}'` unpacks a compressed array once, and not once for each term.
_BM25 = f"""
SELECT candidate, score FROM unnest($5::bigint[]) AS candidate, LATERAL (
    SELECT terms || '{{}}' AS terms, counts || '{{}}' AS counts,
        {K1} * ({1 - B} + {B} * length / $6::float8) AS damping
    FROM passages WHERE workspace = $1 AND number = candidate AND terms @> $4::bigint[] OFFSET 0
) AS passage, LATERAL (
    SELECT sum(weight * {K1 + 1} / (1 + damping / counts[array_position(terms, term)])) AS score
    FROM unnest($2::bigint[], $3::float8[]) AS wanted (term, weight)
) AS scored
WHERE score > 0 ORDER BY score DESC, candidate DESC LIMIT $7
"""


async def read_passages(
    connection: Connection, pool: CandidateSet, ranking: Ranking
) -> list[Passage]:
    """Read those that exist and have every label, whatever was ranked or written meanwhile."""
    rows = await connection.fetch(
        """SELECT score, line, text, place, type, name, collection, sha256
           FROM unnest($2::bigint[], $3::float8[]) WITH ORDINALITY AS ranked (passage, score, rank),
           LATERAL (SELECT document, line, text, place FROM passages
               WHERE workspace = $1 AND number = passage AND terms @> $4::bigint[] OFFSET 0) AS p,
           LATERAL (SELECT * FROM documents WHERE workspace = $1 AND key = document OFFSET 0) AS d
           ORDER BY rank""",
        pool.workspace.id,
        [number for number, _ in ranking],
        [score for _, score in ranking],
        pool.labels,
    )
    return [
        attach_header(
            Passage(
                **row,
                **identify_document(cast(DocumentRow, row)),
                **codec.loads(row["place"] or "{}"),
            )
        )
        for row in rows
        if not row["text"].isspace()  # an empty one stands for a file with no text
    ]


async def list_newest(connection: Connection, pool: CandidateSet, n: int) -> Ranking:
    """Return the first passages of the latest documents that have the labels, all scoring 0."""
    rows = await connection.fetch(
        """SELECT number FROM (
               SELECT number, document FROM postings, LATERAL (
                   SELECT number, document FROM passages
                   WHERE workspace = $1 AND number = passage AND terms @> $3 OFFSET 0) AS found
               WHERE workspace = $1 AND term = $2 AND impact = 0 ORDER BY passage DESC LIMIT $4
           ) AS latest
           ORDER BY rank() OVER (PARTITION BY document ORDER BY number), number DESC LIMIT $5""",
        pool.workspace.id,
        pool.rarest,
        pool.labels,
        FEW,
        n,
    )
    return [(row[0], 0.0) for row in rows]


async def list_passages_after(
    connection: Connection, workspace: int, number: int, limit: int
) -> list[PassageRow]:
    rows = await connection.fetch(
        """SELECT number, text, ARRAY(
               SELECT term FROM unnest(terms, counts) AS entry (term, count) WHERE count = 0
           ) AS labels
           FROM passages WHERE workspace = $1 AND number > $2 ORDER BY number LIMIT $3""",
        workspace,
        number,
        limit,
    )
    return [cast(PassageRow, dict(row)) for row in rows]


async def read_texts(
    connection: Connection, documents: Sequence[int], holding: str
) -> dict[int, bytes]:
    """Return, in UTF-8, the searched text of each document that holds that text."""
    rows = await connection.fetch(
        """SELECT document, convert_to(string_agg(text, '' ORDER BY number), 'UTF8') FROM passages
           WHERE document = ANY($1::bigint[]) GROUP BY document
           HAVING strpos(string_agg(text, '' ORDER BY number), $2) > 0""",
        documents,
        holding,
    )
    return {row[0]: row[1] for row in rows}


def identify_document(document: DocumentRow) -> dict[str, str]:
    return {"id" if document["type"] == "record" else "path": document["name"]}


async def _read_frequencies(
    connection: Connection, workspace: WorkspaceRow, terms: list[int]
) -> dict[int, int]:
    sql = "SELECT term, passages FROM terms WHERE workspace = $1 AND term = ANY($2::bigint[])"
    return {r[0]: r[1] for r in await connection.fetch(sql, workspace.id, terms)} if terms else {}
