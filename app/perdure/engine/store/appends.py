"""One commit of one execution, and the statement that stores many of them at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from perdure.core.events import LoggedEvent
from perdure.db.database import Connection
from perdure.engine.queue import jobs
from perdure.engine.store import (
    endings,
    executions,
    inbox,
    mailbox,
    outbox,
    sessions,
    snapshots,
    tenants,
    turns,
)
from perdure.engine.store.turns import EndedTurn
from perdure.runtime.durable.journal import (
    ClearTimer,
    DeferCancel,
    Fenced,
    OpenItem,
    SaveAttachments,
    SaveRequest,
    SaveSnapshot,
    SaveTask,
    SetTimer,
    StoreEffect,
    TakeMessage,
    WithdrawItem,
)


class RowUpdate(NamedTuple):
    """A commit's changes to an execution's row: the columns of `given` below, in order."""

    id: str
    job_id: int
    version: int
    """The version that this commit follows."""
    last_event_id: int
    batch: str | None
    usage: str
    reserved: str
    seconds: float
    progress: bool
    outcome: str | None
    """With `ended_at`, it completes the execution."""
    ended_at: datetime | None
    tokens: int
    """With `cost_usd`, what it has spent since the commit before."""
    cost_usd: float


@dataclass(frozen=True)
class Append:
    """Everything that one commit of one execution stores."""

    change: RowUpdate
    events: list[LoggedEvent]
    entries: list[tuple[str, str, str]]
    """Name, kind and encoded value."""
    effects: list[StoreEffect]
    needs_transaction: bool
    turn: EndedTurn | None = None
    """For the commit that completes a session's turn."""


def _build_store_sql(condition: str = "true", further: str = "") -> str:
    """Build the statement that stores the appends in `given` which meet a condition."""
    return f"""
WITH given AS (
    SELECT * FROM unnest($1::text[], $2::bigint[], $3::int[], $4::int[], $5::text[], $6::text[],
                         $7::text[], $8::float8[], $9::bool[], $10::text[], $11::timestamptz[],
                         $12::bigint[], $13::float8[])
    AS given (id, job_id, version, last_event_id, batch, usage, reserved, seconds, progress,
              outcome, ended_at, tokens, cost_usd)
), owned AS (
    SELECT given.* FROM given, LATERAL (
        SELECT FROM executions e
        WHERE e.id = given.id AND e.job_id + 0 = given.job_id AND e.version = given.version
        FOR UPDATE SKIP LOCKED
    ) AS locked WHERE {condition}
), moved AS (
    UPDATE executions e SET
        version = o.version + 1, last_event_id = o.last_event_id,
        usage = o.usage, reserved = o.reserved, seconds = o.seconds,
        strikes = CASE WHEN o.progress THEN 0 ELSE e.strikes END,
        status = CASE WHEN o.outcome IS NULL THEN e.status ELSE 'completed' END,
        job_id = CASE WHEN o.outcome IS NULL THEN e.job_id END,
        claimed = o.outcome IS NULL, outcome = o.outcome, ended_at = o.ended_at
    FROM owned o WHERE e.id = ANY($1) AND e.id = o.id
    RETURNING e.id, e.tenant, o.last_event_id, o.batch, o.tokens, o.cost_usd
), charged AS (
    {tenants.charge_sql("moved")}
), logged AS (
    INSERT INTO events (execution_id, last_id, tenant, batch)
    SELECT id, last_event_id, tenant, batch FROM moved WHERE batch IS NOT NULL
), journaled AS (
    INSERT INTO steps (execution_id, name, tenant, kind, value)
    SELECT id, name, tenant, kind, value
    FROM unnest($14::text[], $15::text[], $16::text[], $17::text[])
        WITH ORDINALITY AS entry (id, name, kind, value, ordinal)
    JOIN moved USING (id) ORDER BY ordinal
){further}
SELECT id FROM moved
"""


_STORE = _build_store_sql()
# A turn that others wait behind is skipped, since only a transaction can start the next.
_STORE_WITH_TURNS = _build_store_sql(
    f"""given.id <> ALL($18::text[]) OR EXISTS (
        SELECT FROM turns t,
            LATERAL ({sessions.lock_if_idle_sql("t.tenant", "t.session", "given.id")}) AS idle
        WHERE t.execution_id = given.id FOR UPDATE OF t SKIP LOCKED)""",
    """, ended AS (
    UPDATE turns t SET question = NULL, messages = turn.messages, chars = turn.chars,
        has_private_answer = turn.has_private_answer
    FROM unnest($18, $19::text[], $20::int[], $21::bool[])
        AS turn (id, messages, chars, has_private_answer) JOIN moved USING (id)
    WHERE t.execution_id = ANY($18) AND t.execution_id = turn.id
)""",
)


async def store_together(connection: Connection, appends: Sequence[Append]) -> set[str]:
    """Store appends in one statement, and return the ids of those stored.

    It waits for no lock, and skips a row that is locked or fenced.
    """
    changes = zip(*(append.change for append in appends), strict=True)
    entries = [(append.change.id, *entry) for append in appends for entry in append.entries]
    entry_columns = zip(*entries, strict=True) if entries else ((), (), (), ())
    turn_columns = list(zip(*(append.turn for append in appends if append.turn), strict=True))
    sql = _STORE_WITH_TURNS if turn_columns else _STORE
    rows = await connection.fetch(sql, *changes, *entry_columns, *turn_columns)
    return {row["id"] for row in rows}


async def store_alone(connection: Connection, append: Append) -> None:
    """Store one append with its effects, in a transaction. Safe to repeat. Raises Fenced."""
    change = append.change
    if append.turn:
        row = await executions.find_in_any_tenant(connection, change.id)
        row = row and await endings.lock(connection, row)
    else:
        row = await executions.lock(connection, change.id)
    if row is None:
        raise Fenced
    is_ours = row["job_id"] == change.job_id
    has_ended_it = change.ended_at is not None and row["ended_at"] == change.ended_at
    if (is_ours or has_ended_it) and row["version"] > change.version:
        return  # an earlier try stored it, and its answer was lost
    if not await store_together(connection, [replace(append, turn=None)]):
        raise Fenced  # or a failover has lost the commit that it follows, which is as final
    await outbox.enqueue_deliveries(connection, row, append.events)
    if append.turn:
        await turns.end_turn(connection, row, append.turn)
    for effect in append.effects:
        match effect:
            case OpenItem(item):
                await inbox.insert(connection, row["tenant"], item)
            case WithdrawItem(item):
                await inbox.update_pending(connection, item)
            case SetTimer(topic, at):
                await jobs.enqueue_timer(connection, change.id, topic, at)
            case ClearTimer(topic):
                await jobs.cancel_timer(connection, change.id, topic)
            case SaveSnapshot(version, encoded):
                await snapshots.save(connection, row["tenant"], change.id, version, encoded)
            case SaveRequest(plan, question):
                await executions.save_plan(connection, change.id, plan)
                await turns.save_question(connection, change.id, question)
            case SaveAttachments(encoded):
                await turns.save_attachments(connection, change.id, encoded)
            case DeferCancel():
                await executions.defer_cancel(connection, change.id)
            case SaveTask(encoded):
                await executions.save_task(connection, change.id, encoded)
    taken = [effect.number for effect in append.effects if isinstance(effect, TakeMessage)]
    if taken:
        await mailbox.take(connection, change.id, taken)
