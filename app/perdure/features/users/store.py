"""Users' limits and spending, and executions' sealed secrets."""

from perdure.core import clock
from perdure.core.ids import id_at
from perdure.core.users import EVERY_USER
from perdure.db.database import Connection
from perdure.engine.store.tenants import Spent


def limits_sql(tenant: str, user: str) -> str:
    """Return SQL for a user's `limits`, or else everyone's, with whether they are their own."""
    return f"""SELECT limits, user_id = {user} AS is_own FROM user_limits
               WHERE tenant = {tenant} AND user_id IN ({user}, '{EVERY_USER}')
               ORDER BY is_own DESC LIMIT 1"""


async def read_limits(connection: Connection, tenant: str, user: str) -> tuple[str, bool]:
    """Return a user's encoded limits, and whether they are that user's own."""
    row = await connection.fetchrow(limits_sql("$1", "$2"), tenant, user)
    return (row["limits"], row["is_own"]) if row else ("{}", False)


async def set_limits(connection: Connection, tenant: str, user: str, encoded: str | None) -> None:
    """Replace a user's own limits, or with None drop them."""
    if encoded is None:
        sql = "DELETE FROM user_limits WHERE tenant = $1 AND user_id = $2"
        await connection.execute(sql, tenant, user)
        return
    await connection.execute(
        """INSERT INTO user_limits (tenant, user_id, limits) VALUES ($1, $2, $3)
           ON CONFLICT (tenant, user_id) DO UPDATE SET limits = $3""",
        tenant,
        user,
        encoded,
    )


async def read_spending(connection: Connection, tenant: str, user: str) -> Spent:
    """Sum what the user's executions of this month have spent, each on the day that it began."""
    today = clock.now().replace(hour=0, minute=0, second=0, microsecond=0)
    [row] = await connection.fetch(
        """SELECT coalesce(sum(tokens) FILTER (WHERE id > $3), 0)::bigint,
               coalesce(sum(cost) FILTER (WHERE id > $3), 0),
               coalesce(sum(tokens), 0)::bigint, coalesce(sum(cost), 0)
           FROM executions, LATERAL (SELECT usage::jsonb AS used OFFSET 0) AS parsed, LATERAL (
               SELECT (used ->> 'input_tokens')::bigint + (used ->> 'output_tokens')::bigint,
                   (used ->> 'cost_usd')::float8) AS spent (tokens, cost)
           WHERE tenant = $1 AND user_id = $2 AND id > $4""",
        tenant,
        user,
        id_at("ex", today),
        id_at("ex", today.replace(day=1)),
    )
    return Spent(*row)


async def read_secrets(connection: Connection, execution_id: str) -> str | None:
    sql = "SELECT sealed FROM execution_secrets WHERE execution_id = $1"
    sealed: str | None = await connection.fetchval(sql, execution_id)
    return sealed


async def put_secrets(connection: Connection, tenant: str, execution_id: str, sealed: str) -> None:
    await connection.execute(
        """INSERT INTO execution_secrets (execution_id, tenant, sealed) VALUES ($1, $2, $3)
           ON CONFLICT (execution_id) DO UPDATE SET sealed = $3""",
        execution_id,
        tenant,
        sealed,
    )


async def prune_secrets(connection: Connection) -> None:
    """Delete the secrets that nothing can use again. A failed execution may still be retried."""
    await connection.execute(
        """DELETE FROM execution_secrets WHERE EXISTS (
               SELECT FROM executions WHERE id = execution_id
               AND (status IN ('completed', 'cancelled') OR ended_at < now() - interval '7 days')
               OFFSET 0)"""
    )
