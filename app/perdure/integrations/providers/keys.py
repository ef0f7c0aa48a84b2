"""Choosing a key from a pool, and cooling down one that was refused."""

import random

from perdure.config.models import KeyPoolConfig
from perdure.integrations.providers.counters import Counters
from perdure.runtime.models.model import MAX_RETRY_AFTER, ModelFault


class KeyPool:
    """The source of an alias's key. This base holds a single key, or none."""

    def __init__(self, key: str | None) -> None:
        self._key = key

    async def choose(self, keep: str | None) -> str | None:
        """Return a key's id. `keep` is the id that the attempt before this one used."""
        return None

    @property
    def secrets(self) -> list[str]:
        """What an error must not show, besides the key that was sent."""
        return []

    async def get_key(self, id: str | None) -> str | None:
        """Return the key to send. Raises ModelFault if it is a token that cannot be had."""
        return self._key

    def discard_if_expired(self, key: str | None, fault: ModelFault) -> bool:
        """Forget a token that the provider rejected, and tell whether a new one is worth a try."""
        return False

    async def note_refusal(self, id: str | None, fault: ModelFault) -> int:
        """Note a refusal.

        Return how many other keys the pool has, if one of them should be tried at once, or else 0.
        """
        return 0


class RotatingKeys(KeyPool):
    """A pool of keys, which takes turns among those that are not cooling down."""

    def __init__(self, name: str, config: KeyPoolConfig, counters: Counters) -> None:
        self._name = f"pool:{name}"
        self._config = config
        self._counters = counters

    async def choose(self, keep: str | None) -> str:
        cool_downs = await self._read_cool_downs()
        # If all are cooling down, the back-off has been waited out, so the freshest is worth a try.
        ready = [id for id, left in cool_downs.items() if left == min(cool_downs.values())]
        return keep if keep in ready else await self._pick(ready)

    async def get_key(self, id: str | None) -> str:
        assert id is not None
        return self._config.keys[id].get_secret_value()

    async def note_refusal(self, id: str | None, fault: ModelFault) -> int:
        if fault.status not in self._config.failover:
            return 0
        seconds = max(self._config.cooldown, min(fault.retry_after or 0, MAX_RETRY_AFTER))
        await self._counters.cool_down(f"{self._name}:rest:{id}", seconds)
        cool_downs = await self._read_cool_downs()
        return (
            0
            if all(left for other, left in cool_downs.items() if other != id)
            else len(cool_downs) - 1
        )

    async def _pick(self, ready: list[str]) -> str:
        match self._config.strategy:
            case "fixed":
                return ready[0]
            case "random":
                return random.choice(ready)
            case "round_robin":
                return ready[(await self._counters.count(f"{self._name}:turn") - 1) % len(ready)]
            case "least_used":
                return await self._counters.use_least_used(f"{self._name}:uses", ready)

    async def _read_cool_downs(self) -> dict[str, float]:
        ids = list(self._config.keys)
        left = await self._counters.read_cool_downs([f"{self._name}:rest:{id}" for id in ids])
        return dict(zip(ids, left, strict=True))
