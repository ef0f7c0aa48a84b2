"""First-event, idle and total deadlines, on one timer that no token has to reset."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from perdure.config.models import Timeouts
from perdure.runtime.models.model import ModelFault

TRAILER_SECONDS = 5
"""How long a whole reply waits for what may follow it, such as its usage."""
_STALLS = {
    "first_event": "No event came within the first_event time-out of {:g} s.",
    "idle": "The stream stalled for the idle time-out of {:g} s.",
    "total": "The reply was not done within the total time-out of {:g} s.",
}


class Deadlines:
    """The time-outs of one reply."""

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._loop = asyncio.get_running_loop()
        self._started = self._loop.time()
        self._alive = self._started
        self._last: float | None = None
        self._is_whole = False
        self.first_event_seconds: float | None = None
        self.paused = False
        """While the reader is busy elsewhere, silence is not the model's."""

    def note_progress(self) -> None:
        is_first = self._last is None
        self._last = self._loop.time()
        self.paused = False
        if is_first:
            self.first_event_seconds = round(self._last - self._started, 4)
            self._check()

    def note_alive(self) -> None:
        """Restart the wait for the next event, the first one too."""
        self._alive = self._loop.time()

    def note_whole(self) -> None:
        """Note that the reply is whole. From now on silence ends the reading, and is no fault."""
        if not self._is_whole:
            self._is_whole = True
            self._check()

    @asynccontextmanager
    async def enforce(self) -> AsyncIterator[None]:
        self._timer: asyncio.TimerHandle | None = None
        try:
            async with asyncio.timeout(None) as self._scope:
                self._check()
                yield
        except TimeoutError:
            stage = self._find_next()[1]
            if stage == "idle" and self._is_whole:
                return
            message = _STALLS[stage].format(getattr(self._timeouts, stage))
            raise ModelFault(message, retryable=True) from None
        finally:
            if self._timer:
                self._timer.cancel()

    def _find_next(self) -> tuple[float, str]:
        timeouts = self._timeouts
        if self._last is None:
            quiet = self._alive + timeouts.first_event, "first_event"
        else:
            idle = min(timeouts.idle, TRAILER_SECONDS) if self._is_whole else timeouts.idle
            since = self._loop.time() if self.paused else max(self._last, self._alive)
            quiet = since + idle, "idle"
        return min(quiet, (self._started + timeouts.total, "total"))

    def _check(self) -> None:
        if self._timer:
            self._timer.cancel()
        due = self._find_next()[0]
        if due > self._loop.time():
            self._timer = self._loop.call_at(due, self._check)
        elif not self._scope.expired():
            self._scope.reschedule(due)
