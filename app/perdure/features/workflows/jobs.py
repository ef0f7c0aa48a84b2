"""Waking the executions that wait for code, until this worker has tried each of them."""

import asyncio
from contextlib import suppress

from perdure.core.errors import Unavailable
from perdure.features.workflows.service import WorkflowService

POLL_SECONDS = 10.0


class CodeWatcher:
    """Another worker may get the job of one that it wakes, so it goes on waking that one."""

    def __init__(self, workflows: WorkflowService) -> None:
        self._workflows = workflows
        self._unfit: set[str] = set()

    def note_unfit(self, execution_id: str) -> None:
        """Remember that this process's code cannot carry that execution on."""
        self._unfit.add(execution_id)

    async def run(self) -> None:
        while True:
            known = set(self._unfit)
            with suppress(Unavailable):
                waiting = await self._workflows.wake_waiting_for_code(self._unfit)
                self._unfit -= known - set(waiting)
            await asyncio.sleep(POLL_SECONDS)
