"""Inbox items. They change only under their execution's row lock."""

from collections.abc import Mapping

from sqlalchemy import ColumnElement, func, select

from perdure.core import codec
from perdure.core.records import ActionRecord, InboxItem
from perdure.db.database import Connection, Database
from perdure.engine.queue import jobs
from perdure.engine.store.tables import inbox, late_results

Filters = Mapping[str, str | bool | list[str] | None]
"""A value for each column to match, and for `action` a list of names."""
# An item may hold NUL, which Postgres's JSON operators refuse. Its own `action` is the first key
# of that name, and a quote within a string is escaped, so no text can pass for it.
_ACTION = func.substring(inbox.c.item, '"action":(null|"[^"]*")')


async def insert(connection: Connection, tenant: str, item: InboxItem) -> bool:
    """Store an item and set its timer. Return False if it is there already."""
    inserted = await connection.fetchval(
        """INSERT INTO inbox (id, tenant, execution_id, kind, status, item, user_id, for_user)
           VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING RETURNING true""",
        item.id,
        tenant,
        item.execution_id,
        item.kind,
        item.status,
        codec.dumps(item),
        item.user,
        item.for_user,
    )
    if inserted and item.expires_at:
        await jobs.enqueue_timer(connection, item.execution_id, item.id, item.expires_at)
    return bool(inserted)


async def update_pending(connection: Connection, item: InboxItem) -> None:
    """Store the item as it is now, resolved or claimed, unless the stored one is resolved."""
    if (item.kind, item.status, item.claimed_by) == ("call", "cancelled", None):
        # A worker withdraws the item as it opened it, and knows of no claim.
        sql = "SELECT item FROM inbox WHERE id = $1"
        if stored := await connection.fetchval(sql, item.id):
            claim = _as_item(stored, None).model_dump(include={"claimed_by", "claimed_until"})
            item = item.model_copy(update=claim)
    await connection.execute(
        "UPDATE inbox SET status = $2, item = $3 WHERE id = $1 AND status = 'pending'",
        item.id,
        item.status,
        codec.dumps(item),
    )
    if item.expires_at and item.status != "pending":
        await jobs.cancel_timer(connection, item.execution_id, item.id)


async def find(connection: Connection, tenant: str, id: str) -> InboxItem | None:
    row = await connection.fetchrow(
        """SELECT inbox.tenant, item, result FROM inbox
           LEFT JOIN late_results ON item_id = id WHERE id = $1""",
        id,
    )
    return _as_item(row["item"], row["result"]) if row and row["tenant"] == tenant else None


async def list_for_execution(connection: Connection, execution_id: str) -> list[InboxItem]:
    sql = "SELECT item FROM inbox WHERE execution_id = $1 ORDER BY position"
    return [_as_item(row["item"], None) for row in await connection.fetch(sql, execution_id)]


async def search(
    database: Database, tenant: str, filters: Filters, after: int, limit: int
) -> list[tuple[int, InboxItem]]:
    """List items, oldest first, each with its position."""
    rows = await database.query(
        select(inbox.c.position, inbox.c.item, late_results.c.result)
        .outerjoin(late_results, late_results.c.item_id == inbox.c.id)
        .where(inbox.c.tenant == tenant, inbox.c.position > after)
        .where(*(_match(name, value) for name, value in filters.items() if value))
        .order_by(inbox.c.position)
        .limit(limit)
    )
    return [(row["position"], _as_item(row["item"], row["result"])) for row in rows]


async def attach_late_result(
    connection: Connection, tenant: str, execution_id: str, item_id: str, record: ActionRecord
) -> None:
    """Keep a result that came after its outcome was declared unknown, for a person to read."""
    await connection.execute(
        """INSERT INTO late_results (item_id, tenant, execution_id, result)
           VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING""",
        item_id,
        tenant,
        execution_id,
        codec.dumps({"status": record.status, "result": record.result, "error": record.error}),
    )


def _match(name: str, value: str | bool | list[str]) -> ColumnElement[bool]:
    if isinstance(value, list):
        return _ACTION.in_([codec.dumps(action) for action in value])
    return inbox.c[name] == value


def _as_item(item: str, late_result: str | None) -> InboxItem:
    late = {"late_result": codec.loads(late_result)} if late_result else {}
    return InboxItem.model_validate(codec.loads(item) | late)
