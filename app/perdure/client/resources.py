"""The inbox, keys and stored definitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from perdure.client.connection import Connection, build_path, drop_none
from perdure.client.declaring import FlowBuilder, convert_fields
from perdure.client.functions import Function, LocalAction
from perdure.client.records import DecidedItem, Definition, InboxItem, Key, NewKey


@dataclass(frozen=True)
class AsyncInbox:
    """The approvals, questions and calls that executions wait for."""

    _connection: Connection

    async def get(self, id: str) -> InboxItem:
        return await self._connection.request_record(InboxItem, "GET", build_path("inbox", id))

    async def approve(
        self,
        id: str,
        arguments: Any = None,
        reason: str | None = None,
        *,
        on_behalf_of: str | None = None,
    ) -> InboxItem:
        """Approve an item. `arguments`, a dict or a model, replace all of those asked for.

        `on_behalf_of` names the person that this key decides for, for the audit log.
        """
        body = drop_none({"arguments": arguments, "reason": reason})
        return await self._post(id, "approve", body, on_behalf_of)

    async def deny(
        self, id: str, reason: str | None = None, *, on_behalf_of: str | None = None
    ) -> InboxItem:
        return await self._post(id, "deny", {"reason": reason}, on_behalf_of)

    async def answer(self, id: str, value: Any, *, on_behalf_of: str | None = None) -> InboxItem:
        return await self._post(id, "answer", {"value": value}, on_behalf_of)

    async def decide(
        self,
        ids: Sequence[str],
        decision: Literal["approve", "deny"],
        reason: str | None = None,
        *,
        on_behalf_of: str | None = None,
    ) -> list[DecidedItem]:
        """Approve or deny up to 1,000 items. One that is refused has an `error`, and stops none."""
        body = {"ids": ids, "decision": decision, "reason": reason, "on_behalf_of": on_behalf_of}
        reply = await self._connection.send("POST", build_path("inbox", "decide"), drop_none(body))
        return [DecidedItem.model_validate(item) for item in reply["items"]]

    async def claim(self, id: str, claimant: str, seconds: float = 30) -> InboxItem:
        """Take a `call`, or keep it. A run does this itself for the functions that it serves."""
        return await self._post(id, "claim", {"claimant": claimant, "seconds": seconds})

    async def list(
        self,
        *,
        status: str | None = "pending",
        kind: str | None = None,
        execution_id: str | None = None,
        actions: Sequence[str] = (),
        user: str | None = None,
        agent: str | None = None,
        q: str | None = None,
        order: str | None = None,
        limit: int | None = 100,
    ) -> list[InboxItem]:
        """List items, oldest first. With `actions`, only those about one of them.

        `q` is part of the title, arguments, prompt or input. `order` may be `newest`, or
        `resolved` for the latest decisions.
        """
        if order == "resolved" and status == "pending":
            status = None
        query = {
            "status": status,
            "kind": kind,
            "execution_id": execution_id,
            "action": actions,
            "agent": agent,
            "q": q,
            "order": order,
            "user": user,
        }
        return await self._connection.collect(InboxItem, build_path("inbox"), query, limit)

    async def _post(
        self, id: str, verb: str, body: dict[str, Any], on_behalf_of: str | None = None
    ) -> InboxItem:
        body = body | drop_none({"on_behalf_of": on_behalf_of})
        return await self._connection.request_record(
            InboxItem, "POST", build_path("inbox", id, verb), body
        )


@dataclass(frozen=True)
class AsyncKeys:
    """The API keys."""

    _connection: Connection

    async def create(self, /, name: str, scopes: Sequence[str], **more: Any) -> NewKey:
        """Make a key.

        `more` is `tenant`, `roles`, `expires_in`, `expires_at`, and bounds like `agents`.
        """
        body = {"name": name, "scopes": scopes} | drop_none(more)
        return await self._connection.request_record(
            NewKey, "POST", build_path("keys"), body, repeatable=False
        )

    async def revoke(self, id: str) -> Key:
        return await self._connection.request_record(Key, "DELETE", build_path("keys", id))

    async def list(self, *, tenant: str | None = None) -> list[Key]:
        return await self._connection.collect(Key, build_path("keys"), {"tenant": tenant}, None)


@dataclass(frozen=True)
class AsyncDefine:
    """The stored definitions.

    Storing the same one again keeps its revision, so do it at every start.
    """

    _connection: Connection

    async def agent(self, /, name: str, **definition: Any) -> Definition:
        return await self._put("agents", name, convert_fields(definition))

    async def flow(
        self, /, name: str, flow: FlowBuilder | None = None, **definition: Any
    ) -> Definition:
        """Store a flow, given as a `perdure.flows.Flow` or as its fields."""
        return await self._put("flows", name, (flow.definition() if flow else {}) | definition)

    async def action(self, /, action: str | Function, **definition: Any) -> Definition:
        """Store an action.

        A function gives a `client` action its name, description and parameters.
        """
        if isinstance(action, str):
            return await self._put("actions", action, definition)
        local = LocalAction(action)
        return await self._put("actions", local.name, local.definition() | definition)

    async def mcp_server(self, /, name: str, url: str, **definition: Any) -> Definition:
        """Store an MCP server that is reached over HTTP. Its tools are then `NAME__TOOL`."""
        return await self._put("mcp-servers", name, {"url": url} | definition)

    async def _put(self, kind: str, name: str, definition: dict[str, Any]) -> Definition:
        return await self._connection.request_record(
            Definition, "PUT", build_path(kind, name), definition
        )
