"""All that relies on the inside of PgQueuer, to make it outlast outages and ask less often.

tests/engine/test_pgqueuer.py fails when a new version changes any of the code that this overrides
or imitates, or the tables that `jobs.py` reads and writes.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Self, TypeVar, cast

from pgqueuer import Job, Queries, QueueManager
from pgqueuer.adapters.persistence import qb
from pgqueuer.core import buffers
from pgqueuer.core.tm import TaskManager
from pgqueuer.domain.settings import DBSettings

from perdure.core import clock
from perdure.db.database import Connection, Database, Pool
from perdure.db.listener import Listener
from perdure.db.notices import Notice

T = TypeVar("T")

POLL = timedelta(seconds=1)
LEAST_POLL = timedelta(seconds=0.1)
GATHER_SECONDS = 0.01
"""After a dequeue that gave several jobs, so that the next gives more."""
OUTCOME_SECONDS = 0.1
_TABLE_CHANGED = """{"type": "table_changed_event", "channel": "", "operation": "insert",
                     "table": "", "sent_at": "2000-01-01T00:00:00Z"}"""


class _OwnSettings(DBSettings):
    """The names that the migrations gave, whatever `PGQUEUER_*` variables say."""

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return (sources["init_settings"],)


SETTINGS = _OwnSettings()
NEW_JOBS = Notice(SETTINGS.channel, _TABLE_CHANGED)
"""In place of what PgQueuer's trigger would send."""


def list_query_builders() -> dict[str, Any]:
    """Return the arguments with which `Queries` uses Perdure's tables."""
    return {
        "qbe": qb.QueryBuilderEnvironment(SETTINGS),
        "qbq": qb.QueryQueueBuilder(SETTINGS),
        "qbs": qb.QuerySchedulerBuilder(SETTINGS),
    }


class Manager(QueueManager):
    """PgQueuer's manager, without its heartbeats and health checks."""

    queries: "LazyQueries"

    @property
    def running_jobs(self) -> list[int]:
        return list(self.job_context)

    def add_claimed(self, job_id: int, payload: bytes) -> None:
        """Run a job that was inserted as already this manager's, without asking Postgres for it."""
        times = dict.fromkeys(("created", "updated", "heartbeat", "execute_after"), clock.now())
        job = {
            "id": job_id,
            "priority": 0,
            "status": "picked",
            "entrypoint": "run",
            "headers": None,
            "payload": payload,
            "queue_manager_id": self.queue_manager_id,
        }
        self.queries.claimed.append(Job.model_validate(job | times))
        self.queries.driver.wake()

    async def _effective_dequeue_timeout(self, dequeue_timeout: timedelta) -> timedelta:
        return timedelta(
            seconds=await self.queries.seconds_until_poll(list(self.entrypoint_registry))
        )

    async def _dispatch(
        self, job: Job, jbuff: Any, hbuff: Any, heartbeat_timeout: timedelta
    ) -> None:
        """Send no heartbeats from the event loop. The LeaseRenewer does, from its thread."""
        await super()._dispatch(job, jbuff, hbuff, timedelta(0))

    async def _run_periodic_health_check(self, interval: timedelta = POLL) -> None:
        """Do nothing. The Listener probes its own connection, and without a commit."""


@dataclass
class _OutcomeBuffer(buffers.JobStatusLogBuffer):
    """A buffer that writes a job's outcome soon after it ends.

    PgQueuer's own looks ten times a second, even when idle.
    """

    timeout: timedelta = field(default=timedelta(seconds=5), kw_only=True)
    """Its own look only repeats a write that failed."""
    _is_due: bool = False

    async def add(self, item: Any) -> None:
        await super().add(item)
        if not self._is_due:
            self._is_due = True
            self.add_task(asyncio.create_task(self._flush_soon()))

    async def _flush_soon(self) -> None:
        await asyncio.sleep(OUTCOME_SECONDS)
        self._is_due = False
        await self.flush()


buffers.JobStatusLogBuffer = _OutcomeBuffer  # type: ignore[misc]  # the manager takes no other


class LazyQueries(Queries):
    """Queries that ask Postgres only when there is news or a job is due.

    PgQueuer asks five times a job.
    """

    driver: "ReconnectingDriver"

    def __init__(self, driver: "ReconnectingDriver", count_free_slots: Callable[[], int]) -> None:
        super().__init__(driver, **list_query_builders())
        self._count_free_slots = count_free_slots
        self.claimed: list[Job] = []
        self._next_poll = 0.0
        self._is_busy = False

    async def dequeue(self, batch_size: int, *others: Any, **named: Any) -> list[Job]:
        jobs = self.claimed
        self.claimed = []
        if not jobs and (self.driver.has_news or self._next_poll <= time.monotonic()):
            if self._is_busy:
                await asyncio.sleep(GATHER_SECONDS)
            self.driver.has_news = False
            wanted = min(batch_size, self._count_free_slots())
            if wanted > 0:
                jobs = await super().dequeue(wanted, *others, **named)
            self._next_poll = 0 if len(jobs) == batch_size else math.inf
            self._is_busy = 1 < len(jobs) < batch_size
        return jobs

    async def seconds_until_poll(self, kinds: list[str]) -> float:
        """Return how long to wait.

        It is at most POLL, since nothing announces a job whose worker has gone silent.
        """
        if self._next_poll == math.inf:
            [row] = await self.driver.fetch(
                """SELECT min(first) - now() AS due_in FROM unnest($1::text[]) AS kind, LATERAL (
                       SELECT min(execute_after) AS first FROM pgqueuer
                       WHERE entrypoint = kind AND status = 'queued') AS earliest""",
                kinds,
            )
            due_in = POLL if row["due_in"] is None else cast(timedelta, row["due_in"])
            self._next_poll = time.monotonic() + min(POLL, max(due_in, LEAST_POLL)).total_seconds()
        has_work = self.claimed or self.driver.has_news
        return 0 if has_work else max(0.001, self._next_poll - time.monotonic())


class ReconnectingDriver:
    """A PgQueuer driver that outlasts a lost connection.

    PgQueuer's own drivers end its loop at the first lost connection, and never LISTEN again.
    """

    def __init__(self, database: Database, pool: Pool, listener: Listener) -> None:
        self._database = database
        self._pool = pool
        self._listener = listener
        self.shutdown = asyncio.Event()
        self.tm = TaskManager()
        self.has_news = False
        """Whether a job has been enqueued since the last dequeue began."""
        self._forwarders: dict[Callable[[str], None], Callable[[str], None]] = {}

    def wake(self) -> None:
        for callback in self._forwarders:
            callback(_TABLE_CHANGED)

    async def fetch(self, query: str, *args: object) -> list[dict[str, object]]:
        rows = await self._run_statement(lambda connection: connection.fetch(query, *args))
        return [dict(row) for row in rows]

    async def execute(self, query: str, *args: object) -> str:
        return await self._run_statement(lambda connection: connection.execute(query, *args))

    async def _run_statement(self, statement: Callable[[Connection], Awaitable[T]]) -> T:
        async def attempt() -> T:
            async with self._database.connection(self._pool) as connection:
                return await statement(connection)

        return await self._database.retry_on_outage(attempt)

    async def notify(self, channel: str, payload: str) -> None:
        await self.execute("SELECT pg_notify($1, $2)", channel, payload)

    async def add_listener(self, channel: str, callback: Callable[[str], None]) -> None:
        def forward(payload: str) -> None:
            """Pass on only the first notice of new jobs.

            PgQueuer dequeues once for each notice, however many have piled up.
            """
            if "table_changed_event" not in payload:
                callback(payload)
            elif not self.has_news:
                self.has_news = True
                callback(payload)

        self._forwarders[callback] = forward
        self._listener.add(channel, forward)

    async def remove_listener(self, channel: str, callback: Callable[[str], None]) -> None:
        self._listener.remove(channel, self._forwarders.pop(callback))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass
