"""A workspace's background work: embedding its passages, and clearing it away once it is deleted.

A job does one slice and enqueues the next, so workspaces take turns and a crash loses little.
Everything in a slice is safe to repeat.
"""

import logging
import time

from perdure.core.backoff import Backoff
from perdure.db.database import Database
from perdure.features.workspaces.service.embedding import EmbeddingService, await_or_fault
from perdure.features.workspaces.store import blobs, search, workspaces
from perdure.features.workspaces.store.workspaces import WorkspaceRow
from perdure.runtime.workspace.passages import make_storable
from perdure.runtime.workspace.vectors import Embedded, RetrievalFault

log = logging.getLogger(__name__)

AT_ONCE = 2
"""Jobs on one worker. Any more are put off, so that they never crowd out executions."""
POSTPONE_SECONDS = 1
POSTPONE_GAP = 0.05
"""They come back one by one, so that thousands of them cost no more than twenty."""
STORE_SECONDS = 600
_AFTER_FAILURE = Backoff(first=1, longest=60)
FORGOTTEN_AT_ONCE = 5000
WOKEN_AT_ONCE = 200
SWEEPS = 20


class WorkspaceIndexer:
    """The handler of workspaces' jobs."""

    def __init__(self, database: Database, embeddings: EmbeddingService) -> None:
        self._database = database
        self._embeddings = embeddings
        self._running = 0
        self._last_postponed_until = 0.0

    async def run(self, id: int, job_id: int) -> None:
        async with self._database.transaction() as connection:
            workspace = await workspaces.lock_for_job(connection, id, job_id)
            if workspace is None:
                return
        if self._running >= AT_ONCE:
            await self._postpone(id, job_id)
            return
        self._running += 1
        try:
            await (self._embed(workspace) if workspace.name else self._purge(workspace))
        except RetrievalFault as fault:
            log.warning("Workspace %s will be embedded later. %s", id, fault)
            async with self._database.transaction() as connection:
                if await workspaces.lock_for_job(connection, id, job_id):
                    await workspaces.note_failure(connection, id, make_storable(str(fault)))
                    pause = _AFTER_FAILURE.pause_after(workspace.failures + 1)
                    await workspaces.schedule(connection, id, pause)
        finally:
            self._running -= 1

    async def run_maintenance(self) -> None:
        """Sweep blobs, and enqueue lost jobs, also for what another model embedded or none did."""
        space = None if await self._embeddings.find_obstacle() else self._embeddings.space
        async with self._database.connection() as connection:
            neglected = await workspaces.find_missing_jobs(connection, space, WOKEN_AT_ONCE)
            for _ in range(SWEEPS):
                if not await blobs.sweep(connection):
                    break
        for row in neglected:
            async with self._database.transaction() as connection:
                if await workspaces.lock_for_job(connection, row["id"], row["job_id"]):
                    await workspaces.schedule(connection, row["id"])

    async def _postpone(self, id: int, job_id: int) -> None:
        now = time.monotonic()
        due = max(now + POSTPONE_SECONDS, self._last_postponed_until + POSTPONE_GAP)
        self._last_postponed_until = due
        async with self._database.transaction() as connection:
            if await workspaces.lock_for_job(connection, id, job_id):
                await workspaces.schedule(connection, id, due - now)

    async def _embed(self, workspace: WorkspaceRow) -> None:
        embeddings = self._embeddings
        id = workspace.id
        obstacle = await embeddings.find_obstacle()
        is_moving = not obstacle and workspace.space != embeddings.space
        if is_moving:
            await self._empty_namespace(workspace)
        embedded = 0
        forgotten: list[int] = []
        if not (obstacle or is_moving):
            embedded, forgotten = await self._embed_slice(workspace)
        async with self._database.transaction() as connection:
            if not await workspaces.lock_for_job(connection, id, workspace.job_id):
                return
            if obstacle:
                await workspaces.release(connection, id)
            elif is_moving:
                await workspaces.enter_space(connection, id, embeddings.space)
                await workspaces.schedule(connection, id)
            elif await workspaces.advance(connection, id, embedded, forgotten):
                await workspaces.schedule(connection, id)

    async def _embed_slice(self, workspace: WorkspaceRow) -> tuple[int, list[int]]:
        """Embed one batch.

        Return the passage that it reached, and those whose vectors it deleted.
        """
        embeddings = self._embeddings
        namespace = self._embeddings.get_namespace(workspace)
        assert embeddings.embedding
        size = embeddings.embedding.batch_size
        async with self._database.connection() as connection:
            gone = await workspaces.list_dropped_passages(
                connection, workspace.id, FORGOTTEN_AT_ONCE
            )
            rows = await search.list_passages_after(
                connection, workspace.id, workspace.embedded, size
            )
        if gone:
            await await_or_fault(
                "The vector store", embeddings.store.delete(namespace, gone), STORE_SECONDS
            )
        if with_text := [row for row in rows if row["text"].strip()]:
            vectors = await embeddings.embed_passages([row["text"] for row in with_text])
            pairs = zip(with_text, vectors, strict=True)
            if new := [Embedded(row["number"], v, row["labels"]) for row, v in pairs if v]:
                await await_or_fault(
                    "The vector store", embeddings.store.put(namespace, new), STORE_SECONDS
                )
        reached = rows[-1]["number"] if rows else 0
        return (reached if len(rows) == size else max(reached, workspace.last_passage)), gone

    async def _purge(self, workspace: WorkspaceRow) -> None:
        await self._empty_namespace(workspace)
        async with self._database.transaction() as connection:
            is_ours = await workspaces.lock_for_job(connection, workspace.id, workspace.job_id)
            if is_ours and not await workspaces.purge_some(connection, workspace.id):
                await workspaces.schedule(connection, workspace.id)

    async def _empty_namespace(self, workspace: WorkspaceRow) -> None:
        if workspace.space:
            emptying = self._embeddings.store.delete(
                self._embeddings.get_namespace(workspace), None
            )
            await await_or_fault("The vector store", emptying, STORE_SECONDS)
