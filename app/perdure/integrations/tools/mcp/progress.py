"""A tool's reports of its progress, as events."""

import math
import time
from collections.abc import Callable

from perdure.core.events import ResourceProgress
from perdure.runtime.actions.context import ActionContext

BURST = 20
INTERVAL_SECONDS = 1.0
"""After a call's first BURST reports, one is kept in so many seconds, since each is stored."""
MAX_MESSAGE = 500


class ProgressReporter:
    """The SDK's progress callback for one call."""

    def __init__(
        self, resource: str, action_context: ActionContext, redact_secrets: Callable[[str], str]
    ) -> None:
        self._resource = resource
        self._action_context = action_context
        self._redact_secrets = redact_secrets
        self._count = 0
        self._reported_at = 0.0

    async def __call__(self, progress: float, total: float | None, message: str | None) -> None:
        now = time.monotonic()
        is_too_soon = self._count >= BURST and now - self._reported_at < INTERVAL_SECONDS
        if is_too_soon or not math.isfinite(progress + (total or 0)):
            return
        self._count += 1
        self._reported_at = now
        action_context = self._action_context
        record = action_context.record
        if not message or record.redact or record.is_guarded:  # it may tell what those would hide
            message = f"{progress:g}" + (f" of {total:g}" if total else "")
        shown = self._redact_secrets(action_context.identity.redact(message))[:MAX_MESSAGE]
        action_context.emit(
            ResourceProgress(resource=self._resource, message=shown, progress=progress, total=total)
        )
