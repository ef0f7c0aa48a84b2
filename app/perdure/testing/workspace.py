"""A workspace in memory, with files, records and a plain search by keyword."""

import hashlib
import math
import mimetypes
import re
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from itertools import islice

from perdure.core import clock
from perdure.core.codec import Json
from perdure.core.errors import NotFound
from perdure.core.ids import derived_id
from perdure.core.text import read_text
from perdure.features.workspaces.service.grep import Pattern
from perdure.runtime.durable.journal import StagedChange
from perdure.runtime.workspace.contents import (
    ARTIFACTS,
    Content,
    Extraction,
    NewRecord,
    Precondition,
    WorkspaceFile,
    WorkspaceRecord,
)
from perdure.runtime.workspace.formats import list_media_types
from perdure.runtime.workspace.names import translate_glob
from perdure.runtime.workspace.outline import outline_plain_text
from perdure.runtime.workspace.passages import NewPassage, split_passages
from perdure.runtime.workspace.queries import (
    Filters,
    Grep,
    Match,
    Matches,
    Passage,
    Retrieve,
    Retrieved,
    Selection,
)
from perdure.runtime.workspace.ranking import attach_header, pack
from perdure.runtime.workspace.terms import query_terms


class MemoryWorkspace:
    """The runtime's Workspace. Only files of plain text can be read as text."""

    def __init__(self) -> None:
        self.files: dict[str, tuple[WorkspaceFile, bytes]] = {}
        self.records: dict[str, WorkspaceRecord] = {}

    async def retrieve(self, request: Retrieve) -> Retrieved:
        """Rank passages by how many of the query's terms they have."""
        wanted = query_terms(request.query or "").keys()
        found = [
            attach_header(
                Passage(
                    text=passage.text,
                    line=passage.line,
                    score=len(shared),
                    **location,
                    **passage.place,
                )
            )
            for location, text in self._list_texts(request, None)
            for passage in _split(text, location.get("path", ""))
            for shared in [wanted & passage.terms.counts.keys()]
        ]
        matching = sorted((each for each in found if each.score), key=lambda each: -each.score)
        finds_by_tags = request.query is None or bool(request.tags)
        items, omitted = pack(matching or (found[::-1] if finds_by_tags else []), request)
        return Retrieved(items=items, omitted=omitted, mode="keyword", notes=[])

    async def grep(self, request: Grep) -> Matches:
        pattern = Pattern(request)
        matches = (
            Match(
                line=found.line,
                text=found.text or "",
                id=location.get("id"),
                path=location.get("path"),
            )
            for location, text in self._list_texts(request, request.glob)
            for found in pattern.find_lines(text.encode(errors="replace"), 0, math.inf)
        )
        start = int(request.cursor.partition(":")[0]) if request.cursor else 0
        end = start + request.limit
        page = list(islice(matches, start, end + 1))
        more = f"{end}:0" if len(page) > request.limit else None
        return Matches(items=page[: request.limit], next_cursor=more)

    async def record(self, id: str) -> WorkspaceRecord:
        if id not in self.records:
            raise NotFound(f"There is no record {id!r}.")
        return self.records[id]

    async def newest_records(self, collection: str, limit: int) -> list[WorkspaceRecord]:
        newest = reversed(self.records.values())
        return [record for record in newest if record.collection == collection][:limit]

    async def glob(self, glob: str, after: str, limit: int) -> list[WorkspaceFile]:
        paths = [path for path in self._match_paths(glob) if path > after]
        return [self.files[path][0] for path in paths[:limit]]

    async def read(self, path: str, max_bytes: int) -> tuple[WorkspaceFile, bytes | None]:
        file, content = self._find_file(path)
        return file, content if len(content) <= max_bytes else None

    async def stream(self, path: str) -> tuple[WorkspaceFile, AsyncIterator[bytes]]:
        file, content = self._find_file(path)

        async def read_chunks() -> AsyncIterator[bytes]:
            yield content

        return file, read_chunks()

    async def searched_text(self, path: str) -> str:
        return _extract_text(self._find_file(path)[1])

    def lock_writes(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()  # a write's precondition notices any that came between

    async def stage_records(
        self, records: Sequence[tuple[NewRecord, Precondition]], deleting: Sequence[str] = ()
    ) -> StagedChange[list[WorkspaceRecord]]:
        async def commit(transaction: object) -> list[WorkspaceRecord]:
            for record, guard in records:
                earlier = self.records.get(record.id or "")
                guard.check(record.id or "", earlier.sha256 if earlier else None)
            for id in deleting:
                self.records.pop(id, None)
            return [self._put_record(record) for record, _ in records]

        return commit

    async def stage_file(
        self,
        path: str,
        content: bytes | AsyncIterable[bytes],
        guard: Precondition,
        source: Json,
        scope: dict[str, str] | None = None,
    ) -> StagedChange[WorkspaceFile]:
        whole = content if isinstance(content, bytes) else b"".join([c async for c in content])

        async def commit(transaction: object) -> WorkspaceFile:
            guard.check(path, self.files[path][0].sha256 if path in self.files else None)
            return self.put_file(path, whole, source, scope)

        return commit

    def put_file(
        self, path: str, content: bytes, source: Json = None, scope: dict[str, str] | None = None
    ) -> WorkspaceFile:
        is_text = read_text(content) is not None
        fallback_type = "text/plain" if is_text else "application/octet-stream"
        file = WorkspaceFile(
            path=path,
            media_type=mimetypes.guess_type(path)[0] or fallback_type,
            extraction=Extraction(status="whole")
            if is_text
            else Extraction(status="none", reason="perdure.testing reads only plain text."),
            tags=[],
            scope=scope or {},
            source=source,
            **_describe_version(content, self.files[path][0] if path in self.files else None),
        )
        self.files[path] = file, content
        return file

    def _put_record(self, new: NewRecord) -> WorkspaceRecord:
        id = new.id or derived_id("rec", str(len(self.records)), new.sha256())
        self.records[id] = WorkspaceRecord(
            id=id,
            **new.model_dump(exclude={"id", "expected_sha256"}),
            **_describe_version(new.content_bytes(), self.records.get(id)),
        )
        return self.records[id]

    def _find_file(self, path: str) -> tuple[WorkspaceFile, bytes]:
        if path not in self.files:
            raise NotFound(f"There is no file {path!r}.")
        return self.files[path]

    def _match_paths(self, glob: str) -> list[str]:
        return sorted(filter(re.compile(translate_glob(glob)).match, self.files))

    def _list_texts(
        self, request: Selection, glob: str | None
    ) -> Iterator[tuple[dict[str, Json], str]]:
        """Yield the text of each record and file that is selected, after a passage's fields."""
        filters = request.all_filters
        if "records" in request.sources and not (glob or filters.folder):
            for record in self.records.values():
                is_of_kind = filters.kind in (None, record.kind)
                is_in_collection = filters.collection in (None, record.collection)
                if is_of_kind and is_in_collection and _has_labels(record, filters):
                    searched = NewRecord(collection=record.collection, content=record.content)
                    about = record.model_dump(include={"id", "collection", "sha256"})
                    yield about, searched.text()
        if "files" in request.sources and not (filters.collection or filters.kind):
            for path in self._match_paths(glob or "**"):
                file, content = self.files[path]
                is_in_folder = not filters.folder or path.startswith(f"{filters.folder}/")
                is_artifact = path.startswith(f"{ARTIFACTS}/")
                if is_in_folder and not is_artifact and _has_labels(file, filters):
                    yield {"path": path, "sha256": file.sha256}, _extract_text(content)


def _has_labels(content: Content, filters: Filters) -> bool:
    return {*filters.tags} <= {*content.tags} and filters.scope.items() <= content.scope.items()


def _split(text: str, path: str) -> list[NewPassage]:
    return split_passages(text, path, outline_plain_text(text, list_media_types(path, None)))


def _extract_text(content: bytes) -> str:
    plain = read_text(content)
    return plain.normalize() if plain else ""


def _describe_version(content: bytes, earlier: Content | None) -> dict[str, Json]:
    return {
        "sha256": hashlib.sha256(content).hexdigest(),
        "bytes": len(content),
        "version": earlier.version + 1 if earlier else 1,
        "created_at": earlier.created_at if earlier else clock.now(),
        "updated_at": clock.now(),
    }
