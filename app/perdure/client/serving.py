"""Running a local function for one `call` item, under a claim that keeps others from it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

from perdure.client.errors import ActionFailed, ClientError, Refused
from perdure.client.functions import LocalAction
from perdure.client.records import InboxItem
from perdure.client.resources import AsyncInbox

CLAIM_SECONDS = 30.0
POLL_SECONDS = 1.0


async def serve(inbox: AsyncInbox, id: str, action: LocalAction, called_items: set[str]) -> None:
    """Serve a call until its item is resolved, here or elsewhere.

    The function's own exceptions pass on. `called_items` has the items that this run has called
    its function for, which it never does again.
    """
    claimant = uuid4().hex
    if id in called_items:
        return
    item = await _claim(inbox, id, claimant)
    if item is None:
        return
    called_items.add(id)
    async with hold_claim(inbox, id, claimant):
        await _answer(inbox, item, action)


@asynccontextmanager
async def hold_claim(inbox: AsyncInbox, id: str, claimant: str) -> AsyncIterator[None]:
    """Renew a claim while the block runs, and give it up if the block raises."""
    renewing = asyncio.create_task(_renew_claim(inbox, id, claimant))
    try:
        yield
    except Exception:
        renewing.cancel()
        with suppress(ClientError):  # it lapses by itself too, but later
            await inbox.claim(id, claimant, 0)
        raise
    finally:
        renewing.cancel()


async def _claim(inbox: AsyncInbox, id: str, claimant: str) -> InboxItem | None:
    """Claim the call, or return None if it is resolved.

    It waits while another has the call, because that one may die.
    """
    while True:
        try:
            return await inbox.claim(id, claimant, CLAIM_SECONDS)
        except Refused as refusal:
            if refusal.code == "already_resolved":
                return None
            if refusal.code != "already_claimed":
                raise
        await asyncio.sleep(POLL_SECONDS)


async def _renew_claim(inbox: AsyncInbox, id: str, claimant: str) -> None:
    while True:
        await asyncio.sleep(CLAIM_SECONDS / 3)
        with suppress(ClientError):
            await inbox.claim(id, claimant, CLAIM_SECONDS)


async def _answer(inbox: AsyncInbox, item: InboxItem, action: LocalAction) -> None:
    try:
        answering = inbox.answer(item.id, await action.call(item.arguments))
    except ActionFailed as failure:
        answering = inbox.deny(item.id, str(failure))
    try:
        await answering
    except Refused as refusal:
        if refusal.code != "already_resolved":  # it expired or was cancelled meanwhile
            raise
