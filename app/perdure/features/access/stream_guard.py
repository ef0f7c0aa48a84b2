"""Streams and long waits, which outlive the check of their key and must end when it dies."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from perdure.core import clock
from perdure.core.errors import Throttled, Unauthenticated, Unavailable
from perdure.db.database import Database
from perdure.features.access import store
from perdure.features.access.caller import Caller

POLL_SECONDS = 1.0
RETRY_SECONDS = 5
MAX_USER_STREAMS = 50


class StreamGuard:
    """One process's open streams and waits. One query a second watches all their keys."""

    def __init__(self, database: Database, max_streams_per_key: int) -> None:
        self._database = database
        self._max_streams = max_streams_per_key
        self._streams = Counter[str]()
        self._timeouts: dict[asyncio.Timeout, Caller] = {}
        self._watching: asyncio.Task[None] | None = None

    @contextmanager
    def take_stream_slot(self, caller: Caller) -> Iterator[None]:
        """Count a stream against its key, or against its user, so that none crowds out another."""
        holder = f"{caller.tenant}/{caller.user.id}" if caller.user else caller.key_id
        most = min(self._max_streams, MAX_USER_STREAMS) if caller.user else self._max_streams
        if self._streams[holder] >= most:
            kind = "user" if caller.user else "key"
            message = f"This {kind} has {most} streams open, which is the limit."
            raise Throttled(message, retry_after=RETRY_SECONDS, code="too_many_streams")
        self._streams[holder] += 1
        try:
            yield
        finally:
            self._streams[holder] -= 1
            if not self._streams[holder]:
                del self._streams[holder]

    @asynccontextmanager
    async def while_valid(self, caller: Caller) -> AsyncIterator[None]:
        """Cancel the body and raise Unauthenticated when the key expires or is revoked."""
        if self._watching is None or self._watching.done():
            self._watching = asyncio.create_task(self._watch())
        try:
            async with asyncio.timeout(None) as timeout:
                self._timeouts[timeout] = caller
                try:
                    yield
                finally:
                    del self._timeouts[timeout]
        except TimeoutError:
            if not timeout.expired():
                raise
            message = "The key has expired or been revoked. What it started goes on."
            raise Unauthenticated(message) from None

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if not self._timeouts:
                return
            self._end_expired()
            with suppress(Unavailable):
                await self._end_revoked()

    def _end_expired(self) -> None:
        now = clock.now()
        self._end(lambda caller: caller.expires_at is not None and caller.expires_at <= now)

    async def _end_revoked(self) -> None:
        if ids := {caller.key_id for caller in self._timeouts.values() if caller.is_revocable}:
            revoked = ids - await store.filter_unrevoked(self._database, ids)
            self._end(lambda caller: caller.key_id in revoked)

    def _end(self, is_dead: Callable[[Caller], bool]) -> None:
        for timeout, caller in self._timeouts.items():
            if is_dead(caller) and not timeout.expired():
                timeout.reschedule(0)
