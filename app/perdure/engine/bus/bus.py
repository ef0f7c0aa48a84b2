"""Telling readers that a log grew, and workers that an execution of theirs has news."""

import asyncio
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from perdure.core import codec
from perdure.core.errors import Unavailable
from perdure.core.events import LoggedEvent
from perdure.db.database import Database
from perdure.db.listener import Listener
from perdure.db.notices import Notice
from perdure.engine.bus.feeds import Feeds
from perdure.engine.bus.inbox_feed import InboxFeed

if TYPE_CHECKING:
    from perdure.engine.bus.redis import RedisLink

log = logging.getLogger(__name__)

CHANNEL = "perdure"
BATCH_SECONDS = 0.02
"""The first notice goes at once; those that follow within this time share a commit."""
_WAKE_NOTICE = "poke"
"""The name of a wake-up between processes, which earlier releases send and expect."""
NOTICES_PER_MESSAGE = 150
"""NOTIFY takes at most 8,000 bytes."""
_NOTIFY = """SELECT pg_notify(channel, payload)
             FROM unnest($1::text[], $2::text[]) AS notice (channel, payload)"""


class Bus:
    """The channel for notices between processes.

    Those of logs and of mail go by Redis when it is there and up. All others go by NOTIFY.
    """

    def __init__(self, database: Database, listener: Listener, redis: "RedisLink | None") -> None:
        self._database = database
        self._redis = redis
        self.feeds = Feeds(database)
        self.inbox = InboxFeed(listener)
        self.on_wake: list[Callable[[str], None]] = []
        self.on_publish: list[Callable[[str, list[LoggedEvent]], None]] = []
        """Observers of what this process commits. Each must return at once."""
        self._origin = os.urandom(8).hex()
        self._outgoing: set[tuple[str, str]] = set()
        self._for_postgres: dict[Notice, None] = {}
        """Each once, in order."""
        self._has_outgoing = asyncio.Event()
        database.send_notices = self._add_notices
        listener.add(CHANNEL, self._receive)

    def publish(self, execution_id: str, events: list[LoggedEvent]) -> None:
        """Hand committed events to the readers here, and tell those elsewhere to look."""
        self.feeds.push(execution_id, events)
        self._announce("log", execution_id)
        for observe in self.on_publish:
            try:
                observe(execution_id, events)
            except Exception:  # the caller may be the log writer, which every execution needs
                log.exception("An observer failed on execution %s", execution_id)

    def announce_endings(self, ended: Mapping[str, list[LoggedEvent]]) -> None:
        """Publish the last events of executions that were ended from outside, and stop them."""
        for execution_id, events in ended.items():
            if events:
                self.publish(execution_id, events)
            self.wake(execution_id)

    def wake(self, execution_id: str) -> None:
        """Tell an execution's worker that it has a message, or was taken from that worker."""
        self._wake_here(execution_id)
        self._announce(_WAKE_NOTICE, execution_id)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.feeds.poll())
            tasks.create_task(self.inbox.reset_regularly())
            if self._redis:
                tasks.create_task(self._redis.listen(CHANNEL, self._receive))
            while True:
                await self._has_outgoing.wait()
                self._has_outgoing.clear()
                await self.flush()
                await asyncio.sleep(BATCH_SECONDS)

    async def flush(self) -> None:
        """Send what has been announced, with one commit at most."""
        announced = list(self._outgoing)
        self._outgoing = set()
        for start in range(0, len(announced), NOTICES_PER_MESSAGE):
            message = codec.dumps([self._origin, announced[start : start + NOTICES_PER_MESSAGE]])
            if not await self._publish_on_redis(message):
                self._for_postgres[Notice(CHANNEL, message)] = None
        notices = list(self._for_postgres)
        self._for_postgres = {}
        if notices:
            with suppress(Unavailable):
                async with self._database.connection() as connection:
                    await connection.execute(_NOTIFY, *zip(*notices, strict=True))

    def _add_notices(self, notices: list[Notice]) -> None:
        self._for_postgres |= dict.fromkeys(notices)
        self._has_outgoing.set()

    def _announce(self, kind: str, execution_id: str) -> None:
        self._outgoing.add((kind, execution_id))
        self._has_outgoing.set()

    async def _publish_on_redis(self, message: str) -> bool:
        if self._redis is None:
            return False
        sent = await self._redis.attempt(lambda client: client.publish(CHANNEL, message))
        return sent is not None

    def _receive(self, message: str | bytes) -> None:
        with suppress(ValueError, TypeError):  # anyone can write to a channel
            origin, notices = codec.loads(message)
            if origin == self._origin:
                return
            for kind, execution_id in notices:
                if kind == _WAKE_NOTICE:
                    self._wake_here(execution_id)
                else:
                    self.feeds.refresh(execution_id)

    def _wake_here(self, execution_id: str) -> None:
        for callback in self.on_wake:
            callback(execution_id)
