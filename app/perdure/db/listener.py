"""One LISTEN connection for the whole process, which comes back by itself."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from perdure.db.database import Database, Session

PROBE_SECONDS = 5


class Listener:
    """A subscription to Postgres notifications that reconnects by itself.

    Notifications sent while it reconnects are lost, so everything that listens also polls,
    or starts afresh in `on_connect`.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._callbacks: defaultdict[str, list[Callable[[str], None]]] = defaultdict(list)
        self._changed = asyncio.Event()
        self.on_connect: list[Callable[[], None]] = []
        """Called each time that it listens again, for those who cannot poll for what they lost."""

    def add(self, channel: str, callback: Callable[[str], None]) -> None:
        self._callbacks[channel].append(callback)
        self._changed.set()

    def remove(self, channel: str, callback: Callable[[str], None]) -> None:
        self._callbacks[channel].remove(callback)

    async def run(self) -> None:
        while True:
            await self._database.retry_on_outage(self._listen)

    async def _listen(self) -> None:
        session = await self._database.open_direct_session()
        try:
            session.add_termination_listener(lambda _: self._changed.set())
            await self._keep_listening(session)
        finally:
            session.terminate()

    async def _keep_listening(self, session: Session) -> None:
        is_new = True
        while not session.is_closed():
            self._changed.clear()
            for channel in list(self._callbacks):
                await session.add_listener(channel, self._dispatch)  # repeating it is harmless
            if is_new:
                is_new = False
                for callback in self.on_connect:
                    callback()
            await session.execute("SELECT 1", timeout=PROBE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(PROBE_SECONDS):
                    await self._changed.wait()

    def _dispatch(self, _session: object, _pid: int, channel: str, payload: object) -> None:
        for callback in self._callbacks[channel]:
            callback(str(payload))
