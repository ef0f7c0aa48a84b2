"""Which span is whose parent. A step's name says what it is within, and the events say the rest."""

import re
from collections import deque
from dataclasses import replace

from perdure.core.codec import Json
from perdure.core.events import LAST_EVENTS
from perdure.core.ids import derived_id
from perdure.observability import spans
from perdure.observability.spans import Span

_STEP_ENDINGS = {
    "step.finished": "completed",
    "step.failed": "failed",
    "step.cancelled": "cancelled",
}
FOLLOWED_EVENTS = spans.ENDING_EVENTS | {"action.started", "step.started", *_STEP_ENDINGS}
MAX_ENDED_STEPS = 100
"""So many ended steps can still be parents, since a cancelled step's calls end after it."""
_DELEGATE = "/@agent"
_TRANSFER = "transfer_to_"
_CALL = re.compile(
    r"(?P<agent>.*?)(?:handoff/(?P<handoff>\d+)/)?turn/(?P<turn>\d+)/call/(?P<call>\d+)"
)


class SpanTree:
    """One execution's open steps and calls. It needs all of the followed events, in order."""

    def __init__(self, execution_id: str) -> None:
        self.last_event_id = 0
        self._execution_id = execution_id
        self._open_steps: dict[str, Json] = {}
        """The event that started each, by its name."""
        self._ended_steps: deque[Json] = deque(maxlen=MAX_ENDED_STEPS)
        self._open_calls: dict[str, Json] = {}
        """The record of each, by its id."""
        self._delegating_calls: set[str] = set()
        self._handoffs: dict[str, tuple[tuple[int, int], str]] = {}
        """By each one's prefix, the rank and the id of the call that made it."""

    def apply(self, event: Json) -> list[Span]:
        """Follow an event, and return the spans that it ends."""
        self.last_event_id = max(self.last_event_id, event["id"])
        kind = event["type"]
        if kind == "step.started":
            self._open_steps[event["step"]] = event
            return []
        if kind == "action.started":
            self._open_calls[event["record"]["id"]] = event["record"]
            return []
        if kind in _STEP_ENDINGS:
            return self._end_step(event)
        if kind in LAST_EVENTS:
            return [*self._end_unfinished(event), spans.build_span(event)]
        if kind == "action.finished":
            self._end_call(event["record"])
        return [self._nest(spans.build_span(event), event["step"])]

    def _end_step(self, event: Json) -> list[Span]:
        started = self._open_steps.pop(event["step"], None)
        if started is None and event["type"] != "step.failed":
            return []  # it took no time, or its failure has been handled
        started = started or event
        self._ended_steps.append(started)
        return [self._build_step_span(started, event, _STEP_ENDINGS[event["type"]])]

    def _end_call(self, record: Json) -> None:
        self._open_calls.pop(record["id"], None)
        self._delegating_calls.discard(record["id"])
        is_handoff = record["action"].startswith(_TRANSFER) and record["effect"] == "read"
        if is_handoff and record["status"] == "success" and (at := _CALL.fullmatch(record["step"])):
            prefix = f"{at['agent']}handoff/{int(at['handoff'] or 0) + 1}"
            # The handoff that counts is the first of the agent's last turn.
            made = (int(at["turn"]), -int(at["call"])), record["id"]
            self._handoffs[prefix] = max(made, self._handoffs.get(prefix, made))

    def _end_unfinished(self, last: Json) -> list[Span]:
        """End the parents that the execution's end cut off, so that no span is left without one."""
        ended = [
            self._build_step_span(started, last | {"error": None}, "cancelled")
            for started in self._open_steps.values()
        ]
        for id, record in self._open_calls.items():
            if id in self._delegating_calls:
                span = spans.build_action_span(last, record | {"status": "cancelled"})
                ended.append(self._nest(span, record["step"]))
        self._open_steps.clear()
        self._open_calls.clear()
        return ended

    def _build_step_span(self, started: Json, ended: Json, status: str) -> Span:
        span = spans.build_step_span(started, ended, status)
        return replace(self._nest(span, started["step"].rpartition("/")[0]), step=started["step"])

    def _nest(self, span: Span, step: str | None) -> Span:
        return replace(span, step=step, parent=self._find_parent(step or ""))

    def _find_parent(self, name: str) -> str | None:
        """Return the key of the nearest step, delegate's call or handoff that the name is in."""
        while name:
            outer = name.rpartition("/")[0]
            if started := self._find_step(name):
                return spans.derive_key(started)
            if name in self._handoffs:
                return self._handoffs[name][1]
            if name.endswith(_DELEGATE):
                id = derived_id("ac", self._execution_id, outer)
                self._delegating_calls.add(id)
                return id
            name = outer
        return None

    def _find_step(self, name: str) -> Json:
        ended = (each for each in reversed(self._ended_steps) if each["step"] == name)
        return self._open_steps.get(name) or next(ended, None)
