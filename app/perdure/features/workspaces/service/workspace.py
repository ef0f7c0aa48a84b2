"""One workspace with all of its parts. It is also the runtime's `Workspace`."""

from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from perdure.core.codec import Json
from perdure.core.errors import Conflict, Invalid, NotFound
from perdure.core.records import Record
from perdure.db.database import Connection
from perdure.features.workspaces.service.coordination import Checkpoints, Leases
from perdure.features.workspaces.service.files import Upload, WorkspaceFiles
from perdure.features.workspaces.service.handle import WorkspaceHandle
from perdure.features.workspaces.service.records import WorkspaceRecords, delete_unpinned
from perdure.features.workspaces.service.relations import Relations
from perdure.features.workspaces.service.search import WorkspaceSearch
from perdure.features.workspaces.store import documents, links, workspaces
from perdure.features.workspaces.store.documents import Where
from perdure.features.workspaces.store.workspaces import UNWRITTEN, WorkspaceRow
from perdure.runtime.durable.journal import StagedChange
from perdure.runtime.workspace.contents import (
    NewRecord,
    Precondition,
    WorkspaceFile,
    WorkspaceRecord,
)
from perdure.runtime.workspace.queries import Filters, Grep, Matches, Retrieve, Retrieved

PRUNED_AT_ONCE = 200


class WorkspaceName(Record):
    name: str
    created_at: datetime


class WorkspaceSummary(WorkspaceName):
    records: int
    files: int
    bytes: int = Field(description="Of the records, and of the files' latest versions.")
    passages: int
    unembedded: int | None = Field(description="Passages with no vector yet; null with no model.")
    embedding_error: str | None


class Pruned(Record):
    records: int
    files: int
    checkpoints: int
    pinned: int = Field(description="In the scope, and kept.")


@dataclass(frozen=True)
class OpenWorkspace:
    """A workspace that a caller or an execution may use."""

    handle: WorkspaceHandle
    files: WorkspaceFiles

    @property
    def records(self) -> WorkspaceRecords:
        return WorkspaceRecords(self.handle)

    @property
    def relations(self) -> Relations:
        return Relations(self.handle)

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.handle)

    @property
    def leases(self) -> Leases:
        return Leases(self.handle)

    async def summarize(self) -> WorkspaceSummary:
        async with self.handle.for_reading() as (connection, workspace):
            return await self._summarize(connection, workspace)

    async def delete(self) -> WorkspaceSummary:
        async with self.handle.for_writing(make=False) as (connection, workspace):
            summary = await self._summarize(connection, workspace)
            if await links.list_pins(connection, workspace, "", 1):
                raise Conflict("The workspace has pins. Delete them first.", code="pinned")
            await workspaces.delete(connection, workspace)
        return summary

    async def prune(self, scope: dict[str, str], *, dry_run: bool) -> Pruned:
        """Delete what is in a scope, in batches, so that others can write between.

        Safe to repeat.
        """
        if not scope:
            raise Invalid("scope: an empty one would match everything.", code="empty_scope")
        deleted = Counter[str]()
        seen = 0
        key = 0
        while True:
            async with self.handle.for_writing(make=False) as (connection, workspace):
                where = Where(workspace, None, Filters(scope=scope)).add("key > ?", key)
                rows = await where.select(connection, "key", PRUNED_AT_ONCE, "key, type, name")
                if not rows:
                    break
                gone = await delete_unpinned(connection, workspace, rows, dry_run=dry_run)
                await self.handle.schedule_embedding(connection, workspace)
            deleted.update(row["type"] for row in gone)
            seen = seen + len(rows)
            key = rows[-1]["key"]
        checkpoints, pinned = await self.checkpoints.prune(scope, dry_run=dry_run)
        pinned += seen - deleted.total()
        return Pruned(
            records=deleted["record"], files=deleted["file"], checkpoints=checkpoints, pinned=pinned
        )

    async def _summarize(self, connection: Connection, workspace: WorkspaceRow) -> WorkspaceSummary:
        if workspace is UNWRITTEN:
            raise NotFound(f"There is no workspace {self.handle.name!r}.")
        totals: dict[str, Json] = await documents.count_totals(connection, workspace)
        embeddings = self.handle.embeddings
        if not embeddings.is_on:
            totals["unembedded"] = None
        elif workspace.space != embeddings.space:
            totals["unembedded"] = workspace.passages
        return WorkspaceSummary(**vars(workspace), **totals, embedding_error=workspace.last_failure)

    # For the runtime

    async def retrieve(self, query: Retrieve) -> Retrieved:
        return await WorkspaceSearch(self.handle).retrieve(query)

    async def grep(self, query: Grep) -> Matches:
        return await WorkspaceSearch(self.handle).grep(query)

    async def record(self, id: str) -> WorkspaceRecord:
        return await self.records.get(id)

    async def newest_records(self, collection: str, limit: int) -> list[WorkspaceRecord]:
        found = await self.records.search(Filters(collection=collection), None, limit)
        return [record for _, record in found]

    async def glob(self, glob: str, after: str, limit: int) -> list[WorkspaceFile]:
        return await self.files.search(Filters(), glob, after, limit)

    async def read(self, path: str, most_bytes: int) -> tuple[WorkspaceFile, bytes | None]:
        return await self.files.read(path, most_bytes)

    async def stream(self, path: str) -> tuple[WorkspaceFile, AsyncIterator[bytes]]:
        file, _, blob = await self.files.open(path)
        return file, self.files.download(blob, 0, file.bytes)

    async def searched_text(self, path: str) -> str:
        return await self.files.read_searched_text(path)

    def lock_writes(self) -> AbstractAsyncContextManager[None]:
        return self.handle.writers

    async def stage_records(
        self, records: Sequence[tuple[NewRecord, Precondition]], deleting: Sequence[str] = ()
    ) -> StagedChange[list[WorkspaceRecord]]:
        return await self.records.stage(records, deleting)

    async def stage_file(
        self,
        path: str,
        content: bytes | AsyncIterable[bytes],
        guard: Precondition,
        source: Json,
        scope: dict[str, str] | None = None,
    ) -> StagedChange[WorkspaceFile]:
        chunks = _as_one_chunk(content) if isinstance(content, bytes) else content
        return await self.files.stage(Upload(path, chunks, guard, source=source, scope=scope))


async def _as_one_chunk(content: bytes) -> AsyncIterator[bytes]:
    yield content
