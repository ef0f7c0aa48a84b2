"""Finding the execution that a request's earlier attempt started.

Two users may send the very same request through one key, so sameness alone proves nothing. A
request is taken for a retry only of one that no connection waits on any more, and that either got
no answer or is said by its client to have been tried before.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from cachetools import TTLCache

from perdure.core.errors import Conflict, Unavailable
from perdure.core.records import ENDED, Execution
from perdure.db.database import Connection, Database
from perdure.engine.store import executions, steps
from perdure.features.retries import store
from perdure.features.retries.store import LEASE_SECONDS, RETRY_SECONDS, RequestState
from perdure.runtime.plan import Plan

RENEW_SECONDS = LEASE_SECONDS / 3
_POLL_SECONDS = 0.1


@dataclass
class Attempt:
    """One HTTP request, which may be the retry of another."""

    tenant: str
    fingerprint: bytes
    is_retry: bool | None
    """As its client says. Most do not say."""
    execution_id: str | None = None
    """Set while the request is on record as open."""


class RetryService:
    """The recent requests, and the renewal of those that are open in this process."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._held: set[str] = set()
        self._renewing: asyncio.Task[None] | None = None
        self._next_pruning = 0.0
        self._refused: TTLCache[bytes, bool] = TTLCache(10_000, RETRY_SECONDS)

    async def find_earlier(self, attempt: Attempt) -> Execution | None:
        """Return the execution of the request that this one retries, unless it can run again.

        Raises Conflict if the request that it may retry still seems to be open.
        """
        if attempt.is_retry is False or self._refused.pop(attempt.fingerprint, False):
            return None
        id = await (self._wait_to_reopen(attempt) if attempt.is_retry else self._reopen(attempt))
        if id is None:
            return None
        async with self._database.connection() as connection:
            row = await executions.find(connection, attempt.tenant, id)
        execution = row and executions.as_execution(row)
        if execution and not await self.can_run_again(execution):
            self._hold(attempt, id)
            return execution
        async with self._database.connection() as connection:
            await store.delete(connection, id)
        return None

    async def record(self, attempt: Attempt, id: str, connection: Connection) -> None:
        """Put a request on record, in the transaction that stores its execution."""
        await store.insert(connection, attempt.tenant, id, attempt.fingerprint)
        self._hold(attempt, id)

    def note_refusal(self, attempt: Attempt) -> None:
        """Remember that a request started nothing, so that its retry is not taken for another's."""
        self._refused[attempt.fingerprint] = True

    async def close(self, attempt: Attempt, state: RequestState) -> None:
        """Record how a request ended. Without the database, it lapses into unanswered."""
        if id := attempt.execution_id:
            self.release(attempt)
            with suppress(Unavailable):
                async with self._database.connection() as connection:
                    await store.close(connection, id, state)

    def release(self, attempt: Attempt) -> None:
        """Stop renewing a request. Safe to repeat."""
        self._held.discard(attempt.execution_id or "")
        attempt.execution_id = None

    async def can_run_again(self, execution: Execution) -> bool:
        """Tell whether the execution has ended without sending any call that changes something."""
        if execution.status not in ENDED:
            return False
        async with self._database.connection() as connection:
            records = await steps.read_action_records(connection, execution.id)
        return not any(record.tries and record.effect != "read" for record in records)

    async def _reopen(self, attempt: Attempt, *others: RequestState) -> str | None:
        states: list[RequestState] = ["open", "unanswered", *others]
        async with self._database.connection() as connection:
            return await store.reopen(connection, attempt.fingerprint, states, self._held)

    async def _wait_to_reopen(self, attempt: Attempt) -> str | None:
        """Give an open request the time to be seen as dropped. An answer may have been lost too."""
        for _ in range(round((LEASE_SECONDS + RENEW_SECONDS) / _POLL_SECONDS)):
            async with self._database.connection() as connection:
                has_open = await store.has_open(connection, attempt.fingerprint)
            if not has_open:
                return await self._reopen(attempt, "answered")
            if id := await self._reopen(attempt):
                return id
            await asyncio.sleep(_POLL_SECONDS)
        raise Conflict(
            "The same request is still open on another connection, so this retry started nothing. "
            "Try again, or send an Idempotency-Key.",
            code="request_in_progress",
        )

    def _hold(self, attempt: Attempt, id: str) -> None:
        attempt.execution_id = id
        self._held.add(id)
        if self._renewing is None or self._renewing.done():
            self._renewing = asyncio.create_task(self._renew())

    async def _renew(self) -> None:
        loop = asyncio.get_running_loop()
        while self._held:
            await asyncio.sleep(RENEW_SECONDS)
            with suppress(Unavailable):
                async with self._database.connection() as connection:
                    await store.renew(connection, self._held)
                    if loop.time() > self._next_pruning:
                        self._next_pruning = loop.time() + RETRY_SECONDS
                        await store.delete_old(connection)


def may_write(plan: Plan) -> bool:
    """Tell whether running the plan twice could change something twice."""
    specs = [*plan.actions.values(), *plan.handlers.values()]
    has_unknown_actions = bool(plan.workflow or plan.skills)
    return has_unknown_actions or any(s.effect != "read" or s.kind == "mcp" for s in specs)
