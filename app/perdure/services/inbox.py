"""Answering inbox items."""

import json
from dataclasses import dataclass
from typing import Literal

from perdure.bus.bus import Bus
from perdure.runtime.core import clock, schemas
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import Conflict, Invalid, NotFound
from perdure.runtime.core.records import ENDED, InboxItem
from perdure.services.access import Caller
from perdure.store import executions, inbox, mailbox
from perdure.store.database import Connection, Database
from perdure.store.executions import Row


@dataclass(frozen=True)
class Answer:
    status: Literal["approved", "denied", "answered"]
    value: Json = None
    """Edited arguments for an approval, or an answer's value."""
    reason: str | None = None


@dataclass(frozen=True)
class Inbox:
    database: Database
    bus: Bus

    async def get(self, tenant: str, id: str) -> InboxItem:
        async with self.database.connection() as connection:
            return await _find(connection, tenant, id)

    async def search(
        self, tenant: str, filters: dict[str, str | None], after: int, limit: int
    ) -> list[tuple[int, InboxItem]]:
        return await inbox.search(self.database, tenant, filters, after, limit)

    async def resolve(self, caller: Caller, id: str, answer: Answer) -> InboxItem:
        async with self.database.transaction() as connection:
            item = await _find(connection, caller.tenant, id)
            if item.kind not in ("call", "clarification"):
                caller.require("approve")
            execution = await executions.lock(connection, item.execution_id)
            item = await _find(connection, caller.tenant, id)  # as it is under the lock
            assert execution
            resolved = _resolved(item, answer)
            if item.status != "pending":
                return _as_repeated(item, resolved)
            _check(item, resolved, execution)
            resolved.resolved_by, resolved.resolved_by_id = caller.name, caller.key_id
            await _deliver(connection, execution, resolved)
        self.bus.poke(item.execution_id)
        return resolved

    async def ring(self, execution_id: str, topic: str) -> None:
        """A timer is due: an item's expiry, or the end of a sleep. Safe to repeat."""
        async with self.database.transaction() as connection:
            if (execution := await executions.lock(connection, execution_id)) is None:
                return
            item = await inbox.find(connection, execution["tenant"], topic)
            if item is None:
                await mailbox.post(connection, execution, topic, None)
            elif item.status == "pending":
                await _deliver(connection, execution, item.model_copy(update={"status": "expired"}))
        self.bus.poke(execution_id)


async def _find(connection: Connection, tenant: str, id: str) -> InboxItem:
    if (item := await inbox.find(connection, tenant, id)) is None:
        raise NotFound(f"There is no inbox item {id}.")
    return item


async def _deliver(connection: Connection, execution: Row, item: InboxItem) -> None:
    item.resolved_at = clock.now()
    await inbox.resolve(connection, item)
    await mailbox.post(connection, execution, item.id, item)


def _resolved(item: InboxItem, answer: Answer) -> InboxItem:
    """The item as this answer would leave it."""
    if answer.status == "approved" and item.kind != "approval":
        raise Invalid(
            f"This item is a {item.kind}, not an approval. Use /answer.", code="wrong_kind"
        )
    if answer.status == "answered" and item.kind == "approval":
        raise Invalid("This item is an approval. Use /approve or /deny.", code="wrong_kind")
    if answer.status == "denied" and item.retry_after:
        message = "An unknown outcome cannot be denied. Answer it with retry, done or failed."
        raise Invalid(message, code="wrong_kind")
    edited = answer.status == "approved" and answer.value is not None
    if edited and item.action is None:
        raise Invalid("arguments: this approval is not for an action, so it has none to edit.")
    changes = {
        "status": answer.status,
        "arguments": answer.value if edited else item.original_arguments,
        "value": answer.value if answer.status == "answered" else None,
        "reason": answer.reason,
    }
    return item.model_copy(update=changes)


def _as_repeated(item: InboxItem, again: InboxItem) -> InboxItem:
    def gist(item: InboxItem) -> str:  # as text, because Python holds that 1 == True
        return json.dumps([item.status, item.arguments, item.value, item.reason], sort_keys=True)

    if gist(item) != gist(again):
        how = " in another way" if item.status == again.status else ""
        raise Conflict(f"This item is already {item.status}{how}.", code="already_resolved")
    return item


def _check(item: InboxItem, resolved: InboxItem, execution: Row) -> None:
    if item.expires_at and item.expires_at <= clock.now():
        raise Conflict("This item has expired.", code="already_resolved")
    if resolved.status != "denied" and item.response_schema is not None:
        name = "arguments" if resolved.status == "approved" else "value"
        if problems := schemas.violations(item.response_schema, getattr(resolved, name)):
            raise Invalid(f"{name}: {'; '.join(problems)}")
    if item.retry_after and resolved.value["outcome"] == "retry":
        if execution["status"] in ENDED:
            message = "The execution has ended, so nothing would retry. Answer done or failed."
            raise Conflict(message, code="execution_ended")
        if item.late_result and item.late_result["status"] == "success":
            message = "The try succeeded after all; see late_result. Answer done."
            raise Conflict(message, code="already_succeeded")
        if (left := clock.seconds_until(item.retry_after)) > 0:
            message = f"The first try may still be running. Retry in {left:.0f} s, at its time-out."
            raise Conflict(message, code="retry_too_early")
