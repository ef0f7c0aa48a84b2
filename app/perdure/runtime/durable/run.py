"""One worker's run of an execution: its steps, its waits, and when it lets go.

When every branch is parked nothing is in flight, so the run suspends. Its tasks are dropped, and a
later run replays the journal up to the same waits. Journal entries:

    NAME            a step's result, or the end of a sleep
    NAME/failed     the error that the step raised
    NAME/timer      when the sleep ends
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from perdure.core import clock
from perdure.core.codec import Json
from perdure.core.errors import Failure, LimitExceeded, Refusal, dump_error, load_error
from perdure.core.records import Wait
from perdure.runtime.durable.branches import Branches, DescribeWaits
from perdure.runtime.durable.journal import (
    ClearTimer,
    Drained,
    InboundMessage,
    Journal,
    JournalStore,
    Misuse,
    SetTimer,
    Suspended,
    TakeMessage,
)

T = TypeVar("T")

SHORT_SLEEP = 1.0
SHORT_BACKOFF = 5.0
"""Pauses up to these many seconds stay on the worker, which is cheaper than letting go."""


class Run:
    """The durable operations of one execution, for as long as one worker holds it."""

    def __init__(self, store: JournalStore, *, holds_short_sleeps: bool = True) -> None:
        """Unless it `holds_short_sleeps`, every sleep waits for a timer's mail."""
        self.journal = Journal(store)
        self.stopping = False
        """True once all branches are being dropped, as opposed to one being cancelled."""
        self.draining = False
        self.before_suspending: Callable[[], None] | None = None
        self.on_time_limit: Callable[[LimitExceeded], None] | None = None
        """Hears of `max_seconds` in place of `stop`, for a program that has to clean up."""
        self.missing_code: list[Wait] = []
        """The waits for code that this worker does not have."""
        self._store = store
        self._holds_short_sleeps = holds_short_sleeps
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._branches = Branches(self._changed.set)
        self._step_names: set[str] = set()
        self._messages: dict[str, deque[InboundMessage]] = {}
        self._receivers: dict[str, asyncio.Future[None]] = {}
        self._fetching = asyncio.Lock()
        self._has_mail = False
        self._stop_reason: BaseException | None = None
        self._releases: list[Callable[[], None]] = []
        self.spawn = self._branches.spawn
        self.park = self._branches.park
        self.parallel = self._branches.parallel
        self.wait_for_any = self._branches.wait_for_any
        self.wait_for_replay = self._branches.wait_for_replay

    # Steps

    async def step(
        self, name: str, work: Callable[[], Awaitable[Json]], *, is_local: bool = False
    ) -> Json:
        """Do `work` once: return the result, or raise the error, that the journal has of it.

        A draining worker starts no step, unless it `is_local` and so calls nothing outside.
        """
        await self._begin(name)
        if (entry := self.journal.get(name)) is not None:
            return entry["value"]
        if (failure := self.journal.get(f"{name}/failed")) is not None:
            raise load_error(failure)
        if not is_local:
            await self.pause_if_draining()
        try:
            value = await work()
        except (Failure, Refusal) as error:
            # As a note, which a retry of the execution does not keep.
            self.journal.record(f"{name}/failed", dump_error(error), "note")
            raise
        except Exception as error:
            self.stop(error)  # a replay could not raise it again, so nobody may carry on past it
            await self.park(self._loop.create_future())
            raise
        self.journal.record(name, {"value": value})
        return value

    async def pause_if_draining(self) -> None:
        """Mark the start of a call to the outside. On a draining worker it never returns."""
        self._branches.end_replay()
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
        """Sleep durably. During a `backoff` the execution goes on showing as running."""
        await self._begin(name)
        if self.journal.get(name) is not None:
            return
        timer = self.journal.get(f"{name}/timer")
        if timer is None:
            longest_held = SHORT_BACKOFF if backoff and may_hold_worker else SHORT_SLEEP
            by_mail = seconds > longest_held or not self._holds_short_sleeps
            timer = self._set_timer(name, seconds, by_mail=by_mail)
        until = datetime.fromisoformat(timer["until"])
        if timer["by_mail"]:
            await self._wait_for_timer(name, None if backoff else partial(waits, until))
        else:
            self._branches.end_replay()
            await clock.sleep_until(until)
        self.journal.record(name, {}, "note")

    def at_end(self, release: Callable[[], None]) -> None:
        """Call `release` when this run is over, however that comes about."""
        if self.stopping:
            release()
        else:
            self._releases.append(release)

    async def _begin(self, name: str) -> None:
        self._branches.current()
        if name in self._step_names:
            raise Misuse(f"Two steps are named {name}. Number them, as in {name}/1.")
        self._step_names.add(name)
        await self.journal.load([name])

    def _set_timer(self, name: str, seconds: float, *, by_mail: bool) -> Json:
        until = clock.after(seconds)
        timer = {"until": until.isoformat(), "by_mail": by_mail}
        self.journal.record(f"{name}/timer", timer, "note")
        if by_mail:
            self.journal.apply(SetTimer(name, until))
        return timer

    async def _wait_for_timer(self, name: str, describe: DescribeWaits | None) -> None:
        try:
            await self.receive(name, describe)
        except asyncio.CancelledError:
            if not self.stopping:
                self.journal.apply(ClearTimer(name))
            raise

    # Mail

    async def receive(self, topic: str, describe: DescribeWaits | None) -> InboundMessage:
        """Wait for the next message on a topic. Record what it meant before the next `await`."""
        try:
            while (message := self.take(topic)) is None:
                await self.park(self.expect(topic), describe)
        finally:
            self._receivers.pop(topic, None)
        return message

    def peek(self, topic: str) -> InboundMessage | None:
        """Return the next message on a topic, if it has come, and leave it there."""
        queue = self._messages.get(topic)
        return queue[0] if queue else None

    def take(self, topic: str) -> InboundMessage | None:
        """Return the next message on a topic, if it has come. The next commit removes it."""
        queue = self._messages.get(topic)
        if not queue:
            return None
        message = queue.popleft()
        if not queue:
            del self._messages[topic]
        self.journal.apply(TakeMessage(message.number))
        return message

    def expect(self, *topics: str) -> asyncio.Future[None]:
        """Return a future that is done when a message on one of those topics comes."""
        arrival: asyncio.Future[None] = self._loop.create_future()
        self._receivers.update(dict.fromkeys(topics, arrival))
        return arrival

    async def seal(self, topic: str) -> bool:
        """Take no more mail on that topic. Return False if some may have come."""
        await self.journal.commit()
        async with self._fetching:
            if topic in self._messages:
                return False
            if await self._store.seal():
                return True
        await self.fetch_mail()
        return False

    async def fetch_mail(self) -> None:
        async with self._fetching:
            for message in await self._store.fetch_mail():
                self._messages.setdefault(message.topic, deque()).append(message)
                arrival = self._receivers.pop(message.topic, None)
                if arrival and not arrival.done():
                    arrival.set_result(None)

    # The worker's side

    async def drive(self, program: Coroutine[Any, Any, T], max_seconds: float | None = None) -> T:
        """Run `program` to its result, or raise its Failure or an Interruption."""
        main = self.spawn(program)
        timer = None
        if max_seconds is not None:
            left = max_seconds - self.journal.meter.seconds
            exceeded = LimitExceeded("max_seconds", max_seconds)
            timer = self._loop.call_later(left, lambda: (self.on_time_limit or self.stop)(exceeded))
        try:
            while not main.done():
                await self._supervise()
            return main.result()
        finally:
            self.stopping = True
            self.before_suspending = None
            if timer:
                timer.cancel()
            await self._branches.cancel_all()
            while self._releases:
                self._releases.pop()()
            if main.done():
                _ = main.error  # or asyncio would log one that came just as the run was stopped

    def notify_mail(self) -> None:
        self._has_mail = True
        self._changed.set()

    def drain(self) -> None:
        """Start no more steps, and raise Drained once those in flight are done."""
        self.draining = True
        self._changed.set()

    @property
    def is_drained(self) -> bool:
        """Whether its branches were dropped only so that another worker carries on."""
        return isinstance(self._stop_reason, Drained)

    def stop(self, reason: BaseException) -> None:
        """Drop every branch, and raise `reason` from `drive`."""
        self._stop_reason = self._stop_reason or reason
        self._changed.set()

    async def _supervise(self) -> None:
        if self._stop_reason:
            raise self._stop_reason
        if self._has_mail:
            self._has_mail = False
            await self.fetch_mail()
        elif not self._branches.are_idle:
            await self._changed.wait()
            self._changed.clear()
        elif self.draining:
            raise Drained
        else:
            await self._suspend()

    async def _suspend(self) -> None:
        stale_timers = [topic for topic, queue in self._messages.items() if queue[0].body is None]
        for topic in stale_timers:  # they fired twice, or for a step that has moved on
            while self.take(topic):
                pass
        if self.before_suspending:
            self.before_suspending()
        if await self._store.suspend(self._branches.describe_waits()):
            raise Suspended
        self._has_mail = True
