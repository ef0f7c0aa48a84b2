"""Events in a few words, for `run` and `--debug`."""

from collections.abc import Mapping
from typing import Any

from perdure.cli.terminal import preview


def describe_event(event: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return a label and a line, unless the event is routine."""
    match event:
        case {"type": "action.started", "record": record}:
            return "calling", f"{record['action']} {preview(record['arguments'])}"
        case {"type": "action.finished", "record": record}:
            outcome = record["error"]["message"] if record["error"] else record["result"]
            return record["status"], f"{record['action']} {preview(outcome)}"
        case {"type": "inbox.opened", "item": item}:
            return f"{item['kind']} needed", f"{item['id']} {describe_item(item)}"
        case {"type": "inbox.resolved", "item": item}:
            return item["status"], item["id"]
        case {"type": "output.rejected", "violations": violations, "will_retry": will_retry}:
            return "rejected, retrying" if will_retry else "rejected", "\n".join(violations)
        case {"type": "model.finished", "error": {"message": message}}:
            return "model failed", message
        case {"type": "model.waiting", "alias": alias, "until": until}:
            return "waiting", f"for the provider of {alias}, until {until}"
        case {"type": "context.compacted"}:
            counts = ("cut_results", "dropped_turns", "dropped_calls")
            return "compacted", ", ".join(f"{name} {event[name]}" for name in counts if event[name])
        case {"type": "step.failed", "error": {"message": message}, "will_retry": will_retry}:
            label = "step failed, retrying" if will_retry else "step failed"
            return label, f"{event['step']} {message}"
        case {"type": "stream.reset", "reason": reason}:
            return "withdrawn", reason
        case {"type": "flow.published", "value": value}:
            return "published", preview(value)
        case {"type": "execution.waiting", "waiting_on": waits}:
            return "waiting", ", ".join(map(describe_wait, waits))
    return None


def describe_item(item: Mapping[str, Any]) -> str:
    call = item["action"] and f"{item['action']} {preview(item['arguments'])}"
    return " ".join(filter(None, [call, preview(item["prompt"] or ""), item.get("url")]))


def describe_wait(wait: Mapping[str, Any]) -> str:
    about = wait["inbox_id"] or wait["signal"] or wait["until"] or wait.get("message")
    return f"{wait['kind']} {about or ''}".rstrip()
