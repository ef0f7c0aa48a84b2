"""Sessions, and their turns. The earliest turn that has not ended holds its session.

Whatever begins or ends a turn takes the session's row lock first.
"""

from collections.abc import Sequence
from typing import cast

from perdure.core import codec
from perdure.core.messages import Message
from perdure.core.records import ActionRecord
from perdure.db.database import Connection
from perdure.engine.store import admission
from perdure.engine.store.rows import ExecutionRow, SessionRow, TurnRow
from perdure.runtime.agent import history
from perdure.runtime.context import SessionHistory

MAX_SHOWN_TURNS = 1000
_OPEN_TURNS = """SELECT execution_id FROM turns
                 WHERE tenant = $1 AND session = $2 AND messages IS NULL ORDER BY position"""


async def lock(connection: Connection, tenant: str, name: str) -> None:
    """Lock a session, making it on first use."""
    await connection.execute(
        """INSERT INTO sessions (tenant, name) VALUES ($1, $2)
           ON CONFLICT (tenant, name) DO UPDATE SET updated_at = now()""",
        tenant,
        name,
    )


async def lock_existing(connection: Connection, tenant: str, name: str) -> None:
    sql = "SELECT FROM sessions WHERE tenant = $1 AND name = $2 FOR UPDATE"
    await connection.execute(sql, tenant, name)


async def list_open_turns(connection: Connection, tenant: str, name: str) -> list[str]:
    """List the executions whose turns have not ended, in order."""
    return [row[0] for row in await connection.fetch(_OPEN_TURNS, tenant, name)]


async def begin_turn(
    connection: Connection, tenant: str, name: str, execution_id: str, question: str
) -> None:
    """Add an execution's turn to the session, and start it if it is the earliest open one."""
    sql = "INSERT INTO turns (tenant, session, execution_id, question) VALUES ($1, $2, $3, $4)"
    await connection.execute(sql, tenant, name, execution_id, codec.dumps(question))
    await _start_earliest_turn(connection, tenant, name)


async def end_turn(
    connection: Connection, execution: ExecutionRow, records: Sequence[ActionRecord], answer: str
) -> None:
    """Store a turn's messages, and start the next turn."""
    sql = "SELECT question FROM turns WHERE execution_id = $1"
    if question := await connection.fetchval(sql, execution["id"]):
        turn = history.build_turn(codec.loads(question), records, answer)
        await connection.execute(
            "UPDATE turns SET question = NULL, messages = $2, chars = $3 WHERE execution_id = $1",
            execution["id"],
            codec.dumps([message.model_dump(exclude_defaults=True) for message in turn]),
            history.count_chars(turn),
        )
    assert execution["session"]
    await _start_earliest_turn(connection, execution["tenant"], execution["session"])


async def drop_turn(connection: Connection, execution_id: str) -> None:
    await connection.execute("DELETE FROM turns WHERE execution_id = $1", execution_id)


async def share_lock_turn(connection: Connection, execution_id: str) -> bool:
    """Tell whether a turn exists. If so, it cannot be deleted until this transaction ends."""
    sql = "SELECT true FROM turns WHERE execution_id = $1 FOR SHARE"
    return bool(await connection.fetchval(sql, execution_id))


async def read_history(
    connection: Connection, tenant: str, name: str, chars: int, since_summary: bool
) -> SessionHistory:
    """Read the turns before the holder's. One behind it may have been cancelled already."""
    summarized = None
    if since_summary:
        sql = """SELECT execution_id, position, summary FROM turns
                 WHERE tenant = $1 AND session = $2 AND summary IS NOT NULL
                 ORDER BY position DESC LIMIT 1"""
        summarized = await connection.fetchrow(sql, tenant, name)
    rows = await connection.fetch(
        f"""SELECT * FROM (
                SELECT execution_id, position, messages, chars,
                    sum(chars) OVER newest_first - chars AS newer,
                    sum(chars) OVER () AS all_chars, count(*) OVER () AS all_turns
                FROM turns WHERE tenant = $1 AND session = $2 AND position > $4 AND position < (
                    SELECT min(position) FROM turns
                    WHERE tenant = $1 AND session = $2 AND messages IS NULL)
                WINDOW newest_first AS (ORDER BY position DESC)
                ORDER BY position DESC LIMIT {MAX_SHOWN_TURNS}) AS recent
            WHERE newer < $3 ORDER BY position""",
        tenant,
        name,
        chars,
        summarized["position"] if summarized else 0,
    )
    return SessionHistory(
        turns={row["execution_id"]: decode_messages(cast(TurnRow, row)) for row in rows},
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
    """Store a summary with the last turn that it covers, if nothing that went into it is deleted.

    `extended` is the turn that holds the summary which it builds on.
    """
    sources = await connection.fetch(
        """SELECT FROM turns WHERE execution_id = ANY($1::text[])
               OR (execution_id = $2 AND summary IS NOT NULL) ORDER BY position FOR UPDATE""",
        covered,
        extended,
    )
    if len(sources) == len(covered) + (extended is not None):
        sql = "UPDATE turns SET summary = $2 WHERE execution_id = $1"
        await connection.execute(sql, covered[-1], codec.dumps(summary))


async def forget_summaries(connection: Connection, execution_ids: Sequence[str]) -> None:
    """Clear the summaries that cover these turns. The next turn writes one of those that stay."""
    # Locked first, so that a summary of them which is being saved is seen, or else is not saved.
    sql = "SELECT FROM turns WHERE execution_id = ANY($1::text[]) ORDER BY position FOR UPDATE"
    if not await connection.fetch(sql, execution_ids):
        return
    await connection.execute(
        """UPDATE turns SET summary = NULL FROM turns AS erased
           WHERE erased.execution_id = ANY($1::text[]) AND turns.summary IS NOT NULL
               AND (turns.tenant, turns.session) = (erased.tenant, erased.session)
               AND turns.position > erased.position""",
        execution_ids,
    )


async def list_turns(
    connection: Connection, tenant: str, name: str, after: int, limit: int
) -> list[TurnRow]:
    rows = await connection.fetch(
        """SELECT *, (SELECT status FROM executions WHERE id = execution_id) FROM turns
           WHERE tenant = $1 AND session = $2 AND position > $3 ORDER BY position LIMIT $4""",
        tenant,
        name,
        after,
        limit,
    )
    return [cast(TurnRow, dict(row)) for row in rows]


async def search(
    connection: Connection, tenant: str, prefixes: list[str], first: str, limit: int
) -> list[SessionRow]:
    """List sessions from the name `first` on."""
    rows = await connection.fetch(
        """SELECT s.*, counted.* FROM sessions s, LATERAL (
               SELECT count(*) AS turns, coalesce(array_agg(execution_id ORDER BY position)
                   FILTER (WHERE messages IS NULL), '{}') AS open_executions
               FROM turns WHERE tenant = $1 AND session = s.name) AS counted
           WHERE tenant = $1 AND name >= $2 AND name ^@ ANY($3::text[]) ORDER BY name LIMIT $4""",
        tenant,
        first,
        prefixes,
        limit,
    )
    return [cast(SessionRow, dict(row)) for row in rows]


async def delete(connection: Connection, tenant: str, name: str) -> None:
    await connection.execute("DELETE FROM turns WHERE tenant = $1 AND session = $2", tenant, name)
    await connection.execute("DELETE FROM sessions WHERE tenant = $1 AND name = $2", tenant, name)


def decode_messages(turn: TurnRow) -> list[Message]:
    if turn["messages"] is None:
        assert turn["question"]
        return [Message(role="user", text=codec.loads(turn["question"]))]
    return [Message.model_validate(message) for message in codec.loads(turn["messages"])]


async def _start_earliest_turn(connection: Connection, tenant: str, name: str) -> None:
    sql = f"""SELECT id FROM executions WHERE id = ({_OPEN_TURNS} LIMIT 1)
              AND status = 'queued' AND job_id IS NULL AND NOT held FOR UPDATE"""
    if id := await connection.fetchval(sql, tenant, name):
        await admission.enqueue_or_hold(connection, tenant, id)
