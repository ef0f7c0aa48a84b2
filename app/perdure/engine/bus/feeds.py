"""Following an execution's log. All readers of one execution share one feed."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice, takewhile
from typing import TypeVar

from perdure.core.errors import Unavailable
from perdure.core.events import LoggedEvent
from perdure.db.database import Database
from perdure.engine.bus.buffers import SMALL_BYTES, ReaderBuffer, ReaderBuffers
from perdure.engine.store import event_log

T = TypeVar("T")

RECENT_BYTES = 4 << 10
POLL_SECONDS = 1.0
REFRESHED_AT_ONCE = 32


class Stopping(Exception):
    """The process is stopping, so no reader waits for more events. They resume elsewhere."""


class Feed:
    """One execution's newest events, for all of its readers in this process.

    It keeps only the last few batches. A reader that falls behind them reads from the log.
    """

    def __init__(self, database: Database, execution_id: str) -> None:
        self._database = database
        self._execution_id = execution_id
        self.readers = 0
        self.head = 0
        """The last event known to be committed."""
        self._recent: deque[tuple[list[LoggedEvent], int]] = deque()
        self._recent_bytes = 0
        self._changed = asyncio.Event()
        self._reserving = asyncio.Lock()
        """So that one execution's many readers join the queue for buffer space one at a time."""
        self._stopped = False
        self._is_deleted = False

    async def read(self, after: int, reader: ReaderBuffer | None = None) -> list[LoggedEvent]:
        """Return the next events, once there are any, or none if the execution has been deleted.

        A large batch first waits for room in the `reader`'s buffer. It waits out an outage too.
        Raises Stopping.
        """
        while after >= self.head:
            if self._is_deleted:
                return []
            if self._stopped:
                raise Stopping
            await self._changed.wait()
        found = self._read_recent(after)
        if found is None:
            found = await self._query(event_log.read_small, after, SMALL_BYTES)
        if isinstance(found, list):
            return found
        if reader:
            async with self._reserving:
                await reader.reserve(found)
        recent = self._read_recent(after, most_bytes=found)
        if isinstance(recent, list):
            return recent
        return await self._query(event_log.read_batch, after)

    def _read_recent(
        self, after: int, most_bytes: int = SMALL_BYTES
    ) -> list[LoggedEvent] | int | None:
        """Return those events if they are kept here, or only their size if that is too large."""
        if not self._recent or self._recent[0][0][0].id > after + 1:
            return None
        newer = [*takewhile(lambda kept: kept[0][-1].id > after, reversed(self._recent))]
        size = sum(size for _, size in newer)
        if size > most_bytes:
            return size
        return [event for batch, _ in reversed(newer) for event in batch if event.id > after]

    async def _query(self, query: Callable[..., Awaitable[T]], *arguments: int) -> T:
        async def attempt() -> T:
            async with self._database.connection() as connection:
                return await query(connection, self._execution_id, *arguments)

        return await self._database.retry_on_outage(attempt)

    def push(self, batch: list[LoggedEvent]) -> None:
        """Add a batch of committed events, and wake the readers."""
        if batch[0].id <= self.head:
            batch = [event for event in batch if event.id > self.head]
        if not batch:
            return
        self.advance(batch[0].id - 1)
        size = sum(len(event.data) for event in batch)
        self._recent.append((batch, size))
        self._recent_bytes += size
        while self._recent_bytes - size > RECENT_BYTES:
            self._recent_bytes -= self._recent.popleft()[1]
        self._set_head(batch[-1].id)

    def advance(self, head: int) -> None:
        """Learn that the log has got this far, without its events."""
        if head > self.head:
            self._recent.clear()
            self._recent_bytes = 0
            self._set_head(head)

    def stop(self) -> None:
        self._stopped = True
        self._set_head(self.head)

    def note_deleted(self) -> None:
        self._is_deleted = True
        self._set_head(self.head)

    def _set_head(self, head: int) -> None:
        self.head = head
        self._changed.set()
        self._changed.clear()


class Feeds:
    """A process's open feeds, by execution."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.buffers = ReaderBuffers()
        self._feeds: dict[str, Feed] = {}
        self._stale: dict[str, Feed] = {}
        self._refreshing: asyncio.Task[None] | None = None
        self._stopped = False

    @contextmanager
    def open(self, execution_id: str) -> Iterator[Feed]:
        """Open a feed. To miss no commit, read the execution's row next, then call `advance`."""
        if execution_id not in self._feeds:
            self._feeds[execution_id] = Feed(self._database, execution_id)
        feed = self._feeds[execution_id]
        feed.readers += 1
        if self._stopped:
            feed.stop()
        try:
            yield feed
        finally:
            feed.readers -= 1
            if not feed.readers:
                del self._feeds[execution_id]

    def push(self, execution_id: str, batch: list[LoggedEvent]) -> None:
        if feed := self._feeds.get(execution_id):
            feed.push(batch)

    def refresh(self, execution_id: str) -> None:
        """Fetch what another process wrote. One query serves many feeds, and all their readers."""
        if feed := self._feeds.get(execution_id):
            self._stale[execution_id] = feed
            if self._refreshing is None or self._refreshing.done():
                self._refreshing = asyncio.create_task(self._catch_up())

    def stop(self) -> None:
        self._stopped = True
        for feed in self._feeds.values():
            feed.stop()

    async def poll(self) -> None:
        """Check all open feeds with one query a second, in case a wake-up was lost."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if self._feeds:
                with suppress(Unavailable):
                    await self._check_heads()

    async def _catch_up(self) -> None:
        while ids := list(islice(self._stale, REFRESHED_AT_ONCE)):
            feeds = {id: self._stale.pop(id) for id in ids}
            heads = {id: feed.head for id, feed in feeds.items()}
            with suppress(Unavailable):  # the poll will try again
                async with self._database.connection() as connection:
                    pages = await event_log.read_pages(connection, heads)
                for (id, feed), page in zip(feeds.items(), pages, strict=True):
                    if page:
                        feed.push(page)
                    if event_log.is_full(page):
                        self.refresh(id)

    async def _check_heads(self) -> None:
        # A feed is opened before its execution is stored, so one with no events proves nothing.
        begun = {id: feed for id, feed in self._feeds.items() if feed.head}
        async with self._database.connection() as connection:
            heads = await event_log.read_last_ids(connection, list(self._feeds))
        for execution_id, head in heads.items():
            feed = self._feeds.get(execution_id)
            if feed and head > feed.head:
                self.refresh(execution_id)
        for execution_id in begun.keys() - heads.keys():
            begun[execution_id].note_deleted()
