"""Connections to Postgres, and the one place where their errors become `Unavailable`."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import asyncpg
from sqlalchemy import Executable, RowMapping, exc
from sqlalchemy.ext.asyncio import create_async_engine

from perdure.core.backoff import retry_on_outage
from perdure.core.errors import Unavailable
from perdure.db.connecting import DatabaseAddress, connect_at_startup, is_behind_pooler
from perdure.db.connecting import Session as Session
from perdure.db.endpoint import STATEMENT_SECONDS, Endpoint, is_read_only
from perdure.db.notices import Notice, take_notices

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
    Pool: TypeAlias = asyncpg.Pool[asyncpg.Record]
else:
    Connection = asyncpg.Connection
    Pool = asyncpg.Pool

T = TypeVar("T")
log = logging.getLogger(__name__)

DISK_FULL_SECONDS = 5
"""A full disk has room for some writes, so it counts as full for this long after it refused one."""
DISK_PROBE_SECONDS = 5
"""How long a disk that had room for a probe counts as having room."""
OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.PostgresSystemError,
    asyncpg.LockNotAvailableError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TransactionRollbackError,
    asyncpg.InternalClientError,
    exc.TimeoutError,
)
# Every statement here is a lookup by key, whatever the table's size when it was first planned.
PLANNER = {"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off", "jit": "off"}


class Database:
    """A process's connection pools, and its transactions and queries on them."""

    def __init__(self, url: str, direct_url: str | None = None, lease_seconds: float = 10) -> None:
        self._url = url
        self._direct_url = direct_url
        self._shared = Endpoint(DatabaseAddress.parse(url))
        self._direct = self._shared
        if direct_url not in (None, url):
            self._shared = Endpoint(DatabaseAddress.parse(url).as_pooled())
            self._direct = Endpoint(DatabaseAddress.parse(direct_url))
        # A worker that freezes inside a transaction must not keep its row locks.
        idle_ms = int((lease_seconds + 1) * 1000)
        self._begin = f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = {idle_ms}"
        self._pools: list[Pool] = []
        self.send_notices: Callable[[list[Notice]], None] = lambda notices: None
        """The bus sets it. Without one, other processes find the changes by polling."""
        self.last_outage = 0.0
        """On the monotonic clock."""
        self._disk_full_at = -math.inf
        self._disk_probed_at = -math.inf
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self._shared.connect,
            isolation_level="AUTOCOMMIT",
            pool_size=4,
            max_overflow=4,
            pool_timeout=STATEMENT_SECONDS,
            pool_pre_ping=True,
            hide_parameters=True,
        )

    async def open(self) -> None:
        if self._direct_url is None and await self._leads_to_a_pooler():
            self._shared.address = self._shared.address.as_pooled()
            log.warning(
                "PERDURE_DATABASE_URL leads to a pooler or proxy. If wake-ups do not pass it, work "
                "starts up to a second late. Set PERDURE_DATABASE_DIRECT_URL to Postgres itself."
            )
        if self._shared.address.is_pooled:
            # There each statement is planned anew, for its values and for the table as it is.
            self._begin += "; SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
        self._pool = await self._open_pool(self._shared, 10)

    async def close(self) -> None:
        for pool in self._pools:
            pool.terminate()
        await self._engine.dispose()

    async def watch(self) -> None:
        """Replace sessions that have gone silent or were left read-only, until cancelled."""
        await asyncio.gather(*(endpoint.watch() for endpoint in {self._shared, self._direct}))

    async def require_writable(self) -> None:
        """Raise Unavailable unless the database can take writes."""
        with self.translate_errors():
            was_read_only = await self._shared.drop_read_only_sessions()
        async with self.connection() as connection:
            if was_read_only or await is_read_only(connection):
                raise Unavailable("The database is read-only.")
            if time.monotonic() - self._disk_full_at < DISK_FULL_SECONDS:
                raise Unavailable("The database's disk is full.")
            if time.monotonic() - self._disk_probed_at >= DISK_PROBE_SECONDS:
                await _probe_disk(connection)
                self._disk_probed_at = time.monotonic()

    async def open_direct_pool(self, size: int, *, lazy_commits: bool = False) -> Pool:
        """Open a pool that bypasses any pooler. Lazy commits do not wait for the disk."""
        return await self._open_pool(self._direct, size, lazy_commits)

    @property
    def direct_address(self) -> DatabaseAddress:
        return self._direct.address

    async def open_direct_session(self) -> Session:
        return await self._direct.connect()

    @asynccontextmanager
    async def connection(self, pool: Pool | None = None) -> AsyncIterator[Connection]:
        """Borrow a connection, with no transaction."""
        with self.translate_errors():
            async with (pool or self._pool).acquire(timeout=STATEMENT_SECONDS) as connection:
                try:
                    yield connection
                except TimeoutError:
                    connection.terminate()  # or releasing it would wait on a frozen server again
                    raise
                finally:
                    if notices := take_notices(connection):
                        self.send_notices(notices)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        """Borrow a connection in a transaction, which commits unless the body raises."""
        async with self.connection() as connection:
            try:
                await connection.execute(self._begin)
                yield connection
                await connection.execute("COMMIT")
            except BaseException as error:
                take_notices(connection)
                if not isinstance(error, TimeoutError):  # which ends the session
                    await connection.execute("ROLLBACK")
                raise

    async def query(self, statement: Executable) -> Sequence[RowMapping]:
        """Run one SQLAlchemy statement, and return its rows."""
        with self.translate_errors():
            async with self._engine.connect() as connection:
                result = await connection.execute(statement)
                return result.mappings().all() if result.returns_rows else []

    async def retry_on_outage(self, work: Callable[[], Awaitable[T]]) -> T:
        """Call `work` until the database is available, taking the driver's errors for outages."""

        async def attempt() -> T:
            with self.translate_errors():
                return await work()

        return await retry_on_outage(attempt)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise Unavailable in place of the driver's errors that mean an outage."""
        try:
            yield
        except Exception as error:
            if not _is_outage(error):
                raise
            if time.monotonic() - self.last_outage > 10:
                log.warning("The database is unavailable: %s", str(error) or type(error).__name__)
            self.last_outage = time.monotonic()
            if isinstance(_unwrap_driver_error(error), asyncpg.DiskFullError):
                self._disk_full_at = self.last_outage
                self._disk_probed_at = -math.inf
            raise Unavailable("The database is unavailable. Try again shortly.") from error

    async def _leads_to_a_pooler(self) -> bool:
        session = await connect_at_startup(self._url)
        try:
            return self._shared.address.is_pooled or await is_behind_pooler(session)
        finally:
            await session.close()

    async def _open_pool(self, endpoint: Endpoint, size: int, lazy_commits: bool = False) -> Pool:
        pool = await asyncpg.create_pool(
            connect=endpoint.connect,
            min_size=0,
            max_size=size,
            init=None if endpoint.address.is_pooled else partial(_configure_session, lazy_commits),
            reset=_skip_reset,
        )
        self._pools.append(pool)
        return pool


async def _probe_disk(connection: Connection) -> None:
    """Write a page of a new file, which a full disk refuses, and remove it."""
    with suppress(asyncpg.InsufficientPrivilegeError):
        await connection.execute("CREATE TEMPORARY TABLE probe ON COMMIT DROP AS SELECT 1")


async def _configure_session(lazy_commits: bool, session: Session) -> None:
    """Apply Perdure's settings. A pooler would refuse them as start-up parameters."""
    settings = PLANNER
    # A pooler that was taken for the direct URL could lend this session to a write's intent.
    if lazy_commits and not await is_behind_pooler(session):
        settings = PLANNER | {"synchronous_commit": "off"}
    await session.execute("; ".join(f"SET {name} = {value}" for name, value in settings.items()))


async def _skip_reset(connection: object) -> None:
    """Do nothing on release, to save a round trip. Nothing here changes a session."""


def _unwrap_driver_error(error: BaseException) -> BaseException:
    """Return asyncpg's own error, where SQLAlchemy has wrapped one."""
    if isinstance(error, exc.DBAPIError) and error.orig and error.orig.__cause__:
        return error.orig.__cause__
    return error


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, exc.DBAPIError) and error.connection_invalidated:
        return True
    error = _unwrap_driver_error(error)
    if isinstance(error, asyncpg.InterfaceError):
        return not isinstance(error, ValueError)  # a closed connection, and not a bad argument
    return isinstance(error, OUTAGES)
