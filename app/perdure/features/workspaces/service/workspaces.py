"""Opening a workspace, for whoever may, and saying what this installation can do with one."""

import asyncio
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from pydantic import Field

from perdure.core.records import Record
from perdure.db.database import Connection, Database
from perdure.engine.store import executions
from perdure.features.access.caller import Caller
from perdure.features.catalog.service import Catalog
from perdure.features.workspaces.service.embedding import EmbeddingService
from perdure.features.workspaces.service.files import WorkspaceFiles
from perdure.features.workspaces.service.handle import WorkspaceHandle
from perdure.features.workspaces.service.workspace import OpenWorkspace, WorkspaceName
from perdure.features.workspaces.store import workspaces
from perdure.runtime.workspace.contents import MAX_TEXT_BYTES


class Capability(Record):
    available: bool
    model: str | None
    reason: str | None = Field(description="Why it is not available.")


class Capabilities(Record):
    vectors: Capability
    rerank: Capability
    file_types: list[str] = Field(description="Whose text is read. So is that of any text file.")
    export_formats: list[str]
    max_file_bytes: int
    max_text_bytes: int = Field(description="Of one file's text, so much is searched.")


class WorkspaceService:
    """The way to any tenant's workspaces."""

    def __init__(self, database: Database, catalog: Catalog, max_file_bytes: int) -> None:
        self._database = database
        self._catalog = catalog
        self._max_file_bytes = max_file_bytes
        self.embeddings = EmbeddingService(catalog.retrieval, database)
        self._writers = WeakValueDictionary[tuple[str, str], asyncio.Lock]()

    def open_unchecked(
        self,
        tenant: str,
        name: str,
        precondition: Callable[[Connection], Awaitable[None]] | None = None,
    ) -> OpenWorkspace:
        """Open a workspace without checking a key's bounds."""
        writers = self._writers.setdefault((tenant, name), asyncio.Lock())
        handle = WorkspaceHandle(
            self._database, self.embeddings, tenant, name, writers, precondition
        )
        files = WorkspaceFiles(
            handle, self._catalog.readers, self._catalog.exporters, self._max_file_bytes
        )
        return OpenWorkspace(handle, files)

    async def open(self, caller: Caller, name: str) -> OpenWorkspace:
        """Open a workspace for a caller.

        A key with prefixes also opens the private workspaces of its own executions.
        """
        if not caller.bounds.allows("workspaces", name):
            async with self._database.connection() as connection:
                execution = await executions.find(connection, caller.tenant, name)
            if not execution or execution["key_id"] != caller.key_id:
                caller.bounds.require("workspaces", name)
        return self.open_unchecked(caller.tenant, name)

    async def search(self, caller: Caller, after: str, limit: int) -> list[WorkspaceName]:
        prefixes = caller.bounds.get_prefixes("workspaces")
        async with self._database.connection() as connection:
            rows = await workspaces.search(connection, caller.tenant, prefixes, after, limit)
        return [WorkspaceName(**row) for row in rows]

    async def describe_capabilities(self) -> Capabilities:
        obstacle = await self.embeddings.find_obstacle()
        embedding = self.embeddings.embedding
        reranking = self.embeddings.reranking
        return Capabilities(
            vectors=Capability(
                available=obstacle is None,
                model=embedding.model if embedding else None,
                reason=obstacle.message if obstacle else None,
            ),
            rerank=Capability(
                available=reranking is not None,
                model=reranking.model if reranking else None,
                reason=None if reranking else "No rerank model is configured.",
            ),
            file_types=self._catalog.readers.suffixes,
            export_formats=sorted({"text", *self._catalog.exporters}),
            max_file_bytes=self._max_file_bytes,
            max_text_bytes=MAX_TEXT_BYTES,
        )
