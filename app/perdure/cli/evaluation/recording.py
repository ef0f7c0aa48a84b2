"""Turning a recorded execution into a case."""

from collections.abc import Sequence

from perdure.cli.evaluation.playback import list_real_actions
from perdure.client import Client
from perdure.client.connection import build_path
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import StartupError
from perdure.core.messages import Message
from perdure.core.models import read_as
from perdure.core.records import ENDED, Execution, InboxItem
from perdure.core.redaction import HIDDEN
from perdure.integrations.providers.wire import parse_arguments
from perdure.runtime.agent import narrowing
from perdure.runtime.recording.export import read_export
from perdure.runtime.recording.recording import Recording
from perdure.runtime.request import AgentDefinition, ExecutionSpec

_NOT_KEPT = {
    "session",
    "on_busy",
    "max_history_chars",
    "memory",
    "webhook",
    "workspace",
    "metadata",
}
MAX_WORDS = 3
"""An argument with more is taken for prose."""
_NARROWING = ("actions", "skills", "delegates", "handoffs", "limits")


def build_case(client: Client, id: str, name: str) -> dict[str, Json]:
    """Build a case that asks what the execution was asked, and expects the same writes.

    Raises StartupError for one that has not ended.
    """
    export = read_export(
        client.send("GET", build_path("executions", id, "export"), redact="marked")
    )
    if export.execution.status not in ENDED:
        raise StartupError(
            f"{id} is {export.execution.status}, so its case would lack what is still to come. "
            "Let it end, or cancel it."
        )
    recording = export.recording()
    items = _list_resolved_items(recording)
    asked = {i.step: i.original_arguments for i in items if i.original_arguments is not None}
    real = list_real_actions(recording.plan)
    calls = [call for call in recording.calls.values() if call.action not in real]
    specs = recording.plan.actions
    writers = {name for name, spec in specs.items() if spec.effect != "read" and "*" not in name}
    writers |= {call.action for call in calls if call.effect not in (None, "read")}
    case = {
        "name": name,
        "request": _recover_request(client, export.execution, recording),
        "responses": [
            {"action": call.action, "arguments": call.arguments}
            | ({"error": call.error.message} if call.error else {"result": call.result})
            for call in calls
            if call.tries and call.status in ("success", "error")
        ],
        "approvals": _collect_decisions(items),
        "answers": [i.value for i in items if i.status == "answered" and _is_a_question(i)],
        "signals": [
            {"name": entry.value["name"], "value": entry.value["value"]}
            for entry in recording.entries
            if (entry.input_number or "/@log/" in entry.name) and entry.value["kind"] == "signal"
        ],
        "expect_calls": {
            action: [
                _keep_comparable(asked.get(call.step, call.arguments))
                for call in calls
                if call.action == action
            ]
            for action in sorted(writers - real)
        },
    }
    return {key: value for key, value in case.items() if value or key == "responses"}


def _list_resolved_items(recording: Recording) -> list[InboxItem]:
    """List them oldest first. The journal has those that a retry kept, and the events do not."""
    resolved = [
        InboxItem(**value)
        for value in (entry.value for entry in recording.entries)
        if str(value.get("id")).startswith("in_") and value["status"] != "pending"
    ]
    return sorted(resolved, key=lambda item: item.created_at)


def _collect_decisions(items: Sequence[InboxItem]) -> dict[str, Json]:
    """Return each action's decisions, as one if all were alike. An expiry counts as a denial."""
    decided: dict[str, list[Json]] = {}
    for item in (item for item in items if item.kind == "approval"):
        denial = {"deny": item.reason} if item.reason else "deny"
        decision = "approve" if item.status == "approved" else denial
        decided.setdefault(item.action or "*", []).append(decision)
    return {
        action: each[0] if each.count(each[0]) == len(each) else each
        for action, each in decided.items()
    }


def _recover_request(client: Client, execution: Execution, recording: Recording) -> Json:
    """Return what the request set over its agent, with the session's turns as its history."""
    plan = recording.plan
    agent = AgentDefinition()
    if execution.agent:
        used = execution.agent_revision, execution.agent_version
        revisions = client.agents.revisions(execution.agent, limit=None)
        found = next((each for each in revisions if (each.revision, each.version) == used), None)
        agent = read_as(AgentDefinition, (found or revisions[0]).definition)
    own = narrowing.separate(agent, plan.request)
    if agent.model is None:  # most likely the server's default, which `--model` is there to vary
        own.pop("model", None)
    entries = {entry.name: entry.value for entry in recording.entries}
    if handed_to := entries.get("session/agent", {}).get("value"):  # by an earlier turn
        own = {name: value for name, value in own.items() if name not in _NARROWING}
    request: Json = {
        "agent": handed_to or execution.agent,
        "user": plan.user,
        "context": plan.context,
    }
    request = {name: value for name, value in request.items() if value} | {
        name: value
        for name, value in ExecutionSpec.model_construct(**own).written().items()
        if name not in _NOT_KEPT
    }
    turns = entries.get("session/summarized") or entries.get("session") or {}
    if earlier := [_write_message(Message(**each)) for each in turns.get("value") or ()]:
        request["history"] = [*plan.request.written().get("history", ()), *earlier]
    return request


def _write_message(message: Message) -> dict[str, Json]:
    """Write a session's message as one of `history`, without its media."""
    written: dict[str, Json] = {"role": message.role, "content": message.text}
    if message.calls:
        written["calls"] = [
            {"id": call.id, "name": call.name, "arguments": parse_arguments(call)}
            for call in message.calls
        ]
    return written | ({"call_id": message.call_id} if message.call_id else {})


def _is_a_question(item: InboxItem) -> bool:
    return item.kind not in ("approval", "call") and item.retry_after is None


def _keep_comparable(arguments: Json) -> dict[str, Json]:
    """Leave out the arguments that are redacted, and the prose that no run words the same."""
    given = arguments if isinstance(arguments, dict) else {}
    return {
        name: value
        for name, value in given.items()
        if HIDDEN not in codec.dumps(value) and len(codec.as_text(value).split()) <= MAX_WORDS
    }
