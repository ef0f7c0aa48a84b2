"""An execution's events as one assistant message of the AI SDK's UI message stream.

A request that answers what the execution waited for goes on with the same message. It replays the
log in silence, up to the wait that it has answered.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from copy import deepcopy

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.events import LAST_EVENTS, LoggedEvent
from perdure.core.records import Execution
from perdure.http.protocols.agents import AgentTraits, derive_call_id, encode_frames, list_awaited
from perdure.http.protocols.answer_text import AnswerText, Break
from perdure.http.protocols.fields import AnswerFields
from perdure.http.views import Audience, select_visible

ANSWERED_IN_PAGE = ("approval", "call", "clarification")
_ENDINGS = ("finish", "error", "abort")
_DONE = b"data: [DONE]\n\n"
_FIELD_GROWTH = 16


class UiMessageWriter:
    """The translation of one execution's events."""

    def __init__(
        self,
        execution: Execution,
        traits: AgentTraits,
        audience: Audience,
        answered: str | None = None,
    ) -> None:
        """`answered` is the latest inbox item that the page's message has an answer to."""
        self._execution = execution
        self._audience = audience
        self._answered = answered
        self._has_fields = traits.has_fields
        self._text = AnswerText(is_live=traits.is_live)
        self._fields = AnswerFields()
        self._changes = 0
        self._shown_changes = 0
        self._items: dict[str, Json] = {}
        self._is_running: dict[str, bool] = {}
        """By id, the calls that have been announced."""
        self._running = 0
        self._needs_step = True
        self._open_kind: str | None = None
        self._parts = 0

    async def stream_chunks(
        self, batches: AsyncIterator[list[LoggedEvent]], message_id: str
    ) -> AsyncGenerator[bytes]:
        metadata = {"executionId": self._execution.id}
        yield encode_frames(
            [{"type": "start", "messageId": message_id, "messageMetadata": metadata}]
        )
        async for batch in batches:
            chunks: list[Json] = []
            for logged in select_visible(batch, self._audience):
                event = codec.loads(logged.data)
                translated = list(self._translate(event))
                if self._answered and logged.type not in LAST_EVENTS:
                    self._answered = (
                        None if self._answered in list_awaited(event) else self._answered
                    )
                    continue
                chunks += translated
                if chunks and chunks[-1]["type"] in _ENDINGS:
                    yield encode_frames(chunks) + _DONE
                    return
            written = [*self._write(self._text.flush()), *self._show_fields()]
            if chunks := chunks + ([] if self._answered else written):
                yield encode_frames(chunks)

    def _translate(self, event: Json) -> Iterator[Json]:
        yield from self._write(self._text.read(event))
        match event["type"]:
            case "reasoning.delta":
                yield from self._append("reasoning", event["delta"])
            case "field.delta" | "field.done" if event["answer"]:
                if self._fields.is_of_another_step(event):
                    self._fields.clear()
                self._changes += len(list(self._fields.read(event)))
            case "stream.reset" if event["answer"]:
                self._fields.clear()
            case "inbox.opened" if event["item"]["kind"] in ANSWERED_IN_PAGE:
                self._items[event["item"]["id"]] = event["item"]
                yield from self._announce(event, *_describe(event["item"]))
            case "inbox.resolved" if item := self._items.pop(event["item"]["id"], None):
                if not item["action"]:  # or else its call's record follows
                    yield from self._report(event, event["item"], "value")
            case "action.started" | "action.finished":
                record = event["record"]
                yield from self._announce(event, record["action"], record.get("arguments", {}))
                if event["type"] == "action.finished":
                    yield from self._report(event, record, "result")
            case "flow.published":
                yield {"type": "data-published", "data": event["value"]}
            case "execution.waiting":
                yield from self._pause(event)
            case kind if kind in LAST_EVENTS:
                yield from self._end(event["execution"])

    def _write(self, pieces: Iterable[str | Break]) -> Iterator[Json]:
        for piece in pieces:
            yield from self._append("text", piece) if isinstance(piece, str) else self._close()

    def _append(self, kind: str, delta: str) -> Iterator[Json]:
        if self._open_kind != kind:
            yield from self._close()
            yield from self._begin_step()
            self._open_kind = kind
            self._parts += 1
            yield {"type": f"{kind}-start", "id": str(self._parts)}
        yield {"type": f"{kind}-delta", "id": str(self._parts), "delta": delta}

    def _close(self) -> Iterator[Json]:
        if self._open_kind:
            yield {"type": f"{self._open_kind}-end", "id": str(self._parts)}
            self._open_kind = None

    def _begin_step(self) -> Iterator[Json]:
        """Begin a step after each round of calls. A page looks at the last to see what is open."""
        if self._needs_step and not self._running:
            yield from [{"type": "finish-step"}] if self._is_running else []
            yield {"type": "start-step"}
            self._needs_step = False

    def _show_fields(self) -> Iterator[Json]:
        """Send the fields so far. They go whole, so ever more rarely as they grow."""
        new = self._changes - self._shown_changes
        if new and new * _FIELD_GROWTH >= self._shown_changes and self._fields.document:
            self._shown_changes = self._changes
            yield {"type": "data-output", "id": "output", "data": deepcopy(self._fields.document)}

    def _announce(self, event: Json, name: str, input: Json) -> Iterator[Json]:
        id = derive_call_id(event)
        if id not in self._is_running:
            yield from self._write(self._text.flush())
            yield from self._close()
            yield from self._begin_step()
            self._is_running[id] = True
            self._running += 1
            yield _build_call(id, name, input, is_for_page=False)

    def _report(self, event: Json, record: Json, result: str) -> Iterator[Json]:
        """Report how a call or an item ended. A user is told only the status of a call."""
        id = derive_call_id(event)
        self._running -= self._is_running[id]
        self._is_running[id] = False
        self._needs_step = True
        status = record["status"]
        of_call = {"toolCallId": id, "providerExecuted": True}
        if status in ("success", "answered", "approved"):
            output = record.get(result, {"status": status})
            yield {"type": "tool-output-available", "output": output} | of_call
        elif status == "denied":
            yield {"type": "tool-output-denied", "toolCallId": id}
        else:
            cause = (record.get("error") or {}).get("message", f"Its status is {status}.")
            yield {"type": "tool-output-error", "errorText": cause} | of_call

    def _pause(self, event: Json) -> Iterator[Json]:
        """End the reply with what the page can answer, unless that wait is over already."""
        yield from self._write(self._text.flush())
        yield from self._close()
        known = self._execution
        is_current = event["id"] + (known.status == "waiting") > known.last_event_id
        items = [self._items[id] for id in list_awaited(event) if id in self._items]
        if not (is_current and items):
            return
        for item in items:
            id = derive_call_id(item)
            yield _build_call(id, *_describe(item), is_for_page=item["kind"] != "approval")
            if item["kind"] == "approval":
                yield {"type": "tool-approval-request", "approvalId": item["id"], "toolCallId": id}
        yield from _finish("tool-calls")

    def _end(self, execution: Json) -> Iterator[Json]:
        if execution["status"] != "completed":
            yield from self._close()
            if error := execution["error"]:
                yield _build_error(error["code"], error["message"])
            else:
                yield {"type": "abort", "reason": "The execution was cancelled."}
            return
        is_data = self._has_fields or self._fields.document is not None
        yield from self._write(self._text.finish("" if is_data else execution["text"] or ""))
        yield from self._close()
        self._running = 0
        yield from self._begin_step()
        if execution["data"] is not None:
            yield {"type": "data-output", "id": "output", "data": execution["data"]}
        for number, source in enumerate(execution["sources"], 1):
            title = source["path"] or source["id"]
            cited = {"sourceId": str(number), "mediaType": "text/plain", "title": title}
            yield {"type": "source-document"} | cited
        calls = execution.get("tool_calls", ())
        for call in calls:
            yield _build_call(call["id"], call["name"], call["arguments"], is_for_page=True)
        yield from _finish("tool-calls" if calls else "stop")


def encode_error_chunk(code: str, message: str) -> bytes:
    return encode_frames([_build_error(code, message)]) + _DONE


def _build_error(code: str, message: str) -> Json:
    return {"type": "error", "errorText": f"{code}: {message}"}


def _build_call(id: str, name: str, input: Json, *, is_for_page: bool) -> Json:
    """Build a call. The page's `onToolCall` gets only those that the server does not execute."""
    call = {"type": "tool-input-available", "toolCallId": id, "toolName": name, "input": input}
    return call | {"providerExecuted": not is_for_page}


def _describe(item: Json) -> tuple[str, Json]:
    """Return the tool that an item is shown as, and its input."""
    if item["action"]:
        return item["action"], item["arguments"]
    return item["kind"], {"prompt": item["prompt"], "schema": item["response_schema"]}


def _finish(reason: str) -> list[Json]:
    return [{"type": "finish-step"}, {"type": "finish", "finishReason": reason}]
