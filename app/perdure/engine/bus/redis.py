"""Redis, which may be down at any moment without anything failing."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from perdure.core.errors import StartupError

T = TypeVar("T")
log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 1.0
COOL_DOWN_SECONDS = 2.0


class RedisLink:
    """A Redis client whose failures are logged and never raised."""

    def __init__(self, url: str) -> None:
        try:
            self._client = Redis.from_url(
                url,
                socket_connect_timeout=TIMEOUT_SECONDS,
                socket_timeout=TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 1),
                health_check_interval=10,
            )
        except ValueError:
            raise StartupError(
                "PERDURE_REDIS_URL is malformed: write redis://host:6379/0. It takes one endpoint, "
                "and no Sentinel."
            ) from None
        self._failed_at: float | None = None

    async def attempt(self, command: Callable[[Redis], Awaitable[T]]) -> T | None:
        """Run a command, or return None if Redis is down.

        It is then left alone for a moment, so that nobody waits on it.
        """
        if self._failed_at and time.monotonic() - self._failed_at < COOL_DOWN_SECONDS:
            return None
        try:
            result = await command(self._client)
        except (RedisError, OSError) as error:
            self._note_failure(error)
            return None
        self._failed_at = None
        return result

    async def listen(self, channel: str, callback: Callable[[bytes], None]) -> None:
        while True:
            try:
                async with self._client.pubsub(ignore_subscribe_messages=True) as subscription:
                    await subscription.subscribe(channel)
                    self._failed_at = None
                    while True:
                        if message := await subscription.get_message(timeout=10):
                            callback(message["data"])
            except (RedisError, OSError) as error:
                self._note_failure(error)
                await asyncio.sleep(COOL_DOWN_SECONDS)

    async def close(self) -> None:
        await self._client.aclose()

    def _note_failure(self, error: Exception) -> None:
        if self._failed_at is None:
            log.warning("Redis is unavailable, so wake-ups are slower and limits local: %s", error)
        self._failed_at = time.monotonic()
