"""An execution as a chat completion. The protocol cannot take text back."""

from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.records import Execution, ToolRequest, Usage
from perdure.http.protocols.agents import encode_frames, explain_no_answer
from perdure.http.protocols.answer_text import Break
from perdure.http.protocols.openai_route import Ending, Part, build_error, explain_withdrawal


@dataclass(frozen=True)
class Completion:
    """An execution's reply in OpenAI's shape, whole or in chunks."""

    execution: Execution
    model: str
    streams_usage: bool

    def build_whole(self, ending: Ending) -> Json:
        message: Json = {"role": "assistant", "content": ending.answer, "refusal": None}
        if calls := ending.execution.tool_calls:
            message |= {"content": ending.answer or None, "tool_calls": list(map(_as_call, calls))}
        reason = _get_finish_reason(ending)
        choice = {"index": 0, "message": message, "finish_reason": reason, "logprobs": None}
        usage = _as_openai_usage(ending.execution.usage)
        return self._build_envelope("chat.completion", [choice]) | {"usage": usage}

    async def stream_chunks(self, parts: AsyncIterator[Part]) -> AsyncGenerator[bytes]:
        yield self._encode_chunk({"role": "assistant", "content": ""})
        async for part in parts:
            if part is Break.WITHDRAWN:
                yield encode_error_frame(*explain_withdrawal(self.execution))
                return
            if isinstance(part, Ending):
                yield self._encode_end(part)
            else:
                yield self._encode_chunk({"content": "\n\n" if part is Break.ASIDE else part})

    def _encode_end(self, ending: Ending) -> bytes:
        if ending.answer is None:
            return encode_error_frame(*explain_no_answer(ending.execution))
        frames = [
            self._encode_chunk({"tool_calls": [{"index": index} | _as_call(call)]})
            for index, call in enumerate(ending.execution.tool_calls)
        ]
        frames.append(self._encode_chunk({}, _get_finish_reason(ending)))
        if self.streams_usage:
            usage = {"usage": _as_openai_usage(ending.execution.usage)}
            frames.append(
                encode_frames([self._build_envelope("chat.completion.chunk", []) | usage])
            )
        return b"".join([*frames, b"data: [DONE]\n\n"])

    def _encode_chunk(self, delta: Json, reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return encode_frames([self._build_envelope("chat.completion.chunk", [choice])])

    def _build_envelope(self, kind: str, choices: list[Json]) -> dict[str, Json]:
        return {
            "id": self.execution.id,
            "object": kind,
            "created": int(self.execution.created_at.timestamp()),
            "model": self.model,
            "choices": choices,
        }


def encode_error_frame(code: str, message: str) -> bytes:
    """Encode an error for a stream.

    Without one, a client would take the text so far for the whole answer.
    """
    return encode_frames([build_error(code, message)])


def _get_finish_reason(ending: Ending) -> str:
    return "tool_calls" if ending.execution.tool_calls else "length" if ending.is_cut else "stop"


def _as_call(call: ToolRequest) -> dict[str, Json]:
    function = {"name": call.name, "arguments": codec.as_text(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}


def _as_openai_usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens or 0},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }
