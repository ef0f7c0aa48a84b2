"""Which events a stream shows, and how much of each a browser may see."""

from typing import Literal

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.events import LAST_EVENTS, LoggedEvent

View = Literal["all", "delta", "instant"]

_DELTA = LAST_EVENTS | {"text.delta", "stream.reset", "execution.waiting", "model.waiting"}
_INSTANT = (
    "field.",
    "stream.",
    "execution.",
    "inbox.",
    "action.",
    "step.",
    "flow.",
    "resource.",
    "skill.",
    "task.",
    "model.waiting",
)
_ENVELOPE = ("id", "type", "execution_id", "at", "step")
_EXECUTION = ("id", "status", "text", "last_event_id", "created_at", "ended_at")


def select_view(events: list[LoggedEvent], view: View) -> list[LoggedEvent]:
    if view == "delta":
        return [event for event in events if event.type in _DELTA]
    if view == "instant":
        return [event for event in events if event.type.startswith(_INSTANT)]
    return events


def select_public(events: list[LoggedEvent]) -> list[LoggedEvent]:
    """Keep only the events, and the fields within them, that a browser may see."""
    shown = ((event, _as_public(codec.loads(event.data))) for event in events)
    return [event._replace(data=codec.encode(part)) for event, part in shown if part]


def _as_public(event: dict[str, Json]) -> dict[str, Json] | None:
    envelope = _pick(event, *_ENVELOPE)
    match event["type"]:
        case "text.delta" | "field.delta" | "field.done" | "stream.reset":
            return event if event["answer"] else None
        case "flow.published":
            return event
        case "execution.queued" | "execution.started" | "execution.resumed":
            return envelope
        case "model.waiting":
            return envelope | _pick(event, "until", "gives_up_at")
        case "execution.waiting":
            return envelope | {
                "waiting_on": [_pick(w, "kind", "step") for w in event["waiting_on"]]
            }
        case "execution.completed" | "execution.failed" | "execution.cancelled":
            execution = event["execution"]
            # An error's message may quote a provider, a prompt or an action.
            error = execution["error"] and _pick(execution["error"], "code")
            data = None if execution.get("data_is_private") else execution["data"]
            shown = _pick(execution, *_EXECUTION) | {"data": data, "error": error}
            return envelope | {"execution": shown}
        case "action.started" | "action.finished":
            return envelope | {"record": _pick(event["record"], "id", "step", "action", "status")}
    return None


def _pick(source: dict[str, Json], *keys: str) -> dict[str, Json]:
    return {key: source[key] for key in keys}
