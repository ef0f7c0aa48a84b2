"""What a turn is shown of those before it, and the summaries that stand in for the oldest."""

from collections.abc import Sequence
from typing import cast

from perdure.core import codec
from perdure.core.messages import Message
from perdure.db.database import Connection
from perdure.engine.store.rows import TurnRow
from perdure.engine.store.turns import MAX_ATTACHED_BYTES, decode_messages, read_calls
from perdure.runtime.agent import history
from perdure.runtime.context import SessionHistory

MAX_SHOWN_TURNS = 1000
_HISTORY = f"""
WITH earlier AS NOT MATERIALIZED (
    SELECT * FROM turns WHERE tenant = $1 AND session = $2
        AND position < (SELECT position FROM turns WHERE execution_id = $3)
), summarized AS (
    SELECT execution_id, position, summary FROM earlier WHERE $5 AND summary IS NOT NULL
    ORDER BY position DESC LIMIT 1
), recent AS (
    SELECT execution_id, position, question, messages, size AS chars,
        sum(size) OVER newest_first - size AS newer,
        sum(size) OVER () AS all_chars, count(*) OVER () AS all_turns,
        attachments IS NOT NULL AND sum(octet_length(attachments)) OVER newest_first
            <= {MAX_ATTACHED_BYTES} AS shows_attachments
    FROM earlier, LATERAL coalesce(chars, length(question)) AS size
    WHERE position > coalesce((SELECT position FROM summarized), 0)
    WINDOW newest_first AS (ORDER BY position DESC)
    ORDER BY position DESC LIMIT {MAX_SHOWN_TURNS}
)
SELECT * FROM (SELECT * FROM recent WHERE newer < $4) AS shown
    FULL JOIN summarized USING (execution_id, position) ORDER BY position
"""
"""The latest turns within `$4` characters, after the turn with the summary if `$5` asks for it."""


async def read_history(
    connection: Connection,
    tenant: str,
    name: str,
    execution_id: str,
    chars: int,
    since_summary: bool,
) -> SessionHistory:
    """Read the turns before that execution's."""
    found = await connection.fetch(_HISTORY, tenant, name, execution_id, chars, since_summary)
    rows = [row for row in found if row["summary"] is None]
    summarized = next((row for row in found if row["summary"] is not None), None)
    turns = {row["execution_id"]: await _read_turn(connection, cast(TurnRow, row)) for row in rows}
    with_attachments = [row["execution_id"] for row in rows if row["shows_attachments"]]
    return SessionHistory(
        turns=turns,
        attachments=await _read_attachments(connection, with_attachments),
        earlier_turns=rows[0]["all_turns"] - len(rows) if rows else 0,
        earlier_chars=rows[0]["all_chars"] - rows[0]["newer"] - rows[0]["chars"] if rows else 0,
        summary=codec.loads(summarized["summary"]) if summarized else None,
        summary_turn=summarized["execution_id"] if summarized else None,
    )


async def find_answering_agent(
    connection: Connection, tenant: str, name: str, agent: str | None
) -> str | None:
    """Return who answered the latest completed turn that was started with that agent."""
    outcome = await connection.fetchval(
        """SELECT outcome FROM turns JOIN executions e ON e.id = execution_id
           WHERE turns.tenant = $1 AND turns.session = $2 AND e.status || '' = 'completed'
               AND e.agent IS NOT DISTINCT FROM $3 ORDER BY position DESC LIMIT 1""",
        tenant,
        name,
        agent,
    )
    answered_by: str | None = codec.loads(outcome or "{}").get("answered_by")
    return answered_by


async def save_summary(
    connection: Connection, extended: str | None, covered: Sequence[str], summary: str
) -> None:
    """Store a summary with the last turn that it covers, if all of them are there and have ended.

    `extended` is the turn that holds the summary which it builds on.
    """
    sources = await connection.fetch(
        """SELECT FROM turns WHERE (execution_id = ANY($1::text[]) AND messages IS NOT NULL)
               OR (execution_id = $2 AND summary IS NOT NULL) ORDER BY position FOR UPDATE""",
        covered,
        extended,
    )
    if len(sources) == len(covered) + (extended is not None):
        sql = "UPDATE turns SET summary = $2 WHERE execution_id = $1"
        await connection.execute(sql, covered[-1], codec.dumps(summary))


async def _read_turn(connection: Connection, turn: TurnRow) -> list[Message]:
    """Return a turn as later ones see it. An open one has its calls so far."""
    messages = decode_messages(turn)
    if turn["messages"] is not None:
        return messages
    sql = "SELECT lifecycle IS NOT NULL FROM executions WHERE id = $1"
    is_flow = await connection.fetchval(sql, turn["execution_id"])
    records = await read_calls(connection, turn["execution_id"], is_flow)
    return history.build_turn(messages[0].text, records, history.STILL_OPEN)


async def _read_attachments(connection: Connection, ids: Sequence[str]) -> dict[str, Message]:
    sql = "SELECT execution_id, attachments FROM turns WHERE execution_id = ANY($1::text[])"
    rows = await connection.fetch(sql, ids) if ids else []
    return {id: Message.model_validate(codec.loads(encoded)) for id, encoded in rows}
