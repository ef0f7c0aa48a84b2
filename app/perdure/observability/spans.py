"""The span that an event ends, in OpenTelemetry's GenAI conventions.

Attributes are an allow-list of names, ids and counts: never a prompt, a payload or a message.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from perdure.core.codec import Json
from perdure.core.events import LAST_EVENTS

ENDING_EVENTS = LAST_EVENTS | {"model.finished", "action.finished", "inbox.resolved"}
_at = datetime.fromisoformat


@dataclass(frozen=True)
class Span:
    key: str
    """Its id is derived from this. That of the execution's own span is the execution's id."""
    name: str
    start: datetime
    end: datetime
    attributes: dict[str, Json]
    error: str | None = None
    is_client: bool = False


def span_of(event: Json) -> Span:
    match event["type"]:
        case "model.finished":
            return _reply(event)
        case "action.finished":
            return _call(event, event["record"])
        case "inbox.resolved":
            return _wait(event, event["item"])
    return _execution(event["execution"])


def _execution(execution: Json) -> Span:
    operation = "invoke_workflow" if execution["lifecycle"] else "invoke_agent"
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.agent.name": execution["agent"],
        "gen_ai.workflow.name": execution["flow"],
        "perdure.status": execution["status"],
    }
    name = f"{operation} {execution['agent'] or execution['flow'] or ''}".rstrip()
    times = _at(execution["created_at"]), _at(execution["ended_at"])
    return Span(execution["id"], name, *times, attributes, _code(execution))


def _reply(event: Json) -> Span:
    usage = event["usage"]
    end = _at(event["at"])
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": event["provider"].removesuffix("-responses"),
        "gen_ai.request.model": event["alias"],
        "gen_ai.response.model": event["model"],
        "gen_ai.response.finish_reasons": event["finish_reason"] and [event["finish_reason"]],
        "gen_ai.response.time_to_first_chunk": event["first_event_seconds"],
        "gen_ai.usage.input_tokens": usage["input_tokens"],
        "gen_ai.usage.output_tokens": usage["output_tokens"],
        "gen_ai.usage.cache_read.input_tokens": usage["cached_tokens"],
        "perdure.cost_usd": usage["cost_usd"],
        "perdure.attempt": event["attempt"],
    }
    start = end - timedelta(seconds=event["seconds"] or 0)
    name = f"chat {event['alias']}"
    return Span(_key(event), name, start, end, attributes, _code(event), is_client=True)


def _call(event: Json, record: Json) -> Span:
    action = record["effect"] and record["action"]  # or else it is whatever a model wrote
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": action,
        "gen_ai.tool.call.id": record["id"],
        "perdure.status": record["status"],
        "perdure.tries": record["tries"],
    }
    # A call whose outcome is unknown finishes again, once that is decided.
    key = _key(event) if record["status"] == "unknown" else record["id"]
    times = _at(record["started_at"] or event["at"]), _at(event["at"])
    return Span(key, f"execute_tool {action or ''}".rstrip(), *times, attributes, _code(record))


def _wait(event: Json, item: Json) -> Span:
    attributes = {"perdure.inbox.id": item["id"], "perdure.status": item["status"]}
    times = _at(item["created_at"]), _at(item["resolved_at"] or event["at"])
    return Span(_key(event), f"wait {item['kind']}", *times, attributes)


def _key(event: Json) -> str:
    return f"{event['execution_id']}/{event['id']}"


def _code(ended: Json) -> str | None:
    return ended["error"]["code"] if ended["error"] else None
