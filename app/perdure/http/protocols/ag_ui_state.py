"""A structured answer as AG-UI's shared state."""

from collections.abc import Iterator
from copy import deepcopy

from perdure.core.codec import Json
from perdure.http.protocols.fields import AnswerFields


class AgUiState:
    """The page's own state, with the answer's fields laid over it as they are written."""

    def __init__(self, given: Json) -> None:
        self._given = given
        self._fields = AnswerFields()

    @property
    def has_fields(self) -> bool:
        return self._fields.document is not None

    def read(self, event: Json) -> Iterator[Json]:
        if self._fields.is_of_another_step(event):  # a later answer step replaces an earlier one
            yield from self.reset()
        had_fields = self.has_fields
        if patch := list(self._fields.read(event)):
            yield from [{"type": "STATE_DELTA", "delta": patch}] if had_fields else self.restate()

    def restate(self) -> Iterator[Json]:
        if self.has_fields:
            yield self._build_snapshot(deepcopy(self._fields.document))

    def reset(self) -> Iterator[Json]:
        if self.has_fields:
            yield {"type": "STATE_SNAPSHOT", "snapshot": self._given or {}}
        self._fields.clear()

    def finish(self, data: Json) -> Iterator[Json]:
        """Replace the fields, which were provisional, with the data that was accepted."""
        yield from self.reset() if data is None else [self._build_snapshot(data)]

    def _build_snapshot(self, answer: Json) -> Json:
        is_merged = isinstance(self._given, dict) and isinstance(answer, dict)
        return {"type": "STATE_SNAPSHOT", "snapshot": self._given | answer if is_merged else answer}
