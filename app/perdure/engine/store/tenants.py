"""Tenants' limits, and the ledger of what they have spent."""

from typing import NamedTuple

from perdure.core.records import Usage
from perdure.db.database import Connection

EVERYONE = "*"
"""Sorts before every tenant's name."""
_TODAY = "(now() AT TIME ZONE 'UTC')::date"
_ADDING = """ON CONFLICT (tenant, day, writer) DO UPDATE SET
    tokens = spending.tokens + excluded.tokens, cost_usd = spending.cost_usd + excluded.cost_usd"""


class Spent(NamedTuple):
    """What a tenant has spent today and this month, in UTC."""

    tokens_today: int
    cost_usd_today: float
    tokens_this_month: int
    cost_usd_this_month: float


def limits_sql(columns: str, tenant: str) -> str:
    """Return SQL that selects from the tenant's own limits, or else from everyone's."""
    return f"""SELECT {columns} FROM tenant_limits WHERE tenant IN ({tenant}, '{EVERYONE}')
               ORDER BY tenant DESC LIMIT 1"""


async def read_limits(connection: Connection, tenant: str) -> tuple[str, bool]:
    """Return a tenant's encoded limits, and whether they are its own."""
    row = await connection.fetchrow(limits_sql("limits, tenant", "$1"), tenant)
    return (row["limits"], row["tenant"] == tenant) if row else ("{}", False)


async def set_limits(connection: Connection, tenant: str, encoded: str, is_capped: bool) -> None:
    await connection.execute(
        """INSERT INTO tenant_limits (tenant, limits, is_capped) VALUES ($1, $2, $3)
           ON CONFLICT (tenant) DO UPDATE SET limits = $2, is_capped = $3""",
        tenant,
        encoded,
        is_capped,
    )


async def drop_limits(connection: Connection, tenant: str) -> None:
    await connection.execute("DELETE FROM tenant_limits WHERE tenant = $1", tenant)


async def count_executions(connection: Connection, tenant: str, condition: str, most: int) -> int:
    """Count a tenant's executions that meet an SQL condition, no further than `most`."""
    sql = f"""SELECT count(*) FROM (
                  SELECT FROM executions WHERE tenant = $1 AND {condition} LIMIT $2) AS counted"""
    return int(await connection.fetchval(sql, tenant, most))


def charge_sql(charges: str) -> str:
    """Return SQL that adds `charges`, rows of `tenant`, `tokens` and `cost_usd`, to the ledger."""
    return f"""INSERT INTO spending (tenant, day, writer, tokens, cost_usd)
               SELECT tenant, {_TODAY}, pg_backend_pid(), sum(tokens), sum(cost_usd)
               FROM {charges} WHERE tokens > 0 OR cost_usd > 0 GROUP BY tenant {_ADDING}"""


async def charge(connection: Connection, tenant: str, usage: Usage) -> None:
    if usage.tokens or usage.cost_usd:
        one = "(SELECT $1::text AS tenant, $2::bigint AS tokens, $3::float8 AS cost_usd) AS one"
        await connection.execute(charge_sql(one), tenant, usage.tokens, usage.cost_usd or 0)


async def read_spending(connection: Connection, tenant: str) -> Spent:
    [row] = await connection.fetch(
        f"""SELECT coalesce(sum(tokens) FILTER (WHERE day = {_TODAY}), 0)::bigint,
                coalesce(sum(cost_usd) FILTER (WHERE day = {_TODAY}), 0),
                coalesce(sum(tokens), 0)::bigint, coalesce(sum(cost_usd), 0)
            FROM spending WHERE tenant = $1 AND day >= date_trunc('month', {_TODAY})::date""",
        tenant,
    )
    return Spent(*row)


async def fold_spending(connection: Connection) -> None:
    """Leave one row for each tenant and past day."""
    await connection.execute(
        f"""WITH past AS (DELETE FROM spending WHERE day < {_TODAY} AND writer <> 0 RETURNING *)
            INSERT INTO spending (tenant, day, writer, tokens, cost_usd)
            SELECT tenant, day, 0, sum(tokens), sum(cost_usd) FROM past
            GROUP BY tenant, day {_ADDING}"""
    )
