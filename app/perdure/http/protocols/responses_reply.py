"""An execution as a response of OpenAI's Responses API, whole or as events."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.records import Execution, ToolRequest, Usage
from perdure.http.protocols.agents import explain_no_answer
from perdure.http.protocols.answer_text import Break
from perdure.http.protocols.openai_route import Ending, Part, build_error, explain_withdrawal
from perdure.http.protocols.responses_request import KEPT_FIELDS

_STATUSES = {"running": "in_progress", "waiting": "in_progress"}


def get_kept_fields(execution: Execution) -> dict[str, Json]:
    kept = execution.metadata.get(KEPT_FIELDS)
    return kept if isinstance(kept, dict) else {}


class ResponseWriter:
    """The translation of one execution. Its events are numbered alike each time it is read."""

    def __init__(
        self, execution: Execution, model: str, metadata: Json, starting_after: int = -1
    ) -> None:
        self._execution = execution
        self._model = model
        self._metadata = metadata
        self._kept = get_kept_fields(execution)
        self._starting_after = starting_after
        self._events = 0
        self._items = 0
        self._text: list[str] | None = None
        """Of the message that is open."""

    def build_whole(self, ending: Ending) -> Json:
        output = list(map(_build_call, ending.execution.tool_calls))
        if ending.answer is not None and (ending.answer or not output):
            output.insert(0, self._build_message(ending.answer, _get_status(ending)))
        return self._build_response(ending, output)

    async def stream_events(self, parts: AsyncIterator[Part]) -> AsyncGenerator[bytes]:
        begun = Ending(
            self._execution.model_copy(update={"status": "running", "error": None}), None
        )
        response = self._build_response(begun, [])
        kinds = ("response.created", "response.in_progress")
        if frames := self._encode({"type": kind, "response": response} for kind in kinds):
            yield frames
        async for part in parts:
            if part is Break.WITHDRAWN and not self._kept.get("background"):
                yield self.encode_error(*explain_withdrawal(self._execution))
                return
            if frames := self._encode(self._translate(part)):
                yield frames

    def encode_error(self, code: str, message: str) -> bytes:
        """Encode an error. OpenAI's clients raise only if it has the member `error`."""
        event = {"type": "error", "code": code, "message": message, "param": None}
        self._starting_after = -1
        return self._encode(iter([event | build_error(code, message)]))

    def _translate(self, part: Part) -> Iterator[Json]:
        if isinstance(part, str):
            yield from self._open_message()
            assert self._text is not None
            self._text.append(part)
            delta = {"type": "response.output_text.delta", "delta": part, "logprobs": []}
            yield delta | self._locate_text()
        elif isinstance(part, Break):
            yield from self._close_message("completed" if part is Break.ASIDE else "incomplete")
        else:
            yield from self._end(part)

    def _end(self, ending: Ending) -> Iterator[Json]:
        response = self.build_whole(ending)
        calls = ending.execution.tool_calls
        if ending.answer is not None and not calls:
            yield from self._open_message()
        yield from self._close_message(
            "incomplete" if ending.answer is None else _get_status(ending)
        )
        for item in map(_build_call, calls):
            place = {"output_index": self._items}
            of_call = place | {"item_id": item["id"]}
            begun = item | {"arguments": "", "status": "in_progress"}
            whole = {"name": item["name"], "arguments": item["arguments"]}
            kind = "response.function_call_arguments"
            yield {"type": "response.output_item.added", "item": begun} | place
            yield {"type": f"{kind}.delta", "delta": item["arguments"]} | of_call
            yield {"type": f"{kind}.done"} | whole | of_call
            yield {"type": "response.output_item.done", "item": item} | place
            self._items += 1
        kind = "failed" if ending.answer is None else response["status"]
        yield {"type": f"response.{kind}", "response": response}

    def _open_message(self) -> Iterator[Json]:
        if self._text is None:
            self._text = []
            item: Json = self._build_message("", "in_progress") | {"content": []}
            yield {"type": "response.output_item.added", "output_index": self._items, "item": item}
            part = {"type": "response.content_part.added", "part": _build_text("")}
            yield part | self._locate_text()

    def _close_message(self, status: str) -> Iterator[Json]:
        if self._text is not None:
            text = "".join(self._text)
            place = self._locate_text()
            item = self._build_message(text, status)
            yield {"type": "response.output_text.done", "text": text, "logprobs": []} | place
            yield {"type": "response.content_part.done", "part": _build_text(text)} | place
            yield {"type": "response.output_item.done", "output_index": self._items, "item": item}
            self._text = None
            self._items += 1

    def _locate_text(self) -> dict[str, Json]:
        return {"item_id": self._message_id, "output_index": self._items, "content_index": 0}

    @property
    def _message_id(self) -> str:
        return f"msg_{self._execution.id.removeprefix('ex_')}_{self._items}"

    def _build_message(self, text: str, status: str) -> dict[str, Json]:
        return {
            "id": self._message_id,
            "type": "message",
            "role": "assistant",
            "status": status,
            "content": [_build_text(text)],
        }

    def _build_response(self, ending: Ending, output: list[Json]) -> dict[str, Json]:
        execution = ending.execution
        status = _get_status(ending)
        has_ended = status not in ("queued", "in_progress")
        error = None
        if status in ("failed", "cancelled"):
            code, message = explain_no_answer(execution)
            # OpenAI's type has a closed list of codes.
            error = {"code": "server_error", "message": f"{code}: {message}"}
        return {
            "id": execution.id,
            "object": "response",
            "created_at": int(execution.created_at.timestamp()),
            "status": status,
            "model": self._model,
            "output": output,
            "error": error,
            "incomplete_details": {"reason": "max_output_tokens"} if ending.is_cut else None,
            "background": bool(self._kept.get("background")),
            "previous_response_id": self._kept.get("previous_response_id"),
            "metadata": self._metadata,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": _as_openai_usage(execution.usage) if has_ended else None,
        }

    def _encode(self, events: Iterator[Json]) -> bytes:
        frames = []
        for event in events:
            if self._events > self._starting_after:
                data = codec.encode(event | {"sequence_number": self._events})
                frames.append(b"event: %s\ndata: %s\n\n" % (event["type"].encode(), data))
            self._events += 1
        return b"".join(frames)


def _get_status(ending: Ending) -> str:
    status = ending.execution.status
    return "incomplete" if ending.is_cut else _STATUSES.get(status, status)


def _build_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _build_call(call: ToolRequest) -> dict[str, Json]:
    return {
        "id": call.id.replace("call_", "fc_"),
        "type": "function_call",
        "status": "completed",
        "call_id": call.id,
        "name": call.name,
        "arguments": codec.as_text(call.arguments),
    }


def _as_openai_usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens or 0,
            "cache_write_tokens": usage.cache_write_tokens or 0,
        },
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }
