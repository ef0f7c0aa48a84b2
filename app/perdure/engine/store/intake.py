"""Storing new executions. Those that come together share one statement and one commit."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Protocol, cast
from uuid import UUID

from perdure.core import codec
from perdure.core.errors import Unavailable
from perdure.core.events import LoggedEvent
from perdure.core.records import Execution
from perdure.core.users import make_session_key
from perdure.db.database import Connection, Database
from perdure.engine.queue import jobs
from perdure.engine.store import admission, event_log, sessions
from perdure.engine.store.executions import COLUMNS
from perdure.engine.store.rows import ClaimedRow, ExecutionRow
from perdure.engine.store.turns import NewTurn

START = "@start"
"""The topic of the timer that ends a delay."""
AT_ONCE = 32
SHARED_CHARS = 64 << 10
"""A longer plan goes by itself, so that others need not wait for it."""


@dataclass(frozen=True)
class NewExecution:
    """An execution that is ready to be stored, with its plan and its first event."""

    execution: Execution
    tenant: str
    key_id: str
    plan: str
    first_event: LoggedEvent
    idempotency_key: str | None = None
    request_hash: bytes | None = None
    webhook: str | None = None
    turn: NewTurn | None = None
    """If given, the execution is stored only if this can begin at once, in an idle session."""


class _InsertValues(NamedTuple):
    """One new execution's values: the columns of `given` below, in order."""

    id: str
    tenant: str
    key_id: str
    agent: str | None
    agent_version: str | None
    flow: str | None
    workflow: str | None
    lifecycle: str | None
    user_id: str | None
    session: str | None
    workspace: str | None
    idempotency_key: str | None
    plan: str
    metadata: str
    task: str | None
    webhook: str | None
    agent_revision: int | None
    flow_revision: int | None
    workflow_version: int | None
    request_hash: bytes | None
    created_at: datetime
    start_at: datetime | None
    # The rest are not stored with it.
    first_event: str
    job_payload: bytes
    is_ready: bool
    consumer_id: UUID | None


_TYPES = [
    *["text"] * 16,
    "int",
    "int",
    "int",
    "bytea",
    "timestamptz",
    "timestamptz",
    "text",
    "bytea",
    "bool",
    "uuid",
]
_STORED = ", ".join(_InsertValues._fields[:-4])
_SENT = f"""
    SELECT * FROM unnest({", ".join(f"${n}::{type}[]" for n, type in enumerate(_TYPES, 1))})
    AS sent ({", ".join(_InsertValues._fields)})"""
_STORING = f"""verdicts AS MATERIALIZED (
    SELECT name, held FROM (SELECT DISTINCT tenant AS name FROM given WHERE is_ready) AS tenants,
        LATERAL ({admission.must_hold_sql("name")}) AS verdict
), judged AS (
    SELECT given.*, held, (NOT held AND consumer_id IS NOT NULL) IS TRUE AS is_taken
    FROM given LEFT JOIN verdicts ON name = tenant AND is_ready
), jobs (job_id, job_payload) AS (
    {jobs.enqueue_run_sql("job_payload FROM judged WHERE NOT held", "consumer_id")}
), inserted AS (
    INSERT INTO executions ({_STORED}, job_id, held, claimed, status, last_event_id)
    SELECT {_STORED}, job_id, held IS TRUE, is_taken,
        CASE WHEN is_taken THEN 'running' ELSE 'queued' END, 1
    FROM judged LEFT JOIN jobs USING (job_payload)
    ON CONFLICT (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING
    RETURNING {COLUMNS}
), logged AS (
    INSERT INTO events (execution_id, last_id, tenant, batch)
    SELECT id, 1, tenant, first_event FROM given WHERE id = ANY(ARRAY(SELECT id FROM inserted))
)"""
_ADMIT = f"WITH given AS ({_SENT}), {_STORING} SELECT * FROM inserted"
_ADMIT_WITH_TURNS = f"""
WITH sent AS ({_SENT}), new_turns AS (
    SELECT id, tenant, session, question, is_alongside FROM sent JOIN unnest(
        ${len(_TYPES) + 1}::text[], ${len(_TYPES) + 2}::text[], ${len(_TYPES) + 3}::bool[]
    ) AS turn (id, question, is_alongside) USING (id)
), idle AS MATERIALIZED (
    SELECT locked.* FROM new_turns n,
        LATERAL ({sessions.lock_if_idle_sql("n.tenant", "n.session", "n.id")}) AS locked
), free AS (
    INSERT INTO sessions (tenant, name)
    SELECT * FROM idle UNION ALL SELECT tenant, session FROM new_turns n
        WHERE NOT EXISTS (
            SELECT FROM sessions WHERE tenant = n.tenant AND name = n.session OFFSET 0)
    ORDER BY 1, 2 ON CONFLICT (tenant, name) DO UPDATE SET updated_at = now()
        WHERE (sessions.tenant, sessions.name) IN (SELECT * FROM idle)
    RETURNING tenant, name
), given AS (
    SELECT * FROM sent WHERE session IS NULL OR (tenant, session) IN (SELECT * FROM free)
), {_STORING}, begun AS (
    INSERT INTO turns (execution_id, tenant, session, question, is_alongside)
    SELECT * FROM new_turns WHERE id = ANY(ARRAY(SELECT id FROM inserted))
)
SELECT * FROM inserted
"""


async def admit(connection: Connection, new: NewExecution) -> bool:
    """Store a queued execution, or return False if another has its idempotency key.

    The same statement gives it a job or holds it, unless it must wait for its session's turn or its
    time, which takes a transaction. A job whose execution was not stored is stale, and harmless.
    """
    is_stored = bool(await _admit_together(connection, [new], None))
    if is_stored and new.execution.start_at:
        await jobs.enqueue_timer(connection, new.execution.id, START, new.execution.start_at)
    return is_stored


class LocalWorker(Protocol):
    """A worker in this process. Claiming for it as they are stored spares executions the queue."""

    def find_consumer_id(self, count: int) -> UUID | None:
        """Return its consumer's id, if it would take so many executions now."""

    def accept(self, claimed: ClaimedRow) -> None:
        """Run an execution that was stored as already claimed by this worker."""


class Intake:
    """A batcher of new executions.

    While one statement is on its way, the next fills up. None is delayed to fill a batch.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.local_workers: list[LocalWorker] = []
        self._waiting: list[tuple[NewExecution, asyncio.Future[bool | None]]] = []
        self._sending: asyncio.Task[None] | None = None

    async def admit(self, new: NewExecution) -> bool:
        """Store an execution that needs no transaction, or return False if it was not stored.

        Then another has its idempotency key, or its `turn` cannot begin at once.
        """
        if len(new.plan) <= SHARED_CHARS:
            result: asyncio.Future[bool | None] = asyncio.get_running_loop().create_future()
            self._waiting.append((new, result))
            if self._sending is None or self._sending.done():
                self._sending = asyncio.create_task(self._send())
            is_stored = await result
            if is_stored is not None:
                return is_stored
        async with self._database.connection() as connection:
            return await admit(connection, new)

    async def finish(self) -> None:
        """Wait until each execution that is being stored has reached its worker or has failed."""
        if self._sending:
            await asyncio.wait([self._sending])

    async def _send(self) -> None:
        while batch := self._waiting[:AT_ONCE]:
            del self._waiting[:AT_ONCE]
            stored = None
            outage = None
            try:
                stored = await self._store([new for new, _ in batch])
            except Unavailable as error:  # which those behind would only meet one batch at a time
                batch = batch + self._waiting
                self._waiting = []
                outage = error
            except Exception:  # each tries again alone, so that only the offender fails
                pass
            for new, result in batch:
                if outage and not result.done():
                    result.set_exception(Unavailable(outage.message))
                elif not result.done():
                    result.set_result(None if stored is None else new.execution.id in stored)

    async def _store(self, batch: Sequence[NewExecution]) -> dict[str, ExecutionRow]:
        async with self._database.connection() as connection:
            worker, consumer_id = self._find_local_worker(len(batch))
            stored = await _admit_together(connection, batch, consumer_id)
            for new in batch:
                row = stored.get(new.execution.id)
                if worker and row and row["claimed"]:
                    worker.accept({**row, "plan": new.plan})
        return stored

    def _find_local_worker(self, count: int) -> tuple[LocalWorker | None, UUID | None]:
        for worker in self.local_workers:
            if consumer_id := worker.find_consumer_id(count):
                return worker, consumer_id
        return None, None


async def _admit_together(
    connection: Connection, batch: Sequence[NewExecution], consumer_id: UUID | None
) -> dict[str, ExecutionRow]:
    # In the order of their keys, so that two statements never wait for each other.
    ordered = sorted(batch, key=lambda new: (new.tenant, new.idempotency_key or ""))
    given = []
    turns: dict[tuple[str, str | None], tuple[str, str, bool]] = {}
    for new in ordered:
        values = _as_insert_values(new, consumer_id)
        if new.turn:
            if (new.tenant, values.session) in turns:  # it must wait behind that one
                continue
            turns[new.tenant, values.session] = values.id, *new.turn
        given.append(values)
    rows = await connection.fetch(
        _ADMIT_WITH_TURNS if turns else _ADMIT,
        *zip(*given, strict=True),
        *zip(*turns.values(), strict=True),
    )
    if any(row["job_id"] and not row["claimed"] for row in rows):
        jobs.announce(connection)
    if any(row["held"] for row in rows):
        admission.announce_held(connection)
    return {row["id"]: cast(ExecutionRow, dict(row)) for row in rows}


def _as_insert_values(new: NewExecution, consumer_id: UUID | None) -> _InsertValues:
    execution = new.execution
    return _InsertValues(
        id=execution.id,
        tenant=new.tenant,
        key_id=new.key_id,
        agent=execution.agent,
        agent_version=execution.agent_version,
        flow=execution.flow,
        workflow=execution.workflow,
        workflow_version=execution.workflow_version,
        lifecycle=execution.lifecycle,
        user_id=execution.user,
        session=execution.session and make_session_key(execution.user, execution.session),
        workspace=None if execution.workspace == execution.id else execution.workspace,
        idempotency_key=new.idempotency_key,
        plan=new.plan,
        metadata=codec.dumps(execution.metadata),
        task=codec.dumps(execution.task) if execution.task else None,
        webhook=new.webhook,
        agent_revision=execution.agent_revision,
        flow_revision=execution.flow_revision,
        request_hash=new.request_hash,
        created_at=execution.created_at,
        start_at=execution.start_at,
        first_event=event_log.as_batch([new.first_event]),
        job_payload=jobs.encode_run_payload(execution.id),
        is_ready=bool(new.turn) or not (execution.session or execution.start_at),
        consumer_id=consumer_id,
    )
