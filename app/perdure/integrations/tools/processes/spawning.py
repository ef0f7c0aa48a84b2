"""Starting a child under its keeper, and running one to its end."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from perdure.core.codec import Json
from perdure.integrations.tools.processes.confine import FAILED

T = TypeVar("T")

PYTHON = [sys.executable, "-I", "-S"]
LINE_BYTES = 64 << 20
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class ResourceLimits:
    """For all of a command's processes together. The keeper checks them ten times a second."""

    processes: int
    memory: int
    disk: int


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    env: Mapping[str, str]
    """All that it gets."""
    cwd: Path | None = None
    folder: Path | None = None
    """The keeper removes it, should the server die."""
    limits: ResourceLimits | None = None
    afterwards: Sequence[str] = ()
    """A command that clears up what is no child, such as a container."""

    def kept(self) -> list[str]:
        order = {
            "parent": os.getpid(),
            "env": list(self.env),
            "folder": self.folder and str(self.folder),
            "limits": self.limits and asdict(self.limits),
            "afterwards": self.afterwards,
        }
        return [*PYTHON, str(_HERE / "keeper.py"), json.dumps(order), *self.command]


@dataclass(frozen=True)
class Confinement:
    env: list[str]
    rlimits: dict[str, int]
    user: int | None = None
    landlock: dict[str, Json] | None = None
    filter: str = ""
    """A seccomp program, in hex."""
    hands_on_filter: bool = False

    def around(self, command: Sequence[str]) -> list[str]:
        """The command's program must be given by its full path."""
        return [*PYTHON, str(_HERE / "confine.py"), json.dumps(asdict(self)), *command]


@dataclass
class Finished:
    status: int = 0
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    stopped: str | None = None
    """The limit that ended it."""
    was_interrupted: bool = False
    """Somebody else stopped its keeper, as a service manager does when it stops the server."""

    @property
    def last_words(self) -> str:
        lines = self.stderr.decode(errors="replace").strip().splitlines()
        return " ".join(lines[-3:])[-500:].rstrip(".?") or f"It ended with status {self.status}"


def with_basics(env: Mapping[str, str]) -> dict[str, str]:
    """Without PATH and HOME, few programs would start."""
    return {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | dict(env)


@asynccontextmanager
async def spawned(launch: Launch) -> AsyncIterator[asyncio.subprocess.Process]:
    """Leaving the block ends the child and all that it started."""
    pipe = asyncio.subprocess.PIPE
    starting = asyncio.ensure_future(
        asyncio.create_subprocess_exec(
            *launch.kept(),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=dict(launch.env),
            cwd=launch.cwd,
            limit=LINE_BYTES,
            start_new_session=True,
        )
    )
    try:
        yield await asyncio.shield(starting)
    finally:
        await uninterrupted(_stop(starting))


async def run(
    launch: Launch,
    stdin: bytes,
    seconds: float,
    most_bytes: int,
    on_output: Callable[[bytes], None] | None = None,
) -> Finished:
    finished = Finished()

    async def collect(stream: asyncio.StreamReader | None, kept: bytearray) -> None:
        while stream and (chunk := await stream.read(1 << 16)):
            if on_output:
                on_output(chunk)
            if (room := most_bytes - len(finished.stdout) - len(finished.stderr)) < len(chunk):
                stop("output")
            kept += chunk[:room]

    def stop(limit: str) -> None:
        finished.stopped = finished.stopped or limit
        with suppress(ProcessLookupError):
            child.terminate()

    async with AsyncExitStack() as stack:
        try:
            child = await stack.enter_async_context(spawned(launch))
        except OSError as error:
            return Finished(FAILED, stderr=bytearray(f"Cannot run it: {error.strerror}.".encode()))
        assert child.stdin
        with suppress(OSError, RuntimeError):  # it may have ended already
            child.stdin.write(stdin)
            child.stdin.close()
        timer = asyncio.get_running_loop().call_later(seconds, stop, "time")
        try:
            await asyncio.gather(
                collect(child.stdout, finished.stdout), collect(child.stderr, finished.stderr)
            )
            finished.status = await child.wait()
        finally:
            timer.cancel()
    if finished.status < 0:
        finished.status = 128 + signal.SIGKILL
        finished.was_interrupted = not finished.stopped
    if launch.folder and (note := launch.folder / "stopped").exists():
        finished.stopped = note.read_text()
    return finished


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """Clearing up must finish, however often its task is cancelled meanwhile."""
    task = asyncio.ensure_future(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled
    return task.result()


async def _stop(starting: "asyncio.Future[asyncio.subprocess.Process]") -> None:
    await asyncio.wait([starting])
    if not starting.exception():
        child = starting.result()
        with suppress(ProcessLookupError):
            child.terminate()
        if child.stdin:
            child.stdin.close()
        await child.wait()
