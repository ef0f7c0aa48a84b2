"""A workspace, its records and its searches."""

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from perdure.client.connection import PAGE_SIZE, Connection, build_path, drop_none
from perdure.client.files import AsyncFiles, format_labels
from perdure.client.records import Record
from perdure.client.workspace_records import Match, Retrieved, WorkspaceRecord, WorkspaceSummary

SourceKind = Literal["records", "files"]


class _StoredRecords(Record):
    items: list[WorkspaceRecord]


class _Matches(Record):
    items: list[Match]
    next_cursor: str | None


@dataclass(frozen=True)
class AsyncRecords:
    """One workspace's records."""

    _connection: Connection
    _workspace: str

    async def put(
        self,
        collection: str,
        content: Any,
        *,
        id: str | None = None,
        kind: str | None = None,
        tags: Sequence[str] | None = None,
        scope: Mapping[str, str] | None = None,
        source: Any = None,
        expected_sha256: str | None = None,
    ) -> WorkspaceRecord:
        """Store text or JSON. With an `id`, it replaces the record that has that id."""
        fields = {
            "id": id,
            "kind": kind,
            "tags": tags,
            "scope": scope,
            "source": source,
            "expected_sha256": expected_sha256,
        }
        body = {"collection": collection, "content": content} | drop_none(fields)
        return await self._connection.request_record(
            WorkspaceRecord, "POST", self._locate(), body, repeatable=_is_repeatable(body)
        )

    async def put_many(self, records: Sequence[Mapping[str, Any]]) -> list[WorkspaceRecord]:
        """Store up to 1,000 records, all of them or none. Each has the fields that `put` takes."""
        stored = await self._connection.request_record(
            _StoredRecords,
            "POST",
            self._locate("bulk"),
            {"records": records},
            repeatable=all(map(_is_repeatable, records)),
        )
        return stored.items

    async def get(self, id: str) -> WorkspaceRecord:
        return await self._connection.request_record(WorkspaceRecord, "GET", self._locate(id))

    async def delete(self, id: str) -> WorkspaceRecord:
        return await self._connection.request_record(WorkspaceRecord, "DELETE", self._locate(id))

    async def list(
        self,
        *,
        collection: str | None = None,
        kind: str | None = None,
        tags: Sequence[str] | None = None,
        scope: Mapping[str, str] | None = None,
        limit: int | None = 100,
    ) -> builtins.list[WorkspaceRecord]:
        """List records, newest first."""
        query = {"collection": collection, "kind": kind} | format_labels(tags, scope)
        return await self._connection.collect(WorkspaceRecord, self._locate(), query, limit)

    def _locate(self, *parts: str) -> str:
        return build_path("workspaces", self._workspace, "records", *parts)


class AsyncWorkspace:
    """A handle on one workspace. The first write creates it."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._path = build_path("workspaces", name)
        self.name = name
        self.files = AsyncFiles(connection, name)
        self.records = AsyncRecords(connection, name)

    async def get(self) -> WorkspaceSummary:
        """Return its counts, and the progress of its embedding."""
        return await self._connection.request_record(WorkspaceSummary, "GET", self._path)

    async def delete(self) -> WorkspaceSummary:
        """Delete it with all that is in it."""
        return await self._connection.request_record(WorkspaceSummary, "DELETE", self._path)

    async def retrieve(
        self,
        query: str | None = None,
        *,
        limit: int | None = None,
        chars: int | None = None,
        mode: Literal["hybrid", "keyword", "vector"] | None = None,
        rerank: bool | None = None,
        sources: Sequence[SourceKind] | None = None,
        tags: Sequence[str] | None = None,
        filters: Mapping[str, Any] | None = None,
    ) -> Retrieved:
        """Find the most relevant passages that fit in `chars`. Tags alone find the newest."""
        body = {
            "query": query,
            "limit": limit,
            "budget": None if chars is None else {"chars": chars},
            "mode": mode,
            "rerank": rerank,
            "sources": sources,
            "tags": tags,
            "filters": filters,
        }
        path = f"{self._path}/retrieve"
        return await self._connection.request_record(Retrieved, "POST", path, drop_none(body))

    async def grep(
        self,
        pattern: str,
        *,
        regex: bool = False,
        ignore_case: bool = False,
        glob: str | None = None,
        sources: Sequence[SourceKind] | None = None,
        tags: Sequence[str] | None = None,
        filters: Mapping[str, Any] | None = None,
        limit: int | None = 100,
    ) -> list[Match]:
        """List the lines that hold a pattern, over as many pages as it takes."""
        body = {"pattern": pattern, "regex": regex, "ignore_case": ignore_case}
        body |= drop_none({"glob": glob, "sources": sources, "tags": tags, "filters": filters})
        path = f"{self._path}/grep"
        matches: list[Match] = []
        while limit is None or len(matches) < limit:
            body["limit"] = PAGE_SIZE if limit is None else min(limit - len(matches), PAGE_SIZE)
            page = await self._connection.request_record(_Matches, "POST", path, body)
            matches += page.items
            if page.next_cursor is None:
                break
            body["cursor"] = page.next_cursor
        return matches


def _is_repeatable(record: Mapping[str, Any]) -> bool:
    """Tell whether writing a record twice has the same outcome as writing it once."""
    return bool(record.get("id")) and not record.get("expected_sha256")
