"""Noticing that a model makes the same call over and over."""

from perdure.core.codec import Json
from perdure.core.records import ActionRecord

TOLD_FROM = 3


class RepeatDetector:
    def __init__(self) -> None:
        self._latest: tuple[str, Json] | None = None
        self._times = 0

    def note(self, record: ActionRecord) -> int | None:
        """Count a call. Give how often it has come in a row, once the model should be told."""
        call = (record.action, record.arguments)
        self._times = self._times + 1 if call == self._latest else 1
        self._latest = call
        return self._times if self._times >= TOLD_FROM else None
