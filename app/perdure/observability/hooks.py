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
    def __init__(self, hooks: Mapping[str, EventHook], dropped: Callable[[str], None]) -> None:
        self._dropped = dropped
        self._lanes = [_Lane(name, hook) for name, hook in hooks.items()]
        self._lanes_for = cache(lambda kind: [lane for lane in self._lanes if lane.wants(kind)])

    def observe(self, execution_id: str, events: list[LoggedEvent]) -> None:
        for event in events:
            for lane in self._lanes_for(event.type):
                if not lane.offer(event.data):
                    self._dropped(f"hook:{lane.name}")

    async def close(self) -> None:
        """Gives them a moment for what is queued."""
        await asyncio.gather(*(in_thread(lane.finish) for lane in self._lanes))


class _Lane:
    def __init__(self, name: str, hook: EventHook) -> None:
        self.name = name
        self._hook = hook
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self._put = self._taken = 0  # in bytes. Each has one writer, so neither needs a lock
        self._thread = threading.Thread(target=self._run, name=f"hook:{name}", daemon=True)
        self._thread.start()

    def wants(self, kind: str) -> bool:
        return any(fnmatchcase(kind, pattern) for pattern in self._hook.patterns)

    def offer(self, data: bytes) -> bool:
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
                    if inspect.iscoroutine(result := self._hook.function(event)):
                        runner.run(result, context=copy_context())
                except BaseException as error:  # not its message, which may quote the event
                    frame = traceback.extract_tb(error.__traceback__)[-1]
                    place = f"{frame.filename}, line {frame.lineno}"
                    log.warning(
                        "The hook %s raised %s (%s)", self.name, type(error).__name__, place
                    )
                self._taken += len(data)
