"""Running work that is nearly always brief, but may take minutes, without blocking the loop."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")

MAX_BLOCKING_SECONDS = 0.02


class Offloader:
    """A runner of functions that are usually brief.

    Work runs in a thread, and the loop blocks for it only until its allowance is used up.

    So brief work costs no turn of the loop, and does not compete with it for the interpreter.
    """

    def __init__(self) -> None:
        self._allowance = MAX_BLOCKING_SECONDS

    async def run(self, function: Callable[[], T]) -> T:
        """Run the function in a thread, and return its result."""
        done: Future[T] = Future()
        done.set_running_or_notify_cancel()

        def run() -> None:
            try:
                done.set_result(function())
            except Exception as error:
                done.set_exception(error)

        began = time.monotonic()
        threading.Thread(target=run, daemon=True).start()
        wait([done], timeout=self._allowance)
        self._allowance -= time.monotonic() - began
        if done.done() and self._allowance > 0:
            return done.result()
        self._allowance = MAX_BLOCKING_SECONDS
        return await asyncio.wrap_future(done)
