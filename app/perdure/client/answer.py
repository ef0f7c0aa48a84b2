"""Folding events into the answer so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

from perdure.client.records import Event

_ANSWER_EVENTS = ("text.delta", "field.delta", "field.done", "stream.reset")


@dataclass(frozen=True)
class Update:
    """An event, and the answer as it stands after it. Later events do not change it."""

    event: Event
    text: str
    data: Any
    """The fields so far, as plain JSON, or None. Provisional until the execution completes."""

    @property
    def path(self) -> str:
        """The path of the answer's field, or for any other event, `$` and the event's type."""
        return str(self.event.path) if self._is_field else f"${self.event.type}"

    @property
    def value(self) -> Any:
        """The field's value so far, or for any other event, the fields of its type."""
        if not self._is_field:
            return dict(self.event.model_extra or {})
        if self.event.type == "field.done":
            return self.event.value
        return reduce(getitem, self.event.segments, self.data)

    @property
    def delta(self) -> str | None:
        """The characters that the event adds to the answer's field or text, if any."""
        adds = self.event.type in ("field.delta", "text.delta") and self.event.answer
        return self.event.delta if adds else None

    @property
    def _is_field(self) -> bool:
        return self.event.type.startswith("field.") and bool(self.event.answer)


class Answer:
    """The answer's text and fields, as a stream's events build them up."""

    def __init__(self) -> None:
        self._steps: dict[str | None, tuple[str, Any]] = {}
        self._current_step: str | None = None

    def apply(self, event: Event) -> Update:
        """Take the next event, and return it with the answer as it then stands."""
        if event.is_last:
            return Update(event, event.execution["text"] or "", event.execution["data"])
        if event.type in _ANSWER_EVENTS and event.answer:
            self._steps[event.step] = _apply_event(event, *self._steps.get(event.step, ("", None)))
            if event.type != "stream.reset":
                self._current_step = event.step
        return Update(event, *self._steps.get(self._current_step, ("", None)))


def _apply_event(event: Event, text: str, data: Any) -> tuple[str, Any]:
    match event.type:
        case "text.delta":
            return text + event.delta, data
        case "field.delta":
            return text, _change_at(data, event.segments, lambda old: (old or "") + event.delta)
        case "field.done":
            return text, _change_at(data, event.segments, lambda _: event.value)
    return "", None


def _change_at(node: Any, segments: Sequence[str | int], change: Callable[[Any], Any]) -> Any:
    """Return a changed copy, which shares all but the containers on the path."""
    if not segments:
        return change(node)
    head, *rest = segments
    if isinstance(head, str):
        fields = node if isinstance(node, dict) else {}
        return fields | {head: _change_at(fields.get(head), rest, change)}
    items = list(node) if isinstance(node, list) else []
    items += [None] * (head + 1 - len(items))
    items[head] = _change_at(items[head], rest, change)
    return items
