"""The inbox, keys and stored definitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from perdure.client.connection import Connection, present, route
from perdure.client.functions import Function, LocalAction
from perdure.client.records import Definition, InboxItem, Key, NewKey


@dataclass(frozen=True)
class AsyncInbox:
    _connection: Connection

    async def get(self, id: str) -> InboxItem:
        return InboxItem.model_validate(await self._connection.send("GET", route("inbox", id)))

    async def approve(self, id: str, arguments: Any = None, reason: str | None = None) -> InboxItem:
        """`arguments`, a dict or a model, replace all of those that were asked for."""
        body = present({"arguments": arguments, "reason": reason})
        return await self._resolve(id, "approve", body)

    async def deny(self, id: str, reason: str | None = None) -> InboxItem:
        return await self._resolve(id, "deny", {"reason": reason})

    async def answer(self, id: str, value: Any) -> InboxItem:
        return await self._resolve(id, "answer", {"value": value})

    async def list(
        self,
        *,
        status: str | None = "pending",
        kind: str | None = None,
        execution_id: str | None = None,
        limit: int | None = 100,
    ) -> list[InboxItem]:
        """Oldest first."""
        query = {"status": status, "kind": kind, "execution_id": execution_id}
        found = await self._connection.collect(route("inbox"), query, limit)
        return [InboxItem.model_validate(item) for item in found]

    async def _resolve(self, id: str, verb: str, body: dict[str, Any]) -> InboxItem:
        item = await self._connection.send("POST", route("inbox", id, verb), body)
        return InboxItem.model_validate(item)


@dataclass(frozen=True)
class AsyncKeys:
    _connection: Connection

    async def create(self, /, name: str, scopes: Sequence[str], **more: Any) -> NewKey:
        """`more` is `tenant`, and the bounds: `agents`, `flows`, `sessions`, `workspaces`."""
        body = {"name": name, "scopes": scopes} | present(more)
        key = await self._connection.send("POST", route("keys"), body, repeatable=False)
        return NewKey.model_validate(key)

    async def revoke(self, id: str) -> Key:
        return Key.model_validate(await self._connection.send("DELETE", route("keys", id)))

    async def list(self, *, tenant: str | None = None) -> list[Key]:
        found = await self._connection.collect(route("keys"), {"tenant": tenant}, None)
        return [Key.model_validate(key) for key in found]


@dataclass(frozen=True)
class AsyncDefine:
    """Storing the same definition again keeps its revision, so do it at every start."""

    _connection: Connection

    async def agent(self, /, name: str, **definition: Any) -> Definition:
        return await self._put("agents", name, definition)

    async def flow(self, /, name: str, **definition: Any) -> Definition:
        return await self._put("flows", name, definition)

    async def action(self, /, action: str | Function, **definition: Any) -> Definition:
        """A function gives a `client` action its name, description and parameters."""
        if isinstance(action, str):
            return await self._put("actions", action, definition)
        local = LocalAction(action)
        return await self._put("actions", local.name, local.definition() | definition)

    async def _put(self, kind: str, name: str, definition: dict[str, Any]) -> Definition:
        stored = await self._connection.send("PUT", route(kind, name), definition)
        return Definition.model_validate(stored)
