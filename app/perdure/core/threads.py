"""Blocking work, in a thread that cannot hold up the process's exit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[[], T]) -> T:
    """Run a function in a daemon thread, and return its result."""
    return await asyncio.wrap_future(start_thread(function))


def start_thread(function: Callable[[], T]) -> Future[T]:
    """Start a function in a daemon thread, and return the future of its result."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(function())
        except BaseException as error:
            can_cross = isinstance(error, Exception) and not isinstance(error, StopIteration)
            done.set_exception(error if can_cross else RuntimeError(repr(error)))

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return done
