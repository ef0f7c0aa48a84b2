"""The log writer: one statement commits what all of a worker's executions have pending.

That statement is optimistic. An append that it skips, that carries an effect or a webhook, or that
was part of a batch which failed gets a transaction of its own, so only the offender waits or fails.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Protocol

from perdure.core.errors import Unavailable
from perdure.core.events import LoggedEvent
from perdure.db.database import Database
from perdure.engine.store import appends
from perdure.engine.store.appends import Append
from perdure.runtime.durable.journal import Fenced

log = logging.getLogger(__name__)

GATHER_SECONDS = 0.004
"""After a statement that several shared: most of its cost is fixed, so the next should be full."""

Publish = Callable[[str, list[LoggedEvent]], None]
"""A callback that is handed an execution's events once they are committed."""


class AppendSource(Protocol):
    """A journal, as the log writer sees it."""

    def take_append(self) -> Append | None:
        """Return what is pending, or None until the last append is settled."""

    def settle(self, error: BaseException | None) -> None: ...


class LogWriter:
    """The group commit of all of a worker's journals."""

    def __init__(self, database: Database, publish: Publish) -> None:
        self.database = database
        self.publish = publish
        self._ready: set[AppendSource] = set()
        self._later: dict[float, set[AppendSource]] = {}
        self._wake = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    def schedule(self, source: AppendSource, within: float) -> None:
        """Commit a source within so many seconds.

        Sources that allow the same delay share one timer, and so one statement.
        """
        if not within:
            self._ready.add(source)
            self._wake.set()
        elif within in self._later:
            self._later[within].add(source)
        else:
            self._later[within] = {source}
            asyncio.get_running_loop().call_later(within, self._release, within)

    def run_in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def finish(self) -> None:
        """Wait for all background work."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            sources = self._ready
            self._ready = set()
            pending = [(source, append) for source in sources if (append := source.take_append())]
            batch = [append for _, append in pending if not append.needs_transaction]
            stored = await self._store_together(batch)
            for source, append in pending:
                if append.change.id in stored and not append.needs_transaction:
                    self._on_stored(source, append)
                else:
                    self.run_in_background(self._store_alone(source, append))
            if len(stored) > 1:
                await asyncio.sleep(GATHER_SECONDS)

    def _release(self, within: float) -> None:
        self._ready |= self._later.pop(within)
        self._wake.set()

    async def _store_together(self, batch: list[Append]) -> set[str]:
        # A fenced run and its successor can both be here, and one id must name one append.
        if not batch or len({append.change.id for append in batch}) < len(batch):
            return set()
        try:
            async with self.database.connection() as connection:
                return await appends.store_together(connection, batch)
        except Exception as error:
            if not isinstance(error, Unavailable):
                log.warning("A batch was rejected and is being split: %s", type(error).__name__)
            return set()

    async def _store_alone(self, source: AppendSource, append: Append) -> None:
        try:
            await self.database.retry_on_outage(partial(self._transact, append))
        except (Fenced, Exception) as error:
            source.settle(error)
        else:
            self._on_stored(source, append)

    async def _transact(self, append: Append) -> None:
        async with self.database.transaction() as connection:
            await appends.store_alone(connection, append)

    def _on_stored(self, source: AppendSource, append: Append) -> None:
        if append.events:
            self.publish(append.change.id, append.events)
        source.settle(None)
