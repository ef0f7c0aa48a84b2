"""The queries of conversations."""

from typing import NamedTuple

from perdure.core import codec
from perdure.core.codec import Json
from perdure.db.database import Connection

MAX_THREAD_TURNS = 5000


class ThreadTurn(NamedTuple):
    """A session's turn, as far as a frontend's messages must be matched with it."""

    execution_id: str
    agent: str | None
    metadata: dict[str, Json]
    is_open: bool


async def list_thread(connection: Connection, tenant: str, session: str) -> list[ThreadTurn]:
    """List a session's latest turns, oldest first."""
    rows = await connection.fetch(
        """SELECT execution_id, agent, metadata, messages IS NULL FROM turns LEFT JOIN LATERAL (
               SELECT agent, metadata FROM executions WHERE id = execution_id OFFSET 0) AS e ON true
           WHERE tenant = $1 AND session = $2 ORDER BY position DESC LIMIT $3""",
        tenant,
        session,
        MAX_THREAD_TURNS,
    )
    return [
        ThreadTurn(id, agent, codec.loads(metadata or "{}"), is_open)
        for id, agent, metadata, is_open in reversed(rows)
    ]
