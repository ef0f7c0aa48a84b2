"""A workspace's background work: embedding its passages, and clearing it away once it is deleted.

A job does one slice and enqueues the next, so workspaces take turns and a crash loses little.
Everything in a slice is safe to repeat.
"""

import logging
import time

from perdure.core.backoff import Backoff
from perdure.db.database import Database
from perdure.features.workspaces.service.embedding import EmbeddingService, guarded
from perdure.features.workspaces.store import blobs, search, workspaces
from perdure.features.workspaces.store.workspaces import WorkspaceRow
from perdure.runtime.workspace.passages import storable
from perdure.runtime.workspace.vectors import Embedded, RetrievalFault

log = logging.getLogger(__name__)

AT_ONCE = 2
"""Jobs on one worker. Any more are put off, so that they never crowd out executions."""
PUT_OFF_SECONDS = 1
PUT_OFF_GAP = 0.05
"""They come back one by one, so that thousands of them cost no more than twenty."""
STORE_SECONDS = 600
_AFTER_FAILURE = Backoff(first=1, longest=60)
FORGOTTEN_AT_ONCE = 5000
WOKEN_AT_ONCE = 200
SWEEPS = 20


class WorkspaceIndexer:
    def __init__(self, database: Database, semantics: EmbeddingService) -> None:
        self._database = database
        self._semantics = semantics
        self._running = 0
        self._last_comes_back = 0.0

    async def run(self, id: int, job_id: int) -> None:
        async with self._database.transaction() as connection:
            if (workspace := await workspaces.lock_for_job(connection, id, job_id)) is None:
                return
        if self._running >= AT_ONCE:
            await self._put_off(id, job_id)
            return
        self._running += 1
        try:
            await (self._embed(workspace) if workspace.name else self._clear_away(workspace))
        except RetrievalFault as fault:
            log.warning("Workspace %s will be embedded later. %s", id, fault)
            async with self._database.transaction() as connection:
                if await workspaces.lock_for_job(connection, id, job_id):
                    await workspaces.note_failure(connection, id, storable(str(fault)))
                    pause = _AFTER_FAILURE.pause_after(workspace.failures + 1)
                    await workspaces.schedule(connection, id, pause)
        finally:
            self._running -= 1

    async def keep_house(self) -> None:
        """Also finds the workspaces that another model embedded, or none did."""
        space = None if await self._semantics.obstacle() else self._semantics.space
        async with self._database.connection() as connection:
            neglected = await workspaces.neglected(connection, space, WOKEN_AT_ONCE)
            for _ in range(SWEEPS):
                if not await blobs.sweep(connection):
                    break
        for row in neglected:
            async with self._database.transaction() as connection:
                if await workspaces.lock_for_job(connection, row["id"], row["job_id"]):
                    await workspaces.schedule(connection, row["id"])

    async def _put_off(self, id: int, job_id: int) -> None:
        now = time.monotonic()
        due = self._last_comes_back = max(
            now + PUT_OFF_SECONDS, self._last_comes_back + PUT_OFF_GAP
        )
        async with self._database.transaction() as connection:
            if await workspaces.lock_for_job(connection, id, job_id):
                await workspaces.schedule(connection, id, due - now)

    async def _embed(self, workspace: WorkspaceRow) -> None:
        semantics = self._semantics
        id = workspace.id
        obstacle = await semantics.obstacle()
        if is_moving := not obstacle and workspace.space != semantics.space:
            await self._empty_shelf(workspace)
        embedded, forgotten = (0, []) if obstacle or is_moving else await self._slice(workspace)
        async with self._database.transaction() as connection:
            if not await workspaces.lock_for_job(connection, id, workspace.job_id):
                return
            if obstacle:
                await workspaces.release(connection, id)
            elif is_moving:
                await workspaces.enter_space(connection, id, semantics.space)
                await workspaces.schedule(connection, id)
            elif await workspaces.advance(connection, id, embedded, forgotten):
                await workspaces.schedule(connection, id)

    async def _slice(self, workspace: WorkspaceRow) -> tuple[int, list[int]]:
        """Up to which passage it has embedded, and which it has forgotten."""
        semantics = self._semantics
        shelf = self._semantics.shelf(workspace)
        assert semantics.embedding
        size = semantics.embedding.batch_size
        async with self._database.connection() as connection:
            gone = await workspaces.dropped(connection, workspace.id, FORGOTTEN_AT_ONCE)
            rows = await search.after(connection, workspace.id, workspace.embedded, size)
        if gone:
            await guarded("The vector store", semantics.store.delete(shelf, gone), STORE_SECONDS)
        if worded := [row for row in rows if row["text"].strip()]:
            vectors = await semantics.embed_passages([row["text"] for row in worded])
            pairs = zip(worded, vectors, strict=True)
            if new := [Embedded(row["number"], v, row["labels"]) for row, v in pairs if v]:
                await guarded("The vector store", semantics.store.put(shelf, new), STORE_SECONDS)
        reached = rows[-1]["number"] if rows else 0
        return (reached if len(rows) == size else max(reached, workspace.last_passage)), gone

    async def _clear_away(self, workspace: WorkspaceRow) -> None:
        await self._empty_shelf(workspace)
        async with self._database.transaction() as connection:
            is_ours = await workspaces.lock_for_job(connection, workspace.id, workspace.job_id)
            if is_ours and not await workspaces.purge_some(connection, workspace.id):
                await workspaces.schedule(connection, workspace.id)

    async def _empty_shelf(self, workspace: WorkspaceRow) -> None:
        if workspace.space:
            emptying = self._semantics.store.delete(self._semantics.shelf(workspace), None)
            await guarded("The vector store", emptying, STORE_SECONDS)
