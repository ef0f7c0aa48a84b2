"""The span that an event ends, in OpenTelemetry's GenAI conventions.

Attributes are an allow-list of names, ids and counts: never a prompt, a payload or a message.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from perdure.core.codec import Json
from perdure.core.events import LAST_EVENTS

ENDING_EVENTS = LAST_EVENTS | {"model.finished", "action.finished", "inbox.resolved"}
_parse_time = datetime.fromisoformat


@dataclass(frozen=True)
class Span:
    """A finished span, before it is put into OpenTelemetry's types."""

    key: str
    """Its id is derived from this. That of the execution's own span is the execution's id."""
    name: str
    start: datetime
    end: datetime
    attributes: dict[str, Json]
    error: str | None = None
    is_client: bool = False
    step: str | None = None
    parent: str | None = None
    """Its parent's key, unless that is the execution's own span."""


def build_span(event: Json) -> Span:
    """Build the span of one of the `ENDING_EVENTS`."""
    match event["type"]:
        case "model.finished":
            return _build_model_span(event)
        case "action.finished":
            return build_action_span(event, event["record"])
        case "inbox.resolved":
            return _build_wait_span(event, event["item"])
    return _build_execution_span(event["execution"])


def _build_execution_span(execution: Json) -> Span:
    operation = "invoke_workflow" if execution["lifecycle"] else "invoke_agent"
    workflow = execution["flow"] or execution.get("workflow")
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.agent.name": execution["agent"],
        "gen_ai.workflow.name": workflow,
        "gen_ai.conversation.id": execution["session"],
        "perdure.status": execution["status"],
    }
    name = f"{operation} {execution['agent'] or workflow or ''}".rstrip()
    times = _parse_time(execution["created_at"]), _parse_time(execution["ended_at"])
    return Span(execution["id"], name, *times, attributes, _get_error_code(execution))


def _build_model_span(event: Json) -> Span:
    usage = event["usage"]
    end = _parse_time(event["at"])
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": event["provider"].removesuffix("-responses"),
        "gen_ai.request.model": event["model"] or event["alias"],
        "gen_ai.response.model": event["model"],
        "gen_ai.response.finish_reasons": event["finish_reason"] and [event["finish_reason"]],
        "gen_ai.response.time_to_first_chunk": event["first_event_seconds"],
        "gen_ai.usage.input_tokens": usage["input_tokens"],
        "gen_ai.usage.output_tokens": usage["output_tokens"],
        "gen_ai.usage.cache_read.input_tokens": usage["cached_tokens"],
        "gen_ai.usage.cache_creation.input_tokens": usage.get("cache_write_tokens"),
        "gen_ai.usage.reasoning.output_tokens": usage.get("reasoning_tokens"),
        "perdure.model_alias": event["alias"],
        "perdure.cost_usd": usage["cost_usd"],
        "perdure.attempt": event["attempt"],
    }
    start = end - timedelta(seconds=event["seconds"] or 0)
    name = f"chat {event['alias']}"
    return Span(
        derive_key(event), name, start, end, attributes, _get_error_code(event), is_client=True
    )


def build_action_span(event: Json, record: Json) -> Span:
    action = record["effect"] and record["action"]  # or else it is whatever a model wrote
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": action,
        "gen_ai.tool.call.id": record["id"],
        "perdure.status": record["status"],
        "perdure.tries": record["tries"],
    }
    # A call whose outcome is unknown finishes again, once that is decided.
    key = derive_key(event) if record["status"] == "unknown" else record["id"]
    times = _parse_time(record["started_at"] or event["at"]), _parse_time(event["at"])
    return Span(
        key, f"execute_tool {action or ''}".rstrip(), *times, attributes, _get_error_code(record)
    )


def _build_wait_span(event: Json, item: Json) -> Span:
    attributes = {"perdure.inbox.id": item["id"], "perdure.status": item["status"]}
    times = _parse_time(item["created_at"]), _parse_time(item["resolved_at"] or event["at"])
    return Span(derive_key(event), f"wait {item['kind']}", *times, attributes)


def build_step_span(started: Json, ended: Json, status: str) -> Span:
    """Build the span of one try of a flow's step, or of an agent in a workflow."""
    attributes = {
        "perdure.step.kind": started["kind"],
        "perdure.step.place": started["place"],
        "perdure.attempt": started.get("attempt"),
        "perdure.status": status,
    }
    times = _parse_time(started["at"]), _parse_time(ended["at"])
    name = f"step {started['kind']}"
    return Span(derive_key(started), name, *times, attributes, _get_error_code(ended))


def derive_key(event: Json) -> str:
    return f"{event['execution_id']}/{event['id']}"


def _get_error_code(ended: Json) -> str | None:
    return ended["error"]["code"] if ended.get("error") else None
