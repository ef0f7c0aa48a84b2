"""The usage totals: adding to them, and summing them up."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, TypedDict, cast

import asyncpg

from perdure.core.errors import Invalid
from perdure.db.database import Connection

Grouping = Literal["agent", "model", "route", "user"]
Interval = Literal["hour", "day", "month"]
_COLUMNS: dict[Grouping, str] = {
    "agent": "agent",
    "model": "model",
    "route": "route",
    "user": "user_id",
}


class UsageRow(NamedTuple):
    """A row of `usage_totals`, without its writer."""

    tenant: str
    start: datetime
    agent: str
    model: str
    route: str
    user_id: str
    executions: int = 0
    model_executions: int = 0
    model_requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None


class SpendingRow(TypedDict):
    """What one group spent in one interval. A name that it is not grouped by is None."""

    start: datetime
    agent: str | None
    model: str | None
    route: str | None
    user: str | None
    executions: int
    model_requests: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None


class UsageQuery(NamedTuple):
    """Which totals to sum, and how to group them."""

    by: Sequence[Grouping]
    interval: Interval
    timezone: str
    since: datetime
    until: datetime | None
    only: Mapping[Grouping, str | None]


_FIELDS = ", ".join(UsageRow._fields)
_KEY = ", ".join(UsageRow._fields[:6])
_COUNTS = UsageRow._fields[6:-1]
_TYPES = ["text", "timestamptz", *["text"] * 4, *["bigint"] * 5, "float8"]
_GIVEN = f"""SELECT * FROM unnest({", ".join(f"${n}::{t}[]" for n, t in enumerate(_TYPES, 1))})
             AS given ({_FIELDS})"""
_ADD = f"""INSERT INTO usage_totals AS old ({_FIELDS}, writer)
    SELECT {_KEY}, {", ".join(f"sum({name})" for name in _COUNTS)}, sum(cost_usd), pg_backend_pid()
    FROM added GROUP BY {_KEY}
    ON CONFLICT ({_KEY}, writer) DO UPDATE SET
        {", ".join(f"{name} = old.{name} + excluded.{name}" for name in _COUNTS)},
        cost_usd = coalesce(old.cost_usd + excluded.cost_usd, old.cost_usd, excluded.cost_usd)"""


async def add(connection: Connection, rows: Sequence[UsageRow]) -> None:
    if rows:
        await connection.execute(f"WITH added AS ({_GIVEN}) {_ADD}", *_as_columns(rows))


async def forget_user(connection: Connection, tenant: str, user: str) -> None:
    """Take a user's name off the totals, which stay as high as they were."""
    await connection.execute(
        f"""WITH added AS (
                DELETE FROM usage_totals WHERE tenant = $1 AND user_id = $2 AND user_id <> ''
                RETURNING {_FIELDS.replace("user_id", "'' AS user_id")})
            {_ADD}""",
        tenant,
        user,
    )


async def sum_up(
    connection: Connection, tenant: str, query: UsageQuery, pending: Sequence[UsageRow], limit: int
) -> list[SpendingRow]:
    """Sum the totals and the rows that they lack, newest interval first."""
    names = [
        f"nullif({column}, '') AS {name}_name" if name in query.by else f"NULL AS {name}_name"
        for name, column in _COLUMNS.items()
    ]
    only = {_COLUMNS[name]: value for name, value in query.only.items() if value}
    tests = "".join(f" AND {column} = ${number}" for number, column in enumerate(only, 19))
    is_per_model = "model" in query.by or "model" in only
    summing = connection.fetch(
        f"""SELECT date_trunc($16, start, $17) AS begins, {", ".join(names)},
                sum({"model_executions" if is_per_model else "executions"}) AS executions,
                sum(model_requests) AS model_requests, sum(input_tokens) AS input_tokens,
                sum(output_tokens) AS output_tokens, sum(cost_usd) AS cost_usd
            FROM (SELECT {_FIELDS} FROM usage_totals UNION ALL {_GIVEN}) AS totals
            WHERE tenant = $13 AND start >= date_bin('15 minutes', $14::timestamptz, 'epoch')
                AND start < coalesce($15::timestamptz, 'infinity') {tests}
                {"AND model <> ''" if is_per_model else ""}
            GROUP BY 1, 2, 3, 4, 5 ORDER BY 1 DESC, 2 DESC, 3 DESC, 4 DESC, 5 DESC LIMIT $18""",
        *_as_columns(pending),
        tenant,
        query.since,
        query.until,
        query.interval,
        query.timezone,
        limit,
        *only.values(),
    )
    try:
        rows = await summing
    except asyncpg.InvalidParameterValueError:
        raise Invalid(f"timezone: Postgres does not know {query.timezone!r}.") from None
    fields = SpendingRow.__annotations__
    return [cast(SpendingRow, dict(zip(fields, row, strict=True))) for row in rows]


def _as_columns(rows: Sequence[UsageRow]) -> list[list[object]]:
    return [[row[index] for row in rows] for index in range(len(UsageRow._fields))]
