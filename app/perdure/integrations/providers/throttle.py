"""A model's limits on concurrency and rate. Requests stand in line for them, and never fail."""

import asyncio
import os
from contextlib import suppress

from perdure.config.models import ModelLimits
from perdure.core.records import Usage
from perdure.integrations.providers.counters import Counters
from perdure.runtime.models.model import ModelRequest, Permit

POLL_SECONDS = 0.1
"""For a place that another process gives up. One given up here is noticed at once."""
CHARACTERS_PER_TOKEN = 4


class Throttle:
    def __init__(
        self, alias: str, limits: ModelLimits, counters: Counters, line: int, lease_seconds: float
    ) -> None:
        """At most `line` requests wait on this process, so that other models' work can run."""
        self._name = f"model:{alias}"
        self._limits = limits
        self._counters = counters
        self._room = line
        self._lease_seconds = lease_seconds
        self._is_limited = any(vars(limits).values())
        self._front = asyncio.Lock()
        self._freed = asyncio.Event()
        self._turns: set[asyncio.Task[None]] = set()

    async def wait_turn(self, request: ModelRequest) -> Permit | None:
        """None if the line is full."""
        if not self._is_limited:
            return lambda usage: None
        if not self._room:
            return None
        ended: asyncio.Future[Usage | None] = asyncio.get_running_loop().create_future()
        holder = os.urandom(8).hex()
        guess = sum(len(m.text) for m in request.messages) // CHARACTERS_PER_TOKEN + 1
        self._room -= 1
        try:
            async with self._front:
                try:
                    await self._wait_for_place(holder)
                finally:  # even if cancelled, since the place may have been taken
                    self._turns.add(turn := asyncio.create_task(self._keep(holder, guess, ended)))
                    turn.add_done_callback(self._turns.discard)
                await self._wait_for_rate(guess)
        except BaseException:
            ended.set_result(None)
            raise
        finally:
            self._room += 1
        return ended.set_result

    async def _wait_for_place(self, holder: str) -> None:
        while most := self._limits.concurrency:
            self._freed.clear()
            if await self._counters.hold(f"{self._name}:places", holder, most):
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._freed.wait(), POLL_SECONDS)

    async def _wait_for_rate(self, tokens: int) -> None:
        """Requests are spaced evenly, because providers enforce a minute's limit by the second."""
        rests = {}
        if most := self._limits.requests_per_minute:
            rests[f"{self._name}:requests"] = 60 / most
        if most := self._limits.tokens_per_minute:
            rests[f"{self._name}:tokens"] = 60 * tokens / most
        while rests and (left := await self._counters.try_start_cool_downs(rests)):
            await asyncio.sleep(min(left, 1))  # a guess that was too high is soon corrected

    async def _keep(self, holder: str, guess: int, ended: asyncio.Future[Usage | None]) -> None:
        limits = self._limits
        places = f"{self._name}:places"
        while not (await asyncio.wait([ended], timeout=self._lease_seconds / 3))[0]:
            if limits.concurrency:
                await self._counters.hold(places, holder, limits.concurrency)
        if limits.tokens_per_minute and (usage := ended.result()):
            seconds = 60 * (usage.tokens - guess) / limits.tokens_per_minute
            await self._counters.cool_down(f"{self._name}:tokens", seconds, extend=True)
        if limits.concurrency:
            await self._counters.release(places, holder)
            self._freed.set()
