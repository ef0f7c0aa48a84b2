"""OpenAI's Responses API. Nothing is stored there: each request carries the whole history."""

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import Media, Message, ToolCall
from perdure.core.records import Usage
from perdure.integrations.providers.draft import DraftCall
from perdure.integrations.providers.errors import read_stream_error
from perdure.integrations.providers.fitting import will_reason
from perdure.integrations.providers.openai_chat import encode_answer_format, encode_shared_fields
from perdure.integrations.providers.provider import ProviderCall
from perdure.integrations.providers.wire import (
    Decoder,
    WireProtocol,
    parse_arguments,
    read_count,
    with_options,
)
from perdure.runtime.models.model import MIN_OUTPUT_TOKENS, ModelRequest

_UNKNOWN_OPTIONS = ("seed", "top_k", "min_p", "presence_penalty", "frequency_penalty", "stop")
_CHAT_OPTIONS = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}
"""Options of chat completions, and where Responses takes them."""
_REASONING_DELTAS = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class OpenAIResponses(WireProtocol):
    """The wire protocol of Responses."""

    default_base_url = "https://api.openai.com/v1"
    path = "/responses"

    def encode(self, call: ProviderCall) -> tuple[dict[str, Json], Decoder]:
        request = call.request
        config = call.config
        profile = call.profile
        body: dict[str, Json] = {
            "model": config.model,
            "input": [item for message in request.messages for item in _encode_items(message)],
            "stream": config.stream,
            "store": False,
            "max_output_tokens": _fit_cap(request),
            **encode_shared_fields(call),
        }
        decoder = _ResponsesDecoder(_fit_cap(request))
        if will_reason(request.options, profile):
            body["include"] = ["reasoning.encrypted_content"]
            body["reasoning"] = {"summary": "auto"} if profile.reasoning_summary else None
            decoder.may_work_unseen = True
        if request.tools:
            # Left unsaid, `strict` is on, which makes every optional argument required.
            body["tools"] = [
                {"type": "function", **vars(t), "strict": False} for t in request.tools
            ]
        elif format := encode_answer_format(call):
            body["text"] = {"format": {"type": "json_schema", **format}}
        for name, (field, key) in _CHAT_OPTIONS.items():
            value = request.options.get(name)
            if value is not None:
                body[field] = (body.get(field) or {}) | {key: value}
        return with_options(body, request.options, (*_UNKNOWN_OPTIONS, *_CHAT_OPTIONS)), decoder


def _fit_cap(request: ModelRequest) -> int | None:
    return request.max_output_tokens and max(request.max_output_tokens, MIN_OUTPUT_TOKENS)


def _encode_items(message: Message) -> list[dict[str, Json]]:
    if message.role == "tool":
        return [
            {"type": "function_call_output", "call_id": message.call_id, "output": message.text}
        ]
    if message.role != "assistant":
        content = [*map(_encode_media, message.media), {"type": "input_text", "text": message.text}]
        return [{"type": "message", "role": message.role, "content": content}]
    opaque = message.opaque or {}
    items = list(opaque.get("reasoning", ()))
    if message.text or not message.calls:
        item = {"type": "message", "role": "assistant", "content": message.text}
        items.append(item | ({"phase": opaque["phase"]} if "phase" in opaque else {}))
    return [*items, *map(_encode_call, message.calls)]


def _encode_call(call: ToolCall) -> dict[str, Json]:
    named = {"type": "function_call", "call_id": call.id, "name": call.name or "unnamed"}
    return named | {"arguments": codec.dumps(parse_arguments(call))}


def _encode_media(media: Media) -> dict[str, Json]:
    if media.is_image:
        return {"type": "input_image", "image_url": media.data_url, "detail": "auto"}
    return {"type": "input_file", "filename": media.name, "file_data": media.data_url}


class _ResponsesDecoder(Decoder):
    """A decoder of Responses' events.

    An item shows up to three times: as deltas, when it is done, and in the last event.
    """

    def __init__(self, cap: int | None) -> None:
        super().__init__()
        self._cap = cap
        self._open: dict[Json, DraftCall] = {}
        self._sealed: dict[Json, dict[str, Json]] = {}
        self._phase: str | None = None
        self._has_text = False
        self._has_reasoning = False

    def on_event(self, event: dict[str, Json]) -> None:
        kind = event.get("type")
        self.has_begun |= kind not in _OPENINGS
        if kind == "response.output_text.delta":
            self.text.append(event["delta"])
            self._has_text = True
        elif kind in _REASONING_DELTAS:
            self.reasoning.append(event["delta"])
            self._has_reasoning = True
        elif kind == "response.reasoning_summary_part.added" and self._has_reasoning:
            self.reasoning.append("\n\n")
        elif kind == "response.output_item.added" and event["item"]["type"] == "function_call":
            self._begin_call(event["item"])
        elif kind == "response.function_call_arguments.delta":
            call = self._open.get(event.get("item_id")) or self.calls[-1]
            call.arguments.append(event["delta"])
        elif kind == "response.output_item.done":
            self._on_item(event["item"])
        elif kind in _ENDINGS:
            self._on_end(event["response"], kind.removeprefix("response."))
        elif kind == "error" or event.get("error"):
            raise read_stream_error(event)

    def on_whole(self, body: dict[str, Json]) -> None:
        self._on_end(body, "completed")

    def finish(self) -> None:
        opaque = {"reasoning": list(self._sealed.values()), "phase": self._phase}
        self.opaque = {name: value for name, value in opaque.items() if value} or None

    def _begin_call(self, item: dict[str, Json]) -> DraftCall:
        call = DraftCall(str(item.get("call_id") or ""), item.get("name") or "")
        call.arguments.append(item.get("arguments") or "")
        self.calls.append(call)
        self._open[item.get("id") or item.get("call_id")] = call
        return call

    def _on_item(self, item: dict[str, Json]) -> None:
        if item["type"] == "function_call":
            known = self._open.pop(item.get("id") or item.get("call_id"), None)
            known = known or self._pop_by_call_id(item.get("call_id"))
            if known is None:
                self._begin_call(item)
                self._open.popitem()
            elif item.get("arguments"):
                known.arguments = [item["arguments"]]
        elif item["type"] == "reasoning" and item.get("encrypted_content"):
            # One without it would be looked up by its id, and nothing is stored.
            kept = ("type", "id", "summary", "encrypted_content")
            self._sealed[item.get("id")] = {"summary": []} | {k: item[k] for k in kept if k in item}
        elif item["type"] == "message":
            self._phase = item.get("phase") or self._phase
            for part in item.get("content") or ():
                if part.get("type") == "refusal":
                    self.refusal = part.get("refusal") or "refusal"

    def _pop_by_call_id(self, id: Json) -> DraftCall | None:
        """Take an open call by its call id. Some servers give an item a new `id` in every event."""
        key = next((key for key, call in self._open.items() if call.id == (id or "")), ...)
        return self._open.pop(key, None)

    def _on_end(self, response: dict[str, Json], ending: str) -> None:
        self._on_usage(response.get("usage"))
        status = ending if ending != "completed" else response.get("status") or ending
        if response.get("error") or status not in ("completed", "incomplete"):
            raise read_stream_error(response.get("error") or status)
        self._on_output(response.get("output") or [])
        if status == "incomplete":
            status = (response.get("incomplete_details") or {}).get("reason") or "max_output_tokens"
            if status not in ("max_output_tokens", "max_tokens", "content_filter"):
                raise read_stream_error(status)
        if self._cap and self.usage and self.usage.output_tokens >= self._cap:
            self.cut = True  # llama.cpp calls that `completed` too
        self.finish_reason = status
        self.done = True

    def _on_output(self, items: list[dict[str, Json]]) -> None:
        """Take from the last event only what the stream has not delivered."""
        if any(item["type"] == "function_call" for item in items):
            self.calls = []
            self._open = {}
        for item in items:
            self._on_item(item)
            parts = [*(item.get("summary") or ()), *(item.get("content") or ())]
            texts = [part.get("text") or "" for part in parts]
            if item["type"] == "message" and not self._has_text:
                self.text += texts
            elif item["type"] == "reasoning" and not self._has_reasoning:
                self.reasoning.append("\n\n".join(texts))

    def _on_usage(self, usage: dict[str, Json] | None) -> None:
        if usage:
            self.usage = Usage(
                input_tokens=read_count(usage, "input_tokens") or 0,
                output_tokens=read_count(usage, "output_tokens") or 0,
                cached_tokens=read_count(usage, "input_tokens_details", "cached_tokens"),
                cache_write_tokens=read_count(usage, "input_tokens_details", "cache_write_tokens"),
                reasoning_tokens=read_count(usage, "output_tokens_details", "reasoning_tokens"),
            )
