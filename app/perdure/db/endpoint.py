"""The sessions that a process has open at one address, and dropping those that are of no use."""

import asyncio
import logging
import socket
from contextlib import suppress
from typing import Any, cast
from weakref import WeakSet

import asyncpg

from perdure.db.connecting import DatabaseAddress, Session

log = logging.getLogger(__name__)

STATEMENT_SECONDS = 15
PROBE_SECONDS = 1.0
SILENCE_SECONDS = 2.0
GRACE_SECONDS = 0.5
"""How long a probe may go unanswered: before a new session is tried, and after."""
KEEP_ALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 5, "TCP_USER_TIMEOUT": 10_000}
"""For a connection that a firewall drops alone. Not every system has each option."""


class Endpoint:
    """One database address, with every session that this process has opened there."""

    def __init__(self, address: DatabaseAddress) -> None:
        self.address = address
        self._sessions: WeakSet[Session] = WeakSet()
        self._connected = asyncio.Event()

    async def connect(self, *_: object, **__: object) -> Session:
        """Open a session. Whatever prevents that, it raises ConnectionError.

        A pool passes its own arguments, which the address makes needless.
        """
        try:
            session: Session = await asyncpg.connect(
                **self.address.options, command_timeout=STATEMENT_SECONDS
            )
        except Exception as error:
            raise ConnectionError(str(error) or type(error).__name__) from error
        _keep_alive(session)
        self._sessions.add(session)
        self._connected.set()
        return session

    async def watch(self) -> None:
        """Probe a session of its own, and when that goes silent, drop all the others with it.

        Otherwise each session that a network has silently lost would cost a statement's time-out.
        """
        while True:
            with suppress(Exception):  # whoever needs the database reports the outage
                await self._probe_until_lost()
            self._connected.clear()
            await _wait_for_next_probe(self._connected)  # so that no other session goes unwatched

    async def drop_read_only_sessions(self) -> bool:
        """Drop read-only sessions if a new one could write, and tell whether none can.

        A session stays read-only after its database's setting is reset, or its name has moved to
        another server. Until then it is kept, because it can serve reads.
        """
        read_only = [
            session for session in self._list_open_sessions() if _reports_read_only(session)
        ]
        if not read_only:
            return False
        fresh = await self.connect()
        try:
            if _reports_read_only(fresh):
                return await is_read_only(fresh)  # a pooler may report what was true long ago
        finally:
            fresh.terminate()
        for session in read_only:
            _drop(session)
        await asyncio.sleep(0)  # so that their pools learn of it
        return False

    async def _probe_until_lost(self) -> None:
        sentinel = await self.connect()
        closed = asyncio.Event()
        try:
            sentinel.add_termination_listener(lambda _: closed.set())
            while await self._is_answering(sentinel):
                with suppress(ConnectionError):
                    await self.drop_read_only_sessions()
                await _wait_for_next_probe(closed)
            log.warning("The database has gone silent, so its connections are being replaced")
            for session in self._list_open_sessions():
                _drop(session)
        finally:
            sentinel.terminate()

    async def _is_answering(self, sentinel: Session) -> bool:
        """Tell a lost session from a slow server or a busy process, which delay a new one too."""
        probe = asyncio.create_task(sentinel.execute("SELECT 1"))
        try:
            await asyncio.wait([probe], timeout=SILENCE_SECONDS)
            if not probe.done():
                await self._try_new_session()
                await asyncio.wait([probe], timeout=GRACE_SECONDS)
            return probe.done() and bool(probe.result())
        finally:
            probe.cancel()

    async def _try_new_session(self) -> None:
        with suppress(OSError, asyncpg.PostgresError):
            fresh = await self.connect()
            try:
                await fresh.execute("SELECT 1", timeout=SILENCE_SECONDS)
            finally:
                fresh.terminate()

    def _list_open_sessions(self) -> list[Session]:
        return [session for session in self._sessions if not session.is_closed()]


async def is_read_only(session: "Session | asyncpg.pool.PoolConnectionProxy[Any]") -> bool:
    return bool(await session.fetchval("SHOW transaction_read_only") == "on")


async def _wait_for_next_probe(unless: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(PROBE_SECONDS):
            await unless.wait()


def _reports_read_only(session: Session) -> bool:
    """Tell whether the server has announced that it is read-only. This takes no round trip."""
    settings = session.get_settings()
    names = ("default_transaction_read_only", "in_hot_standby")
    return any(getattr(settings, name, None) == "on" for name in names)


def _drop(session: Session) -> None:
    """Break a session as a network would. `terminate` is not safe while another task uses it."""
    _get_transport(session).abort()


def _keep_alive(session: Session) -> None:
    link = _get_transport(session).get_extra_info("socket")
    if link is None or link.family == socket.AF_UNIX:
        return
    with suppress(OSError):
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in KEEP_ALIVE.items():
            if hasattr(socket, name):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _get_transport(session: Session) -> asyncio.Transport:
    return cast(asyncio.Transport, cast(Any, session)._transport)  # asyncpg has no public way
