"""Wall-clock time, always in UTC. Tests replace it with a `FakeClock`."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta


class FakeClock:
    """A clock that moves only when it is told to, or when something sleeps on it."""

    def __init__(self, start: datetime | None = None) -> None:
        self.now = start or datetime.now(UTC)

    def advance(self, seconds: float) -> None:
        self.advance_to(self.now + timedelta(seconds=seconds))

    def advance_to(self, moment: datetime) -> None:
        self.now = max(self.now, moment)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Make this the clock of the current task, and of the tasks that it starts."""
        token = _fake.set(self)
        try:
            yield
        finally:
            _fake.reset(token)


_fake: ContextVar[FakeClock | None] = ContextVar("fake_clock", default=None)


def now() -> datetime:
    fake = _fake.get()
    return fake.now if fake else datetime.now(UTC)


def after(seconds: float) -> datetime:
    """Return the time that is so many seconds from now."""
    return now() + timedelta(seconds=seconds)


def seconds_until(moment: datetime) -> float:
    return (moment - now()).total_seconds()


async def sleep_until(moment: datetime) -> None:
    fake = _fake.get()
    if fake is None:
        await asyncio.sleep(seconds_until(moment))
        return
    await asyncio.sleep(0)
    fake.advance_to(moment)


def from_timestamp(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
