"""Which events a stream shows, and how much of each, and of an execution, a browser may see."""

from typing import Literal

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.events import LAST_EVENTS, LoggedEvent
from perdure.core.records import Error, Execution, InboxItem, Wait
from perdure.features.access.caller import Caller

View = Literal["all", "delta", "instant"]
Audience = Literal["key", "user", "anyone"]
"""Who reads: an API key, the execution's own user, or whoever holds a token for its stream."""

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
    "guard.",
    "guidance.",
    "strategy.",
    "context.retrieved",
    "model.waiting",
)
_ENVELOPE = ("id", "type", "execution_id", "at", "step")
_EXECUTION = ("id", "status", "text", "last_event_id", "created_at", "ended_at")
_FOR_USER = ("agent", "answered_by", "user", "session", "sources")
_ITEM = ("id", "execution_id", "kind", "status", "step", "action", "arguments", "prompt", "value")
_ITEM_MORE = ("response_schema", "user", "for_user", "created_at", "expires_at", "resolved_at")
_FAILED = "The execution failed."
"""In place of an error's own message, which may quote a provider, a prompt or an action."""


def get_audience(caller: Caller) -> Audience:
    return "user" if caller.user else "key"


def show_execution(execution: Execution, caller: Caller) -> object:
    """Return as much of an execution as the caller may see."""
    if caller.user is None:
        return execution
    shown = _as_public_execution(codec.loads(codec.encode(execution)), "user")
    feedback = execution.feedback
    return shown | {"feedback": feedback if feedback and feedback.given_by == caller.name else None}


def show_item(item: InboxItem, caller: Caller) -> object:
    """Return as much of an inbox item as the caller may see."""
    return _as_public_item(vars(item)) if caller.user else item


def hide_private(execution: Execution) -> Execution:
    """Return the execution without what its user may not be told, for a protocol to translate."""
    return execution.model_copy(
        update={
            "data": None if execution.data_is_private else execution.data,
            "error": execution.error and Error(code=execution.error.code, message=_FAILED),
            "waiting_on": [
                wait if wait.for_user else Wait(kind=wait.kind, step=wait.step)
                for wait in execution.waiting_on
            ],
        }
    )


def select_view(events: list[LoggedEvent], view: View) -> list[LoggedEvent]:
    if view == "delta":
        return [event for event in events if event.type in _DELTA]
    if view == "instant":
        return [event for event in events if event.type.startswith(_INSTANT)]
    return events


def select_visible(events: list[LoggedEvent], audience: Audience) -> list[LoggedEvent]:
    """Keep only the events, and the fields within them, that the audience may see."""
    if audience == "key":
        return events
    shown = ((event, _as_public(codec.loads(event.data), audience)) for event in events)
    return [event._replace(data=codec.encode(part)) for event, part in shown if part]


def _as_public(event: dict[str, Json], audience: Audience) -> dict[str, Json] | None:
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
            return envelope | {"waiting_on": _as_public_waits(event["waiting_on"], audience)}
        case "execution.completed" | "execution.failed" | "execution.cancelled":
            return envelope | {"execution": _as_public_execution(event["execution"], audience)}
        case "inbox.opened" | "inbox.resolved" if audience == "user":
            item = event["item"]
            if item.get("for_user"):
                return envelope | {"item": _as_public_item(item)}
        case "action.started" | "action.finished":
            return envelope | {"record": _pick(event["record"], "id", "step", "action", "status")}
    return None


def _as_public_item(item: dict[str, Json]) -> dict[str, Json]:
    return _pick(item, *_ITEM, *_ITEM_MORE) | ({"url": item["url"]} if item.get("url") else {})


def _as_public_execution(execution: dict[str, Json], audience: Audience) -> dict[str, Json]:
    shown = _pick(execution, *_EXECUTION)
    shown["data"] = None if execution.get("data_is_private") else execution["data"]
    shown["error"] = execution["error"] and _pick(execution["error"], "code")
    if audience == "user":
        shown |= _pick(execution, *_FOR_USER)
        if calls := execution.get("tool_calls"):
            shown["tool_calls"] = calls
        shown["error"] = shown["error"] and shown["error"] | {"message": _FAILED}
        shown["waiting_on"] = _as_public_waits(execution["waiting_on"], audience)
    return shown


def _as_public_waits(waits: list[Json], audience: Audience) -> list[Json]:
    own = ("inbox_id", "until", "for_user") if audience == "user" else ()
    return [_pick(wait, "kind", "step", *(own if wait.get("for_user") else ())) for wait in waits]


def _pick(source: dict[str, Json], *keys: str) -> dict[str, Json]:
    return {key: source[key] for key in keys}
