"""The counts behind key pools and rate limits.

`engine/bus/counters.py` shares them between processes.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence

USES_SECONDS = 3600
"""How long uses are counted before the count starts again."""


class Counters:
    """This process's own counts, cool-downs and slots."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._uses: dict[str, Counter[str]] = {}
        self._until: dict[str, float] = {}
        self._holders: defaultdict[str, set[str]] = defaultdict(set)

    async def count(self, name: str) -> int:
        """Add one to a count, which starts at 1, and return it."""
        self._counts[name] += 1
        return self._counts[name]

    async def use_least_used(self, name: str, choices: Sequence[str]) -> str:
        if not self._get_seconds_left(name):
            self._uses[name] = Counter()
            self._until[name] = time.monotonic() + USES_SECONDS
        chosen = min(choices, key=self._uses[name].__getitem__)
        self._uses[name][chosen] += 1
        return chosen

    async def cool_down(self, name: str, seconds: float, *, extend: bool = False) -> None:
        """Start a cool-down, or `extend` what is left of one. Negative seconds shorten it."""
        left = self._get_seconds_left(name)
        self._until[name] = time.monotonic() + (left + seconds if extend else max(left, seconds))

    async def read_cool_downs(self, names: Sequence[str]) -> list[float]:
        """Return the seconds that are left of each cool-down."""
        return [self._get_seconds_left(name) for name in names]

    async def try_start_cool_downs(self, cool_downs: dict[str, float]) -> float:
        """Start them all and return 0, or if one is under way, return how long that lasts."""
        left = max(map(self._get_seconds_left, cool_downs))
        if not left:
            self._until |= {
                name: time.monotonic() + seconds for name, seconds in cool_downs.items()
            }
        return left

    async def try_acquire(self, name: str, cost: float, credit: float) -> float:
        """Extend a cool-down by `cost` and return 0, or return how far it would pass `credit`."""
        left = self._get_seconds_left(name)
        excess = left + cost - credit
        if excess > 1e-6:
            return excess
        self._until[name] = time.monotonic() + left + cost
        return 0

    async def hold(self, name: str, holder: str, most: int) -> bool:
        """Take one of `most` slots, or keep it. Repeat this to show that the holder lives."""
        holders = self._holders[name]
        if len(holders) < most:
            holders.add(holder)
        return holder in holders

    async def release(self, name: str, holder: str) -> None:
        self._holders[name].discard(holder)

    def _get_seconds_left(self, name: str) -> float:
        return max(0.0, self._until.get(name, 0.0) - time.monotonic())
