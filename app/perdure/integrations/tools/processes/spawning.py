"""Starting a child under its supervisor, and running one to its end."""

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
    """Limits on all of a command's processes together, checked ten times a second."""

    processes: int
    memory: int
    disk: int


@dataclass(frozen=True)
class Launch:
    """A command, and how it is to be run."""

    command: Sequence[str]
    env: Mapping[str, str]
    """All that it gets."""
    cwd: Path | None = None
    folder: Path | None = None
    """The supervisor removes it, should the server die."""
    limits: ResourceLimits | None = None
    afterwards: Sequence[str] = ()
    """A command that clears up what is no child, such as a container."""

    def build_command(self) -> list[str]:
        """Return the command line that runs it under the supervisor."""
        settings = {
            "parent": os.getpid(),
            "env": list(self.env),
            "folder": self.folder and str(self.folder),
            "limits": self.limits and asdict(self.limits),
            "afterwards": self.afterwards,
        }
        return [*PYTHON, str(_HERE / "supervisor.py"), json.dumps(settings), *self.command]


@dataclass(frozen=True)
class Confinement:
    """The restrictions that `confine.py` applies to a command."""

    env: list[str]
    rlimits: dict[str, int]
    user: int | None = None
    landlock: dict[str, Json] | None = None
    filter: str = ""
    """A seccomp program, in hex."""
    hands_on_filter: bool = False

    def wrap(self, command: Sequence[str]) -> list[str]:
        """Return the command line that runs a command confined. Its program needs a full path."""
        return [*PYTHON, str(_HERE / "confine.py"), json.dumps(asdict(self)), *command]


@dataclass
class ProcessResult:
    """How a command ended, and what it wrote."""

    status: int = 0
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    stopped: str | None = None
    """The limit that ended it."""
    was_interrupted: bool = False
    """Somebody else stopped its supervisor, as a service manager does when it stops the server."""

    @property
    def stderr_tail(self) -> str:
        lines = self.stderr.decode(errors="replace").strip().splitlines()
        return " ".join(lines[-3:])[-500:].rstrip(".?") or f"It ended with status {self.status}"


def with_basics(env: Mapping[str, str]) -> dict[str, str]:
    """Add PATH and HOME, without which few programs would start."""
    return {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | dict(env)


@asynccontextmanager
async def spawn(launch: Launch) -> AsyncIterator[asyncio.subprocess.Process]:
    """Start a child. Leaving the block ends it and all that it started."""
    pipe = asyncio.subprocess.PIPE
    starting = asyncio.ensure_future(
        asyncio.create_subprocess_exec(
            *launch.build_command(),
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
        await run_uncancelled(_stop(starting))


async def run(
    launch: Launch,
    stdin: bytes,
    seconds: float,
    most_bytes: int,
    on_output: Callable[[bytes], None] | None = None,
) -> ProcessResult:
    """Run a command to its end, or until it passes the limit on time or on output."""
    finished = ProcessResult()

    async def collect(stream: asyncio.StreamReader | None, kept: bytearray) -> None:
        while stream and (chunk := await stream.read(1 << 16)):
            if on_output:
                on_output(chunk)
            room = most_bytes - len(finished.stdout) - len(finished.stderr)
            if room < len(chunk):
                stop("output")
            kept += chunk[:room]

    def stop(limit: str) -> None:
        finished.stopped = finished.stopped or limit
        with suppress(ProcessLookupError):
            child.terminate()

    async with AsyncExitStack() as stack:
        try:
            child = await stack.enter_async_context(spawn(launch))
        except OSError as error:
            return ProcessResult(
                FAILED, stderr=bytearray(f"Cannot run it: {error.strerror}.".encode())
            )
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


async def run_uncancelled(work: Coroutine[Any, Any, T]) -> T:
    """Finish some clearing up, however often its task is cancelled meanwhile."""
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
