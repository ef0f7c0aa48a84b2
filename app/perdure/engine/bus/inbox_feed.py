"""Telling a process's readers which inbox items have changed, whichever process changed them."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from perdure.core import codec
from perdure.core.records import Record
from perdure.db.listener import Listener
from perdure.engine.store.inbox import CHANNEL

MAX_UNSENT = 1000
RESET_SECONDS = 60


class InboxChanged(Record):
    """An item was opened, claimed or resolved, or got its late result."""

    type: Literal["inbox.changed"] = "inbox.changed"
    id: str
    execution_id: str


class InboxReset(Record):
    """Anything may have changed, so read the inbox again. Every stream begins with one."""

    type: Literal["inbox.reset"] = "inbox.reset"


InboxChange = InboxChanged | InboxReset


@dataclass(eq=False)
class _Reader:
    unsent: list[InboxChange] = field(default_factory=list)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, change: InboxChange) -> None:
        if len(self.unsent) < MAX_UNSENT:
            self.unsent.append(change)
        else:
            self.unsent = [InboxReset()]
        self.has_news.set()


class InboxFeed:
    """The changes to every tenant's inbox. It makes no query, however many read it."""

    def __init__(self, listener: Listener) -> None:
        self._readers: dict[str, set[_Reader]] = {}
        self._stopped = False
        listener.add(CHANNEL, self._receive)
        listener.on_connect.append(self._reset)

    async def follow(self, tenant: str) -> AsyncGenerator[list[InboxChange]]:
        """Yield a tenant's changes in batches, until the process stops."""
        reader = _Reader()
        reader.add(InboxReset())
        self._readers.setdefault(tenant, set()).add(reader)
        try:
            while not self._stopped:
                await reader.has_news.wait()
                reader.has_news.clear()
                batch, reader.unsent = reader.unsent, []
                yield batch
        finally:
            self._readers[tenant].remove(reader)
            if not self._readers[tenant]:
                del self._readers[tenant]

    async def reset_regularly(self) -> None:
        """Make up for the notices of a process that died just after its commit."""
        while True:
            await asyncio.sleep(RESET_SECONDS)
            self._reset()

    def stop(self) -> None:
        self._stopped = True
        self._reset()

    def _reset(self) -> None:
        for readers in self._readers.values():
            for reader in readers:
                reader.add(InboxReset())

    def _receive(self, message: str) -> None:
        with suppress(ValueError, TypeError):  # anyone can write to a channel
            tenant, execution_id, id = codec.loads(message)
            for reader in self._readers.get(tenant, ()):
                reader.add(InboxChanged(id=id, execution_id=execution_id))
