"""Looking back over many executions. Nothing is written for it, so each query has a bound."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, TypedDict, cast

from sqlalchemy import func, literal_column, or_, select

from perdure.db.database import Connection, Database
from perdure.engine.store import tables

Grouping = Literal["agent", "model", "route", "user"]
Interval = Literal["hour", "day"]
HEAD_CHARS = 32_000
"""How much of a plan, an outcome or the metadata a search reads."""

# Payloads may hold NUL, which Postgres's JSON operators refuse, so patterns pick them apart.
# A quote within a JSON string is escaped, so no text can pass for one of these keys.
_ROUTE = """CASE WHEN workflow IS NOT NULL THEN 'workflow'
            WHEN lifecycle IS NOT NULL THEN 'flow' WHEN task IS NULL THEN 'direct'
            ELSE coalesce(substring(task FROM '"strategy":"([a-z]+)"'), 'auto') END"""
_SPENDING: dict[Grouping, str] = {
    "agent": """
        SELECT id, created_at, coalesce(agent, flow, workflow) AS name, usage::jsonb FROM chosen""",
    "user": "SELECT id, created_at, user_id AS name, usage::jsonb FROM chosen",
    "route": f"SELECT id, created_at, {_ROUTE} AS name, usage::jsonb FROM chosen",
    "model": r"""
        SELECT id, created_at, substring(line FROM '"alias":"([^"]*)"') AS name,
            substring(line FROM '"usage":(\{[^}]*\})')::jsonb AS usage
        FROM chosen, LATERAL (
            SELECT batch FROM events WHERE execution_id = chosen.id
                AND strpos(batch, '"type":"model.finished"') > 0 OFFSET 0) AS batches,
            string_to_table(batch, E'\n') AS line
        WHERE line ~ '^\{"id":\d+,"type":"model\.finished"'""",
}


class SpendingRow(TypedDict):
    """What one agent, model or route spent in one interval."""

    start: datetime
    name: str | None
    executions: int
    model_requests: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None


class CandidateRow(TypedDict):
    """An execution that may match a search. Its plan, outcome and metadata may be cut short."""

    id: str
    agent: str | None
    flow: str | None
    workflow: str | None
    workflow_version: int | None
    user_id: str | None
    session: str | None
    plan: str
    outcome: str | None
    metadata: str
    status: str
    usage: str
    created_at: datetime
    ended_at: datetime | None
    route: str
    is_last: bool


async def find_first_beyond(
    connection: Connection, tenant: str, ids: tuple[str, str], executions: int, events: int | None
) -> str | None:
    """Go back from the newest between `ids`, and return the first that would pass either count."""
    id: str | None = await connection.fetchval(
        """SELECT max(id) FROM (
               SELECT id, count(*) OVER newer AS executions, sum(last_event_id) OVER newer AS events
               FROM executions WHERE tenant = $1 AND id > $2 AND id < $3
               WINDOW newer AS (ORDER BY id DESC ROWS UNBOUNDED PRECEDING)
               ORDER BY id DESC LIMIT $4::int + 1) AS counted
           WHERE executions > $4 OR events > $5""",
        tenant,
        *ids,
        executions,
        events,
    )
    return id


async def sum_spending(
    connection: Connection, tenant: str, ids: tuple[str, str], by: Grouping, interval: Interval
) -> list[SpendingRow]:
    rows = await connection.fetch(
        f"""WITH chosen AS NOT MATERIALIZED (
                SELECT * FROM executions WHERE tenant = $1 AND id > $2 AND id < $3),
            spent AS MATERIALIZED ({_SPENDING[by]})
            SELECT date_trunc($4, created_at, 'UTC') AS start, name,
                count(DISTINCT id) AS executions,
                coalesce(sum((usage -> 'model_requests')::bigint), 0) AS model_requests,
                coalesce(sum((usage -> 'input_tokens')::numeric), 0) AS input_tokens,
                coalesce(sum((usage -> 'output_tokens')::numeric), 0) AS output_tokens,
                sum((usage ->> 'cost_usd')::float8) AS cost_usd
            FROM spent GROUP BY 1, 2 ORDER BY 1, 2""",
        tenant,
        *ids,
        interval,
    )
    return [cast(SpendingRow, dict(row)) for row in rows]


async def find_candidates(
    database: Database,
    tenant: str,
    ids: tuple[str, str],
    filters: Mapping[str, str | int | None],
    encoded: str,
    *,
    scan: int,
    limit: int,
) -> Sequence[CandidateRow]:
    """Of the newest `scan` that pass the filters, return those that hold `encoded` anywhere.

    The last one scanned comes too, whatever it holds, with `is_last`: it is where to go on from.
    """
    column = tables.executions.c
    names = [column[name] for name in ("id", "agent", "flow", "workflow", "user_id", "session")]
    heads = [
        func.substr(column[name], 1, HEAD_CHARS).label(name)
        for name in ("plan", "outcome", "metadata")
    ]
    scanned = (
        select(*names, *heads, column.status, column.usage, column.created_at, column.ended_at)
        .add_columns(column.workflow_version)
        .add_columns(literal_column(_ROUTE).label("route"))
        .add_columns((func.row_number().over(order_by=column.id.desc()) == scan).label("is_last"))
        .where(column.tenant == tenant, column.id > ids[0], column.id < ids[1])
        .where(*(column[name] == value for name, value in filters.items() if value))
        .order_by(column.id.desc())
        .limit(scan)
        .subquery()
    )
    text = func.concat_ws(" ", *(scanned.c[part.name] for part in [*names, *heads]))
    # The names' collation is bytewise, and would fold the case of ASCII letters alone.
    holds = text.collate("default").icontains(encoded, autoescape=True)
    found = select(scanned).where(or_(holds, scanned.c.is_last)) if encoded else select(scanned)
    rows = await database.query(found.order_by(scanned.c.id.desc()).limit(limit))
    return cast(Sequence[CandidateRow], rows)
