"""Turning a recorded execution into a case."""

import io
import json
from pathlib import Path

from ruamel.yaml import YAML

from perdure.cli.evaluation.cases import read_cases
from perdure.client import Client
from perdure.client.connection import build_path
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import StartupError
from perdure.core.models import read_as
from perdure.core.records import Execution, InboxItem
from perdure.core.redaction import HIDDEN
from perdure.core.text import decode_document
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
_VERDICTS = {"approved": "approve", "denied": "deny"}


def build_case(client: Client, id: str, name: str) -> dict[str, Json]:
    """Build a case that asks what the execution was asked, and expects the same writes."""
    export = read_export(
        client.send("GET", build_path("executions", id, "export"), redact="marked")
    )
    recording = export.recording()
    items = [InboxItem(**e["item"]) for e in export.events if e["type"] == "inbox.resolved"]
    approvals = {i.action or "*": _VERDICTS.get(i.status) for i in items if i.kind == "approval"}
    asked = {i.step: i.original_arguments for i in items if i.original_arguments is not None}
    calls = recording.calls.values()
    specs = recording.plan.actions
    local = {
        n for n, s in specs.items() if s.atomic or s.kind in ("workspace", "question", "agent")
    }
    writers = {name for name, spec in specs.items() if spec.effect != "read" and "*" not in name}
    writers |= {call.action for call in calls if call.effect not in (None, "read")}
    case = {
        "name": name,
        "request": _recover_request(client, export.execution, recording),
        "responses": [
            {"action": call.action, "arguments": call.arguments}
            | ({"error": call.error.message} if call.error else {"result": call.result})
            for call in calls
            if call.action not in local and call.tries and call.status in ("success", "error")
        ],
        "approvals": {action: verdict for action, verdict in approvals.items() if verdict},
        "answers": [i.value for i in items if i.status == "answered" and _is_a_question(i)],
        "expect_calls": {
            action: [
                _keep_comparable(asked.get(call.step, call.arguments))
                for call in calls
                if call.action == action
            ]
            for action in sorted(writers - local)
        },
    }
    return {key: value for key, value in case.items() if value or key == "responses"}


def add_case(path: Path, case: dict[str, Json]) -> None:
    """Add a case to a file, which may be new, and keep its comments. Raises StartupError."""
    yaml = YAML()
    yaml.width = 100
    document: Json = {"cases": []}
    if path.exists():
        if case["name"] in (each.name for each in read_cases(path)):
            raise StartupError(f"{path} has a case named {case['name']!r}. Give another --name.")
        document = yaml.load(decode_document(path.read_bytes()))
    document["cases"].append(codec.without_surrogates(case))
    text = io.StringIO()
    if path.suffix == ".json":
        text.write(f"{json.dumps(document, indent=2, ensure_ascii=False)}\n")
    else:
        yaml.dump(document, text)
    try:
        path.write_text(text.getvalue(), encoding="utf-8")
    except OSError as error:
        raise StartupError(f"Cannot write {path}: {error.strerror}.") from None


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
    request: Json = {"agent": execution.agent, "user": plan.user, "context": plan.context}
    request = {name: value for name, value in request.items() if value} | {
        name: value
        for name, value in ExecutionSpec.model_construct(**own).written().items()
        if name not in _NOT_KEPT
    }
    entries = {entry.name: entry.value for entry in recording.entries}
    turns = entries.get("session/summarized") or entries.get("session") or {}
    if earlier := [m for m in turns.get("value") or () if m["role"] != "tool" and m.get("text")]:
        past = [{"role": message["role"], "content": message["text"]} for message in earlier]
        request["history"] = [*plan.request.written().get("history", ()), *past]
    return request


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
