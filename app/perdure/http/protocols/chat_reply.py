"""An execution as a chat completion. The protocol cannot take text back."""

from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import OutputTruncated
from perdure.core.events import LAST_EVENTS, LoggedEvent
from perdure.core.records import Execution, Usage
from perdure.http.protocols.agents import answer_of, why_no_answer


@dataclass(frozen=True)
class Completion:
    execution: Execution
    model: str
    is_plain: bool
    """One model call makes the answer, so only a fault can withdraw its text."""

    def ending(self, ended: Execution) -> tuple[str, str] | None:
        """The answer and its `finish_reason`, if there is an answer."""
        if ended.status == "completed":
            return answer_of(ended), "stop"
        if self.is_plain and ended.error and ended.error.code == OutputTruncated.code:
            return ended.text or "", "length"
        return None

    def whole(self, text: str, reason: str, usage: Usage) -> Json:
        message = {"role": "assistant", "content": text, "refusal": None}
        choice = {"index": 0, "message": message, "finish_reason": reason, "logprobs": None}
        return self._envelope("chat.completion", [choice]) | {"usage": _usage(usage)}

    async def chunks(
        self, batches: AsyncIterator[list[LoggedEvent]], with_usage: bool
    ) -> AsyncGenerator[bytes]:
        """A plain answer goes as it is written, until a reset. All else waits for the end."""
        yield self._chunk({"role": "assistant", "content": ""})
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
                yield self._rest(ended, "".join(sent), with_usage)
            elif fresh:
                sent += fresh
                yield self._chunk({"content": "".join(fresh)})

    def _rest(self, ended: Execution, sent: str, with_usage: bool) -> bytes:
        if (ending := self.ending(ended)) is None:
            return error_frame(*why_no_answer(ended))
        text, reason = ending
        if not text.startswith(sent):
            message = f"The text so far was withdrawn. The execution {ended.id} has the answer."
            return error_frame("answer_withdrawn", message)
        frames = [self._chunk({"content": text[len(sent) :]})] if text != sent else []
        frames.append(self._chunk({}, reason))
        if with_usage:
            account = self._envelope("chat.completion.chunk", []) | {"usage": _usage(ended.usage)}
            frames.append(_frame(account))
        return b"".join([*frames, b"data: [DONE]\n\n"])

    def _chunk(self, delta: Json, reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return _frame(self._envelope("chat.completion.chunk", [choice]))

    def _envelope(self, kind: str, choices: list[Json]) -> dict[str, Json]:
        return {
            "id": self.execution.id,
            "object": kind,
            "created": int(self.execution.created_at.timestamp()),
            "model": self.model,
            "choices": choices,
        }


def error(code: str, message: str, status: int = 500) -> dict[str, Json]:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "code": code, "param": None}}


def error_frame(code: str, message: str) -> bytes:
    """Without one, a client would take the text so far for the whole answer."""
    return _frame(error(code, message))


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens or 0},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }


def _frame(value: Json) -> bytes:
    return b"data: %s\n\n" % codec.encode(value)
