"""One tenant's workspace of one name, and the ways into it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TypeVar

from perdure.core.errors import Conflict, Unavailable
from perdure.db.database import Connection, Database
from perdure.features.workspaces.service.embedding import EmbeddingService
from perdure.features.workspaces.store import links, workspaces
from perdure.features.workspaces.store.workspaces import UNWRITTEN, WorkspaceRow
from perdure.runtime.durable.journal import StagedChange

T = TypeVar("T")
QUEUE_SECONDS = 60


@dataclass(frozen=True)
class WorkspaceHandle:
    """The access to a workspace's row, for reading or under its lock."""

    database: Database
    embeddings: EmbeddingService
    tenant: str
    name: str
    writers: asyncio.Lock
    """This process's writers queue here. Waiting for the row lock would use up its connections."""
    precondition: Callable[[Connection], Awaitable[None]] | None = None
    """A check that runs before every write."""

    @asynccontextmanager
    async def for_reading(self) -> AsyncIterator[tuple[Connection, WorkspaceRow]]:
        async with self.database.connection() as connection:
            yield connection, await workspaces.find(connection, self.tenant, self.name)

    @asynccontextmanager
    async def for_writing(self, *, make: bool) -> AsyncIterator[tuple[Connection, WorkspaceRow]]:
        """Open a transaction that holds the workspace's lock."""
        async with self._transaction() as connection:
            yield connection, await self.lock(connection, make=make)

    async def lock(self, connection: Connection, *, make: bool) -> WorkspaceRow:
        if self.precondition:
            await self.precondition(connection)
        return await workspaces.lock(connection, self.tenant, self.name, make=make)

    async def commit(self, staged: StagedChange[T]) -> T:
        async with self._transaction() as connection:
            return await staged(connection)

    async def schedule_embedding(self, connection: Connection, workspace: WorkspaceRow) -> None:
        """Enqueue a job for the workspace's vectors, if it has none. Call it under the lock."""
        if self.embeddings.is_on and workspace is not UNWRITTEN and workspace.job_id is None:
            await workspaces.schedule(connection, workspace.id)

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[Connection]:
        try:
            async with asyncio.timeout(QUEUE_SECONDS):
                await self.writers.acquire()
        except TimeoutError:
            message = f"Other writes to the workspace took over {QUEUE_SECONDS} s. Try again."
            raise Unavailable(message, code="workspace_busy") from None
        try:
            async with self.database.transaction() as connection:
                yield connection
        finally:
            self.writers.release()


async def require_unpinned(connection: Connection, workspace: WorkspaceRow, reference: str) -> None:
    if await links.find_pinned(connection, workspace, [reference]):
        type, _, name = reference.partition(":")
        raise Conflict(f"The {type} {name!r} is pinned. Delete its pins first.", code="pinned")
