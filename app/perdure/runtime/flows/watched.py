"""A flow's journal, watched for what its steps do on the way: their calls and their questions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from perdure.runtime.core.codec import Json
from perdure.runtime.core.records import ActionRecord, InboxItem
from perdure.runtime.durable.journal import EntryKind, Journal, StoreEffect


class WatchedJournal:
    """Entries are seen as they are recorded, and again as a resumed step reads them back."""

    def __init__(
        self, journal: Journal, on_news: Callable[[], None], *, calls: bool, questions: bool
    ) -> None:
        self._journal, self._on_news = journal, on_news
        self._sees_calls, self._sees_questions = calls, questions
        self._deferred: list[StoreEffect] | None = None
        self.calls: dict[str, ActionRecord] = {}
        """By step, the latest record of each call that may write. The driver takes them out."""
        self.questions: dict[str, bool] = {}
        """By entry, whether a question to a person is open. The driver takes them out."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._journal, name)

    def record(self, name: str, value: object, kind: EntryKind = "result") -> None:
        self._journal.record(name, value, kind)
        self._see(name, value)

    def get(self, name: str) -> Json:
        entry = self._journal.get(name)
        if isinstance(entry, dict):
            if self._sees_calls and entry.keys() >= {"step", "action", "tries"}:
                self._see(name, ActionRecord.model_validate(entry))
            elif self._sees_questions and entry.keys() >= {"execution_id", "kind", "status"}:
                self._see(name, InboxItem.model_validate(entry))
        return entry

    def apply(self, effect: StoreEffect) -> None:
        if self._deferred is None:
            self._journal.apply(effect)
        else:
            self._deferred.append(effect)

    @contextmanager
    def deferring(self) -> Iterator[list[StoreEffect]]:
        """Collect the effects that are applied within it, for the caller to apply later."""
        self._deferred = []
        try:
            yield self._deferred
        finally:
            self._deferred = None

    def close(self) -> None:
        self._sees_calls = self._sees_questions = False
        del self._on_news

    def _see(self, name: str, value: object) -> None:
        if self._sees_calls and isinstance(value, ActionRecord) and value.effect != "read":
            self.calls[value.step] = value
            self._on_news()
        elif self._sees_questions and isinstance(value, InboxItem) and value.kind != "call":
            self.questions[name.removesuffix("/asked")] = name.endswith("/asked")
            self._on_news()
