"""Redacting what actions mark from an export or a prompt, or all content from an export."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import RESULT_HEADING
from perdure.core.records import ActionRecord, Execution, InboxItem
from perdure.core.redaction import HIDDEN, MIN_ECHO, redact
from perdure.runtime.agent.prompt import EDITED_ARGUMENTS
from perdure.runtime.durable.journal import JournalEntry
from perdure.runtime.plan import Plan
from perdure.runtime.recording.export import ExecutionExport
from perdure.runtime.recording.recording import Recording

_EXECUTION_FIELDS = {"id", "status", "usage", "agent", "agent_revision", "flow", "flow_revision"}
_EXECUTION_FIELDS |= {"agent_version", "workflow", "workflow_version", "retried_by"}
_EXECUTION_FIELDS |= {"lifecycle", "last_event_id", "created_at", "start_at", "ended_at"}
_EVENT_FIELDS = {"id", "type", "at", "step", "kind", "place", "attempt", "will_retry", "phase"}
_EVENT_FIELDS |= {"alias", "provider", "model", "seconds", "first_event_seconds", "usage"}
_CALL_FIELDS = {"id", "step", "effect", "status", "tries", "started_at", "ended_at"}
MAX_MEMBER_CHARS = 100
"""Of a value that is looked for with its key. That is enough for a list of short codes."""
_RESULT_HEADING = re.compile("(?m)^" + RESULT_HEADING.format(r"(\S{1,200})"))


def redact_content(export: ExecutionExport) -> ExecutionExport:
    """Keep only what is on an allow-list: names, statuses, times and usage."""

    def keep_allowed(value: Json, allowed: set[str]) -> Json:
        kept = {name: value[name] for name in value if name in allowed}
        error = value.get("error") and {"code": value["error"]["code"], "message": HIDDEN}
        return kept | ({"error": error} if error else {})

    def call(value: Json) -> Json:  # the name of an unknown action is whatever a model wrote
        return keep_allowed(value, _CALL_FIELDS | ({"action"} if value.get("effect") else set()))

    execution = keep_allowed(export.execution.model_dump(), _EXECUTION_FIELDS)
    changes = {
        "redaction": "content",
        "execution": Execution(**execution, metadata={}),
        "plan": {},
        "base": None,
        "journal": [replace(e, value=call(e.value) if e.is_call else {}) for e in export.journal],
        "events": [keep_allowed(event, _EVENT_FIELDS) for event in export.events],
    }
    return export.model_copy(update=changes)


def hide_links(entries: Iterable[JournalEntry]) -> list[JournalEntry]:
    """Hide the links of sign-ins, with which a reader could put their own account in a user's."""
    return [
        replace(entry, value=entry.value | {"url": HIDDEN})
        if "url" in (entry.value.get("redact") or ())
        else entry
        for entry in entries
    ]


def has_marks(recording: Recording) -> bool:
    """Tell whether any of its actions marks a path for redaction."""
    return bool(_find_marks(recording.plan, recording.calls.values()))


def redact_marked(export: ExecutionExport) -> ExecutionExport:
    """Hide marked values at their paths, and wherever else they turn up."""
    recording = export.recording()
    marks = _find_marks(recording.plan, recording.calls.values())
    journal = [
        replace(entry, value=_redact_entry(entry, recording, marks)) for entry in export.journal
    ]
    pairs = zip(export.journal, journal, strict=True)
    scrub = _Scrubber(
        {text for raw, redacted in pairs for text in _find_hidden(raw.value, redacted.value)}
    )
    execution = export.execution.model_dump()
    scrubbed = {name: scrub(execution[name]) for name in execution if name not in _EXECUTION_FIELDS}
    changes = {
        "redaction": "marked",
        "execution": Execution(**execution | scrubbed),
        "plan": scrub(export.plan),
        "base": scrub(export.base),
        "journal": [replace(entry, value=scrub(entry.value)) for entry in journal],
        # A value may be split between two deltas, where no search would find it.
        "events": [scrub(e) for e in export.events if not (marks and "delta" in e)],
    }
    return export.model_copy(update=changes)


class PromptRedactor:
    """Hides the values that an execution's actions mark in the messages of its logged requests."""

    def __init__(self, plan: Plan, calls: Sequence[ActionRecord]) -> None:
        self._marks = _find_marks(plan, calls)
        self._hidden: set[str] = set()
        self._members: dict[str, str] = {}
        for call in (call for call in calls if call.redact):
            raw, shown = call.model_dump(), redact(call).model_dump()
            self._hidden.update(_find_hidden(raw, shown))
            self._members.update(_find_hidden_members(raw, shown))

    def redact(self, messages: list[dict[str, Json]]) -> list[dict[str, Json]]:
        """Hide marked values in calls and their results, and wherever else they turn up."""
        if not self._marks:
            return messages
        paths: dict[str | None, list[str] | None] = {}
        redacted = []
        for message in messages:
            if calls := message.get("tool_calls"):
                paths = {call["id"]: self._marks.get(call["name"]) for call in calls}
                hidden = [_redact_tool_call(call, paths[call["id"]]) for call in calls]
                message = message | {"tool_calls": hidden}
            elif marked := paths.get(message.get("tool_call_id")):
                message = message | {"content": _redact_tool_result(message["content"], marked)}
            elif message["role"] == "user":
                message = message | {"content": self._redact_plain_results(message["content"])}
            redacted.append(message)
        scrub = _Scrubber(self._hidden.union(_find_hidden(messages, redacted)), self._members)
        return [scrub(message) | {"role": message["role"]} for message in redacted]

    def _redact_plain_results(self, content: str) -> str:
        """Redact the results in a message to a model that has no native tool calls."""
        text, *parts = _RESULT_HEADING.split(content)
        for action, told in zip(parts[::2], parts[1::2], strict=True):
            if paths := self._marks.get(action):
                result = told.removesuffix("\n")
                told = _redact_tool_result(result, paths) + told.removeprefix(result)
            text += RESULT_HEADING.format(action) + told
        return text


def _redact_tool_result(content: str, paths: list[str]) -> str:
    """Redact a result as a model was told it: bare, or in a report of an error or an edit."""
    result: Json = content
    with suppress(ValueError):
        result = codec.loads(content)
    record = ActionRecord(id="", step="", action="", arguments=None, status="success", redact=paths)
    if isinstance(result, dict) and EDITED_ARGUMENTS in result:
        told = {"arguments": result[EDITED_ARGUMENTS], "result": result.get("result")}
        shown = redact(record.model_copy(update=told))
        changes = {EDITED_ARGUMENTS: shown.arguments, "result": shown.result}
        return codec.dumps({key: changes.get(key, value) for key, value in result.items()})
    shown = redact(record.model_copy(update={"result": result}))
    return content if shown.result == result else codec.as_text(shown.result)


def _find_marks(plan: Plan, calls: Iterable[ActionRecord]) -> dict[str, list[str]]:
    """Return the paths that each action marks."""
    marks = {name: spec.redact for name, spec in plan.actions.items()}
    for call in calls:
        marks[call.action] = [*marks.get(call.action, ()), *call.redact]
    return {name: sorted(set(paths)) for name, paths in marks.items() if paths}


def _redact_entry(entry: JournalEntry, recording: Recording, marks: dict[str, list[str]]) -> Json:
    value = entry.value
    if value.get("redact"):
        record = (ActionRecord if entry.is_call else InboxItem).model_validate(value)
        return value | codec.loads(codec.encode(redact(record)))
    prefix, is_activation, _ = entry.name.rpartition("/@log/")
    call = recording.calls.get(f"{prefix}/{value.get('name')}") if is_activation else None
    if call and call.redact and value.get("value"):
        return value | {"value": redact(call).result if value["kind"] == "done" else HIDDEN}
    if entry.input_number and (write := value.get("write")):
        redacted = ActionRecord(id="", redact=marks.get(write["action"], []), **write)
        return value | {"write": {name: getattr(redact(redacted), name) for name in write}}
    if entry.input_number and (call := recording.calls.get(value.get("effect", ""))):
        return value | (
            {"value": redact(call).result} if call.redact and value.get("value") else {}
        )
    calls = value.get("message", {}).get("calls") if entry.kind == "result" else None
    if calls:
        redacted_calls = [_redact_tool_call(call, marks.get(call["name"])) for call in calls]
        return value | {"message": value["message"] | {"calls": redacted_calls}}
    return value


def _redact_tool_call(call: Json, paths: list[str] | None) -> Json:
    """Redact a call as a model asked for it, which it may have done without its being made."""
    if not paths:
        return call
    arguments = call["arguments"]
    with suppress(ValueError):
        arguments = codec.loads(arguments)
    record = ActionRecord(
        id="", step="", action="", arguments=arguments, status="waiting", redact=paths
    )
    return call | {"arguments": codec.as_text(redact(record).arguments), "opaque": None}


def _find_hidden(raw: Json, redacted: Json, is_hidden: bool = False) -> Iterator[str]:
    """Yield the values that `raw` has where `redacted` hides them."""
    is_hidden |= redacted == HIDDEN
    if isinstance(raw, dict | list):
        for key, child in raw.items() if isinstance(raw, dict) else enumerate(raw):
            with suppress(LookupError, TypeError):
                yield from _find_hidden(child, None if is_hidden else redacted[key], is_hidden)
    elif is_hidden and not isinstance(raw, bool | None):
        yield from (codec.as_text(raw), codec.dumps(raw).strip('"'))
    elif isinstance(raw, str) and raw != redacted:
        with suppress(ValueError, TypeError):  # a model's arguments are JSON within text
            yield from _find_hidden(codec.loads(raw), codec.loads(redacted))


def _find_hidden_members(raw: Json, redacted: Json) -> Iterator[tuple[str, str]]:
    """Yield each `"key":value` that `redacted` hides, with what to show in its place.

    A value that is too short to be looked for alone can be found with its key, in JSON that a
    prompt quotes. Models put a space after the colon, and a transcript escapes the JSON again.
    """
    if isinstance(raw, list) and isinstance(redacted, list):
        for pair in zip(raw, redacted, strict=False):
            yield from _find_hidden_members(*pair)
    elif isinstance(raw, dict) and isinstance(redacted, dict):
        for key, value in raw.items():
            shown = redacted.get(key, value)
            yield from _find_hidden_members(value, shown)
            if shown != value and len(codec.dumps(value)) <= MAX_MEMBER_CHARS:
                for colon, end in product((":", ": "), ",}"):
                    found, put = (
                        codec.dumps(key) + colon + codec.dumps(each) + end
                        for each in (value, shown)
                    )
                    yield found, put
                    yield codec.dumps(found)[1:-1], codec.dumps(put)[1:-1]


class _Scrubber:
    def __init__(self, secrets: set[str], replacements: Mapping[str, str] | None = None) -> None:
        self._secrets = {text for text in secrets if len(text) >= MIN_ECHO} - {HIDDEN}
        self._replacements = dict.fromkeys(self._secrets, HIDDEN) | dict(replacements or {})
        longest_first = sorted(self._replacements, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def __call__(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: self(child) for key, child in value.items()}
        if isinstance(value, list):
            return list(map(self, value))
        if isinstance(value, str):
            return self._pattern.sub(lambda found: self._replacements[found[0]], value)
        return HIDDEN if type(value) in (int, float) and str(value) in self._secrets else value
