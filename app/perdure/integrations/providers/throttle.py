"""A model's limits on concurrency and rate. Requests queue for them, and never fail."""

import asyncio
import os
from contextlib import suppress

from perdure.config.models import ModelLimits
from perdure.core.records import Usage
from perdure.integrations.providers.counters import Counters
from perdure.runtime.models.model import ModelRequest, Permit

POLL_SECONDS = 0.1
"""For a slot that another process gives up. One given up here is noticed at once."""
CHARACTERS_PER_TOKEN = 4


class Throttle:
    """The queue in front of one alias."""

    def __init__(
        self,
        alias: str,
        limits: ModelLimits,
        counters: Counters,
        max_waiting: int,
        lease_seconds: float,
    ) -> None:
        """Set the limits.

        At most `max_waiting` requests wait on this process, so that other models' work can run.
        """
        self._name = f"model:{alias}"
        self._limits = limits
        self._counters = counters
        self._free_in_queue = max_waiting
        self._lease_seconds = lease_seconds
        self._is_limited = any(vars(limits).values())
        self._front = asyncio.Lock()
        self._freed = asyncio.Event()
        self._holding: set[asyncio.Task[None]] = set()

    async def acquire_permit(self, request: ModelRequest) -> Permit | None:
        """Wait until a request may be sent, or return None if the queue is full."""
        if not self._is_limited:
            return lambda usage: None
        if not self._free_in_queue:
            return None
        ended: asyncio.Future[Usage | None] = asyncio.get_running_loop().create_future()
        holder = os.urandom(8).hex()
        estimate = sum(len(m.text) for m in request.messages) // CHARACTERS_PER_TOKEN + 1
        self._free_in_queue -= 1
        try:
            async with self._front:
                try:
                    await self._wait_for_slot(holder)
                finally:  # even if cancelled, since the slot may have been taken
                    task = asyncio.create_task(self._hold_slot(holder, estimate, ended))
                    self._holding.add(task)
                    task.add_done_callback(self._holding.discard)
                await self._wait_for_rate(estimate)
        except BaseException:
            ended.set_result(None)
            raise
        finally:
            self._free_in_queue += 1
        return ended.set_result

    async def _wait_for_slot(self, holder: str) -> None:
        while most := self._limits.concurrency:
            self._freed.clear()
            if await self._counters.hold(f"{self._name}:places", holder, most):
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._freed.wait(), POLL_SECONDS)

    async def _wait_for_rate(self, tokens: int) -> None:
        """Space requests evenly, because providers enforce a minute's limit by the second."""
        cool_downs = {}
        if most := self._limits.requests_per_minute:
            cool_downs[f"{self._name}:requests"] = 60 / most
        if most := self._limits.tokens_per_minute:
            cool_downs[f"{self._name}:tokens"] = 60 * tokens / most
        while cool_downs and (left := await self._counters.try_start_cool_downs(cool_downs)):
            await asyncio.sleep(min(left, 1))  # an estimate that was too high is soon corrected

    async def _hold_slot(
        self, holder: str, estimate: int, ended: asyncio.Future[Usage | None]
    ) -> None:
        limits = self._limits
        slots = f"{self._name}:places"
        while not (await asyncio.wait([ended], timeout=self._lease_seconds / 3))[0]:
            if limits.concurrency:
                await self._counters.hold(slots, holder, limits.concurrency)
        if limits.tokens_per_minute and (usage := ended.result()):
            seconds = 60 * (usage.tokens - estimate) / limits.tokens_per_minute
            await self._counters.cool_down(f"{self._name}:tokens", seconds, extend=True)
        if limits.concurrency:
            await self._counters.release(slots, holder)
            self._freed.set()
