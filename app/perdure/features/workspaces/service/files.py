"""Uploading, reading, listing and deleting files."""

from collections.abc import AsyncIterable, AsyncIterator, Mapping
from dataclasses import dataclass
from functools import partial

from perdure.core.codec import Json
from perdure.core.errors import Conflict, Invalid, NotFound, describe_unknown
from perdure.core.text import cut_between_characters, read_text
from perdure.core.threads import in_thread
from perdure.db.database import Connection
from perdure.features.workspaces.service.handle import WorkspaceHandle, require_unpinned
from perdure.features.workspaces.store import blobs, documents, index, search
from perdure.features.workspaces.store.documents import DocumentDraft, Where
from perdure.features.workspaces.store.index import IndexedPassage
from perdure.features.workspaces.store.rows import DocumentRow
from perdure.features.workspaces.store.workspaces import WorkspaceRow
from perdure.integrations.readers.readers import (
    MAX_PARSED_BYTES,
    Exporter,
    FileReaders,
    Load,
)
from perdure.runtime.durable.journal import StagedChange
from perdure.runtime.workspace.contents import (
    ARTIFACTS,
    MAX_TEXT_BYTES,
    Extraction,
    FileVersion,
    Precondition,
    TextLines,
    WorkspaceFile,
)
from perdure.runtime.workspace.formats import choose_media_type
from perdure.runtime.workspace.names import list_folders
from perdure.runtime.workspace.queries import Filters

LATEST = 2**31 - 1


@dataclass(frozen=True)
class Upload:
    """A file that is to be stored."""

    path: str
    chunks: AsyncIterable[bytes]
    guard: Precondition
    media_type: str | None = None
    source: Json = None
    tags: list[str] | None = None
    scope: dict[str, str] | None = None
    """Unless they are given, the tags and the scope stay as they were."""

    def merge_facets(self, earlier: WorkspaceFile | None) -> Filters:
        return Filters(
            tags=(earlier.tags if earlier else []) if self.tags is None else self.tags,
            scope=(earlier.scope if earlier else {}) if self.scope is None else self.scope,
        )


@dataclass(frozen=True)
class WorkspaceFiles:
    """One workspace's files."""

    handle: WorkspaceHandle
    readers: FileReaders
    exporters: Mapping[str, Exporter]
    max_bytes: int

    async def put(self, upload: Upload) -> WorkspaceFile:
        return await self.handle.commit(await self.stage(upload))

    async def stage(self, upload: Upload) -> StagedChange[WorkspaceFile]:
        """Store the bytes and prepare the index, and return the change that commits the file."""
        database = self.handle.database
        path = upload.path
        blob = await blobs.upload(database, self.handle.tenant, upload.chunks, self.max_bytes)
        async with self.handle.for_reading() as (connection, workspace):
            earlier = await _find_current(connection, workspace, path)
        upload.guard.check(path, earlier.sha256 if earlier else None)  # spares the reading
        media_type = choose_media_type(
            path, upload.media_type or (earlier.media_type if earlier else None)
        )
        load = partial(blobs.read, database, blob.id)
        if not upload.media_type and "charset=" in media_type:
            media_type = await _update_charset(
                media_type, await load(min(blob.bytes, MAX_TEXT_BYTES))
            )
        body, prepared = await self._prepare_index(path, media_type, blob.bytes, load)

        async def commit(connection: Connection) -> WorkspaceFile:
            workspace = await self.handle.lock(connection, make=True)
            await _require_a_tree(connection, workspace, path)
            facets = upload.merge_facets(await _find_current(connection, workspace, path))
            passages = index.add_labels(prepared, "file", facets, path)
            draft = DocumentDraft(
                path, facets, upload.source, body, blob.sha256, blob.bytes, passages, upload.guard
            )
            [row] = await documents.put(connection, workspace, "file", [draft])
            await blobs.add_version(connection, row, blob, media_type)
            await self.handle.schedule_embedding(connection, workspace)
            return documents.as_file(row)

        return commit

    async def reread(self, path: str) -> WorkspaceFile:
        """Extract a file's text again, with the readers that there are now."""
        file, _, blob = await self.open(path)
        load = partial(blobs.read, self.handle.database, blob)
        body, prepared = await self._prepare_index(path, file.media_type, file.bytes, load)
        if body["extraction"].status == "none" and file.extraction.status != "none":
            message = f"{path!r} keeps the text that it had. {body['extraction'].reason}"
            raise Conflict(message, code="not_reread")
        async with self.handle.for_writing(make=False) as (connection, workspace):
            row = await _find(connection, workspace, path)
            if documents.as_file(row) == file:  # or else the write in between has read it
                facets = Filters(tags=file.tags, scope=file.scope)
                passages = index.add_labels(prepared, "file", facets, path)
                row = await documents.replace_text(
                    connection, workspace, row["key"], body, passages
                )
                await self.handle.schedule_embedding(connection, workspace)
        return documents.as_file(row)

    async def _prepare_index(
        self, path: str, media_type: str, size: int, load: Load
    ) -> tuple[dict[str, Json], list[IndexedPassage]]:
        """Read a file, and return the body of its row and its passages."""
        if path.startswith(f"{ARTIFACTS}/"):
            extraction = Extraction(status="none", reason="Artifacts are not searched.")
            return {"media_type": media_type, "extraction": extraction}, []
        text, extraction, outline = await self.readers.extract(path, media_type, size, load)
        passages = await in_thread(partial(index.prepare, text, path, outline))
        return {"media_type": media_type, "extraction": extraction}, passages

    async def open(
        self, path: str, version: int | None = None
    ) -> tuple[WorkspaceFile, FileVersion, int]:
        """Return the file as it is now, that version of it, and that version's blob."""
        async with self.handle.for_reading() as (connection, workspace):
            row = await _find(connection, workspace, path)
            wanted = version or row["version"]
            found = await blobs.list_versions(connection, row, wanted, 1)
        if not found or found[0][1].version != wanted:
            raise NotFound(f"{path!r} has no version {wanted}.")
        return documents.as_file(row), found[0][1], found[0][0]

    def download(self, blob: int, start: int, end: int) -> AsyncIterator[bytes]:
        return blobs.download(self.handle.database, blob, start, end)

    async def read(self, path: str, most_bytes: int) -> tuple[WorkspaceFile, bytes | None]:
        file, _, blob = await self.open(path)
        if file.bytes > most_bytes:
            return file, None
        return file, await blobs.read(self.handle.database, blob, file.bytes)

    async def read_searched_text(self, path: str) -> str:
        async with self.handle.for_reading() as (connection, workspace):
            key = (await _find(connection, workspace, path))["key"]
            return (await search.read_texts(connection, [key], "")).get(key, b"").decode()

    async def export(self, path: str, version: int | None, format: str) -> tuple[bytes, str]:
        """Convert a file, and return the bytes and their media type."""
        if format != "text" and format not in self.exporters:
            raise Invalid(f"as: {describe_unknown('format', format, ['text', *self.exporters])}")
        file, stored, blob = await self.open(path, version)
        load = partial(blobs.read, self.handle.database, blob)
        if exporter := self.exporters.get(format):
            if stored.bytes > MAX_PARSED_BYTES:
                raise Invalid(
                    f"Files are exported up to {MAX_PARSED_BYTES} bytes.", code="not_exported"
                )
            return await exporter.export(await load(stored.bytes)), exporter.media_type
        text, _ = await self._read_text(file, stored, blob)
        return text.encode(), "text/plain; charset=utf-8"

    async def read_lines(self, path: str, version: int | None, line: int, limit: int) -> TextLines:
        """Return some lines of a file's extracted text, numbered as searches number them."""
        text, extraction = await self._read_text(*await self.open(path, version))
        lines = text.removesuffix("\n").split("\n") if text else []
        chosen = lines[line - 1 : line - 1 + limit]
        return TextLines(line=line, lines=chosen, total_lines=len(lines), extraction=extraction)

    async def _read_text(
        self, file: WorkspaceFile, stored: FileVersion, blob: int
    ) -> tuple[str, Extraction]:
        path = file.path
        if stored.version == file.version and not path.startswith(f"{ARTIFACTS}/"):
            text = await self.read_searched_text(path)
            extraction = file.extraction
        else:
            load = partial(blobs.read, self.handle.database, blob)
            text, extraction, _ = await self.readers.extract(
                path, stored.media_type, stored.bytes, load
            )
        if extraction.status == "none":
            raise Invalid(f"{path!r} has no text. {extraction.reason}", code="not_exported")
        return text, extraction

    async def list_versions(self, path: str, before: int | None, limit: int) -> list[FileVersion]:
        async with self.handle.for_reading() as (connection, workspace):
            row = await _find(connection, workspace, path)
            found = await blobs.list_versions(
                connection, row, before - 1 if before else LATEST, limit
            )
        return [version for _, version in found]

    async def search(
        self, filters: Filters, glob: str | None, after: str, limit: int
    ) -> list[WorkspaceFile]:
        async with self.handle.for_reading() as (connection, workspace):
            where = Where(workspace, "file", filters).match_glob(glob).add("name > ?", after)
            return [documents.as_file(row) for row in await where.select(connection, "name", limit)]

    async def delete(self, path: str, guard: Precondition) -> WorkspaceFile:
        async with self.handle.for_writing(make=False) as (connection, workspace):
            row = await _find(connection, workspace, path)
            guard.check(path, row["sha256"])
            await require_unpinned(connection, workspace, documents.format_reference(row))
            await documents.delete(connection, workspace, [row])
            await self.handle.schedule_embedding(connection, workspace)
        return documents.as_file(row)


async def _update_charset(media_type: str, content: bytes) -> str:
    """Return the earlier version's type, without a charset that this one has left for UTF-8."""
    text = await in_thread(partial(read_text, cut_between_characters(content, MAX_TEXT_BYTES - 1)))
    is_utf8 = text is not None and text.encoding == "utf-8"
    return f"{media_type.partition(';')[0]}; charset=utf-8" if is_utf8 else media_type


async def _find_current(
    connection: Connection, workspace: WorkspaceRow, path: str
) -> WorkspaceFile | None:
    row = (await documents.find_by_names(connection, workspace, "file", [path])).get(path)
    return documents.as_file(row) if row else None


async def _find(connection: Connection, workspace: WorkspaceRow, path: str) -> DocumentRow:
    row = (await documents.find_by_names(connection, workspace, "file", [path])).get(path)
    if not row:
        raise NotFound(f"There is no file {path!r}.")
    return row


async def _require_a_tree(connection: Connection, workspace: WorkspaceRow, path: str) -> None:
    """Refuse a path that is both a file and a folder, so that the files could lie on a disk."""
    under = Where(workspace, "file").under(path)
    above = await documents.find_by_names(connection, workspace, "file", list_folders(path))
    if clashes := [*above.values(), *await under.select(connection, "name", 1)]:
        other = clashes[0]["name"]
        message = f"{path!r} clashes with the file {other!r}: a file cannot be a folder too."
        raise Conflict(message, code="path_conflict")
