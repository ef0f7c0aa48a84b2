"""Local files as the bodies of requests and responses, a part at a time."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import httpx

PART_BYTES = 512 << 10


@dataclass(frozen=True)
class FileBody:
    """A request's body, which a retry reads again from its start."""

    path: Path
    advance: Callable[[int], None] | None = None
    """It is told how many bytes have been sent so far."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self.path.open("rb") as file:
            while part := await asyncio.to_thread(file.read, PART_BYTES):
                yield part
                if self.advance:
                    self.advance(file.tell())


async def save_response(
    response: httpx.Response, target: Path, advance: Callable[[int], None]
) -> None:
    """Write a response to a file, which stays as it was unless all of it arrives."""
    target.parent.mkdir(parents=True, exist_ok=True)
    unfinished = target.with_name(f".perdure-{uuid4().hex}")
    try:
        with unfinished.open("wb") as file:
            async for part in response.aiter_bytes(PART_BYTES):
                await asyncio.to_thread(file.write, part)
                advance(file.tell())
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)
