"""An execution's events as one AG-UI run.

Text goes as it is written, because AG-UI can take it back: with a snapshot of the messages that
leaves it out. A run that resumes replays the log in silence, up to where the last one stopped.
"""

from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterator

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.events import LAST_EVENTS, LoggedEvent
from perdure.http.protocols.ag_ui_state import AgUiState
from perdure.http.protocols.agents import derive_call_id, encode_frames, list_awaited
from perdure.http.views import Audience, select_visible

_ENDINGS = ("RUN_FINISHED", "RUN_ERROR")


class AgUiRun:
    """The translation of one execution's events, and the messages that its client holds."""

    def __init__(
        self,
        ids: dict[str, str],
        messages: list[Json],
        answered: frozenset[str],
        audience: Audience,
        state: Json,
        has_fields: bool,
    ) -> None:
        self._state = AgUiState(state)
        self._has_fields = has_fields
        self._steps_with_fields: set[str] = set()
        """Whose text is raw output, which no person wants to read."""
        self._reasoning: Json = None
        """The reasoning message that is open."""
        self._audience = audience
        self._ids = ids
        self._answered = answered
        self._messages = {message["id"]: message for message in messages}
        """As the client holds them."""
        self._items: dict[str, Json] = {}
        self._calls: set[str] = set()
        self._texts: defaultdict[str, str] = defaultdict(str)
        self._answer: Json = None
        """The message that shows the answer so far."""
        self._writing: str | None = None
        """Its step, while that message is open."""

    async def stream_frames(
        self, batches: AsyncIterator[list[LoggedEvent]]
    ) -> AsyncGenerator[bytes]:
        yield encode_frames([{"type": "RUN_STARTED", **self._ids}])
        is_replaying = bool(self._answered)
        async for batch in batches:
            outgoing: list[Json] = []
            events = [codec.loads(logged.data) for logged in select_visible(batch, self._audience)]
            self._steps_with_fields.update(each["step"] for each in events if "segments" in each)
            for event in events:
                translated = [*self._reason(event), *self._translate(event)]
                if is_replaying and event["type"] not in LAST_EVENTS:
                    is_replaying = not self._answered <= set(list_awaited(event))
                    outgoing += [] if is_replaying else self._state.restate()
                    continue
                outgoing += translated
                if outgoing and outgoing[-1]["type"] in _ENDINGS:
                    yield encode_frames(outgoing)
                    return
            if outgoing:
                yield encode_frames(outgoing)

    def _translate(self, event: Json) -> Iterator[Json]:
        match event["type"]:
            case "text.delta" if event["answer"]:
                if not (self._has_fields or event["step"] in self._steps_with_fields):
                    yield from self._write(event)
            case "field.delta" | "field.done" if event["answer"]:
                if self._writing == event["step"]:
                    yield from self._withdraw()
                yield from self._state.read(event)
            case "stream.reset" if event["answer"]:
                self._texts.pop(event["step"], None)
                yield from self._state.reset()
                if self._answer and self._answer["id"].endswith(f":{event['step']}"):
                    yield from self._withdraw()
            case "inbox.opened":
                item = event["item"]
                self._items[item["id"]] = item
                if item["action"]:
                    yield from self._announce(event, item)
            case "action.started":
                yield from self._announce(event, event["record"])
            case "action.finished":
                yield from self._announce(event, event["record"])
                yield from self._report_result(event, event["record"])
            case "flow.published":
                yield {"type": "CUSTOM", "name": "flow.published", "value": event["value"]}
            case "execution.waiting" if awaited := list_awaited(event):
                yield from self._close()
                if self._answered.isdisjoint(awaited):  # or else it is about to go on
                    interrupts = [_as_interrupt(self._items[id]) for id in awaited]
                    yield self._build_finished({"type": "interrupt", "interrupts": interrupts})
            case kind if kind in LAST_EVENTS:
                yield from self._end(event, event["execution"])

    def _reason(self, event: Json) -> Iterator[Json]:
        """Write reasoning into a message of its own, which any other event ends."""
        is_reasoning = event["type"] == "reasoning.delta"
        if self._reasoning and not (is_reasoning and self._reasoning["id"].endswith(event["step"])):
            for kind in ("REASONING_MESSAGE_END", "REASONING_END"):
                yield {"type": kind, "messageId": self._reasoning["id"]}
            self._reasoning = None
        if not is_reasoning:
            return
        if not self._reasoning:
            id = f"{event['execution_id']}:{event['id']}:reasoning:{event['step']}"
            self._reasoning = self._messages[id] = {"id": id, "role": "reasoning", "content": ""}
            yield {"type": "REASONING_START", "messageId": id}
            yield {"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"}
        self._reasoning["content"] += event["delta"]
        added = {"messageId": self._reasoning["id"], "delta": event["delta"]}
        yield {"type": "REASONING_MESSAGE_CONTENT"} | added

    def _write(self, event: Json) -> Iterator[Json]:
        step = event["step"]
        delta = event["delta"]
        self._texts[step] += delta
        if self._writing != step:  # a later answer step replaces an earlier one
            yield from self._open(event, step)
            delta = self._texts[step]
        yield self._append(delta)

    def _open(self, event: Json, step: str) -> Iterator[Json]:
        yield from self._withdraw()
        id = f"{event['execution_id']}:{event['id']}:{step}"
        self._answer = {"id": id, "role": "assistant", "content": ""}
        self._messages[id] = self._answer
        self._writing = step
        yield {"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}

    def _append(self, delta: str) -> Json:
        self._answer["content"] += delta
        return {"type": "TEXT_MESSAGE_CONTENT", "messageId": self._answer["id"], "delta": delta}

    def _close(self) -> Iterator[Json]:
        if self._writing:
            self._writing = None
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._answer["id"]}

    def _withdraw(self) -> Iterator[Json]:
        if self._answer:
            yield from self._close()
            del self._messages[self._answer["id"]]
            self._answer = None
            messages = [dict(message) for message in self._messages.values()]
            yield {"type": "MESSAGES_SNAPSHOT", "messages": messages}

    def _announce(self, event: Json, call: Json) -> Iterator[Json]:
        id = derive_call_id(event)
        if id in self._calls:
            return
        self._calls.add(id)
        # A user sees only an action's name.
        yield from self._write_call(id, call["action"], codec.dumps(call.get("arguments", {})))

    def _write_call(self, id: str, name: str, arguments: str) -> Iterator[Json]:
        parent = f"{id}:call"
        tool_call = {
            "id": id,
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }
        self._messages[parent] = {"id": parent, "role": "assistant", "toolCalls": [tool_call]}
        of_call = {"toolCallId": id}
        yield {"type": "TOOL_CALL_START", "toolCallName": name, "parentMessageId": parent} | of_call
        yield {"type": "TOOL_CALL_ARGS", "delta": arguments} | of_call
        yield {"type": "TOOL_CALL_END"} | of_call

    def _report_result(self, event: Json, record: Json) -> Iterator[Json]:
        failure = {"status": record["status"], "error": record.get("error")}
        has_result = record["status"] == "success" and "result" in record
        content = codec.as_text(record["result"] if has_result else failure)
        id = f"{derive_call_id(event)}:result"
        result = {"role": "tool", "toolCallId": derive_call_id(event), "content": content}
        # A run that answered only some interrupts may have brought it already.
        if self._messages.get(id, {}).get("content") != content:
            self._messages[id] = {"id": id} | result
            yield {"type": "TOOL_CALL_RESULT", "messageId": id} | result

    def _end(self, event: Json, execution: Json) -> Iterator[Json]:
        is_data = self._has_fields or (self._state.has_fields and not self._answer)
        text = None if is_data or execution["status"] == "failed" else execution["text"]
        if not text:
            yield from self._withdraw()
        elif not self._answer or self._answer["content"] != text:
            yield from self._open(event, "answer")
            yield self._append(text)
        yield from self._close()
        yield from self._state.finish(execution["data"] if is_data else None)
        calls = execution.get("tool_calls", ())
        for call in calls:
            yield from self._write_call(call["id"], call["name"], codec.as_text(call["arguments"]))
        if execution["status"] == "failed":
            yield {"type": "RUN_ERROR", **execution["error"]}
        elif execution["status"] == "cancelled":
            yield self._build_finished({"type": "cancelled"})
        else:
            pending = _drop_nulls(pendingToolCallIds=[call["id"] for call in calls] or None)
            yield self._build_finished({"type": "success"} | pending) | _drop_nulls(
                result=execution["data"]
            )

    def _build_finished(self, outcome: Json) -> dict[str, Json]:
        return {"type": "RUN_FINISHED", **self._ids, "outcome": outcome}


def encode_run_error(code: str, message: str) -> bytes:
    return encode_frames([{"type": "RUN_ERROR", "code": code, "message": message}])


def _as_interrupt(item: Json) -> Json:
    schema = item["response_schema"]
    reason = "input_required"
    if item["kind"] == "approval":
        reason = "tool_call" if item["action"] else "confirmation"
        properties = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
        properties |= _drop_nulls(editedArgs=schema if item["action"] else None)
        schema = {"type": "object", "properties": properties, "required": ["approved"]}
    return _drop_nulls(
        id=item["id"],
        reason=reason,
        message=item["prompt"],
        toolCallId=derive_call_id(item) if item["action"] else None,
        responseSchema=schema,
        expiresAt=item["expires_at"],
        metadata={"kind": item["kind"], "executionId": item["execution_id"]},
    )


def _drop_nulls(**fields: Json) -> dict[str, Json]:
    """Return the fields that are not null.

    AG-UI's clients refuse a null where a field is optional.
    """
    return {name: value for name, value in fields.items() if value is not None}
