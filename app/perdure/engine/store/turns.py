"""A session's turns. The earliest that has not ended holds the session.

A turn that runs alongside starts as soon as all those ahead of it only wait for a person. Whatever
begins or ends a turn takes the session's row lock first.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

from perdure.core import codec
from perdure.core.ids import new_id
from perdure.core.messages import Message
from perdure.core.records import ActionRecord, Outcome, Status
from perdure.core.redaction import redact
from perdure.db.database import Connection
from perdure.engine.store import admission, steps
from perdure.engine.store.rows import ExecutionRow, TurnRow
from perdure.runtime.agent import history
from perdure.runtime.agent.caller_tools import ROUNDS_STEP
from perdure.runtime.calls.call import replace_outcome

MAX_ATTACHED_BYTES = 8 << 20
"""Of the earlier attachments that a turn is shown, as they are stored."""
MAX_FLOW_CALLS = 50
"""A flow's turn keeps only its latest calls, since it may have made thousands."""
_CALL = r"turn/\d+/call/\d+(/try/|/waiting|/effect|$)"
OWN_CALLS = rf"^(handoff/\d+/)?{_CALL}"
"""Those of the agents that hold the conversation, and none of a delegate's."""
_STEPS_CALLS = rf"^(?!.*/@agent/).*/{_CALL}"
_OPEN_TURNS = """SELECT execution_id FROM turns
                 WHERE tenant = $1 AND session = $2 AND messages IS NULL ORDER BY position"""


class NewTurn(NamedTuple):
    """What a turn's row holds while it is open."""

    question: str
    """Encoded."""
    is_alongside: bool


class EndedTurn(NamedTuple):
    """What a turn's row holds once its execution has ended."""

    execution_id: str
    messages: str
    chars: int
    has_private_answer: bool


async def list_open_turns(connection: Connection, tenant: str, name: str) -> list[str]:
    """List the executions whose turns have not ended, in order."""
    return [row[0] for row in await connection.fetch(_OPEN_TURNS, tenant, name)]


async def begin_turn(
    connection: Connection, tenant: str, name: str, id: str, turn: NewTurn
) -> None:
    """Add an execution's turn to the session, and start it if it need not wait."""
    await connection.execute(
        """INSERT INTO turns (tenant, session, execution_id, question, is_alongside)
           VALUES ($1, $2, $3, $4, $5)""",
        tenant,
        name,
        id,
        *turn,
    )
    await start_next_turn(connection, tenant, name)


async def reopen_turn(
    connection: Connection, tenant: str, name: str, ended_id: str, id: str, question: str
) -> bool:
    """Give an ended turn's place to another execution. Return False if that turn is gone."""
    await forget_summaries(connection, [ended_id])
    was_there = await connection.fetchval(
        """UPDATE turns SET execution_id = $2, question = $3, messages = NULL, chars = NULL,
               summary = NULL, is_alongside = true WHERE execution_id = $1 RETURNING true""",
        ended_id,
        id,
        codec.dumps(question),
    )
    await start_next_turn(connection, tenant, name)
    return bool(was_there)


def build_ended_turn(
    execution_id: str,
    question: str,
    status: Status,
    outcome: Outcome,
    records: Sequence[ActionRecord] = (),
    rounds: Sequence[Message] = (),
) -> EndedTurn:
    turn = history.build_turn(question, records, history.format_answer(status, outcome), rounds)
    is_private = outcome.data_is_private and not outcome.text
    return EndedTurn(execution_id, _encode_messages(turn), history.count_chars(turn), is_private)


async def read_ended_turn(
    connection: Connection, execution: ExecutionRow, status: Status, outcome: Outcome
) -> EndedTurn | None:
    """Build an open turn's ending from its journal, or return None if it has no open turn."""
    id = execution["id"]
    sql = """SELECT question, (SELECT value FROM steps WHERE execution_id = $1 AND name = $2)
             FROM turns WHERE execution_id = $1 AND question IS NOT NULL"""
    row = await connection.fetchrow(sql, id, ROUNDS_STEP)
    if row is None:
        return None
    question, entry = row
    rounds = list(map(Message.model_validate, codec.loads(entry)["value"])) if entry else []
    records = await read_calls(connection, id, bool(execution["lifecycle"]))
    return build_ended_turn(id, codec.loads(question), status, outcome, records, rounds)


def is_part_of_turn(name: str, kind: str) -> bool:
    """Tell whether `read_ended_turn` would read that entry of the journal."""
    return kind in ("action", "action_note") or name == ROUNDS_STEP


async def end_turn(connection: Connection, execution: ExecutionRow, turn: EndedTurn | None) -> None:
    """Store a turn's messages, and start the next turn."""
    if turn:
        await connection.execute(
            """UPDATE turns SET question = NULL, messages = $2, chars = $3, has_private_answer = $4
               WHERE execution_id = $1""",
            *turn,
        )
    assert execution["session"]
    await start_next_turn(connection, execution["tenant"], execution["session"])


async def start_next_turn(connection: Connection, tenant: str, name: str) -> None:
    """Start the first open turn that does not wait, if those ahead of it let it."""
    rows = await connection.fetch(
        """WITH open AS NOT MATERIALIZED (
               SELECT id, position, is_alongside, status, waiting_on FROM turns, LATERAL (
                   SELECT * FROM executions WHERE id = execution_id OFFSET 0) AS e
               WHERE turns.tenant = $1 AND turns.session = $2 AND messages IS NULL)
           SELECT * FROM open WHERE position <= (
               SELECT position FROM open WHERE status <> 'waiting' ORDER BY position LIMIT 1)
           ORDER BY position""",
        tenant,
        name,
    )
    if not rows:
        return
    *ahead, turn = rows
    waits = [wait for row in ahead for wait in codec.loads(row["waiting_on"] or "[]")]
    are_for_people = all(wait["inbox_id"] and wait["kind"] != "call" for wait in waits)
    if turn["status"] == "queued" and (not ahead or (turn["is_alongside"] and are_for_people)):
        sql = """SELECT true FROM executions
                 WHERE id = $1 AND status = 'queued' AND job_id IS NULL AND NOT held FOR UPDATE"""
        if await connection.fetchval(sql, turn["id"]):
            await admission.enqueue_or_hold(connection, tenant, turn["id"])


async def save_question(connection: Connection, execution_id: str, question: str) -> None:
    sql = "UPDATE turns SET question = $2 WHERE execution_id = $1 AND messages IS NULL"
    await connection.execute(sql, execution_id, codec.dumps(question))


async def save_attachments(connection: Connection, execution_id: str, encoded: str) -> None:
    """Keep a turn's attachments, unless they are too large to be shown again."""
    if len(encoded) <= MAX_ATTACHED_BYTES:
        sql = "UPDATE turns SET attachments = $2 WHERE execution_id = $1"
        await connection.execute(sql, execution_id, encoded)


async def insert_turns(
    connection: Connection, tenant: str, name: str, turns: Sequence[history.TurnMessages]
) -> None:
    """Add ended turns that no execution made."""
    await connection.executemany(
        """INSERT INTO turns (tenant, session, execution_id, messages, chars)
           VALUES ($1, $2, $3, $4, $5)""",
        [
            (tenant, name, new_id("turn"), _encode_messages(turn), history.count_chars(turn))
            for turn in turns
        ],
    )


async def list_turns_from(
    connection: Connection, tenant: str, name: str, execution_id: str
) -> dict[str, bool]:
    """Tell for that turn of the session, and for each after it, whether it is open."""
    rows = await connection.fetch(
        """SELECT execution_id, messages IS NULL FROM turns
           WHERE tenant = $1 AND session = $2 AND position >= (
               SELECT position FROM turns WHERE execution_id = $3 AND tenant = $1 AND session = $2)
           ORDER BY position""",
        tenant,
        name,
        execution_id,
    )
    return {row[0]: row[1] for row in rows}


async def drop_turns(connection: Connection, execution_ids: Sequence[str]) -> None:
    sql = "DELETE FROM turns WHERE execution_id = ANY($1::text[])"
    await connection.execute(sql, execution_ids)


async def share_lock_turn(connection: Connection, execution_id: str) -> bool:
    """Tell whether a turn exists. If so, it cannot be deleted until this transaction ends."""
    sql = "SELECT true FROM turns WHERE execution_id = $1 FOR SHARE"
    return bool(await connection.fetchval(sql, execution_id))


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
    connection: Connection, tenant: str, name: str, cursor: int, limit: int, *, newest_first: bool
) -> list[TurnRow]:
    """List the turns that come after the cursor's position in that order. At 0, from the start."""
    rows = await connection.fetch(
        f"""SELECT execution_id, position, question, messages, turns.created_at, has_private_answer,
                status, outcome, feedback
            FROM turns LEFT JOIN LATERAL (
                SELECT * FROM executions WHERE id = execution_id OFFSET 0) AS e ON true
            WHERE turns.tenant = $1 AND turns.session = $2
                AND position {"<" if newest_first else ">"} $3
            ORDER BY position {"DESC" if newest_first else ""} LIMIT $4""",
        tenant,
        name,
        cursor or (2**63 - 1 if newest_first else 0),
        limit,
    )
    return [cast(TurnRow, dict(row)) for row in rows]


def decode_messages(turn: TurnRow) -> list[Message]:
    if turn["messages"] is None:
        assert turn["question"]
        return [Message(role="user", text=codec.loads(turn["question"]))]
    return [Message.model_validate(message) for message in codec.loads(turn["messages"])]


def _encode_messages(turn: history.TurnMessages) -> str:
    return codec.dumps([message.model_dump(exclude_defaults=True) for message in turn])


async def read_calls(connection: Connection, id: str, is_flow: bool) -> list[ActionRecord]:
    """Read the calls of a turn's agents, with no more of each result than its guards passed."""
    records = await steps.read_action_records(
        connection, id, _STEPS_CALLS if is_flow else OWN_CALLS
    )
    shown = []
    for record in records[-MAX_FLOW_CALLS:] if is_flow else records:
        if record.is_guarded and (record.result is not None or record.error):
            entry = await steps.find(connection, id, f"{record.step}/guarded")
            passed = (
                codec.loads(entry)["value"].get("changed") if entry else [history.UNCHECKED] * 2
            )
            record = replace_outcome(record, passed) if passed else record
        shown.append(redact(record))
    return shown
