"""An execution's events as one AG-UI run.

Text goes as it is written, because AG-UI can take it back: with a snapshot of the messages that
leaves it out. A run that resumes replays the log in silence, up to where the last one stopped.
"""

from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterator

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.events import LAST_EVENTS, LoggedEvent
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
    ) -> None:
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
        yield _encode_frames([{"type": "RUN_STARTED", **self._ids}])
        is_replaying = bool(self._answered)
        async for batch in batches:
            outgoing: list[Json] = []
            for logged in select_visible(batch, self._audience):
                event = codec.loads(logged.data)
                translated = list(self._translate(event))
                if is_replaying and logged.type not in LAST_EVENTS:
                    is_replaying = not self._answered <= set(_list_awaited(event))
                    continue
                outgoing += translated
                if outgoing and outgoing[-1]["type"] in _ENDINGS:
                    yield _encode_frames(outgoing)
                    return
            if outgoing:
                yield _encode_frames(outgoing)

    def _translate(self, event: Json) -> Iterator[Json]:
        match event["type"]:
            case "text.delta" if event["answer"]:
                yield from self._write(event)
            case "stream.reset" if event["answer"]:
                self._texts.pop(event["step"], None)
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
            case "execution.waiting" if awaited := _list_awaited(event):
                yield from self._close()
                if self._answered.isdisjoint(awaited):  # or else it is about to go on
                    interrupts = [_as_interrupt(self._items[id]) for id in awaited]
                    yield self._build_finished({"type": "interrupt", "interrupts": interrupts})
            case kind if kind in LAST_EVENTS:
                yield from self._end(event, event["execution"])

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
            yield {"type": "MESSAGES_SNAPSHOT", "messages": list(self._messages.values())}

    def _announce(self, event: Json, call: Json) -> Iterator[Json]:
        id = _derive_call_id(event)
        if id in self._calls:
            return
        self._calls.add(id)
        name = call["action"]
        arguments = codec.dumps(call.get("arguments", {}))  # a user sees only an action's name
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
        id = f"{_derive_call_id(event)}:result"
        result = {"role": "tool", "toolCallId": _derive_call_id(event), "content": content}
        # A run that answered only some interrupts may have brought it already.
        if self._messages.get(id, {}).get("content") != content:
            self._messages[id] = {"id": id} | result
            yield {"type": "TOOL_CALL_RESULT", "messageId": id} | result

    def _end(self, event: Json, execution: Json) -> Iterator[Json]:
        text = execution["text"] if execution["status"] != "failed" else None
        if not text:
            yield from self._withdraw()
        elif not self._answer or self._answer["content"] != text:
            yield from self._open(event, "answer")
            yield self._append(text)
        yield from self._close()
        if execution["status"] == "failed":
            yield {"type": "RUN_ERROR", **execution["error"]}
        elif execution["status"] == "cancelled":
            yield self._build_finished({"type": "cancelled"})
        else:
            yield self._build_finished({"type": "success"}) | _drop_nulls(result=execution["data"])

    def _build_finished(self, outcome: Json) -> dict[str, Json]:
        return {"type": "RUN_FINISHED", **self._ids, "outcome": outcome}


def encode_run_error(code: str, message: str) -> bytes:
    return _encode_frames([{"type": "RUN_ERROR", "code": code, "message": message}])


def _list_awaited(event: Json) -> list[str]:
    return [wait["inbox_id"] for wait in event.get("waiting_on", ()) if wait.get("inbox_id")]


def _derive_call_id(event_or_item: Json) -> str:
    """Derive an id from the step, which is all that a call's record and its inbox items share."""
    return f"{event_or_item['execution_id']}:{event_or_item['step']}"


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
        toolCallId=_derive_call_id(item) if item["action"] else None,
        responseSchema=schema,
        expiresAt=item["expires_at"],
        metadata={"kind": item["kind"], "executionId": item["execution_id"]},
    )


def _drop_nulls(**fields: Json) -> dict[str, Json]:
    """Return the fields that are not null.

    AG-UI's clients refuse a null where a field is optional.
    """
    return {name: value for name, value in fields.items() if value is not None}


def _encode_frames(events: list[Json]) -> bytes:
    return b"".join([b"data: %s\n\n" % codec.encode(event) for event in events])
