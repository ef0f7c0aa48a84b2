"""Renewing the leases of a worker's jobs from a thread, which a busy event loop cannot hold up.

The same thread ends the sessions of lost processes, whose locks would outlast their leases.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

import asyncpg

from perdure.db.connecting import DatabaseAddress, Session
from perdure.db.endpoint import SILENCE_SECONDS, Endpoint
from perdure.engine.queue.jobs import RENEW_LEASES_SQL

log = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 4
SWEEP_SECONDS = 1.0
LONGEST_PAUSE = 0.5
# Between a statement's Parse and its Bind a session is not idle, so no time-out of Postgres 15
# ends it, however long its client is frozen or cut off.
_END_STALLED = """SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
                  WHERE datname = current_database() AND application_name = 'perdure'
                      AND state = 'active' AND wait_event = 'ClientRead'
                      AND state_change < now() - make_interval(secs => $1)"""


class LeaseRenewer:
    """A thread that renews leases. It calls `held_jobs` and `is_alive` from there."""

    def __init__(
        self,
        address: DatabaseAddress,
        lease_seconds: float,
        consumer_id: UUID,
        held_jobs: Callable[[], Collection[int]],
        is_alive: Callable[[], bool],
    ) -> None:
        self._endpoint = Endpoint(address)
        self._lease_seconds = lease_seconds
        self._interval = lease_seconds / RENEWALS_PER_LEASE
        self._consumer_id = consumer_id
        self._held_jobs = held_jobs
        self._is_alive = is_alive
        self._session: Session | None = None
        self._is_stopped = False

    @contextmanager
    def run_in_thread(self) -> Iterator[None]:
        threading.Thread(target=asyncio.run, args=[self._run()], name="leases", daemon=True).start()
        try:
            yield
        finally:
            self._is_stopped = True

    async def _run(self) -> None:
        due = 0.0
        sweep_due = 0.0
        while not self._is_stopped:
            now = time.monotonic()
            if self._is_alive() and now >= due and await self._renew():
                due = now + self._interval
            now = time.monotonic()
            if now >= sweep_due:
                await self._end_stalled_sessions()
                sweep_due = now + SWEEP_SECONDS
            await asyncio.sleep(min(self._interval / 4, LONGEST_PAUSE))
        self._disconnect()

    async def _renew(self) -> bool:
        """Renew the leases, and tell whether that succeeded.

        An idle worker connects too, while connections can be had.
        """
        with suppress(Exception):  # the worker's other statements report the outage
            if self._session is None or self._session.is_closed():
                self._session = await self._endpoint.connect()
            if jobs := self._held_jobs():
                timeout = max(self._interval, SILENCE_SECONDS)
                await self._session.execute(
                    RENEW_LEASES_SQL, jobs, self._consumer_id, timeout=timeout
                )
            return True
        self._disconnect()
        return False

    async def _end_stalled_sessions(self) -> None:
        """End Perdure's sessions that have waited a whole lease for the rest of a statement."""
        if self._session is None or self._session.is_closed():
            return
        try:
            ended = await self._session.fetchval(
                _END_STALLED, self._lease_seconds, timeout=SILENCE_SECONDS
            )
        except asyncpg.InsufficientPrivilegeError:
            return  # they last until the server's TCP keep-alives end them
        except Exception:
            self._disconnect()
            return
        if ended:
            log.warning("Ended %d database sessions that had stalled within a statement", ended)

    def _disconnect(self) -> None:
        if self._session:
            self._session.terminate()
