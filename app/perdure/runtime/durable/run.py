"""One worker's stretch of an execution: its branches, and when it lets go.

A branch is either busy or parked. When every branch is parked nothing is in flight, so the run
suspends: its tasks are dropped, and a later run replays the journal up to the same waits.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from perdure.runtime.core import clock
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import LimitExceeded, Unavailable
from perdure.runtime.core.records import Wait
from perdure.runtime.durable.journal import (
    ClearTimer,
    Drained,
    Journal,
    Mail,
    SetTimer,
    Suspended,
    TakeMail,
)

T = TypeVar("T")
Waits = Callable[[], Sequence[Wait]]

SHORT_SLEEP = 1.0
SHORT_BACKOFF = 5.0
"""Pauses up to these many seconds stay on the worker, which is cheaper than letting go."""
REPLAY_TURNS = 4
"""More turns than a branch takes to notice that those it waits for have ended."""


class Run:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.stopping = False
        """True once all branches are being dropped, as opposed to one being cancelled."""
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._parked: dict[asyncio.Future[Any], Waits | None] = {}
        self._mail: dict[str, deque[Mail]] = {}
        self._fetching = asyncio.Lock()
        self._moves = 0
        self.before_suspending: Callable[[], None] | None = None
        self._receivers: dict[str, asyncio.Future[None]] = {}
        self._changed = asyncio.Event()
        self._has_mail = False
        self.draining = False
        self._stop: BaseException | None = None
        self._releases: list[Callable[[], None]] = []

    # Steps

    async def step(self, name: str, work: Callable[[], Awaitable[Json]]) -> Json:
        """Do `work` unless the journal has its result."""
        if (entry := self.journal.get(name)) is not None:
            return entry["value"]
        value = await work()
        self.journal.record(name, {"value": value})
        return value

    async def may_start(self) -> None:
        """Await this before calling out. On a draining worker it never returns."""
        if self.draining:
            await self.park(self._loop.create_future())

    async def sleep(
        self,
        name: str,
        seconds: float,
        *,
        backoff: bool = False,
        waits: Callable[[datetime], list[Wait]] = lambda until: [],
        may_hold_worker: bool = True,
    ) -> None:
        if self.journal.get(name) is not None:
            return
        if (timer := self.journal.get(f"{name}/timer")) is None:
            short = seconds <= (SHORT_BACKOFF if backoff and may_hold_worker else SHORT_SLEEP)
            timer = {"until": clock.after(seconds).isoformat(), "by_mail": not short}
            self.journal.record(f"{name}/timer", timer, "note")
            if not short:
                self.journal.apply(SetTimer(name, datetime.fromisoformat(timer["until"])))
        until = datetime.fromisoformat(timer["until"])
        if not timer["by_mail"]:
            await asyncio.sleep(clock.seconds_until(until))
        else:
            try:
                await self.receive(name, None if backoff else partial(waits, until))
            except asyncio.CancelledError:
                if not self.stopping:
                    self.journal.apply(ClearTimer(name))
                raise
        self.journal.record(name, {}, "note")

    # Mail

    async def receive(self, topic: str, waits: Waits | None) -> Mail:
        """The next mail on a topic. Record what it meant before the next `await`."""
        try:
            while (mail := self.take(topic)) is None:
                await self.park(self.expect(topic), waits)
        finally:
            self._receivers.pop(topic, None)
        return mail

    def take(self, topic: str) -> Mail | None:
        """As `receive`, if it has come."""
        if not (queue := self._mail.get(topic)):
            return None
        mail = queue.popleft()
        if not queue:
            del self._mail[topic]
        self.journal.apply(TakeMail(mail.number))
        return mail

    def expect(self, topic: str) -> asyncio.Future[None]:
        """Done when mail on that topic comes."""
        arrival = self._receivers[topic] = self._loop.create_future()
        return arrival

    async def seal(self, topic: str) -> bool:
        """Take no more mail on that topic; False if some may have come."""
        await self.journal.commit()
        async with self._fetching:
            if topic in self._mail:
                return False
            if await self.journal.seal():
                return True
        await self.fetch_mail()
        return False

    # Branches

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        self._moves += 1
        task.add_done_callback(self._forget)
        return task

    async def park(self, future: asyncio.Future[T], waits: Waits | None = tuple) -> T:
        """Await mail or other branches, without counting as in flight. No `waits`: a back-off."""
        self._parked[future] = waits
        self._changed.set()
        try:
            return await future
        finally:
            del self._parked[future]

    async def parallel(self, works: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
        """Results in order. If one fails, the others are cancelled."""
        if len(works) == 1:
            return [await works[0]]
        tasks = [self.spawn(work) for work in works]
        try:
            return await self.park(asyncio.gather(*tasks))
        finally:
            await cancel_all(tasks)

    async def catch_up(self) -> None:
        """Let the other branches replay. That waits for nothing but turns of the event loop."""
        quiet = 0
        while quiet < REPLAY_TURNS:
            moves = self._moves
            await asyncio.sleep(0)
            quiet = quiet + 1 if moves == self._moves else 0

    def at_end(self, release: Callable[[], None]) -> None:
        """Call it when this stretch is over, however that comes about."""
        if self.stopping:
            release()
        else:
            self._releases.append(release)

    # The worker's side

    async def drive(self, program: Coroutine[Any, Any, T], max_seconds: float | None) -> T:
        """Run `program` to its result, or raise its Failure or an Interruption."""
        main, timer = self.spawn(program), None
        if max_seconds is not None:
            left = max_seconds - self.journal.meter.seconds
            timer = self._loop.call_later(
                left, self.stop, LimitExceeded("max_seconds", max_seconds)
            )
        try:
            while not main.done():
                await self._supervise()
            return main.result()
        finally:
            self.stopping, self.before_suspending = True, None
            if timer:
                timer.cancel()
            await cancel_all(list(self._tasks))
            while self._releases:
                self._releases.pop()()
            if main.done() and not main.cancelled():
                main.exception()  # it may have failed just as the run was stopped

    def notify_mail(self) -> None:
        self._has_mail = True
        self._changed.set()

    def drain(self) -> None:
        """Start no more steps, and raise Drained once those in flight are done."""
        self.draining = True
        self._changed.set()

    def stop(self, reason: BaseException) -> None:
        self._stop = self._stop or reason
        self._changed.set()

    async def _supervise(self) -> None:
        if self._stop:
            raise self._stop
        if self._has_mail:
            self._has_mail = False
            await self.fetch_mail()
        elif not self._idle():
            await self._changed.wait()
            self._changed.clear()
        elif self.draining:
            raise Drained
        else:
            await self._suspend()

    async def _suspend(self) -> None:
        for topic in [topic for topic, queue in self._mail.items() if queue[0].body is None]:
            while self.take(topic):  # a timer that rang twice, or for a step that has moved on
                pass
        if self.before_suspending:
            self.before_suspending()
        if await self.journal.suspend(self._waiting_on()):
            raise Suspended
        self._has_mail = True

    def _idle(self) -> bool:
        # A parked branch whose future is done is about to run again.
        return (
            len(self._parked) == len(self._tasks)
            and not any(future.done() for future in self._parked)
            and not any(task.done() for task in self._tasks)
        )

    def _waiting_on(self) -> list[Wait] | None:
        waiting_on: list[Wait] = []
        for waits in self._parked.values():
            if waits is None:
                return None
            waiting_on += waits()
        return waiting_on

    async def fetch_mail(self) -> None:
        async with self._fetching:
            for mail in await self.journal.fetch_mail():
                self._mail.setdefault(mail.topic, deque()).append(mail)
                if (arrival := self._receivers.pop(mail.topic, None)) and not arrival.done():
                    arrival.set_result(None)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        self._moves += 1
        self._changed.set()


async def patiently(read: Callable[[], Awaitable[T]]) -> T:
    """Outlast an outage of the database, as the journal does."""
    while True:
        try:
            return await read()
        except Unavailable:
            await asyncio.sleep(0.5)


async def cancel_all(tasks: Sequence[asyncio.Task[Any]]) -> None:
    """Cancel them and wait until each has cleaned up."""
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.gather(*running, return_exceptions=True)
