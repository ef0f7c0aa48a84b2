"""Putting, reading and deleting records."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from perdure.core.errors import Invalid, NotFound, TooLarge
from perdure.core.ids import new_id
from perdure.core.paging import fit_limit
from perdure.core.threads import in_thread
from perdure.db.database import Connection
from perdure.features.workspaces.service.handle import WorkspaceHandle, require_unpinned
from perdure.features.workspaces.store import documents, index, links
from perdure.features.workspaces.store.documents import DocumentDraft, Where
from perdure.features.workspaces.store.rows import DocumentRow
from perdure.features.workspaces.store.workspaces import WorkspaceRow
from perdure.runtime.durable.journal import StagedChange
from perdure.runtime.workspace.contents import (
    MAX_TEXT_BYTES,
    NewRecord,
    Precondition,
    WorkspaceRecord,
)
from perdure.runtime.workspace.queries import Filters


@dataclass(frozen=True)
class WorkspaceRecords:
    """One workspace's records."""

    handle: WorkspaceHandle

    async def put(self, records: Sequence[NewRecord], guard: Precondition) -> list[WorkspaceRecord]:
        """Store all of them, or none. A record's own `expected_sha256` comes before `guard`."""
        guarded = [
            (r, Precondition.of(r.expected_sha256) if r.expected_sha256 else guard) for r in records
        ]
        return await self.handle.commit(await self.stage(guarded))

    async def stage(
        self, records: Sequence[tuple[NewRecord, Precondition]], deleting: Sequence[str] = ()
    ) -> StagedChange[list[WorkspaceRecord]]:
        """Prepare records, and return the change that commits them.

        Of `deleting`, what is pinned or gone already is passed over.
        """
        drafts = await in_thread(partial(_build_drafts, records))

        async def commit(connection: Connection) -> list[WorkspaceRecord]:
            workspace = await self.handle.lock(connection, make=True)
            rows = await documents.put(connection, workspace, "record", drafts)
            if deleting:
                found = await documents.find_by_names(connection, workspace, "record", deleting)
                await delete_unpinned(connection, workspace, list(found.values()))
            await self.handle.schedule_embedding(connection, workspace)
            return [documents.as_record(row) for row in rows]

        return commit

    async def get(self, id: str) -> WorkspaceRecord:
        async with self.handle.for_reading() as (connection, workspace):
            return documents.as_record(await _find(connection, workspace, id))

    async def search(
        self, filters: Filters, before: int | None, limit: int
    ) -> list[tuple[int, WorkspaceRecord]]:
        """List records, newest first, each with its position."""
        rows = await self._select_newest(filters, before, limit, "*")
        return [(row["key"], documents.as_record(row)) for row in rows]

    async def fit_page_limit(self, filters: Filters, before: int | None, limit: int) -> int:
        """Return a lower limit, if that search would read more than a page's bytes."""
        columns = "octet_length(body) + octet_length(source) AS bytes"
        rows = await self._select_newest(filters, before, limit, columns)
        return fit_limit([row["bytes"] for row in rows], limit)

    async def delete(self, id: str, guard: Precondition) -> WorkspaceRecord:
        async with self.handle.for_writing(make=False) as (connection, workspace):
            row = await _find(connection, workspace, id)
            guard.check(id, row["sha256"])
            await require_unpinned(connection, workspace, documents.format_reference(row))
            await documents.delete(connection, workspace, [row])
            await self.handle.schedule_embedding(connection, workspace)
        return documents.as_record(row)

    async def _select_newest(
        self, filters: Filters, before: int | None, limit: int, columns: str
    ) -> list[DocumentRow]:
        async with self.handle.for_reading() as (connection, workspace):
            where = Where(workspace, "record", filters).add("key < ?", before)
            return await where.select(connection, "key DESC", limit, columns)


async def delete_unpinned(
    connection: Connection,
    workspace: WorkspaceRow,
    rows: list[DocumentRow],
    *,
    dry_run: bool = False,
) -> list[DocumentRow]:
    """Delete the documents that are not pinned, and return those."""
    pinned = await links.find_pinned(
        connection, workspace, [documents.format_reference(row) for row in rows]
    )
    unpinned = [row for row in rows if documents.format_reference(row) not in pinned]
    if unpinned and not dry_run:
        await documents.delete(connection, workspace, unpinned)
    return unpinned


async def _find(connection: Connection, workspace: WorkspaceRow, id: str) -> DocumentRow:
    row = (await documents.find_by_names(connection, workspace, "record", [id])).get(id)
    if not row:
        raise NotFound(f"There is no record {id}.")
    return row


def _build_drafts(records: Sequence[tuple[NewRecord, Precondition]]) -> list[DocumentDraft]:
    drafts: dict[str, DocumentDraft] = {}
    room = MAX_TEXT_BYTES
    for record, guard in records:
        id = record.id or new_id("rec")
        if id in drafts:
            raise Invalid(f"The id {id!r} is given twice.")
        content = record.content_bytes()
        text = record.text() if len(content) <= room else ""
        room -= max(len(content), len(text.encode(errors="replace")))
        if room < 0:
            raise TooLarge(
                f"One request's records may hold {MAX_TEXT_BYTES} bytes of content, as it is "
                "searched. Send fewer at once, or store a file."
            )
        facets = Filters(
            collection=record.collection, kind=record.kind, tags=record.tags, scope=record.scope
        )
        passages = index.add_labels(index.prepare(text), "record", facets)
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
