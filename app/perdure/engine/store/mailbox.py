"""Outside input, kept until a worker's commit takes it."""

from perdure.core import codec
from perdure.core.records import ENDED
from perdure.db.database import Connection
from perdure.engine.store import admission
from perdure.engine.store.rows import ExecutionRow
from perdure.runtime.durable.journal import InboundMessage


async def post(connection: Connection, execution: ExecutionRow, topic: str, body: object) -> None:
    """Store a message for a locked execution, and queue the execution if it is suspended.

    A new job for any other would fence its owner.
    """
    if execution["status"] in ENDED:
        return
    await connection.execute(
        """WITH counted AS (
               UPDATE executions SET mail_count = mail_count + 1, waiting_on = NULL,
                   status = CASE status WHEN 'waiting' THEN 'running' ELSE status END
               WHERE id = $1 RETURNING mail_count, tenant)
           INSERT INTO mail (execution_id, number, tenant, topic, body)
           SELECT $1, mail_count, tenant, $2, $3 FROM counted""",
        execution["id"],
        topic,
        codec.dumps(body),
    )
    is_queued = execution["held"] or execution["status"] == "queued"
    if execution["job_id"] is None and not is_queued:
        await admission.enqueue_or_hold(connection, execution["tenant"], execution["id"])


async def fetch(
    connection: Connection, execution_id: str, after: int
) -> tuple[int, list[InboundMessage]]:
    """Return how many messages there have ever been, and the unread ones past `after`."""
    rows = await connection.fetch(
        """SELECT mail_count, number, topic, body FROM executions e
           LEFT JOIN mail ON execution_id = e.id AND number > $2 WHERE e.id = $1 ORDER BY number""",
        execution_id,
        after,
    )
    mail = [
        InboundMessage(r["number"], r["topic"], codec.loads(r["body"])) for r in rows if r["number"]
    ]
    return rows[0]["mail_count"] if rows else after, mail


async def seal(connection: Connection, execution_id: str, job_id: int, seen: int) -> bool | None:
    """Seal a flow unless it has had more mail than was `seen`. Return None if the job is fenced."""
    sealed: bool | None = await connection.fetchval(
        """UPDATE executions
           SET lifecycle = CASE mail_count WHEN $3 THEN 'sealed' ELSE lifecycle END
           WHERE id = $1 AND job_id + 0 = $2 RETURNING mail_count = $3""",
        execution_id,
        job_id,
        seen,
    )
    return sealed


async def measure_unread(connection: Connection, execution_id: str, topic: str) -> tuple[int, int]:
    """Count the mail on that topic that no worker has taken yet, and its bytes."""
    [(count, size)] = await connection.fetch(
        """SELECT count(*), coalesce(sum(octet_length(body)), 0) FROM mail
           WHERE execution_id = $1 AND topic = $2""",
        execution_id,
        topic,
    )
    return count, size


async def find_signal_digest(connection: Connection, execution_id: str, key: str) -> bytes | None:
    """Return the digest of the signal that was sent under this idempotency key."""
    sql = "SELECT digest FROM signal_keys WHERE execution_id = $1 AND key = $2"
    digest: bytes | None = await connection.fetchval(sql, execution_id, key)
    return digest


async def count_signals(connection: Connection, execution_id: str, prefix: str) -> int:
    """Count the signals whose keys begin with the prefix."""
    sql = "SELECT count(*) FROM signal_keys WHERE execution_id = $1 AND starts_with(key, $2)"
    return int(await connection.fetchval(sql, execution_id, prefix))


async def save_signal_digest(
    connection: Connection, execution: ExecutionRow, key: str, digest: bytes
) -> None:
    sql = "INSERT INTO signal_keys (execution_id, key, tenant, digest) VALUES ($1, $2, $3, $4)"
    await connection.execute(sql, execution["id"], key, execution["tenant"], digest)


async def take(connection: Connection, execution_id: str, numbers: list[int]) -> None:
    """Delete the messages that a worker has consumed."""
    await connection.execute(
        "DELETE FROM mail WHERE execution_id = $1 AND number = ANY($2::int[])",
        execution_id,
        numbers,
    )
