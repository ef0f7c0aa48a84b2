"""An execution as a chat completion. The protocol cannot take text back."""

from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import OutputTruncated
from perdure.core.events import LAST_EVENTS, LoggedEvent
from perdure.core.records import Execution, Usage
from perdure.http.protocols.agents import explain_no_answer, format_answer
from perdure.http.views import hide_private


@dataclass(frozen=True)
class Completion:
    """An execution's reply in OpenAI's shape, whole or in chunks."""

    execution: Execution
    model: str
    is_plain: bool
    """One model call makes the answer, so only a fault can withdraw its text."""
    is_for_user: bool = False

    def show(self, execution: Execution) -> Execution:
        """Return as much of the execution as this caller may be told."""
        return hide_private(execution) if self.is_for_user else execution

    def find_answer(self, ended: Execution) -> tuple[str, str] | None:
        """Return the answer and its `finish_reason`, if there is an answer."""
        if ended.status == "completed":
            return format_answer(ended), "stop"
        if self.is_plain and ended.error and ended.error.code == OutputTruncated.code:
            return ended.text or "", "length"
        return None

    def build_whole(self, text: str, reason: str, usage: Usage) -> Json:
        message = {"role": "assistant", "content": text, "refusal": None}
        choice = {"index": 0, "message": message, "finish_reason": reason, "logprobs": None}
        return self._build_envelope("chat.completion", [choice]) | {
            "usage": _as_openai_usage(usage)
        }

    async def stream_chunks(
        self, batches: AsyncIterator[list[LoggedEvent]], with_usage: bool
    ) -> AsyncGenerator[bytes]:
        """Stream a plain answer as it is written, until a reset. All else waits for the end."""
        yield self._encode_chunk({"role": "assistant", "content": ""})
        sent: list[str] = []
        is_live = self.is_plain
        async for batch in batches:
            fresh: list[str] = []
            for event in batch:
                if event.type == "text.delta" and is_live:
                    fresh.append(codec.loads(event.data)["delta"])
                elif event.type == "stream.reset":
                    fresh = []
                    is_live = is_live and not sent
            if batch[-1].type in LAST_EVENTS:
                ended = Execution.model_validate(codec.loads(batch[-1].data)["execution"])
                yield self._encode_remainder(self.show(ended), "".join(sent), with_usage)
            elif fresh:
                sent += fresh
                yield self._encode_chunk({"content": "".join(fresh)})

    def _encode_remainder(self, ended: Execution, sent: str, with_usage: bool) -> bytes:
        ending = self.find_answer(ended)
        if ending is None:
            return encode_error_frame(*explain_no_answer(ended))
        text, reason = ending
        if not text.startswith(sent):
            message = f"The text so far was withdrawn. The execution {ended.id} has the answer."
            return encode_error_frame("answer_withdrawn", message)
        frames = [self._encode_chunk({"content": text[len(sent) :]})] if text != sent else []
        frames.append(self._encode_chunk({}, reason))
        if with_usage:
            account = self._build_envelope("chat.completion.chunk", []) | {
                "usage": _as_openai_usage(ended.usage)
            }
            frames.append(_encode_frame(account))
        return b"".join([*frames, b"data: [DONE]\n\n"])

    def _encode_chunk(self, delta: Json, reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return _encode_frame(self._build_envelope("chat.completion.chunk", [choice]))

    def _build_envelope(self, kind: str, choices: list[Json]) -> dict[str, Json]:
        return {
            "id": self.execution.id,
            "object": kind,
            "created": int(self.execution.created_at.timestamp()),
            "model": self.model,
            "choices": choices,
        }


def build_error(code: str, message: str, status: int = 500) -> dict[str, Json]:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "code": code, "param": None}}


def encode_error_frame(code: str, message: str) -> bytes:
    """Encode an error for a stream.

    Without one, a client would take the text so far for the whole answer.
    """
    return _encode_frame(build_error(code, message))


def _as_openai_usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens or 0},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }


def _encode_frame(value: Json) -> bytes:
    return b"data: %s\n\n" % codec.encode(value)
