"""Folding events into the answer so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from perdure.client.records import Event

_WRITING = ("text.delta", "field.delta", "field.done", "stream.reset")


@dataclass(frozen=True)
class Update:
    """An event, and the answer as it stands after it. Later events do not change it."""

    event: Event
    text: str
    data: Any
    """The fields so far, as plain JSON, or None. Provisional until the execution completes."""


class Answer:
    def __init__(self) -> None:
        self._steps: dict[str | None, tuple[str, Any]] = {}
        self._shown: str | None = None

    def apply(self, event: Event) -> Update:
        if event.is_last:
            return Update(event, event.execution["text"] or "", event.execution["data"])
        if event.type in _WRITING and event.answer:
            self._steps[event.step] = _written(event, *self._steps.get(event.step, ("", None)))
            if event.type != "stream.reset":
                self._shown = event.step
        return Update(event, *self._steps.get(self._shown, ("", None)))


def _written(event: Event, text: str, data: Any) -> tuple[str, Any]:
    match event.type:
        case "text.delta":
            return text + event.delta, data
        case "field.delta":
            return text, _changed(data, event.segments, lambda old: (old or "") + event.delta)
        case "field.done":
            return text, _changed(data, event.segments, lambda _: event.value)
    return "", None


def _changed(node: Any, segments: Sequence[str | int], change: Callable[[Any], Any]) -> Any:
    """A copy that shares all but the containers on the path."""
    if not segments:
        return change(node)
    head, *rest = segments
    if isinstance(head, str):
        fields = node if isinstance(node, dict) else {}
        return fields | {head: _changed(fields.get(head), rest, change)}
    items = list(node) if isinstance(node, list) else []
    items += [None] * (head + 1 - len(items))
    items[head] = _changed(items[head], rest, change)
    return items
