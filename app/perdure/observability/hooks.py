"""Plugins' hooks on events. Each has a thread and a queue, so it can hold up only itself."""

import asyncio
import inspect
import logging
import threading
import traceback
from collections.abc import Callable, Mapping
from contextvars import copy_context
from fnmatch import fnmatchcase
from functools import cache
from queue import SimpleQueue

from perdure.core import codec
from perdure.core.events import LoggedEvent
from perdure.core.threads import in_thread
from perdure.observability.logs import current_execution
from perdure.plugins import EventHook

log = logging.getLogger(__name__)

MAX_QUEUED_BYTES = 16 << 20
CLOSE_SECONDS = 2


class Hooks:
    """An observer that hands events to plugins' hooks."""

    def __init__(self, hooks: Mapping[str, EventHook], on_drop: Callable[[str], None]) -> None:
        self._on_drop = on_drop
        self._threads = [_HookThread(name, hook) for name, hook in hooks.items()]
        self._find_threads = cache(
            lambda kind: [thread for thread in self._threads if thread.wants(kind)]
        )

    def observe(self, execution_id: str, events: list[LoggedEvent]) -> None:
        for event in events:
            for thread in self._find_threads(event.type):
                if not thread.try_enqueue(event.data):
                    self._on_drop(f"hook:{thread.name}")

    async def close(self) -> None:
        """Give the hooks a moment for what is queued."""
        await asyncio.gather(*(in_thread(thread.finish) for thread in self._threads))


class _HookThread:
    def __init__(self, name: str, hook: EventHook) -> None:
        self.name = name
        self._hook = hook
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        # In bytes. Each has one writer, so neither needs a lock.
        self._put = 0
        self._taken = 0
        self._thread = threading.Thread(target=self._run, name=f"hook:{name}", daemon=True)
        self._thread.start()

    def wants(self, kind: str) -> bool:
        return any(fnmatchcase(kind, pattern) for pattern in self._hook.patterns)

    def try_enqueue(self, data: bytes) -> bool:
        if self._put - self._taken >= MAX_QUEUED_BYTES:
            return False
        self._put += len(data)
        self._queue.put(data)
        return True

    def finish(self) -> None:
        self._queue.put(b"")
        self._thread.join(CLOSE_SECONDS)

    def _run(self) -> None:
        with asyncio.Runner() as runner:
            while data := self._queue.get():
                event = codec.loads(data)
                current_execution.set(event["execution_id"])
                try:
                    result = self._hook.function(event)
                    if inspect.iscoroutine(result):
                        runner.run(result, context=copy_context())
                except BaseException as error:  # not its message, which may quote the event
                    frame = traceback.extract_tb(error.__traceback__)[-1]
                    location = f"{frame.filename}, line {frame.lineno}"
                    log.warning(
                        "The hook %s raised %s (%s)", self.name, type(error).__name__, location
                    )
                self._taken += len(data)
