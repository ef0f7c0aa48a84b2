"""One-off work in a child process, so that what it imports and allocates does not stay."""

import asyncio
import os
import pickle
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVarTuple

from perdure.core.errors import StartupError

Arguments = TypeVarTuple("Arguments")


async def run_in_subprocess(
    work: Callable[[*Arguments], Coroutine[Any, Any, object]], *arguments: *Arguments
) -> str:
    """Run `work` and return what it printed. What it raises becomes a StartupError."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,  # so that Ctrl-C reaches the server alone
    )
    assert child.stdin
    assert child.stdout
    try:
        child.stdin.write(pickle.dumps((work, arguments)))  # a command line would show passwords
        output = (await child.stdout.read()).decode(errors="replace").strip()
        await child.wait()
    finally:
        child.stdin.close()
        with suppress(ProcessLookupError):
            child.kill()
        status = await child.wait()
    if status:
        raise StartupError(output or f"A child process ended with status {status}")
    return output


def _end_with_parent() -> None:
    """Exit when the parent dies. It holds the pipe open for as long as it lives."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _main() -> None:
    work, arguments = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        asyncio.run(work(*arguments))
    except Exception as error:
        sys.stdout.buffer.write((str(error) or repr(error)).encode(errors="replace"))
        sys.exit(1)


if __name__ == "__main__":
    _main()
