"""The runtime's Journal on Postgres, for one claimed job."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Cancelled
from perdure.core.events import Event, ExecutionWaiting, LoggedEvent, build_last_event
from perdure.core.records import ActionRecord, Execution, Outcome, Status, Usage, Wait
from perdure.db.database import Connection
from perdure.engine.queue import jobs
from perdure.engine.store import (
    admission,
    endings,
    event_log,
    executions,
    inbox,
    intake,
    mailbox,
    outbox,
    request_log,
    snapshots,
    steps,
    turns,
)
from perdure.engine.store.appends import Append, RowUpdate
from perdure.engine.store.intake import NewExecution
from perdure.engine.store.rows import ExecutionRow
from perdure.engine.store.writer import LogWriter
from perdure.runtime.durable.journal import (
    EntryKind,
    Fenced,
    InboundMessage,
    StagedChange,
    StoreEffect,
    UsageMeter,
)
from perdure.runtime.durable.sent_request import SentRequest

T = TypeVar("T")

NOW = 0.0
SOON = 0.005
"""For results: long enough to share a commit with the intent or the ending that follows."""
BATCHED = 0.045
"""For tokens, which are never held more than 50 ms."""


class PostgresJournal:
    """One claimed execution's pending writes, which the log writer commits."""

    def __init__(self, writer: LogWriter, row: ExecutionRow) -> None:
        self._writer = writer
        self._database = writer.database
        self._row = row
        self.execution_id: str = row["id"]
        assert row["job_id"] is not None
        self.job_id: int = row["job_id"]
        self.is_fresh = row["version"] == 0
        self.tenant: str = row["tenant"]
        self._charged = Usage(**codec.loads(row["usage"]))
        spent = self._charged + Usage(**codec.loads(row["reserved"]))
        self.meter = UsageMeter(usage=spent, seconds=row["seconds"])
        self.mail_seen = 0
        self.claimed_at = time.monotonic()
        self.on_error: Callable[[BaseException], None] | None = None
        self.on_progress: Callable[[], None] | None = None
        self._version: int = row["version"]
        self._last_event_id: int = row["last_event_id"]
        self._loaded: dict[str, str] = {}
        self._opening: list[Event] = []
        self._events: list[Event] = []
        self._entries: list[tuple[str, str, str]] = []
        self._effects: list[StoreEffect] = []
        self._flushes: list[Callable[[], None]] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._outcome: Outcome | None = None
        self._turn: turns.EndedTurn | None = None
        self._has_calls = False
        self._in_flight: tuple[Append, list[asyncio.Future[None]]] | None = None
        self._overdue = False
        self._may_have_open_items = not self.is_fresh
        self._closed: BaseException | None = None
        self._requests: request_log.RequestEncoder | None = None

    # For the runtime

    async def load(self, paths: Sequence[str]) -> None:
        if not self.is_fresh:
            await self._fetch(paths)

    async def reload(self, paths: Sequence[str]) -> None:
        await self.commit()
        await self._fetch(paths)

    async def _fetch(self, paths: Sequence[str]) -> None:
        rows = await self._read(lambda c: steps.load(c, self.execution_id, paths))
        self._loaded |= {row["name"]: row["value"] for row in rows}

    async def load_snapshot(self) -> tuple[str | None, list[str]]:
        if self.is_fresh:
            return None, []
        return await self._read(lambda c: snapshots.load(c, self.execution_id))

    def get(self, name: str) -> Json:
        value = self._loaded.get(name)
        return None if value is None else codec.loads(value)

    def record(self, name: str, value: object, kind: EntryKind = "result") -> None:
        self._entries.append((name, kind, codec.dumps(value)))
        self._has_calls = self._has_calls or turns.is_part_of_turn(name, kind)
        self._writer.schedule(self, SOON if kind in ("result", "action") else BATCHED)

    def emit(self, event: Event) -> None:
        if not self._events:
            self._writer.schedule(self, BATCHED)
        self._events.append(event)

    async def log_request(self, request: SentRequest) -> None:
        if self._requests is None:
            digests = partial(request_log.read_digests, execution_id=self.execution_id)
            load_earlier = None if self.is_fresh else partial(self._read, digests)
            self._requests = request_log.RequestEncoder(load_earlier)
        entry = await self._requests.encode(request)
        self._entries.append(entry)
        self._writer.schedule(self, BATCHED)

    def apply(self, effect: StoreEffect) -> None:
        self._effects.append(effect)
        self._may_have_open_items = True
        self._writer.schedule(self, SOON)

    def before_commit(self, flush: Callable[[], None]) -> None:
        self._flushes.append(flush)
        self._writer.schedule(self, BATCHED)

    async def commit(self) -> None:
        if self._closed:
            raise self._closed
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._writer.schedule(self, NOW)
        await waiter

    def transact(self, name: str, work: StagedChange[object], kind: EntryKind) -> Awaitable[Json]:
        async def attempt() -> Json:
            async with self._database.transaction() as connection:
                row = self._require_ours(await executions.lock(connection, self.execution_id))
                # It is there already after a commit whose fate was unknown.
                entry = await steps.find(connection, self.execution_id, name)
                if entry is None:
                    entry = codec.dumps(await work(connection))
                    await steps.insert(connection, row["tenant"], row["id"], [(name, kind, entry)])
            return codec.loads(entry)

        async def after_commit() -> Json:
            await self.commit()
            return await self._database.retry_on_outage(attempt)

        task = asyncio.create_task(after_commit())
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return task

    async def fetch_mail(self) -> list[InboundMessage]:
        after = self.mail_seen
        self.mail_seen, mail = await self._read(
            lambda c: mailbox.fetch(c, self.execution_id, after)
        )
        return mail

    async def suspend(self, waiting_on: list[Wait] | None) -> bool:
        async def release(connection: Connection, row: ExecutionRow) -> list[LoggedEvent] | None:
            if row["mail_count"] != self.mail_seen:  # under the lock, so no wake-up is lost
                return None
            await connection.execute(
                """UPDATE executions SET status = $2, waiting_on = $3, job_id = NULL,
                       claimed = false, strikes = 0 WHERE id = $1""",
                self.execution_id,
                "running" if waiting_on is None else "waiting",
                codec.dumps(waiting_on or []),
            )
            if waiting_on is None:
                return []
            if row["session"]:
                await turns.start_next_turn(connection, row["tenant"], row["session"])
            waiting = ExecutionWaiting(waiting_on=waiting_on)
            logged = event_log.encode_numbered(self.execution_id, row["last_event_id"], [waiting])
            await event_log.append(connection, self.execution_id, logged)
            await outbox.enqueue_deliveries(connection, row, logged)
            return logged

        await self.commit()
        return await self._release_with(release)

    async def seal(self) -> bool:
        sealing = (self.execution_id, self.job_id, self.mail_seen)
        was_sealed = await self._read(lambda c: mailbox.seal(c, *sealing))
        if was_sealed is None:
            raise Fenced
        return was_sealed

    def attach_late(self, item_id: str, record: Awaitable[ActionRecord]) -> None:
        async def attach() -> None:
            late = await record
            tenant = self.tenant
            if late.status != "unknown":
                await self._read(
                    lambda c: inbox.attach_late_result(c, tenant, self.execution_id, item_id, late)
                )

        self._writer.run_in_background(attach())

    # For the worker

    def emit_first(self, event: Event) -> None:
        """Put an event first in the next commit, without asking for one."""
        self._opening = [event]

    @property
    def has_only_read(self) -> bool:
        """Tell whether nothing has been added or committed since `emit_first`."""
        return bool(self._opening) and not (self._events or self._entries or self._effects)

    async def end(
        self, outcome: Outcome, follower: NewExecution | None = None, question: str | None = None
    ) -> None:
        """End the execution. The same commit admits the `follower`.

        A session's turn that made no call is spared a query if its `question` is given.
        """

        async def store_ending(connection: Connection, row: ExecutionRow) -> list[LoggedEvent]:
            if follower:
                await intake.admit(connection, follower)
            if outcome.error and outcome.error.code == Cancelled.code:
                _, events = await endings.end(connection, row, "cancelled", Outcome())
                return events
            status: Status = "failed" if outcome.error else "completed"
            _, events = await endings.end(connection, row, status, outcome)
            return events

        if not (outcome.error or follower or self._may_have_open_items):
            if self._row["session"]:
                self._turn = await self._build_turn(outcome, question)
            self._outcome = outcome  # nothing to close, so it rides on an ordinary commit
            await self.commit()
            return
        if not isinstance(self._closed, Exception):  # else a commit was rejected: end without it
            await self.commit()
        await self._release_with(store_ending)

    async def hand_over(self) -> None:
        """Commit what is pending, and queue the execution for another worker."""

        async def requeue(connection: Connection, row: ExecutionRow) -> list[LoggedEvent]:
            await admission.enqueue_or_hold(
                connection, self.tenant, self.execution_id, row["strikes"]
            )
            return []

        await self.commit()
        await self._release_with(requeue)

    async def postpone(self) -> int:
        """Leave the execution as it was found, for a later job. Return the count of such jobs."""
        times = 0

        async def requeue(connection: Connection, row: ExecutionRow) -> list[LoggedEvent]:
            nonlocal times
            job_id = await admission.requeue(connection, self.execution_id, row["strikes"])
            times = await jobs.postpone(connection, job_id, self.job_id)
            if self.is_fresh:
                sql = "UPDATE executions SET status = 'queued' WHERE id = $1"
                await connection.execute(sql, self.execution_id)
            return []

        self.close(Fenced())
        await self._release_with(requeue)
        return times

    def close(self, reason: BaseException) -> None:
        """Refuse all further writes, and fail those who wait for a commit."""
        self._closed = self._closed or reason
        waiters = self._waiters
        self._waiters = []
        _resolve(waiters, self._closed)

    # For the log writer

    def take_append(self) -> Append | None:
        """Return what is pending as one append, unless an earlier one is still in flight."""
        self._overdue = self._in_flight is not None
        if self._overdue or self._closed:
            return None
        try:
            append = self._take_pending()
        except Exception as error:
            self._fail(error)
            return None
        waiters = self._waiters
        self._waiters = []
        if append:
            self._in_flight = append, waiters
        else:
            _resolve(waiters, None)
        return append

    def settle(self, error: BaseException | None) -> None:
        """Learn how the append in flight has ended, and wake those who wait for it."""
        assert self._in_flight
        append, waiters = self._in_flight
        self._in_flight = None
        _resolve(waiters, error)
        if error:
            self._fail(error)
        elif self._overdue:
            self._writer.schedule(self, NOW)
        if append.change.progress and self.on_progress:
            self.on_progress()

    def _take_pending(self) -> Append | None:
        while self._flushes:
            self._flushes.pop(0)()
        if self._opening:
            self._events = self._opening + self._events
            self._opening = []
        ended: Execution | None = None
        outcome = self._outcome
        self._outcome = None
        if outcome:
            event_id = self._last_event_id + len(self._events) + 1
            ended = endings.as_ended(self._row, "completed", outcome, self.meter.usage, event_id)
            self._events.append(build_last_event(ended))
        if not (self._events or self._entries or self._effects):
            return None
        events = event_log.encode_numbered(self.execution_id, self._last_event_id, self._events)
        self._last_event_id += len(events)
        usage = self.meter.usage
        charged = self._charged
        self._charged = self.meter.usage
        change = RowUpdate(
            id=self.execution_id,
            job_id=self.job_id,
            version=self._version,
            last_event_id=self._last_event_id,
            batch=event_log.as_batch(events) if events else None,
            usage=codec.dumps(usage),
            reserved=codec.dumps(self.meter.reserved),
            seconds=self.meter.seconds + time.monotonic() - self.claimed_at,
            progress=any(kind in ("result", "action") for _, kind, _ in self._entries),
            outcome=codec.dumps(outcome) if outcome else None,
            ended_at=ended.ended_at if ended else None,
            tokens=usage.tokens - charged.tokens,
            cost_usd=(usage.cost_usd or 0) - (charged.cost_usd or 0),
        )
        needs_transaction = bool(self._effects or outbox.select_subscribed(self._row, events))
        append = Append(change, events, self._entries, self._effects, needs_transaction, self._turn)
        self._events = []
        self._entries = []
        self._effects = []
        self._version += 1
        return append

    async def _build_turn(self, outcome: Outcome, question: str | None) -> turns.EndedTurn | None:
        if question is not None and not self._has_calls:
            return turns.build_ended_turn(self.execution_id, question, "completed", outcome)
        if self._in_flight or any(turns.is_part_of_turn(*entry[:2]) for entry in self._entries):
            await self.commit()
        return await self._read(lambda c: turns.read_ended_turn(c, self._row, "completed", outcome))

    def _fail(self, error: BaseException) -> None:
        self.close(error)
        if self.on_error:
            self.on_error(error)

    async def _release_with(
        self, change: Callable[[Connection, ExecutionRow], Awaitable[list[LoggedEvent] | None]]
    ) -> bool:
        """Make a last change under the fence and the row lock, unless that returns None."""

        async def transact() -> list[LoggedEvent] | None:
            async with self._database.transaction() as connection:
                row = self._require_ours(await endings.lock(connection, self._row))
                return await change(connection, row)

        logged = await self._database.retry_on_outage(transact)
        if logged is None:
            return False
        self.close(Fenced())
        if logged:
            self._writer.publish(self.execution_id, logged)
        return True

    def _require_ours(self, row: ExecutionRow | None) -> ExecutionRow:
        if row is None or row["job_id"] != self.job_id:
            raise Fenced
        return row

    async def _read(self, query: Callable[[Connection], Awaitable[T]]) -> T:
        async def attempt() -> T:
            async with self._database.connection() as connection:
                return await query(connection)

        return await self._database.retry_on_outage(attempt)


def _resolve(waiters: list[asyncio.Future[None]], error: BaseException | None) -> None:
    for waiter in waiters:
        if waiter.done():
            continue
        if error:
            waiter.set_exception(error)
        else:
            waiter.set_result(None)
