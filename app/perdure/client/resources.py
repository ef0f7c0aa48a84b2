"""The inbox, keys and stored definitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from perdure.client.connection import Connection, present, route
from perdure.client.declaring import declared
from perdure.client.functions import Function, LocalAction
from perdure.client.records import Definition, InboxItem, Key, NewKey


@dataclass(frozen=True)
class AsyncInbox:
    _connection: Connection

    async def get(self, id: str) -> InboxItem:
        return await self._connection.ask(InboxItem, "GET", route("inbox", id))

    async def approve(self, id: str, arguments: Any = None, reason: str | None = None) -> InboxItem:
        """`arguments`, a dict or a model, replace all of those that were asked for."""
        body = present({"arguments": arguments, "reason": reason})
        return await self._post(id, "approve", body)

    async def deny(self, id: str, reason: str | None = None) -> InboxItem:
        return await self._post(id, "deny", {"reason": reason})

    async def answer(self, id: str, value: Any) -> InboxItem:
        return await self._post(id, "answer", {"value": value})

    async def claim(self, id: str, claimant: str, seconds: float = 30) -> InboxItem:
        """Take a `call`, or keep it. A run does this itself for the functions that it serves."""
        return await self._post(id, "claim", {"claimant": claimant, "seconds": seconds})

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
        return await self._connection.collect(InboxItem, route("inbox"), query, limit)

    async def _post(self, id: str, verb: str, body: dict[str, Any]) -> InboxItem:
        return await self._connection.ask(InboxItem, "POST", route("inbox", id, verb), body)


@dataclass(frozen=True)
class AsyncKeys:
    _connection: Connection

    async def create(self, /, name: str, scopes: Sequence[str], **more: Any) -> NewKey:
        """`more` is `tenant`, `roles`, `expires_in`, `expires_at`, and bounds like `agents`."""
        body = {"name": name, "scopes": scopes} | present(more)
        return await self._connection.ask(NewKey, "POST", route("keys"), body, repeatable=False)

    async def revoke(self, id: str) -> Key:
        return await self._connection.ask(Key, "DELETE", route("keys", id))

    async def list(self, *, tenant: str | None = None) -> list[Key]:
        return await self._connection.collect(Key, route("keys"), {"tenant": tenant}, None)


@dataclass(frozen=True)
class AsyncDefine:
    """Storing the same definition again keeps its revision, so do it at every start."""

    _connection: Connection

    async def agent(self, /, name: str, **definition: Any) -> Definition:
        return await self._put("agents", name, declared(definition))

    async def flow(self, /, name: str, **definition: Any) -> Definition:
        return await self._put("flows", name, definition)

    async def action(self, /, action: str | Function, **definition: Any) -> Definition:
        """A function gives a `client` action its name, description and parameters."""
        if isinstance(action, str):
            return await self._put("actions", action, definition)
        local = LocalAction(action)
        return await self._put("actions", local.name, local.definition() | definition)

    async def _put(self, kind: str, name: str, definition: dict[str, Any]) -> Definition:
        return await self._connection.ask(Definition, "PUT", route(kind, name), definition)
