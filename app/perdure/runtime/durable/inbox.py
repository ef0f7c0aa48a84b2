"""Asking a person, or a client program, and waiting for the answer."""

import asyncio
from datetime import datetime
from typing import Unpack

from perdure.core import clock
from perdure.core.authority import ApprovalRequirements
from perdure.core.codec import Json
from perdure.core.events import InboxOpened, InboxResolved
from perdure.core.ids import derived_id
from perdure.core.records import Effect, InboxItem, InboxKind, Wait
from perdure.runtime.durable.journal import Journal, OpenItem, WithdrawItem
from perdure.runtime.durable.run import Run


class ItemDetails(ApprovalRequirements, total=False):
    """The fields of an inbox item that depend on its kind."""

    action: str
    title: str | None
    effect: Effect
    arguments: Json
    prompt: str | None
    url: str | None
    response_schema: dict[str, Json] | None
    retry_after: datetime | None
    redact: list[str]


def describe_link(prompt: str, url: str) -> ItemDetails:
    """Describe a link for a person to open. The prompt has it too, for plainer clients."""
    is_for_browser = url.lower().startswith(("https://", "http://"))
    return ItemDetails(prompt=f"{prompt}\n{url}", url=url if is_for_browser else None)


def build_item(
    execution_id: str,
    name: str,
    kind: InboxKind,
    step: str,
    timeout: float | None = None,
    **details: Unpack[ItemDetails],
) -> InboxItem:
    """Build an inbox item whose id follows from its journal name, so it is never opened twice."""
    return InboxItem(
        id=derived_id("in", execution_id, name),
        execution_id=execution_id,
        kind=kind,
        step=step,
        original_arguments=details.get("arguments"),
        created_at=clock.now(),
        expires_at=None if timeout is None else clock.after(timeout),
        **details,
    )


def was_asked(journal: Journal, name: str) -> bool:
    """Tell whether the item of that name has been put in the inbox."""
    return journal.get(f"{name}/asked") is not None


def open_item(journal: Journal, name: str, item: InboxItem) -> InboxItem:
    """Put the item in the inbox, or return the one that an earlier worker put there."""
    if (opened := journal.get(f"{name}/asked")) is not None:
        return InboxItem.model_validate(opened)
    is_for_user = journal.user is not None and (item.for_user or item.kind == "clarification")
    item = item.model_copy(update={"user": journal.user, "for_user": is_for_user})
    journal.record(f"{name}/asked", item, "note")
    journal.apply(OpenItem(item))
    journal.emit(InboxOpened(step=item.step, item=item))
    return item


def withdraw(journal: Journal, item: InboxItem) -> InboxItem:
    """Close an item that nobody waits for any more, and return it as cancelled."""
    item = item.model_copy(update={"status": "cancelled", "resolved_at": clock.now()})
    journal.apply(WithdrawItem(item))
    journal.emit(InboxResolved(step=item.step, item=item))
    return item


async def ask(run: Run, name: str, item: InboxItem) -> InboxItem:
    """Open the item, and return it once it is approved, denied, answered or expired."""
    journal = run.journal
    await journal.load([name])
    if (resolved := journal.get(name)) is not None:
        return InboxItem.model_validate(resolved)
    item = open_item(journal, name, item)
    wait = Wait(
        kind=item.kind,
        step=item.step,
        inbox_id=item.id,
        until=item.expires_at,
        for_user=item.for_user,
    )
    try:
        message = await run.receive(item.id, lambda: [wait])
    except asyncio.CancelledError:
        # An unknown outcome still needs a person when nobody waits for it any more.
        if not run.stopping and item.retry_after is None:
            withdraw(journal, item)
        raise
    item = InboxItem.model_validate(message.body)
    journal.record(name, item)
    journal.emit(InboxResolved(step=item.step, item=item))
    return item
