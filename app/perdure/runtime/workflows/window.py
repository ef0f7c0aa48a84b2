"""The sliding window of `ctx.map`.

An item holds a slot while it has work in flight. Once all that it does is wait, the slot goes to
another item, and the waiting one queues for a slot again before its next step.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

current_items: ContextVar[tuple["MapItem", ...]] = ContextVar("current_items", default=())
"""The items that the running code is part of, outermost first."""


class MapItem:
    def __init__(self, window: "Window", index: int) -> None:
        self.index = index
        self.working = 0
        """How many of its steps are in flight, and not waiting for a person."""
        self._window = window
        self._turn: asyncio.Future[None] | None = None
        self._has_ended = False

    async def hold_slot(self) -> None:
        """Wait for a slot, unless it has one."""
        window = self._window
        if self in window.holders or self._has_ended:
            return
        if self._turn is None:
            self._turn = asyncio.get_running_loop().create_future()
            window.returning.append(self)
        await asyncio.shield(self._turn)

    def grant_slot(self) -> None:
        if self._turn:
            self._turn.set_result(None)
            self._turn = None
        if not self._has_ended:
            self._window.holders[self] = None

    def end(self) -> None:
        self._has_ended = True
        self._window.holders.pop(self, None)


class Window:
    """One call of `ctx.map`. Its slots are handed out by `rebalance`."""

    def __init__(
        self, function: Callable[[T], Awaitable[R]], items: Iterable[T], concurrency: int
    ) -> None:
        self.depth = len(current_items.get())
        self.holders: dict[MapItem, None] = {}
        self.returning: deque[MapItem] = deque()
        """Items whose wait is over. They come before new ones."""
        self._function = function
        self._items = list(items)
        self._concurrency = concurrency
        self._tasks: list[asyncio.Task[Any]] = []
        self._unfinished = len(self._items)
        self._loop = asyncio.get_running_loop()
        self._done: asyncio.Future[None] = self._loop.create_future()
        self._variables = copy_context()

    async def run(self) -> list[Any]:
        """Return the items' results in order. The first error cancels the others, and is raised."""
        try:
            if self._items:
                await self._done
        finally:
            self._done.cancel()
            running = [task for task in self._tasks if task.cancel()]
            if running:
                await asyncio.gather(*running, return_exceptions=True)
        return [task.result() for task in self._tasks]

    def rebalance(self) -> bool:
        """Move slots from items that wait to items that can run. Tell whether any can now.

        It is called when no code is ready to run, so an item with no work in flight is waiting.
        """
        self.holders = {item: None for item in self.holders if item.working}
        has_granted = False
        while len(self.holders) < self._concurrency:
            if self.returning:
                self.returning.popleft().grant_slot()
            elif len(self._tasks) < len(self._items) and not self._done.done():
                self._start_next()
            else:
                break
            has_granted = True
        return has_granted

    def _start_next(self) -> None:
        item = MapItem(self, len(self._tasks))
        item.grant_slot()
        task = self._loop.create_task(self._run_item(item), context=self._variables.copy())
        task.add_done_callback(self._on_item_end)
        self._tasks.append(task)

    async def _run_item(self, item: MapItem) -> Any:
        current_items.set((*current_items.get(), item))
        try:
            return await self._function(self._items[item.index])
        finally:
            item.end()

    def _on_item_end(self, task: asyncio.Task[Any]) -> None:
        self._unfinished -= 1
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if self._done.done():
            return
        if error:
            self._done.set_exception(error)
        elif not self._unfinished:
            self._done.set_result(None)
