"""Inbox items. They change only under their execution's row lock."""

from perdure.core import codec
from perdure.core.records import ActionRecord, InboxItem
from perdure.db.database import Connection
from perdure.db.notices import Notice, notify_after_commit
from perdure.engine.queue import jobs

CHANNEL = "perdure_inbox"
"""Each change is announced here after its commit, as `[tenant, execution id, item id]`."""
_INSERT = """INSERT INTO inbox (id, tenant, execution_id, kind, status, item, user_id, for_user)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING
             RETURNING tenant, execution_id, id"""
_UPDATE = """UPDATE inbox SET status = $2, item = $3, resolved_position = CASE
                 WHEN $2 <> 'pending' THEN nextval(pg_get_serial_sequence('inbox', 'position')) END
             WHERE id = $1 AND status = 'pending' RETURNING tenant, execution_id, id"""
_ATTACH = """INSERT INTO late_results (item_id, tenant, execution_id, result)
             VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING
             RETURNING tenant, execution_id, item_id"""


async def insert(connection: Connection, tenant: str, item: InboxItem) -> bool:
    """Store an item and set its timer. Return False if it is there already."""
    inserted = await _change(
        connection,
        _INSERT,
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
    return inserted


async def update_pending(connection: Connection, item: InboxItem) -> None:
    """Store the item as it is now, resolved or claimed, unless the stored one is resolved."""
    if (item.kind, item.status, item.claimed_by) == ("call", "cancelled", None):
        # A worker withdraws the item as it opened it, and knows of no claim.
        sql = "SELECT item FROM inbox WHERE id = $1"
        if stored := await connection.fetchval(sql, item.id):
            claim = decode(stored, None).model_dump(include={"claimed_by", "claimed_until"})
            item = item.model_copy(update=claim)
    await _change(connection, _UPDATE, item.id, item.status, codec.dumps(item))
    if item.expires_at and item.status != "pending":
        await jobs.cancel_timer(connection, item.execution_id, item.id)


async def find(connection: Connection, tenant: str, id: str) -> InboxItem | None:
    row = await connection.fetchrow(
        """SELECT inbox.tenant, item, result FROM inbox
           LEFT JOIN late_results ON item_id = id WHERE id = $1""",
        id,
    )
    return decode(row["item"], row["result"]) if row and row["tenant"] == tenant else None


async def list_for_execution(connection: Connection, execution_id: str) -> list[InboxItem]:
    sql = "SELECT item FROM inbox WHERE execution_id = $1 ORDER BY position"
    return [decode(row["item"], None) for row in await connection.fetch(sql, execution_id)]


async def attach_late_result(
    connection: Connection, tenant: str, execution_id: str, item_id: str, record: ActionRecord
) -> None:
    """Keep a result that came after its outcome was declared unknown, for a person to read."""
    await _change(
        connection,
        _ATTACH,
        item_id,
        tenant,
        execution_id,
        codec.dumps({"status": record.status, "result": record.result, "error": record.error}),
    )


def decode(item: str, late_result: str | None) -> InboxItem:
    """Read a stored item, with its late result if it has one."""
    late = {"late_result": codec.loads(late_result)} if late_result else {}
    return InboxItem.model_validate(codec.loads(item) | late)


async def _change(connection: Connection, sql: str, *arguments: object) -> bool:
    """Run a statement that returns the item that it changed, if any, and announce that."""
    changed = await connection.fetchrow(sql, *arguments)
    if changed:
        notify_after_commit(connection, Notice(CHANNEL, codec.dumps(list(changed))))
    return changed is not None
