"""The counts behind key pools and rate limits. `bus/counters.py` shares them between processes."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence

USES_SECONDS = 3600
"""How long uses are counted before the count starts again."""


class Counters:
    """This process's own."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._uses: dict[str, Counter[str]] = {}
        self._until: dict[str, float] = {}
        self._holders: defaultdict[str, set[str]] = defaultdict(set)

    async def count(self, name: str) -> int:
        """1, then 2, and so on."""
        self._counts[name] += 1
        return self._counts[name]

    async def use_least_used(self, name: str, choices: Sequence[str]) -> str:
        if not self._left(name):
            self._uses[name] = Counter()
            self._until[name] = time.monotonic() + USES_SECONDS
        chosen = min(choices, key=self._uses[name].__getitem__)
        self._uses[name][chosen] += 1
        return chosen

    async def cool_down(self, name: str, seconds: float, *, extend: bool = False) -> None:
        """Start a rest, or `extend` what is left of one. Negative seconds shorten it."""
        left = self._left(name)
        self._until[name] = time.monotonic() + (left + seconds if extend else max(left, seconds))

    async def read_cool_downs(self, names: Sequence[str]) -> list[float]:
        """The seconds that are left of each one's rest."""
        return [self._left(name) for name in names]

    async def try_start_cool_downs(self, rests: dict[str, float]) -> float:
        """Start them all and give 0, unless one is under way: then give how long that lasts."""
        if not (left := max(map(self._left, rests))):
            self._until |= {name: time.monotonic() + seconds for name, seconds in rests.items()}
        return left

    async def try_acquire(self, name: str, cost: float, credit: float) -> float:
        """Extend a rest by `cost` and give 0, or give by how much it would outlast `credit`."""
        if (excess := (left := self._left(name)) + cost - credit) > 1e-6:
            return excess
        self._until[name] = time.monotonic() + left + cost
        return 0

    async def hold(self, name: str, holder: str, most: int) -> bool:
        """Take one of `most` places, or keep it. Repeat this to show that the holder lives."""
        holders = self._holders[name]
        if len(holders) < most:
            holders.add(holder)
        return holder in holders

    async def release(self, name: str, holder: str) -> None:
        self._holders[name].discard(holder)

    def _left(self, name: str) -> float:
        return max(0.0, self._until.get(name, 0.0) - time.monotonic())
