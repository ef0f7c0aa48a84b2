"""Stored agents and flows: their revisions, and the labels that release them."""

from dataclasses import dataclass
from typing import Literal

from perdure.client.connection import Connection, build_path
from perdure.client.records import Definition


@dataclass(frozen=True)
class AsyncRevisions:
    """The stored agents, or the stored flows. `define` adds a revision."""

    _connection: Connection
    _kind: Literal["agents", "flows"]

    async def get(self, reference: str) -> Definition:
        """Return one by `name`, `name@revision` or `name@label`."""
        path = build_path(self._kind, reference)
        return await self._connection.request_record(Definition, "GET", path)

    async def label(self, name: str, label: str, revision: int) -> Definition:
        """Make `name@label` stand for a revision, to release it or to roll back to it."""
        path = build_path(self._kind, name, "labels", label)
        body = {"revision": revision}
        return await self._connection.request_record(Definition, "PUT", path, body)

    async def unlabel(self, name: str, label: str) -> Definition:
        """Remove a label, and return the revision that had it."""
        path = build_path(self._kind, name, "labels", label)
        return await self._connection.request_record(Definition, "DELETE", path, repeatable=False)

    async def revisions(self, name: str, *, limit: int | None = 100) -> list[Definition]:
        """List its revisions, newest first. One of the configuration has versions instead."""
        path = build_path(self._kind, name, "revisions")
        return await self._connection.collect(Definition, path, {}, limit)

    async def list(self) -> list[Definition]:
        """List the latest revision of each, by name."""
        return await self._connection.collect(Definition, build_path(self._kind), {}, None)
