"""Pauses between tries, and retrying while the database is unavailable."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from perdure.core.errors import Unavailable

T = TypeVar("T")


@dataclass(frozen=True)
class Backoff:
    """A pause, in seconds, that grows with each failure."""

    first: float
    longest: float = math.inf
    factor: float = 2.0
    jitter: tuple[float, float] = (1.0, 1.0)
    """The range of a random multiplier, so that callers which failed together return apart."""

    def pause_after(self, failures: int) -> float:
        """Return the pause that follows that many failures in a row, counting from 1."""
        growth = self.factor ** min(failures - 1, 64)
        return min(self.first * growth, self.longest) * random.uniform(*self.jitter)


_OUTAGE = Backoff(first=0.05, longest=1.0)


async def retry_on_outage(work: Callable[[], Awaitable[T]]) -> T:
    """Call `work` until the database is available for it.

    It must be safe to repeat after a commit whose fate is unknown.
    """
    for failures in count(1):
        try:
            return await work()
        except Unavailable:
            await asyncio.sleep(_OUTAGE.pause_after(failures))
    raise AssertionError("unreachable")
