"""The concurrent branches of one run, and whether any of them has work in flight.

A branch is either busy or parked. It is parked while it waits for mail or for other branches. Only
tasks that were started here are counted, so any other task is refused a step or a wait.
"""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from perdure.core.records import Wait
from perdure.runtime.durable.journal import Misuse

T = TypeVar("T")
DescribeWaits = Callable[[], Sequence[Wait]]
"""Says what a parked branch waits for, as the execution's `waiting_on` shows it."""


@dataclass(frozen=True)
class _Parking:
    until: asyncio.Future[Any]
    describe: DescribeWaits | None


class Branch(Generic[T]):
    """A task of a run. It cannot be awaited, since whoever waits for it has to park."""

    def __init__(self, task: asyncio.Task[T], parent: "Branch[Any] | None") -> None:
        self._task = task
        self._ancestors: tuple[asyncio.Task[Any], ...] = (
            (*parent._ancestors, parent._task) if parent else ()
        )
        self._parking: _Parking | None = None
        self._is_replaying = True
        self.cancel = task.cancel
        self.done = task.done
        self.result = task.result

    @property
    def error(self) -> BaseException | None:
        """What it raised, once it has ended. Being cancelled is no error."""
        return None if self._task.cancelled() else self._task.exception()

    def on_end(self, callback: Callable[[Self], None]) -> None:
        self._task.add_done_callback(lambda _: callback(self))

    @property
    def _is_blocked(self) -> bool:
        # One whose future is done is about to run again.
        return self._parking is not None and not self._parking.until.done()


class Branches:
    """All the branches of one run."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._by_task: dict[asyncio.Task[Any] | None, Branch[Any]] = {}
        self._parked: dict[Branch[Any], None] = {}
        self._progress = asyncio.Event()

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> Branch[T]:
        """Start a branch."""
        task = self._loop.create_task(coroutine)
        branch = Branch(task, parent=self._by_task.get(asyncio.current_task()))
        self._by_task[task] = branch
        task.add_done_callback(self._forget)
        return branch

    def current(self) -> Branch[Any]:
        """Return the branch that is running. Raises Misuse in any other task."""
        branch = self._by_task.get(asyncio.current_task())
        if branch is None:
            raise Misuse(
                "A step or a wait ran in a task that its run does not know. Use run.parallel or "
                "run.spawn in place of asyncio.gather, TaskGroup and create_task."
            )
        return branch

    async def park(self, until: asyncio.Future[T], describe: DescribeWaits | None = tuple) -> T:
        """Await the future without counting as in flight. With no `describe`, it is a back-off."""
        branch = self.current()
        branch._parking = _Parking(until, describe)
        self._parked[branch] = None
        self._note_change()
        try:
            return await until
        finally:
            branch._parking = None
            del self._parked[branch]

    async def parallel(self, coroutines: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
        """Run each as a branch, and return the results in order. A failure cancels the others."""
        if len(coroutines) == 1:
            return [await coroutines[0]]
        branches = [self.spawn(coroutine) for coroutine in coroutines]
        try:
            return await self.park(asyncio.gather(*(branch._task for branch in branches)))
        finally:
            await cancel_and_wait(branches)

    async def wait_for_any(self, branches: Collection[Branch[Any]]) -> None:
        """Park until one of the branches has ended."""
        # No task may stand in between, or the run would seem idle for a moment.
        first: asyncio.Future[None] = self._loop.create_future()

        def notice(_: object) -> None:
            if not first.done():
                first.set_result(None)

        if any(branch.done() for branch in branches):
            return
        for branch in branches:
            branch._task.add_done_callback(notice)
        try:
            await self.park(first)
        finally:
            for branch in branches:
                branch._task.remove_done_callback(notice)

    def end_replay(self) -> None:
        """Note that the current branch has come to work that the journal does not have."""
        branch = self.current()
        if branch._is_replaying:
            branch._is_replaying = False
            self._progress.set()

    async def wait_for_replay(self) -> None:
        """Wait until each branch under this one is parked, has ended, or has come to new work."""
        own = self.current()._task
        while any(
            branch._is_replaying and not branch._is_blocked and own in branch._ancestors
            for branch in self._by_task.values()
        ):
            self._progress.clear()
            await self._progress.wait()

    @property
    def are_idle(self) -> bool:
        """Whether all are parked, so that nothing is in flight."""
        if len(self._parked) < len(self._by_task):
            return False
        return all(branch._is_blocked for branch in self._parked)

    def describe_waits(self) -> list[Wait] | None:
        """Return what the parked branches wait for, or None if one only backs off."""
        waits: list[Wait] = []
        for branch in self._parked:
            assert branch._parking
            if branch._parking.describe is None:
                return None
            waits += branch._parking.describe()
        return waits

    async def cancel_all(self) -> None:
        await cancel_and_wait(list(self._by_task.values()))

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self._by_task[task]
        self._note_change()

    def _note_change(self) -> None:
        self._progress.set()
        self._on_change()


async def wait_for_cleanup(branches: Collection[Branch[Any]]) -> None:
    """Wait until branches that were cancelled have ended. That counts as work in flight."""
    if branches:
        await asyncio.wait([branch._task for branch in branches])


async def cancel_and_wait(branches: Collection[Branch[Any]]) -> None:
    """Cancel the branches, and wait until each has cleaned up."""
    running = [branch._task for branch in branches if branch.cancel()]
    if running:
        await asyncio.gather(*running, return_exceptions=True)
