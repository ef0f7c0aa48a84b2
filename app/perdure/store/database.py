"""Connections to Postgres, and the one place where their errors become `Unavailable`."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import asyncpg
from sqlalchemy import Executable, RowMapping, exc
from sqlalchemy.ext.asyncio import create_async_engine

from perdure.runtime.core.errors import Unavailable

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
    Pool: TypeAlias = asyncpg.Pool[asyncpg.Record]
    Session: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection, Pool, Session = asyncpg.Connection, asyncpg.Pool, asyncpg.Connection

T = TypeVar("T")
log = logging.getLogger(__name__)

CONNECT_SECONDS, STATEMENT_SECONDS = 5, 15
OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TransactionRollbackError,
    asyncpg.InternalClientError,
    exc.TimeoutError,
)
# Every statement here is a lookup by key, whatever the table's size when it was first planned.
PLANNER = {"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off", "jit": "off"}


class Database:
    def __init__(self, url: str, direct_url: str | None = None, lease_seconds: float = 10) -> None:
        self._url, self._direct_url = url, direct_url or url
        # A worker that freezes inside a transaction must not keep its row locks.
        idle_ms = int((lease_seconds + 1) * 1000)
        self._begin = f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = {idle_ms}"
        self._pools: list[Pool] = []
        self.last_outage = 0.0
        """On the monotonic clock."""
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=lambda: self._connect(self._url),
            isolation_level="AUTOCOMMIT",
            pool_size=4,
            max_overflow=4,
            pool_timeout=STATEMENT_SECONDS,
            pool_pre_ping=True,
            hide_parameters=True,
        )

    async def open(self) -> None:
        self._pool = await self._new_pool(self._url, 10)

    async def close(self) -> None:
        for pool in self._pools:
            pool.terminate()
        await self._engine.dispose()

    async def direct_pool(self, size: int) -> Pool:
        """Connections of their own, past any pooler."""
        return await self._new_pool(self._direct_url, size)

    async def direct_session(self) -> Session:
        return await self._connect(self._direct_url)

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        with self.translating():
            async with self._pool.acquire(timeout=STATEMENT_SECONDS) as connection:
                try:
                    yield connection
                except TimeoutError:
                    connection.terminate()  # or releasing it would wait on a frozen server again
                    raise

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as connection:
            try:
                await connection.execute(self._begin)
                yield connection
                await connection.execute("COMMIT")
            except BaseException as error:
                if not isinstance(error, TimeoutError):  # which ends the session
                    await connection.execute("ROLLBACK")
                raise

    async def query(self, statement: Executable) -> Sequence[RowMapping]:
        with self.translating():
            async with self._engine.connect() as connection:
                result = await connection.execute(statement)
                return result.mappings().all() if result.returns_rows else []

    async def persistently(self, work: Callable[[], Awaitable[T]]) -> T:
        """Outlast an outage. `work` must be safe to repeat after a commit of unknown fate."""
        pause = 0.05
        while True:
            try:
                with self.translating():
                    return await work()
            except Unavailable:
                await asyncio.sleep(pause)
                pause = min(pause * 2, 1.0)

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not _is_outage(error):
                raise
            if time.monotonic() - self.last_outage > 10:
                log.warning("The database is unavailable: %s", str(error) or type(error).__name__)
            self.last_outage = time.monotonic()
            raise Unavailable("The database is unavailable. Try again shortly.") from error

    async def _connect(self, url: str) -> Session:
        session: Session = await asyncpg.connect(url, **_options())
        return session

    async def _new_pool(self, url: str, size: int) -> Pool:
        options = _options()
        if url == self._direct_url:  # a pooler refuses settings
            options["server_settings"] |= PLANNER
        pool = await asyncpg.create_pool(url, min_size=0, max_size=size, reset=_keep, **options)
        self._pools.append(pool)
        return pool


def _options() -> dict[str, Any]:
    return {
        "timeout": CONNECT_SECONDS,
        "command_timeout": STATEMENT_SECONDS,
        "server_settings": {"application_name": "perdure"},
    }


async def _keep(connection: object) -> None:
    """Nothing here changes a session, so releasing a connection needs no round trip."""


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, exc.DBAPIError):
        cause = error.orig and error.orig.__cause__
        return error.connection_invalidated or (cause is not None and _is_outage(cause))
    if isinstance(error, asyncpg.InterfaceError):
        return not isinstance(error, ValueError)  # a closed connection, and not a bad argument
    return isinstance(error, OUTAGES)
