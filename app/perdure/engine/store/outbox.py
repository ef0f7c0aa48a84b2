"""Webhook deliveries, each stored by the commit that stores its event, and their secrets."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import cast

from sqlalchemy import select

from perdure.core import codec
from perdure.core.events import LoggedEvent
from perdure.core.ids import new_id
from perdure.db.database import Connection, Database
from perdure.db.notices import Notice, notify_after_commit
from perdure.engine.store.rows import DeliveryRow, ExecutionRow
from perdure.engine.store.tenant_tables import deliveries

CHANNEL = "perdure_outbox"


def select_subscribed(execution: ExecutionRow, events: Sequence[LoggedEvent]) -> list[LoggedEvent]:
    """Return the events that the execution's webhook asks for."""
    if execution["webhook"] is None:
        return []
    types = codec.loads(execution["webhook"])["events"]
    return [event for event in events if event.type in types]


async def enqueue_deliveries(
    connection: Connection, execution: ExecutionRow, events: Sequence[LoggedEvent]
) -> None:
    """Store a delivery for each subscribed event, in the transaction that logs them."""
    for event in select_subscribed(execution, events):
        assert execution["webhook"]
        url = codec.loads(execution["webhook"])["url"]
        await insert(connection, execution["tenant"], (execution["id"], event.id, event.type), url)


async def insert(
    connection: Connection,
    tenant: str,
    event: tuple[str, int, str],
    url: str,
    push_id: str | None = None,
) -> None:
    """Store a delivery of an event, which is given by its execution's id, its own and its type."""
    await connection.execute(
        """INSERT INTO deliveries
                (id, tenant, execution_id, event_id, event_type, url, push_id, due_at, created_at)
            VALUES ($1, $2, $3, $4, $5, $6, $7, now(), now())""",
        new_id("msg"),
        tenant,
        *event,
        url,
        push_id,
    )
    notify_after_commit(connection, Notice(CHANNEL))


async def find_with_pending(connection: Connection, execution_ids: Sequence[str]) -> set[str]:
    """Return those of the executions that have a delivery pending."""
    sql = """SELECT execution_id FROM deliveries
             WHERE execution_id = ANY($1::text[]) AND status || '' = 'pending'"""
    return {row[0] for row in await connection.fetch(sql, execution_ids)}


async def claim(
    connection: Connection, most: int, except_tenants: Collection[str], lease_seconds: float
) -> list[DeliveryRow]:
    """Lease deliveries that are due. They are due again when the lease ends."""
    rows = await connection.fetch(
        """UPDATE deliveries SET claims = claims + 1, due_at = now() + make_interval(secs => $3)
           WHERE id = ANY(ARRAY(
               SELECT id FROM deliveries WHERE due_at <= now() AND tenant <> ALL($2::text[])
               ORDER BY due_at LIMIT $1 FOR UPDATE SKIP LOCKED))
           RETURNING *""",
        most,
        list(except_tenants),
        lease_seconds,
    )
    return [cast(DeliveryRow, dict(row)) for row in rows]


async def renew(connection: Connection, claimed: DeliveryRow, lease_seconds: float) -> None:
    """Extend the lease of a claimed delivery."""
    await connection.execute(
        """UPDATE deliveries SET due_at = now() + make_interval(secs => $3)
           WHERE id = $1 AND claims = $2""",
        claimed["id"],
        claimed["claims"],
        lease_seconds,
    )


async def settle(
    connection: Connection, claimed: DeliveryRow, status: str, attempts: str, pause: float | None
) -> None:
    """Store an attempt's outcome.

    It does nothing if the delivery has been claimed or redelivered since, so it is safe to repeat.
    """
    await connection.execute(
        """UPDATE deliveries SET status = $3, attempts = $4, claims = claims + 1,
               failures = failures + ($3 <> 'delivered')::int,
               due_at = now() + make_interval(secs => $5)
           WHERE id = $1 AND claims = $2""",
        claimed["id"],
        claimed["claims"],
        status,
        attempts,
        pause,
    )


async def redeliver(connection: Connection, tenant: str, id: str) -> DeliveryRow | None:
    """Make a delivery due now, with all its retries."""
    row = await connection.fetchrow(
        """UPDATE deliveries
           SET status = 'pending', due_at = now(), failures = 0, claims = claims + 1
           WHERE id = $1 AND tenant = $2 RETURNING *""",
        id,
        tenant,
    )
    notify_after_commit(connection, Notice(CHANNEL))
    return cast(DeliveryRow, dict(row)) if row else None


async def search(
    database: Database,
    tenant: str,
    filters: Mapping[str, str | None],
    before: str | None,
    limit: int,
) -> Sequence[DeliveryRow]:
    column = deliveries.c
    statement = select(deliveries).where(column.tenant == tenant)
    statement = statement.where(*(column[n] == value for n, value in filters.items() if value))
    if before:
        statement = statement.where(column.id < before)
    rows = await database.query(statement.order_by(column.id.desc()).limit(limit))
    return cast(Sequence[DeliveryRow], rows)


async def read_secrets(connection: Connection, tenant: str) -> list[str]:
    """Return the sealed secrets: the current one, then the one before while that still signs."""
    row = await connection.fetchrow(
        """SELECT sealed, CASE WHEN previous_until > now() THEN previous END
           FROM webhook_secrets WHERE tenant = $1""",
        tenant,
    )
    return [sealed for sealed in row or () if sealed]


async def add_first_secret(connection: Connection, tenant: str, sealed: str) -> None:
    sql = "INSERT INTO webhook_secrets (tenant, sealed) VALUES ($1, $2) ON CONFLICT DO NOTHING"
    await connection.execute(sql, tenant, sealed)


async def replace_secret(
    connection: Connection, tenant: str, sealed: str, overlap_until: datetime
) -> None:
    await connection.execute(
        """INSERT INTO webhook_secrets AS kept (tenant, sealed) VALUES ($1, $2)
           ON CONFLICT (tenant)
           DO UPDATE SET sealed = $2, previous = kept.sealed, previous_until = $3""",
        tenant,
        sealed,
        overlap_until,
    )
