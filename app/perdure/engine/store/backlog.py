"""What is open across all tenants, and since when."""

from datetime import datetime
from typing import NamedTuple

from perdure.core import codec
from perdure.core.records import InboxItem
from perdure.db.database import Connection
from perdure.engine.store import tenants

# The indexes on status begin with the tenant. Hopping from one tenant to the next keeps the cost
# in step with what is open, however long the history is.
_TENANTS = """WITH RECURSIVE tenants(name) AS (
    SELECT min(tenant) FROM executions UNION ALL
    SELECT (SELECT min(tenant) FROM executions WHERE tenant > name) FROM tenants
    WHERE name IS NOT NULL)"""


class BacklogGroup(NamedTuple):
    """A count of open things, and since when the oldest has been open."""

    size: int
    since: datetime | None


async def count_open_executions(connection: Connection) -> dict[str, BacklogGroup]:
    """Count open executions by status.

    One that waits for its time or its session's turn has no part in `since`.
    """
    rows = await connection.fetch(
        f"""{_TENANTS} SELECT status, sum(size)::bigint, min(since) FROM tenants, LATERAL (
                SELECT status, count(*) AS size,
                    min(greatest(created_at, start_at))
                        FILTER (WHERE job_id IS NOT NULL OR held) AS since
                FROM executions WHERE tenant = name AND status IN ('queued', 'running', 'waiting')
                GROUP BY status) piles
            GROUP BY status"""
    )
    return {status: BacklogGroup(size, since) for status, size, since in rows}


async def count_awaiting_worker(connection: Connection) -> int:
    """Count those that more workers would start, and not those that a tenant's cap may hold."""
    is_capped = f"coalesce(({tenants.limits_sql('is_capped', 'name')}), false)"
    count = await connection.fetchval(
        f"""{_TENANTS} SELECT coalesce(sum(
                (SELECT count(*) FROM executions
                 WHERE tenant = name AND job_id IS NOT NULL AND NOT claimed)
                + (SELECT count(*) FROM executions WHERE tenant = name AND held AND NOT {is_capped})
            ), 0) FROM tenants"""
    )
    return int(count)


async def count_pending_items(connection: Connection) -> dict[str, BacklogGroup]:
    """Count pending inbox items by kind."""
    rows = await connection.fetch(
        f"""{_TENANTS} SELECT kind, size, (SELECT item FROM inbox
                WHERE tenant = name AND status = 'pending' AND position = first)
            FROM tenants, LATERAL (
                SELECT kind, count(*) AS size, min(position) AS first
                FROM inbox WHERE tenant = name AND status = 'pending' GROUP BY kind) piles"""
    )
    groups: dict[str, BacklogGroup] = {}
    for kind, size, oldest in rows:
        since = InboxItem.model_validate(codec.loads(oldest)).created_at
        others = groups.get(kind, BacklogGroup(0, since))
        groups[kind] = BacklogGroup(others.size + size, min(since, others.since or since))
    return groups
