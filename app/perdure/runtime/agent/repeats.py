"""Noticing that a model makes the same call over and over."""

from perdure.core.codec import Json
from perdure.core.records import ActionRecord

WARN_AT_REPEATS = 3


class RepeatDetector:
    """A count of the identical calls in a row."""

    def __init__(self) -> None:
        self._latest: tuple[str, Json] | None = None
        self._times = 0

    def note(self, record: ActionRecord) -> int | None:
        """Count a call. Return how often it has come in a row, once the model should be warned."""
        call = (record.action, record.arguments)
        self._times = self._times + 1 if call == self._latest else 1
        self._latest = call
        return self._times if self._times >= WARN_AT_REPEATS else None
