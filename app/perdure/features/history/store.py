"""The search index: what it is made from, storing it, and looking executions up in it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, TypedDict, cast

import asyncpg

from perdure.db.database import Connection

HEAD_CHARS = 256_000
"""How much of a plan, an outcome or the metadata is read with those of other executions."""
RECORDS_BYTES = 1 << 20
"""How much of an execution's records of one kind is read for the index, from its first."""
SUMMARY_CHARS = 32_000
LOOKUP_SECONDS = 5

# Payloads may hold NUL, which Postgres's JSON operators refuse, so patterns pick them apart.
# A quote within a JSON string is escaped, so no text can pass for one of these keys.
_ROUTE = """CASE WHEN workflow IS NOT NULL THEN 'workflow'
            WHEN lifecycle IS NOT NULL THEN 'flow' WHEN task IS NULL THEN 'direct'
            ELSE coalesce(substring(task FROM '"strategy":"([a-z]+)"'), 'auto') END"""
# A workflow's input begins with its kind, and a flow's ends with it.
_IS_SIGNAL = """name LIKE '%log/%'
    AND (substr(value, 1, 16) = '{"kind":"signal"' OR value LIKE '%,"kind":"signal"}')"""
_NAMES = "id, agent, flow, workflow, user_id, session, status, usage"
_QUARTER = "date_bin('15 minutes', {}, 'epoch')"


class _NamedRow(TypedDict):
    id: str
    agent: str | None
    flow: str | None
    workflow: str | None
    user_id: str | None
    session: str | None
    status: str
    usage: str
    route: str
    plan: str


class IndexSourceRow(_NamedRow):
    """An execution that is not indexed. Its plan, outcome and metadata may be cut short."""

    tenant: str
    outcome: str | None
    metadata: str
    quarter: datetime
    last_event_id: int
    indexed_event_id: int
    tally: str | None


class SummaryRow(_NamedRow):
    """An execution that a search lists. Its plan may be cut short."""

    agent_revision: int | None
    workflow_version: int | None
    outcome: str | None
    retried_by: str | None
    sentiment: str | None
    created_at: datetime
    ended_at: datetime | None


class ModelCountsRow(TypedDict):
    """One execution's requests to one model in a quarter of an hour."""

    alias: str
    quarter: datetime
    started: int
    finished: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None


class EncodedRecords(NamedTuple):
    """What happened in an execution, each kind oldest first."""

    calls: list[str]
    items: list[str]
    signals: list[str]


class IndexRow(NamedTuple):
    """A row of `execution_index`."""

    execution_id: str
    tenant: str
    last_event_id: int
    tally: str
    words: str


class Selection(NamedTuple):
    """A tenant's executions that lie between two ids and have these values in these columns."""

    tenant: str
    after: str
    before: str
    filters: Mapping[str, str | int | None]

    def as_sql(self, *others: object) -> tuple[str, list[object]]:
        """Return a condition on `executions`, and the arguments: the others, and then its own."""
        tests = {"tenant =": self.tenant, "id >": self.after, "id <": self.before}
        given = tests | {f"{name} =": value for name, value in self.filters.items() if value}
        numbered = (f"{test} ${n}" for n, test in enumerate(given, len(others) + 1))
        return " AND ".join(numbered), [*others, *given.values()]


async def lock_backlog(
    connection: Connection, after: tuple[str, str], limit: int
) -> list[tuple[str, str]]:
    """Lock the next executions that are to be indexed, and return their tenants and ids."""
    rows = await connection.fetch(
        """SELECT tenant, id FROM executions
           WHERE NOT is_indexed AND job_id IS NULL AND (tenant, id) > ($1, $2)
           ORDER BY tenant, id LIMIT $3 FOR UPDATE SKIP LOCKED""",
        *after,
        limit,
    )
    return [(tenant, id) for tenant, id in rows]


async def list_unindexed(connection: Connection, among: Selection, limit: int) -> list[str]:
    """List the executions that the index lacks something of, newest first."""
    condition, arguments = among.as_sql(limit)
    sql = (
        f"SELECT id FROM executions WHERE NOT is_indexed AND {condition} ORDER BY id DESC LIMIT $1"
    )
    return [id for (id,) in await connection.fetch(sql, *arguments)]


async def read_sources(connection: Connection, ids: Sequence[str]) -> list[IndexSourceRow]:
    """Read those of the executions that are not indexed."""
    heads = (
        f"substr({name}, 1, {HEAD_CHARS}) AS {name}" for name in ("plan", "outcome", "metadata")
    )
    rows = await connection.fetch(
        f"""SELECT {_NAMES}, {_ROUTE} AS route, {", ".join(heads)}, tenant, last_event_id, tally,
                {_QUARTER.format("created_at")} AS quarter, coalesce(seen, 0) AS indexed_event_id
            FROM executions LEFT JOIN LATERAL (
                SELECT last_event_id AS seen, tally FROM execution_index
                WHERE execution_id = id OFFSET 0) AS indexed ON true
            WHERE id = ANY($1::text[]) AND is_indexed IS NOT TRUE""",
        ids,
    )
    return [cast(IndexSourceRow, dict(row)) for row in rows]


async def read_records(connection: Connection, ids: Sequence[str]) -> dict[str, EncodedRecords]:
    """Read each execution's calls, inbox items and signals."""

    def collect(value: str, table: str, condition: str) -> str:
        return f"""ARRAY(SELECT value FROM (
            SELECT {value} AS value, position,
                sum(octet_length({value})) OVER (ORDER BY position) AS bytes
            FROM {table} WHERE execution_id = given.id COLLATE "C" AND {condition}) AS records
            WHERE bytes <= {RECORDS_BYTES} ORDER BY position)"""

    rows = await connection.fetch(
        f"""SELECT id, {collect("value", "steps", "kind IN ('action', 'action_note')")},
                {collect("item", "inbox", "true")}, {collect("value", "steps", _IS_SIGNAL)}
            FROM unnest($1::text[]) AS given (id)""",
        ids,
    )
    return {id: EncodedRecords(*records) for id, *records in rows}


async def count_model_events(
    connection: Connection, sources: Sequence[IndexSourceRow]
) -> dict[str, list[ModelCountsRow]]:
    """Add up, for each execution, its `model.started` and `model.finished` since it was indexed."""
    kind = _find_between('"type":"', '"')
    alias = _find_between('"alias":"', '"')
    quarter = _QUARTER.format(_find_between('"at":"', '"') + "::timestamptz")
    usage = _find_between('"usage":{', "}")
    rows = await connection.fetch(
        rf"""WITH lines AS MATERIALIZED (
                SELECT id, {alias} AS alias, {quarter} AS quarter,
                    ('{{' || nullif({usage}, '') || '}}')::jsonb AS usage
                FROM unnest($1::text[], $2::int[]) AS given (id, seen), LATERAL (
                    SELECT batch FROM events WHERE execution_id = id COLLATE "C" AND last_id > seen
                        AND strpos(batch, '"type":"model.') > 0 OFFSET 0) AS batches,
                    string_to_table(batch, E'\n') AS line
                WHERE {kind} IN ('model.started', 'model.finished'))
            SELECT id, alias, quarter, count(*) - count(usage) AS started, count(usage) AS finished,
                coalesce(sum((usage -> 'input_tokens')::numeric), 0)::bigint AS input_tokens,
                coalesce(sum((usage -> 'output_tokens')::numeric), 0)::bigint AS output_tokens,
                sum((usage ->> 'cost_usd')::float8) AS cost_usd
            FROM lines GROUP BY id, alias, quarter ORDER BY quarter""",
        [source["id"] for source in sources],
        [source["indexed_event_id"] for source in sources],
    )
    counts: dict[str, list[ModelCountsRow]] = {}
    for row in rows:
        counts.setdefault(row["id"], []).append(cast(ModelCountsRow, dict(row)))
    return counts


def _find_between(start: str, end: str) -> str:
    """Return SQL for the part of `line` between two marks, which is quicker than a pattern."""
    return f"split_part(split_part(line, '{start}', 2), '{end}', 1)"


async def insert(connection: Connection, entry: IndexRow) -> None:
    """Store a new execution's entry, which is still to be indexed."""
    sql = f"INSERT INTO execution_index ({', '.join(entry._fields)}) VALUES ($1, $2, $3, $4, $5)"
    await connection.execute(sql, *entry)


async def save(connection: Connection, entries: Sequence[IndexRow]) -> None:
    """Store the entries of locked executions, and mark those as indexed."""
    if entries:
        await connection.execute(
            """WITH marked AS (UPDATE executions SET is_indexed = true WHERE id = ANY($1::text[]))
               INSERT INTO execution_index (execution_id, tenant, last_event_id, tally, words)
               SELECT * FROM unnest($1::text[], $2::text[], $3::int[], $4::text[], $5::text[])
               ON CONFLICT (execution_id) DO UPDATE SET last_event_id = excluded.last_event_id,
                   tally = excluded.tally, words = excluded.words""",
            *zip(*entries, strict=True),
        )


async def list_newest(connection: Connection, among: Selection, limit: int) -> list[str]:
    condition, arguments = among.as_sql(limit)
    sql = f"SELECT id FROM executions WHERE {condition} ORDER BY id DESC LIMIT $1"
    return [id for (id,) in await connection.fetch(sql, *arguments)]


async def find_among(connection: Connection, ids: Sequence[str], query: str) -> list[str]:
    """Return those of the executions whose indexed words hold the query."""
    sql = """SELECT execution_id FROM execution_index
             WHERE execution_id = ANY($1::text[]) AND strpos(words, $2) > 0"""
    return [id for (id,) in await connection.fetch(sql, ids, query)]


async def look_up(
    connection: Connection, among: Selection, query: str, limit: int
) -> list[str] | None:
    """List the newest whose indexed words hold the query, or return None if that takes too long.

    Call it last in its transaction, which a time-out aborts.
    """
    escaped = query.replace("\\", "\\\\").replace("%", r"\%").replace("_", r"\_")
    condition, arguments = among.as_sql(f"%{escaped}%", limit)
    await connection.execute(f"SET LOCAL statement_timeout = '{LOOKUP_SECONDS}s'")
    try:
        rows = await connection.fetch(
            f"""SELECT execution_id FROM (
                    SELECT execution_id FROM execution_index WHERE words LIKE $1 AND tenant = $3
                    ORDER BY execution_id || '' DESC OFFSET 0) AS found
                WHERE EXISTS (
                    SELECT FROM (SELECT * FROM executions WHERE id = execution_id OFFSET 0) AS own
                    WHERE {condition} OFFSET 0)
                LIMIT $2""",
            *arguments,
        )
    except asyncpg.QueryCanceledError:
        return None
    return [id for (id,) in rows]


async def read_summaries(connection: Connection, ids: Sequence[str]) -> list[SummaryRow]:
    """Read executions, newest first."""
    rows = await connection.fetch(
        f"""SELECT {_NAMES}, {_ROUTE} AS route, substr(plan, 1, {SUMMARY_CHARS}) AS plan,
                CASE WHEN status = 'failed' THEN substr(outcome, 1, {HEAD_CHARS}) END AS outcome,
                agent_revision, workflow_version, retried_by, sentiment, created_at, ended_at
            FROM executions WHERE id = ANY($1::text[]) ORDER BY id DESC""",
        ids,
    )
    return [cast(SummaryRow, dict(row)) for row in rows]
