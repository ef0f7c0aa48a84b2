"""Bounding the memory that a process's readers hold for events that they have not been sent yet.

Small batches need no reservation. Large ones share one allowance, and wait for it in order. While
one waits, a reader that holds some and does not keep up is dropped. It can resume by id.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

SMALL_BYTES = 64 << 10
ALLOWANCE_BYTES = 16 << 20
GRACE_SECONDS = 2.0
MIN_BYTES_PER_SECOND = 256 << 10
_CHECK_SECONDS = 0.25


class ReaderBuffers:
    """The memory allowance that all of a process's readers share."""

    def __init__(self) -> None:
        self._held: dict[ReaderBuffer, int] = {}
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()

    async def reserve(self, reader: "ReaderBuffer", size: int) -> None:
        """Wait for room. A batch that is larger than the allowance waits until it is alone."""
        async with self._queue:
            while self._held and sum(self._held.values()) + size > ALLOWANCE_BYTES:
                for holder in self._held:
                    if holder.is_behind():
                        holder.drop()
                self._freed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_CHECK_SECONDS):
                        await self._freed.wait()
            self._held[reader] = size

    def release(self, reader: "ReaderBuffer") -> None:
        if self._held.pop(reader, None):
            self._freed.set()


class ReaderBuffer:
    """One stream's share of the allowance."""

    def __init__(self, buffers: ReaderBuffers) -> None:
        self.drop: Callable[[], None] = self.release
        self._buffers = buffers
        self._due = 0.0

    async def reserve(self, size: int) -> None:
        await self._buffers.reserve(self, size)
        self._due = time.monotonic() + GRACE_SECONDS

    def release(self) -> None:
        self._buffers.release(self)

    def note_sent(self, size: int) -> None:
        self._due += size / MIN_BYTES_PER_SECOND

    def is_behind(self) -> bool:
        return time.monotonic() > self._due
