"""Putting, reading and deleting records."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

from perdure.core.errors import Invalid, NotFound, TooLarge
from perdure.core.ids import new_id
from perdure.core.threads import in_thread
from perdure.db.database import Connection
from perdure.engine.store.executions import Row
from perdure.features.workspaces.service.handle import WorkspaceHandle, require_unpinned
from perdure.features.workspaces.store import documents, index, links
from perdure.features.workspaces.store.documents import DocumentDraft, Where
from perdure.features.workspaces.store.workspaces import WorkspaceRow
from perdure.runtime.durable.journal import StagedChange
from perdure.runtime.workspace.contents import (
    MAX_TEXT_BYTES,
    NewRecord,
    Precondition,
    WorkspaceRecord,
)
from perdure.runtime.workspace.queries import Filters

PAGE_BYTES = 8 << 20


@dataclass(frozen=True)
class WorkspaceRecords:
    site: WorkspaceHandle

    async def put(self, records: Sequence[NewRecord], guard: Precondition) -> list[WorkspaceRecord]:
        """All of them, or none. A record's own `expected_sha256` comes before `guard`."""
        guarded = [
            (r, Precondition.of(r.expected_sha256) if r.expected_sha256 else guard) for r in records
        ]
        return await self.site.commit(await self.stage(guarded))

    async def stage(
        self, records: Sequence[tuple[NewRecord, Precondition]], deleting: Sequence[str] = ()
    ) -> StagedChange[list[WorkspaceRecord]]:
        """Of `deleting`, what is pinned or gone already is passed over."""
        drafts = await in_thread(partial(_drafts, records))

        async def commit(connection: Connection) -> list[WorkspaceRecord]:
            workspace = await self.site.lock(connection, make=True)
            rows = await documents.put(connection, workspace, "record", drafts)
            if deleting:
                found = await documents.named(connection, workspace, "record", deleting)
                await delete_unpinned(connection, workspace, list(found.values()))
            await self.site.index_changed(connection, workspace)
            return [documents.as_record(row) for row in rows]

        return commit

    async def get(self, id: str) -> WorkspaceRecord:
        async with self.site.reading() as (connection, workspace):
            return documents.as_record(await _find(connection, workspace, id))

    async def search(
        self, filters: Filters, before: int | None, limit: int
    ) -> list[tuple[int, WorkspaceRecord]]:
        """Newest first, each with its place in that order."""
        rows = await self._newest(filters, before, limit, "*")
        return [(row["key"], documents.as_record(row)) for row in rows]

    async def page_limit(self, filters: Filters, before: int | None, limit: int) -> int:
        """A lower one, if that search would give more than a page's bytes."""
        size = "octet_length(body) + octet_length(source) AS size"
        totals = accumulate(row["size"] for row in await self._newest(filters, before, limit, size))
        return next((max(n, 1) for n, total in enumerate(totals) if total > PAGE_BYTES), limit)

    async def delete(self, id: str, guard: Precondition) -> WorkspaceRecord:
        async with self.site.writing(make=False) as (connection, workspace):
            row = await _find(connection, workspace, id)
            guard.check(id, row["sha256"])
            await require_unpinned(connection, workspace, documents.handle_of(row))
            await documents.delete(connection, workspace, [row])
            await self.site.index_changed(connection, workspace)
        return documents.as_record(row)

    async def _newest(
        self, filters: Filters, before: int | None, limit: int, columns: str
    ) -> list[Row]:
        async with self.site.reading() as (connection, workspace):
            where = Where(workspace, "record", filters).add("key < ?", before)
            return await where.select(connection, "key DESC", limit, columns)


async def delete_unpinned(
    connection: Connection, workspace: WorkspaceRow, rows: list[Row], *, dry_run: bool = False
) -> list[Row]:
    """Gives those that it deleted."""
    kept = await links.pinned(connection, workspace, [documents.handle_of(row) for row in rows])
    doomed = [row for row in rows if documents.handle_of(row) not in kept]
    if doomed and not dry_run:
        await documents.delete(connection, workspace, doomed)
    return doomed


async def _find(connection: Connection, workspace: WorkspaceRow, id: str) -> Row:
    if not (row := (await documents.named(connection, workspace, "record", [id])).get(id)):
        raise NotFound(f"There is no record {id}.")
    return row


def _drafts(records: Sequence[tuple[NewRecord, Precondition]]) -> list[DocumentDraft]:
    drafts: dict[str, DocumentDraft] = {}
    room = MAX_TEXT_BYTES
    for record, guard in records:
        if (id := record.id or new_id("rec")) in drafts:
            raise Invalid(f"The id {id!r} is given twice.")
        content = record.content_bytes()
        text = record.text() if len(content) <= room else ""
        if (room := room - max(len(content), len(text.encode(errors="replace")))) < 0:
            raise TooLarge(
                f"One request's records may hold {MAX_TEXT_BYTES} bytes of content, as it is "
                "searched. Send fewer at once, or store a file."
            )
        facets = Filters(
            collection=record.collection, kind=record.kind, tags=record.tags, scope=record.scope
        )
        passages = index.labelled(index.prepare(text), "record", facets)
        drafts[id] = DocumentDraft(
            id,
            facets,
            record.source,
            record.content,
            record.sha256(),
            len(content),
            passages,
            guard,
        )
    return list(drafts.values())
