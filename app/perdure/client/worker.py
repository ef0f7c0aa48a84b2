"""A standing worker, which answers `client` actions for all of a tenant's executions."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Protocol, TypeVar
from uuid import uuid4

from perdure.client import serving
from perdure.client.errors import ActionFailed, ClientError, Refused, Unreachable
from perdure.client.functions import LocalAction
from perdure.client.records import InboxItem
from perdure.client.resources import AsyncInbox

T = TypeVar("T")
log = logging.getLogger(__name__)

CONCURRENCY = 8
DRAIN_SECONDS = 30.0
POLL_SECONDS = 0.5
STOP_POLL_SECONDS = 0.1
_NOT_ALLOWED = (401, 403)
_NO_LONGER_OPEN = (404, 409)
"""Another program has the call, or it was resolved, or its execution was deleted."""


class StopFlag(Protocol):
    """An `Event` of `threading` or of `asyncio`."""

    def is_set(self) -> bool: ...


class ActionWorker:
    """One `serve`: it lists the pending calls, and claims and runs each that it has room for."""

    def __init__(self, inbox: AsyncInbox, actions: Iterable[LocalAction], concurrency: int) -> None:
        self._actions: dict[str, LocalAction] = {}
        for action in actions:
            if self._actions.setdefault(action.name, action) is not action:
                raise ValueError(f"Two of the functions are named {action.name}.")
        if not self._actions:
            raise ValueError("Give at least one function to serve.")
        if concurrency < 1:
            raise ValueError("The concurrency must be at least 1.")
        self._inbox = inbox
        self._concurrency = concurrency
        # The loop's own pool may have fewer threads, and it also looks up the server's address.
        self._threads = ThreadPoolExecutor(concurrency, thread_name_prefix="perdure-action")
        self._running: dict[str, asyncio.Task[None]] = {}
        self._key_refusal: Refused | None = None

    async def run(self, stop: StopFlag | None, drain_seconds: float) -> None:
        """Serve until stopped or cancelled, and then let the calls under way finish."""
        taking = asyncio.create_task(self._take_calls())
        try:
            while not (taking.done() or self._key_refusal or (stop and stop.is_set())):
                await asyncio.wait([taking], timeout=STOP_POLL_SECONDS)
            if self._key_refusal:
                raise self._key_refusal
            if taking.done():
                taking.result()
        finally:
            taking.cancel()
            await self._drain(drain_seconds)

    async def _drain(self, seconds: float) -> None:
        try:
            if self._running:
                await asyncio.wait(self._running.values(), timeout=seconds)
        finally:
            for id, task in self._running.items():
                log.warning("The call %s had not finished when serving stopped.", id)
                task.cancel()
            self._threads.shutdown(wait=False)

    async def _take_calls(self) -> None:
        list_calls = partial(self._inbox.list, kind="call", actions=list(self._actions), limit=None)
        while True:
            for item in await _retry_through_outage(list_calls):
                if item.action in self._actions and item.id not in self._running and _is_free(item):
                    await self._wait_for_room()
                    self._running[item.id] = asyncio.create_task(self._serve(item))
            await asyncio.sleep(POLL_SECONDS)

    async def _wait_for_room(self) -> None:
        while len(self._running) >= self._concurrency:
            await asyncio.wait(self._running.values(), return_when=asyncio.FIRST_COMPLETED)

    async def _serve(self, listed: InboxItem) -> None:
        """Claim one call and answer it, unless another program is first."""
        claimant = uuid4().hex
        claim = partial(self._inbox.claim, listed.id, claimant, serving.CLAIM_SECONDS)
        try:
            item = await _retry_through_outage(claim)
        except ClientError as error:
            if isinstance(error, Refused) and error.status in _NOT_ALLOWED:
                self._key_refusal = error
            elif not (isinstance(error, Refused) and error.status in _NO_LONGER_OPEN):
                log.warning("The call %s could not be claimed: %s", listed.id, error)
        else:
            with suppress(Exception):  # `_answer` has logged it, and its claim is given up
                async with serving.hold_claim(self._inbox, item.id, claimant):
                    await self._answer(item)
        finally:
            del self._running[listed.id]

    async def _answer(self, item: InboxItem) -> None:
        """Run the function and send what came of it. Raises if a write's outcome is unknown."""
        try:
            result = await self._actions[str(item.action)].call(item.arguments, self._threads)
            await _deliver(partial(self._inbox.answer, item.id, result))
        except ActionFailed as failure:
            await _deliver(partial(self._inbox.deny, item.id, str(failure)))
        except Exception as error:
            log.exception("%s failed in the call %s.", item.action, item.id)
            if _is_write(item):
                raise
            # Left pending, the call would be taken again at once, and fail in the same way.
            reason = f"The function raised {type(error).__name__}."
            await _deliver(partial(self._inbox.deny, item.id, reason))


def _is_write(item: InboxItem) -> bool:
    return item.effect in (None, "write")


def _is_free(item: InboxItem) -> bool:
    """Tell whether a claim is worth trying. The server decides who gets it."""
    if item.claimed_until is None:
        return True
    return not _is_write(item) and item.claimed_until <= datetime.now(UTC)


async def _deliver(send: Callable[[], Awaitable[InboxItem]]) -> None:
    """Send an answer, unless its call has expired or was cancelled meanwhile."""
    try:
        await _retry_through_outage(send)
    except Refused as refusal:
        if refusal.status not in _NO_LONGER_OPEN:
            raise


async def _retry_through_outage(send: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request for as long as the server is away or overloaded."""
    while True:
        try:
            return await send()
        except (Unreachable, Refused) as error:
            if isinstance(error, Refused) and error.status < 500 and error.status != 429:
                raise
            log.warning("Waiting for the server: %s", error)
        await asyncio.sleep(POLL_SECONDS)
