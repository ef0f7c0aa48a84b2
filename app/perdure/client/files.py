"""A workspace's files, one at a time and by the folder."""

import asyncio
import builtins
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perdure.client.connection import Connection, build_path, drop_none
from perdure.client.folders import (
    FolderCopy,
    OnProgress,
    Transfer,
    copy_all,
    has_content,
    list_local_files,
    locate_within,
)
from perdure.client.streams import FileBody, save_response
from perdure.client.workspace_records import FileVersion, WorkspaceFile

READING_SECONDS = 180
"""Added to the client's timeout, since the server is silent while it waits for a file's reader."""

LocalPath = str | os.PathLike[str]


@dataclass(frozen=True)
class AsyncFiles:
    """One workspace's files."""

    _connection: Connection
    _workspace: str

    async def put(
        self,
        path: str,
        content: str | bytes | os.PathLike[str],
        *,
        media_type: str | None = None,
        tags: Sequence[str] | None = None,
        scope: Mapping[str, str] | None = None,
        source: str | None = None,
        expected_sha256: str | None = None,
    ) -> WorkspaceFile:
        """Store bytes as they are, a `str` as UTF-8, or the local file that a `Path` names.

        Unless they are given, the file's tags and scope stay as they were.
        """
        if isinstance(content, os.PathLike):
            body: bytes | FileBody = FileBody(Path(content))
        elif isinstance(content, str | bytes | bytearray | memoryview):
            body = content.encode() if isinstance(content, str) else bytes(content)
        else:
            raise TypeError(f"Give text, bytes or a Path, not {type(content).__name__}.")
        headers = drop_none({"content-type": media_type, "if-match": expected_sha256})
        return await self._put(path, body, format_labels(tags, scope) | {"source": source}, headers)

    async def get(self, path: str, *, version: int | None = None) -> bytes:
        """Return a file's bytes."""
        async with self._connection.download(self._locate(path), {"version": version}) as response:
            return await response.aread()

    async def text(self, path: str, *, version: int | None = None) -> str:
        """Return the text that was extracted from a file."""
        query = {"version": version, "as": "text"}
        return str(await self._connection.send("GET", self._locate(path), query=query))

    async def delete(self, path: str) -> WorkspaceFile:
        """Delete a file with all its versions."""
        return await self._connection.request_record(WorkspaceFile, "DELETE", self._locate(path))

    async def reread(self, path: str) -> WorkspaceFile:
        """Have the server extract a file's text again, with the readers that it has now."""
        return await self._connection.request_record(
            WorkspaceFile, "POST", self._locate(path, "reread"), extra_seconds=READING_SECONDS
        )

    async def versions(self, path: str, *, limit: int | None = 100) -> builtins.list[FileVersion]:
        """List a file's versions, newest first."""
        return await self._connection.collect(
            FileVersion, self._locate(path, "versions"), {}, limit
        )

    async def list(
        self,
        *,
        folder: str | None = None,
        glob: str | None = None,
        tags: Sequence[str] | None = None,
        scope: Mapping[str, str] | None = None,
        limit: int | None = 100,
    ) -> builtins.list[WorkspaceFile]:
        """List files by path."""
        query = {"folder": folder or None, "glob": glob} | format_labels(tags, scope)
        path = build_path("workspaces", self._workspace, "files")
        return await self._connection.collect(WorkspaceFile, path, query, limit)

    async def upload_folder(
        self,
        local: LocalPath,
        folder: str = "",
        *,
        tags: Sequence[str] | None = None,
        hidden: bool = False,
        on_progress: OnProgress | None = None,
    ) -> FolderCopy:
        """Copy a local folder's files into `folder`, except those that are there already.

        Hidden files and editors' lock files are skipped unless `hidden` is set. If a file fails,
        the others are still copied, and then CopyFailed is raised.
        """
        found, skipped = await asyncio.to_thread(list_local_files, Path(local), hidden)
        prefix = _format_prefix(folder)
        stored = {file.path: file for file in await self.list(folder=prefix, limit=None)}
        labels = format_labels(tags, None)

        def plan(path: str, source: Path, size: int) -> Transfer:
            async def copy(advance: Callable[[int], None]) -> tuple[WorkspaceFile, bool]:
                earlier = stored.get(path)
                has_tags = earlier and (tags is None or set(tags) == set(earlier.tags))
                if earlier and has_tags and await has_content(source, earlier):
                    return earlier, False
                return await self._put(path, FileBody(source, advance), labels, {}), True

            return Transfer(path, size, copy)

        transfers = [plan(prefix + each.name, each.path, each.bytes) for each in found]
        return await copy_all(transfers, skipped, on_progress)

    async def download_folder(
        self, local: LocalPath, folder: str = "", *, on_progress: OnProgress | None = None
    ) -> FolderCopy:
        """Copy the files in `folder` to a local folder, replacing those that differ.

        If a file fails, the others are still copied, and then CopyFailed is raised.
        """
        prefix = _format_prefix(folder)

        def plan(file: WorkspaceFile) -> Transfer:
            async def copy(advance: Callable[[int], None]) -> tuple[WorkspaceFile, bool]:
                name = file.path.split("/", prefix.count("/"))[-1]
                target = locate_within(Path(local), name)
                if await has_content(target, file):
                    return file, False
                query = {"version": file.version}
                async with self._connection.download(self._locate(file.path), query) as response:
                    await save_response(response, target, advance)
                return file, True

            return Transfer(file.path, file.bytes, copy)

        files = await self.list(folder=prefix, limit=None)
        return await copy_all([plan(file) for file in files], [], on_progress)

    async def _put(
        self, path: str, body: bytes | FileBody, query: dict[str, Any], headers: dict[str, str]
    ) -> WorkspaceFile:
        return await self._connection.request_record(
            WorkspaceFile,
            "PUT",
            self._locate(path),
            content=body,
            query=query,
            headers=headers,
            repeatable="if-match" not in headers,
            extra_seconds=READING_SECONDS,
        )

    def _locate(self, path: str, route: str = "files") -> str:
        return build_path("workspaces", self._workspace, route, path)


def format_labels(tags: Sequence[str] | None, scope: Mapping[str, str] | None) -> dict[str, Any]:
    """Return tags and a scope as a query has them, where an empty value stands for none."""
    if isinstance(tags, str):
        raise TypeError(f"Give tags as a list, such as [{tags!r}].")
    if any(":" in key for key in scope or ()):
        raise ValueError("A key of this scope cannot hold a colon.")
    return {
        "tag": None if tags is None else list(tags) or "",
        "scope": None if scope is None else [f"{k}:{v}" for k, v in scope.items()] or "",
    }


def _format_prefix(folder: str) -> str:
    folder = folder.removeprefix("./").strip("/")
    return "" if folder in ("", ".") else f"{folder}/"
