"""An event loop with no I/O, on which the same inputs always give the same order of execution."""

import asyncio
import logging
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from concurrent.futures import Executor
from contextlib import suppress
from contextvars import Context
from itertools import count
from typing import Any, NoReturn

log = logging.getLogger(__name__)

CLOSING_ROUNDS = 10
"""How often code that swallows a cancellation is cancelled again, before it is abandoned."""


class _OrderedTask(asyncio.Task[Any]):
    """A task that hashes by its age, so that asyncio's sets of tasks have a repeatable order."""

    def __init__(self, number: int, coroutine: Coroutine[Any, Any, Any], **options: Any) -> None:
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._number


class _Timer(asyncio.TimerHandle):
    __slots__ = ("future",)
    future: asyncio.Future[Any]


class InlineExecutor(Executor):
    """An executor whose functions a workflow's loop calls itself, with no thread."""


class WorkflowLoop(asyncio.AbstractEventLoop):
    """It runs only within `run_ready`, and its clock moves only when `now` is set."""

    def __init__(self, start_timer: Callable[[float], asyncio.Future[Any]]) -> None:
        """`start_timer` returns a future that is done at the given time."""
        self.now = 0.0
        self._start_timer = start_timer
        self._ready: deque[asyncio.Handle] = deque()
        self._numbers = count(1)
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._dropped_generators: list[AsyncGenerator[Any, Any]] = []
        self._is_closing = False

    def run_ready(self) -> None:
        """Run callbacks until none is ready. No task of another loop may be running."""
        outer_loop = asyncio._get_running_loop()
        outer_hooks = sys.get_asyncgen_hooks()
        # The garbage collector must not decide when a generator's `finally` runs.
        sys.set_asyncgen_hooks(firstiter=None, finalizer=self._dropped_generators.append)
        asyncio._set_running_loop(self)
        try:
            while self._ready:
                handle = self._ready.popleft()
                if not handle.cancelled():
                    with suppress(SystemExit):  # its task has failed, and the worker goes on
                        handle._run()
        finally:
            asyncio._set_running_loop(outer_loop)
            sys.set_asyncgen_hooks(*outer_hooks)

    def close(self) -> None:
        """Unwind every task, so that none is left for the garbage collector to complain of."""
        self._is_closing = True
        for _ in range(CLOSING_ROUNDS):
            while self._dropped_generators:
                self.create_task(self._dropped_generators.pop().aclose())
            self.run_ready()
            if not self._tasks:
                return
            for task in list(self._tasks):
                task.cancel()

    # What asyncio calls

    def time(self) -> float:
        return self.now

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_later(  # type: ignore[override]
        self,
        delay: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        timer = _Timer(when, callback, args, self, context)
        timer.future = self._start_timer(when)
        timer.future.add_done_callback(lambda _: self._ready.append(timer))
        return timer

    def _timer_handle_cancelled(self, timer: _Timer) -> None:
        timer.future.cancel()

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        options.pop("eager_start", None)
        task = _OrderedTask(next(self._numbers), coro, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def run_in_executor(  # type: ignore[override]
        self, executor: Executor | None, function: Callable[..., object], *args: Any
    ) -> asyncio.Future[Any]:
        if not isinstance(executor, InlineExecutor):
            self._refuse()
        future = self.create_future()
        future.set_result(function(*args))
        return future

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return asyncio._get_running_loop() is self

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not self._is_closing:
            log.warning("In a workflow: %s", context["message"], exc_info=context.get("exception"))

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError(
            "A workflow's own code cannot use the network, threads or processes, because a replay "
            "would repeat it. Move that into a function, and call it with ctx.step."
        )

    call_soon_threadsafe = getaddrinfo = _refuse
    create_connection = create_unix_connection = sock_connect = add_reader = add_writer = _refuse
    subprocess_exec = subprocess_shell = _refuse
