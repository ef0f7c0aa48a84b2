"""Reading the journal's entries."""

from collections.abc import Sequence

from perdure.runtime.core import codec
from perdure.runtime.core.records import ActionRecord
from perdure.store.database import Connection


async def load(
    connection: Connection, execution_id: str, prefixes: Sequence[str]
) -> dict[str, str]:
    """Names and encoded values. A name is ASCII, so every one with a prefix sorts below DEL."""
    rows = await connection.fetch(
        """SELECT name, value FROM unnest($2::text[]) AS prefix, LATERAL (
               SELECT name, value FROM steps
               WHERE execution_id = $1 AND name >= prefix AND name < prefix || chr(127)
               OFFSET 0) AS found""",
        execution_id,
        prefixes,
    )
    return {row["name"]: row["value"] for row in rows}


async def action_records(connection: Connection, execution_id: str) -> list[ActionRecord]:
    """The latest record of each call, in the order in which the calls began."""
    rows = await connection.fetch(
        """SELECT value FROM steps WHERE execution_id = $1 AND kind IN ('action', 'action_note')
           ORDER BY position""",
        execution_id,
    )
    latest = {record["step"]: record for record in (codec.loads(row["value"]) for row in rows)}
    return [ActionRecord.model_validate(record) for record in latest.values()]


async def put_action_record(
    connection: Connection, tenant: str, execution_id: str, record: ActionRecord
) -> None:
    """The last word on a call of an execution that has ended."""
    await connection.execute(
        """INSERT INTO steps (execution_id, name, tenant, kind, value)
           VALUES ($1, $2, $3, 'action', $4)
           ON CONFLICT (execution_id, name) DO UPDATE SET value = excluded.value""",
        execution_id,
        record.step,
        tenant,
        codec.dumps(record),
    )
