"""Answering inbox items, and claiming the calls among them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import Field

from perdure.core import clock
from perdure.core.authority import find_unmet_requirement
from perdure.core.codec import Json
from perdure.core.errors import Conflict, Forbidden, Invalid, NotFound, Refusal
from perdure.core.records import ENDED, ActionRecord, Error, InboxItem, InboxStatus, Record
from perdure.core.schemas import validation
from perdure.db.database import Connection, Database
from perdure.engine.bus.bus import Bus
from perdure.engine.queue import jobs
from perdure.engine.store import executions, inbox, mailbox
from perdure.engine.store.rows import ExecutionRow
from perdure.features.access.caller import Caller
from perdure.features.audit import store as audit_store
from perdure.features.forks import store as forks_store
from perdure.features.inbox import store
from perdure.features.inbox.edits import EditJudge, JudgedEdit
from perdure.features.inbox.store import InboxFilter as InboxFilter
from perdure.features.inbox.store import Order as Order
from perdure.features.inbox.store import redact_for as redact_for
from perdure.features.users.secrets import SecretService
from perdure.runtime.calls.unknown import build_decision

_FOR_PROGRAMS = ("call", "clarification")
"""The scope `run` answers these, and they are no decisions to audit."""
_CLAIM = "/claim/"
_LAPSED = ("expired", "cancelled")


@dataclass(frozen=True)
class InboxAnswer:
    """What a caller says to an inbox item."""

    status: Literal["approved", "denied", "answered"]
    value: Json = None
    """Edited arguments for an approval, or an answer's value."""
    reason: str | None = None
    on_behalf_of: str | None = None


class DecidedItem(Record):
    """What became of one item of a bulk decision."""

    id: str
    status: InboxStatus | None = Field(description="As it is now. Null if there is no such item.")
    error: Error | None = Field(None, description="Why this decision was not applied to it.")


@dataclass(frozen=True)
class InboxService:
    """The use cases of inbox items, each under its execution's row lock."""

    database: Database
    bus: Bus
    secrets: SecretService
    edits: EditJudge

    async def get(self, caller: Caller, id: str) -> InboxItem:
        async with self.database.connection() as connection:
            return await _find(connection, caller, id)

    async def search(
        self, caller: Caller, wanted: InboxFilter, order: Order, cursor: int, limit: int
    ) -> tuple[list[tuple[int, InboxItem]], int]:
        """List the items after the cursor, each with its own, and count all that match."""
        return await store.search(self.database, caller, wanted, order, cursor, limit)

    async def resolve(self, caller: Caller, id: str, answer: InboxAnswer) -> InboxItem:
        """Answer an item, and wake its execution. The same answer again is harmless."""
        edit = await self._judge_edit(caller, id, answer)  # before the lock, as hooks may be slow
        async with self.database.transaction() as connection:
            execution, item = await _lock(connection, caller, id)
            resolved = apply_answer(item, answer)
            if caller.user:
                _check_users_answer(answer)
                await self.secrets.renew_held(
                    connection, caller.tenant, item.execution_id, caller.user.secrets
                )
            if item.status == "pending":
                await _decide(connection, caller, execution, item, resolved, edit)
            elif item.is_claimed_write and item.status in _LAPSED and answer.status == "answered":
                await _keep_late_result(connection, caller.tenant, resolved)
        if item.status != "pending":
            return _require_same_answer(caller, item, resolved)
        self.bus.wake(item.execution_id)
        return resolved

    async def resolve_each(
        self, caller: Caller, ids: Sequence[str], answer: InboxAnswer
    ) -> list[DecidedItem]:
        """Give each item the answer in its own transaction, so that a refusal stops no other.

        An item that someone else resolved first is refused, even if they answered alike.
        """
        decided = []
        for id in ids:
            try:
                item = await self.resolve(caller, id, answer)
                if (item.resolved_by_id, item.on_behalf_of) != (caller.key_id, answer.on_behalf_of):
                    raise _build_conflict(caller, item)
                decided.append(DecidedItem(id=id, status=item.status))
            except Refusal as refusal:
                error = Error(code=refusal.code, message=refusal.message)
                decided.append(DecidedItem(id=id, status=None, error=error))
                with suppress(NotFound):
                    decided[-1].status = (await self.get(caller, id)).status
        return decided

    async def _judge_edit(self, caller: Caller, id: str, answer: InboxAnswer) -> JudgedEdit | None:
        """Judge the answer's edit, if it makes one. Raises a Refusal if the rules deny it."""
        if answer.status != "approved" or answer.value is None or caller.user:
            return None
        item = await self.get(caller, id)
        edited = apply_answer(item, answer)
        caller.require("approve")
        if item.status != "pending":
            return None
        _check_schema(item, edited)
        return await self.edits.judge(caller.tenant, edited)

    async def claim(self, caller: Caller, id: str, claimant: str, seconds: float) -> InboxItem:
        """Claim a call, or as the same claimant renew the claim.

        When a write's claim lapses, the item expires.
        """
        async with self.database.transaction() as connection:
            _, item = await _lock(connection, caller, id)
            _check_claim(item, claimant)
            item.claimed_by = claimant
            until = clock.after(seconds)
            item.claimed_until = until
            await inbox.update_pending(connection, item)
            if item.is_claimed_write:
                await jobs.enqueue_timer(
                    connection, item.execution_id, _derive_claim_topic(item), until
                )
        return item

    async def fire_timer(self, execution_id: str, topic: str) -> None:
        """Act on a due timer: an item's expiry, or the end of a claim or a sleep.

        Safe to repeat.
        """
        async with self.database.transaction() as connection:
            execution = await executions.lock(connection, execution_id)
            if execution is None:
                return
            item = await inbox.find(connection, execution["tenant"], topic.partition(_CLAIM)[0])
            if item is None:
                await mailbox.post(connection, execution, topic, None)
            elif item.status == "pending" and topic in (item.id, _derive_claim_topic(item)):
                await _deliver(connection, execution, item.model_copy(update={"status": "expired"}))
        self.bus.wake(execution_id)


def _derive_claim_topic(item: InboxItem) -> str:
    """Return a claim's timer topic.

    Each renewal has its own, so earlier timers fire for nothing.
    """
    return f"{item.id}{_CLAIM}{item.claimed_until and item.claimed_until.timestamp()}"


async def _lock(connection: Connection, caller: Caller, id: str) -> tuple[ExecutionRow, InboxItem]:
    """Lock an item's execution, and return its row and the item as it is under that lock."""
    item = await _find(connection, caller, id)
    if item.kind not in _FOR_PROGRAMS and not caller.user:
        caller.require("approve")
    execution = await executions.lock(connection, item.execution_id)
    item = await _find(connection, caller, id)
    assert execution
    return execution, item


async def _find(connection: Connection, caller: Caller, id: str) -> InboxItem:
    """Return an item. For a user's token there are only those that are meant for that user."""
    item = await inbox.find(connection, caller.tenant, id)
    if item is None or (caller.user and not (item.for_user and item.user == caller.user.id)):
        raise NotFound(f"There is no inbox item {id}.")
    return item


async def _decide(
    connection: Connection,
    caller: Caller,
    execution: ExecutionRow,
    item: InboxItem,
    resolved: InboxItem,
    edit: JudgedEdit | None,
) -> None:
    resolved.resolved_by = caller.name
    resolved.resolved_by_id = caller.key_id
    resolved.resolved_by_roles = sorted(caller.roles)
    requesters = [execution["key_id"]]
    if item.kind == "approval":  # a request stays its author's, whoever forks or retries it
        requesters += await forks_store.read_requesters(connection, execution["id"])
    is_for_its_user = item.user is not None and resolved.on_behalf_of == item.user
    resolved.resolved_by_requester = caller.key_id in requesters or is_for_its_user
    resolved.resolved_by_user = caller.user is not None
    check_answer(item, resolved, execution)
    if edit and (cause := edit.judgement.find_unmet_requirement(resolved)):
        raise Forbidden(
            f"The approval does not suffice for this edit. {cause}", code="wrong_approver"
        )
    if resolved.arguments != item.original_arguments:
        resolved.title = edit.title if edit else None
    await _deliver(connection, execution, resolved)
    if item.kind not in _FOR_PROGRAMS:
        action = f"inbox.{resolved.status}"
        details = _describe_for_audit(resolved)
        await audit_store.record(connection, caller.tenant, caller, action, item.id, **details)


async def _keep_late_result(connection: Connection, tenant: str, call: InboxItem) -> None:
    """Keep the result of a claimant that was only slow, for whoever decides on the outcome."""
    items = await inbox.list_for_execution(connection, call.execution_id)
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
    decision = build_decision(call.execution_id, record)
    await inbox.attach_late_result(connection, tenant, call.execution_id, decision.id, record)


async def _deliver(connection: Connection, execution: ExecutionRow, item: InboxItem) -> None:
    item.resolved_at = clock.now()
    await inbox.update_pending(connection, item)
    await mailbox.post(connection, execution, item.id, item)


def apply_answer(item: InboxItem, answer: InboxAnswer) -> InboxItem:
    """Return the item as this answer would leave it."""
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
        "on_behalf_of": answer.on_behalf_of,
    }
    return item.model_copy(update=changes)


def _require_same_answer(caller: Caller, item: InboxItem, again: InboxItem) -> InboxItem:
    """Return a resolved item if this answer only repeats it, and else say who was first."""

    def gist(item: InboxItem) -> str:  # as text, because Python holds that 1 == True
        return json.dumps([item.status, item.arguments, item.value, item.reason], sort_keys=True)

    if gist(item) != gist(again):
        raise _build_conflict(caller, item, " in another way" * (item.status == again.status))
    return item


def _build_conflict(caller: Caller, item: InboxItem, how: str = "") -> Conflict:
    message = f"This item is already {item.status}{how}"
    if item.resolved_by and item.resolved_at and not caller.user:
        person = f" for {item.on_behalf_of}" if item.on_behalf_of else ""
        message += f", by {item.resolved_by}{person} at {item.resolved_at:%F %TZ}"
    return Conflict(f"{message}.", code="already_resolved")


def _check_users_answer(answer: InboxAnswer) -> None:
    if answer.on_behalf_of or (answer.status == "approved" and answer.value is not None):
        message = "A user's token can neither edit a call nor answer for somebody else."
        raise Forbidden(message, code="out_of_bounds")


def check_answer(item: InboxItem, resolved: InboxItem, execution: ExecutionRow) -> None:
    if item.expires_at and item.expires_at <= clock.now():
        raise Conflict("This item has expired.", code="already_resolved")
    if resolved.status == "approved" and (cause := find_unmet_requirement(resolved)):
        raise Forbidden(cause, code="wrong_approver")
    _check_schema(item, resolved)
    if item.retry_after:
        _check_outcome(item, item.retry_after, resolved.value["outcome"], execution)


def _check_schema(item: InboxItem, resolved: InboxItem) -> None:
    if resolved.status != "denied" and item.response_schema is not None:
        name = "arguments" if resolved.status == "approved" else "value"
        value = getattr(resolved, name)
        for_tool = item.action is not None
        if problems := validation.find_violations(item.response_schema, value, for_tool=for_tool):
            raise Invalid(f"{name}: {'; '.join(problems)}")


def _check_outcome(
    item: InboxItem, retry_after: datetime, outcome: str, execution: ExecutionRow
) -> None:
    if outcome == "retry" and execution["status"] in ENDED:
        message = "The execution has ended, so nothing would retry. Answer done or failed."
        raise Conflict(message, code="execution_ended")
    if outcome != "done" and item.late_result and item.late_result["status"] == "success":
        message = "The try succeeded after all; see late_result. Answer done."
        raise Conflict(message, code="already_succeeded")
    if outcome == "retry" and (left := clock.seconds_until(retry_after)) > 0:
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


def _describe_for_audit(item: InboxItem) -> dict[str, Json]:
    details: dict[str, Json] = {"kind": item.kind, "execution_id": item.execution_id}
    if item.on_behalf_of:
        details["on_behalf_of"] = item.on_behalf_of
    if item.action:
        details["action"] = item.action
    if item.status == "approved":
        details["edited"] = item.arguments != item.original_arguments
    if item.retry_after:
        details["outcome"] = item.value["outcome"]
    return details
