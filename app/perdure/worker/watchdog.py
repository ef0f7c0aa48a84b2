"""Noticing, from another thread, that the event loop is blocked, and logging what blocks it."""

import asyncio
import logging
import sys
import threading
import time
import traceback

log = logging.getLogger(__name__)

WARN_SECONDS = 2.0
FRAMES = 12


class Watchdog:
    """A measure of how long the event loop is blocked. Create it in that loop's thread."""

    def __init__(self, max_blocked_seconds: float) -> None:
        self._max_blocked_seconds = max_blocked_seconds
        self._loop = asyncio.get_running_loop()
        self._thread_id = threading.get_ident()
        self._asked_at: float | None = None
        """When the loop was given a callback that it has not run yet."""
        self._logged_level = logging.NOTSET

    def check(self) -> bool:
        """Tell whether the loop still counts as alive. Call it often, from one other thread."""
        asked_at = self._asked_at
        if asked_at is None:
            self._asked_at = time.monotonic()
            self._logged_level = logging.NOTSET
            self._loop.call_soon_threadsafe(self._answer)
            return True
        blocked = time.monotonic() - asked_at
        if blocked > self._max_blocked_seconds:
            self._log_once(logging.ERROR, blocked, "gives up its executions")
            return False
        if blocked > WARN_SECONDS:
            self._log_once(logging.WARNING, blocked, "keeps its executions, but none can go on")
        return True

    def _answer(self) -> None:
        self._asked_at = None

    def _log_once(self, level: int, blocked: float, consequence: str) -> None:
        if level > self._logged_level:
            self._logged_level = level
            frame = sys._current_frames().get(self._thread_id)
            stack = "".join(traceback.format_stack(frame, FRAMES)).rstrip()
            message = "The event loop has been blocked for %.0f s. The worker %s. It is at:\n%s"
            log.log(level, message, blocked, consequence, stack)
