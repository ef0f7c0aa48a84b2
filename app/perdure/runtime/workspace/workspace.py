"""What the runtime needs from one workspace. Whatever is refused raises a `Refusal`."""

from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from perdure.core.codec import Json
from perdure.runtime.durable.journal import StagedChange
from perdure.runtime.workspace.contents import (
    NewRecord,
    Precondition,
    WorkspaceFile,
    WorkspaceRecord,
)
from perdure.runtime.workspace.queries import Grep, Matches, Retrieve, Retrieved


class Workspace(Protocol):
    """One workspace's records and files."""

    async def retrieve(self, request: Retrieve) -> Retrieved:
        """Find the passages that are most relevant to a query."""

    async def grep(self, request: Grep) -> Matches:
        """Find the lines that hold a pattern."""

    async def record(self, id: str) -> WorkspaceRecord: ...

    async def newest_records(self, collection: str, limit: int) -> list[WorkspaceRecord]: ...

    async def glob(self, glob: str, after: str, limit: int) -> list[WorkspaceFile]: ...

    async def read(self, path: str, max_bytes: int) -> tuple[WorkspaceFile, bytes | None]:
        """Return a file and its bytes, or no bytes if it has more than so many."""

    async def stream(self, path: str) -> tuple[WorkspaceFile, AsyncIterator[bytes]]: ...

    async def searched_text(self, path: str) -> str:
        """Return the text that was extracted from a file for searching."""

    def lock_writes(self) -> AbstractAsyncContextManager[None]:
        """Wait behind this process's other writers. Commit what was staged inside it."""

    async def stage_records(
        self, records: Sequence[tuple[NewRecord, Precondition]], deleting: Sequence[str] = ()
    ) -> StagedChange[list[WorkspaceRecord]]:
        """Do the slow part of a write. Nothing shows until the rest is run in a transaction."""

    async def stage_file(
        self,
        path: str,
        content: bytes | AsyncIterable[bytes],
        guard: Precondition,
        source: Json,
        scope: dict[str, str] | None = None,
    ) -> StagedChange[WorkspaceFile]:
        """Do as `stage_records` does, for a file."""
