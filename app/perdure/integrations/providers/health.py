"""Whether an alias's server has ever answered, and how fast waiting runs may return to it."""

import hashlib
import time

from perdure.config.models import ModelConfig
from perdure.integrations.providers.counters import Counters

REMEMBERED_SECONDS = 30 * 86_400
PROBE_SECONDS = 0.5
BURST = 10
"""While a server is down, so many retries go at once, and then one every PROBE_SECONDS."""
RETRIES_PER_REPLY = 3
MAX_EARNED = 60
"""Each reply lets more retries through, so the load grows as fast as the server shows it can."""


class Health:
    """What is known of one alias's server, shared through the counters."""

    def __init__(self, alias: str, config: ModelConfig, counters: Counters) -> None:
        address = hashlib.sha256(f"{config.provider} {config.base_url}".encode()).hexdigest()[:16]
        self._answered = f"model:{alias}:answered:{address}"
        self._probes = f"model:{alias}:probes"
        self._counters = counters
        self._noted_until = 0.0
        self._earned = 0

    async def note_reply(self) -> None:
        self._earned = min(self._earned + RETRIES_PER_REPLY, MAX_EARNED)
        now = time.monotonic()
        if now > self._noted_until:
            self._noted_until = now + 3600
            await self._counters.cool_down(self._answered, REMEMBERED_SECONDS)

    def note_outage(self) -> None:
        self._earned //= 2

    async def has_answered(self) -> bool:
        return self._noted_until > 0 or any(await self._counters.read_cool_downs([self._answered]))

    async def admit_retry(self) -> bool:
        """Tell whether a run that waits out an outage may try now."""
        if self._earned:
            self._earned -= 1
            return True
        return not await self._counters.try_acquire(
            self._probes, PROBE_SECONDS, BURST * PROBE_SECONDS
        )
