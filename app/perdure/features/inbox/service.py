"""Answering inbox items, and claiming the calls among them."""

import json
from dataclasses import dataclass
from typing import Literal

from perdure.core import clock
from perdure.core.authority import shortfall
from perdure.core.codec import Json
from perdure.core.errors import Conflict, Forbidden, Invalid, NotFound
from perdure.core.records import ENDED, ActionRecord, InboxItem
from perdure.core.schemas import validation
from perdure.db.database import Connection, Database
from perdure.engine.bus.bus import Bus
from perdure.engine.queue import jobs
from perdure.engine.store import executions, inbox, mailbox
from perdure.engine.store.executions import Row
from perdure.features.access.caller import Caller
from perdure.features.audit import store as audit_store
from perdure.features.forks import store as forks_store
from perdure.runtime.calls.unknown import decision_for

_FOR_PROGRAMS = ("call", "clarification")
"""The scope `run` answers these, and they are no decisions to audit."""
_CLAIM = "/claim/"
_LAPSED = ("expired", "cancelled")


@dataclass(frozen=True)
class InboxAnswer:
    status: Literal["approved", "denied", "answered"]
    value: Json = None
    """Edited arguments for an approval, or an answer's value."""
    reason: str | None = None


@dataclass(frozen=True)
class InboxService:
    database: Database
    bus: Bus

    async def get(self, tenant: str, id: str) -> InboxItem:
        async with self.database.connection() as connection:
            return await _find(connection, tenant, id)

    async def search(
        self, tenant: str, filters: dict[str, str | None], after: int, limit: int
    ) -> list[tuple[int, InboxItem]]:
        return await inbox.search(self.database, tenant, filters, after, limit)

    async def resolve(self, caller: Caller, id: str, answer: InboxAnswer) -> InboxItem:
        async with self.database.transaction() as connection:
            execution, item = await _lock(connection, caller, id)
            resolved = _resolved(item, answer)
            if item.status == "pending":
                await _decide(connection, caller, execution, item, resolved)
            elif item.is_claimed_write and item.status in _LAPSED and answer.status == "answered":
                await _keep_late(connection, caller.tenant, resolved)
        if item.status != "pending":
            return _as_repeated(item, resolved)
        self.bus.poke(item.execution_id)
        return resolved

    async def claim(self, caller: Caller, id: str, claimant: str, seconds: float) -> InboxItem:
        """The same claimant renews it. When a write's claim lapses, the item expires."""
        async with self.database.transaction() as connection:
            _, item = await _lock(connection, caller, id)
            _check_claim(item, claimant)
            item.claimed_by = claimant
            item.claimed_until = (until := clock.after(seconds))
            await inbox.resolve(connection, item)
            if item.is_claimed_write:
                await jobs.enqueue_timer(connection, item.execution_id, _claim_topic(item), until)
        return item

    async def ring(self, execution_id: str, topic: str) -> None:
        """A timer is due: an item's expiry, or the end of a claim or a sleep. Safe to repeat."""
        async with self.database.transaction() as connection:
            if (execution := await executions.lock(connection, execution_id)) is None:
                return
            item = await inbox.find(connection, execution["tenant"], topic.partition(_CLAIM)[0])
            if item is None:
                await mailbox.post(connection, execution, topic, None)
            elif item.status == "pending" and topic in (item.id, _claim_topic(item)):
                await _deliver(connection, execution, item.model_copy(update={"status": "expired"}))
        self.bus.poke(execution_id)


def _claim_topic(item: InboxItem) -> str:
    """Each renewal has its own, so the timers of earlier ones ring for nothing."""
    return f"{item.id}{_CLAIM}{item.claimed_until and item.claimed_until.timestamp()}"


async def _lock(connection: Connection, caller: Caller, id: str) -> tuple[Row, InboxItem]:
    """Its execution's row, and the item as it is under that lock."""
    item = await _find(connection, caller.tenant, id)
    if item.kind not in _FOR_PROGRAMS:
        caller.require("approve")
    execution = await executions.lock(connection, item.execution_id)
    item = await _find(connection, caller.tenant, id)
    assert execution
    return execution, item


async def _find(connection: Connection, tenant: str, id: str) -> InboxItem:
    if (item := await inbox.find(connection, tenant, id)) is None:
        raise NotFound(f"There is no inbox item {id}.")
    return item


async def _decide(
    connection: Connection, caller: Caller, execution: Row, item: InboxItem, resolved: InboxItem
) -> None:
    resolved.resolved_by = caller.name
    resolved.resolved_by_id = caller.key_id
    resolved.resolved_by_roles = sorted(caller.roles)
    requesters = [execution["key_id"]]
    if item.kind == "approval":  # a request stays its author's, whoever forks or retries it
        requesters += await forks_store.requesters(connection, execution["id"])
    resolved.resolved_by_requester = caller.key_id in requesters
    _check(item, resolved, execution)
    await _deliver(connection, execution, resolved)
    if item.kind not in _FOR_PROGRAMS:
        action = f"inbox.{resolved.status}"
        details = _for_audit(resolved)
        await audit_store.record(connection, caller.tenant, caller, action, item.id, **details)


async def _keep_late(connection: Connection, tenant: str, call: InboxItem) -> None:
    """Its claimant was only slow. Whoever decides on the outcome should see the result."""
    items = await inbox.of_execution(connection, call.execution_id)
    tries = [item.id for item in items if (item.kind, item.step) == ("call", call.step)]
    record = ActionRecord(
        id=call.id,
        step=call.step,
        action=call.action or "",
        arguments=call.arguments,
        status="success",
        result=call.value,
        tries=tries.index(call.id) + 1,
    )
    decision = decision_for(call.execution_id, record)
    await inbox.attach_late(connection, tenant, call.execution_id, decision.id, record)


async def _deliver(connection: Connection, execution: Row, item: InboxItem) -> None:
    item.resolved_at = clock.now()
    await inbox.resolve(connection, item)
    await mailbox.post(connection, execution, item.id, item)


def _resolved(item: InboxItem, answer: InboxAnswer) -> InboxItem:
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
    if resolved.status == "approved" and (cause := shortfall(resolved)):
        raise Forbidden(cause, code="wrong_approver")
    if resolved.status != "denied" and item.response_schema is not None:
        name = "arguments" if resolved.status == "approved" else "value"
        value = getattr(resolved, name)
        for_tool = item.action is not None
        if problems := validation.violations(item.response_schema, value, for_tool=for_tool):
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


def _check_claim(item: InboxItem, claimant: str) -> None:
    if item.kind != "call":
        raise Invalid(
            f"Only a call can be claimed; this is of kind {item.kind}.", code="wrong_kind"
        )
    if item.status != "pending":
        raise Conflict(f"This item is already {item.status}.", code="already_resolved")
    if item.expires_at and item.expires_at <= clock.now():
        raise Conflict("This item has expired.", code="already_resolved")
    is_held = item.is_claimed_write or (item.claimed_until and item.claimed_until > clock.now())
    if is_held and item.claimed_by != claimant:
        raise Conflict("Another program has claimed this call.", code="already_claimed")


def _for_audit(item: InboxItem) -> dict[str, Json]:
    details: dict[str, Json] = {"kind": item.kind, "execution_id": item.execution_id}
    if item.action:
        details["action"] = item.action
    if item.status == "approved":
        details["edited"] = item.arguments != item.original_arguments
    if item.retry_after:
        details["outcome"] = item.value["outcome"]
    return details
