"""Ending an execution, whoever ends it and whatever it was in the middle of."""

from perdure.core import clock, codec
from perdure.core.events import (
    ActionFinished,
    Event,
    InboxOpened,
    InboxResolved,
    LoggedEvent,
    build_last_event,
)
from perdure.core.records import ActionRecord, Execution, InboxItem, Outcome, Status, Usage
from perdure.db.database import Connection
from perdure.engine.queue import jobs
from perdure.engine.store import (
    event_log,
    executions,
    inbox,
    mailbox,
    outbox,
    sessions,
    steps,
    tenants,
    turns,
)
from perdure.engine.store.rows import ExecutionRow
from perdure.runtime.calls.unknown import build_decision, mark_unknown
from perdure.runtime.durable.journal import CANCEL_TOPIC, SIGNALS_TOPIC


def as_ended(
    row: ExecutionRow, status: Status, outcome: Outcome, usage: Usage, event_id: int
) -> Execution:
    """Return the execution as it is once it has ended in that way."""
    ending: dict[str, object] = {
        "status": status,
        "usage": usage,
        "last_event_id": event_id,
        "ended_at": clock.now(),
    }
    ending |= {"waiting_on": [], "lifecycle": row["lifecycle"] and "closed"}
    return executions.as_execution(row).model_copy(update=vars(outcome) | ending)


async def lock(connection: Connection, execution: ExecutionRow) -> ExecutionRow | None:
    """Lock an execution that may be ended, and first its session, which an ending frees."""
    if execution["session"]:
        await sessions.lock_existing(connection, execution["tenant"], execution["session"])
    return await executions.lock(connection, execution["id"])


async def end(
    connection: Connection, row: ExecutionRow, status: Status, outcome: Outcome
) -> tuple[Execution, list[LoggedEvent]]:
    """Fence the worker, close what is open, and write the last event. Call it under `lock`."""
    id = row["id"]
    events = await _close_inbox(connection, id, status) + await _close_calls(connection, row)
    if status != "completed":
        outcome = outcome.model_copy(update={"text": await _read_partial_text(connection, id)})
    if row["task"] and not outcome.task:
        outcome = outcome.model_copy(update={"task": executions.as_execution(row).task})
    reserved = Usage(**codec.loads(row["reserved"]))
    usage = Usage(**codec.loads(row["usage"])) + reserved
    execution = as_ended(row, status, outcome, usage, row["last_event_id"] + len(events) + 1)
    logged = event_log.encode_numbered(
        id, row["last_event_id"], [*events, build_last_event(execution)]
    )
    await event_log.append(connection, id, logged)
    await outbox.enqueue_deliveries(connection, row, logged)
    await tenants.charge(connection, row["tenant"], reserved)
    await jobs.cancel_all_timers(connection, [id])
    await connection.execute(
        f"""UPDATE executions SET status = $2, outcome = $3, usage = $4, ended_at = $5,
               reserved = '{{}}', job_id = NULL, claimed = false, held = false, waiting_on = NULL,
               {executions.MARK_CHANGED}
           WHERE id = $1""",
        id,
        status,
        codec.dumps(outcome),
        codec.dumps(usage),
        execution.ended_at,
    )
    if row["session"]:
        turn = await turns.read_ended_turn(connection, row, status, outcome)
        await turns.end_turn(connection, row, turn)
    return execution, logged


async def cancel(connection: Connection, row: ExecutionRow, *, force: bool) -> list[LoggedEvent]:
    """End the execution as cancelled, or ask it to undo its writes first. Call it under `lock`."""
    if row["defers_cancel"] and not force:
        await mailbox.post(connection, row, CANCEL_TOPIC, {})
        return []
    _, events = await end(connection, row, "cancelled", Outcome())
    return events


async def _close_inbox(connection: Connection, execution_id: str, status: Status) -> list[Event]:
    _, unread = await mailbox.fetch(connection, execution_id, 0)
    if status == "cancelled":  # a flow's accepted signals go with its export
        unread = [mail for mail in unread if mail.topic != SIGNALS_TOPIC]
    await mailbox.take(connection, execution_id, [mail.number for mail in unread])
    unannounced = {mail.topic for mail in unread}
    events: list[Event] = []
    for item in await inbox.list_for_execution(connection, execution_id):
        if item.status == "pending" and item.retry_after is None:  # unknown outcomes stay open
            item = item.model_copy(update={"status": "cancelled", "resolved_at": clock.now()})
            await inbox.update_pending(connection, item)
        elif item.id not in unannounced:
            continue
        events.append(InboxResolved(step=item.step, item=item))
    return events


async def _close_calls(connection: Connection, row: ExecutionRow) -> list[Event]:
    events: list[Event] = []
    for record in await steps.read_action_records(connection, row["id"]):
        has_just_committed = record.status == "success" and record.ended_at is None
        taken = await _find_claimed_try(connection, row, record)
        if has_just_committed or taken or record.status in ("running", "waiting"):
            if record.status == "running" and record.effect == "write":
                record = mark_unknown(record, "The execution ended while the action ran.")
            elif taken and taken.status == "answered":
                record.status = "success"
                record.result = taken.value
            elif taken:
                record = mark_unknown(record, "The call was abandoned while a program had it.")
                record.deadline = taken.claimed_until
            elif not has_just_committed:
                record.status = "cancelled"
            record.ended_at = clock.now()
            await steps.put_action_record(connection, row["tenant"], row["id"], record)
            events.append(ActionFinished(step=record.step, record=record))
        if record.status == "unknown" and record.effect == "write":
            decision = build_decision(row["id"], record)
            decision.user = row["user_id"]
            if await inbox.insert(connection, row["tenant"], decision):
                events.append(InboxOpened(step=record.step, item=decision))
    return events


async def _find_claimed_try(
    connection: Connection, row: ExecutionRow, record: ActionRecord
) -> InboxItem | None:
    """Return the last try of a `client` write, if a program took it and the record lacks that.

    The record is `cancelled` if its branch ended before the execution did.
    """
    if record.effect != "write" or record.status not in ("waiting", "cancelled"):
        return None
    items = await inbox.list_for_execution(connection, row["id"])
    tries = [item for item in items if (item.kind, item.step) == ("call", record.step)]
    is_taken = tries and tries[-1].is_claimed_write and tries[-1].status != "denied"
    return tries[-1] if is_taken else None


async def _read_partial_text(connection: Connection, execution_id: str) -> str | None:
    """Return what a client shows: the latest answer step's deltas since its last reset."""
    texts: dict[str, list[str]] = {}
    step = ""
    async for logged in event_log.read_all(connection, execution_id):
        if logged.type in ("text.delta", "stream.reset"):
            event = codec.loads(logged.data)
            if event["answer"] and logged.type == "text.delta":
                step = event["step"]
                texts.setdefault(step, []).append(event["delta"])
            elif event["answer"]:
                texts.pop(event["step"], None)
    return "".join(texts.get(step, ())) or None
