"""Anthropic's Messages API."""

import re
from collections.abc import Mapping

from perdure.config.models import ModelConfig
from perdure.providers.closed_schema import closed
from perdure.providers.draft import DraftCall
from perdure.providers.wire import (
    Decoder,
    Wire,
    arguments_object,
    count,
    stream_error,
    thinking_tokens,
    with_options,
)
from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.messages import Media, Message, ToolCall
from perdure.runtime.core.records import Usage
from perdure.runtime.models.model import ModelRequest

VERSION = "2023-06-01"
DEFAULT_MAX_TOKENS = 8192
"""The API needs a cap on every request."""
_UNKNOWN_OPTIONS = ("seed", "min_p", "presence_penalty", "frequency_penalty", "stop")
_MIN_THINKING_TOKENS = 1024
_SAMPLING = ("temperature", "top_p", "top_k")
_CLAUDE_WITH_SAMPLING = re.compile(r"claude-(3|[a-z]+-4(?![-.]([7-9]|\d\d)\b))")
"""Those before 4.7."""


class AnthropicMessages(Wire):
    default_base_url = "https://api.anthropic.com/v1"
    path = "/messages"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": VERSION} | ({"x-api-key": key} if key else {})

    def body(self, request: ModelRequest, config: ModelConfig) -> dict[str, Json]:
        cap = request.max_output_tokens or DEFAULT_MAX_TOKENS + thinking_tokens(request.options)
        options = _with_thinking_below(cap, request.options)
        said = [message for message in request.messages if message.role != "system"]
        body: dict[str, Json] = {
            "model": config.model,
            "max_tokens": cap,
            "messages": _turns(said or [Message(role="user")]),
            "stream": config.stream,
        }
        if system := "\n\n".join(m.text for m in request.messages if m.role == "system" and m.text):
            body["system"] = system
        if request.tools:
            body["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": t.parameters}
                for t in request.tools
            ]
        if request.schema and (schema := closed(request.schema, all_required=False)):
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if stop := request.options.get("stop"):
            body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        return with_options(body, options, (*_UNKNOWN_OPTIONS, *_refused(config, options)))

    def decoder(self, request: ModelRequest) -> Decoder:
        return _Decoder()


def _with_thinking_below(cap: int, options: Mapping[str, Json]) -> Mapping[str, Json]:
    """A thinking budget that the cap cannot hold gets half of it, or none if that is too small."""
    if thinking_tokens(options) < cap:
        return options
    if cap // 2 < _MIN_THINKING_TOKENS:
        return {**options, "thinking": None}
    return {**options, "thinking": options["thinking"] | {"budget_tokens": cap // 2}}


def _refused(config: ModelConfig, options: Mapping[str, Json]) -> tuple[str, ...]:
    """The sampling options that Claude answers with 400. Other models take them all."""
    model = (config.model or "").lower()
    if "claude" not in model:
        return ()
    is_thinking = options.get("thinking") not in (None, {"type": "disabled"})
    if is_thinking or not _CLAUDE_WITH_SAMPLING.search(model):
        return _SAMPLING
    return () if options.get("temperature") is None else ("top_p",)


def _turns(messages: list[Message]) -> list[dict[str, Json]]:
    """All results of one turn's calls must share one message, and no message may be empty."""
    turns: list[dict[str, Json]] = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        if not (blocks := _blocks(message)):
            blocks = [{"type": "text", "text": "(empty)"}]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def _blocks(message: Message) -> list[dict[str, Json]]:
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.call_id, "content": message.text}
        return [result | ({"is_error": True} if message.is_error else {})]
    calls = iter(map(_call, message.calls))
    if message.opaque:  # thinking must go back unchanged, and where it stood among the calls
        blocks = [next(calls) if block["type"] == "tool_use" else block for block in message.opaque]
    else:
        blocks = [*map(_media, message.media), {"type": "text", "text": message.text}, *calls]
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _call(call: ToolCall) -> dict[str, Json]:
    name = call.name or "unnamed"
    return {"type": "tool_use", "id": call.id, "name": name, "input": arguments_object(call)}


def _media(media: Media) -> dict[str, Json]:
    source = {"type": "base64", "media_type": media.media_type, "data": media.data}
    if media.is_image:
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": media.name}


class _Decoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[_Block] = []
        self._open: dict[Json, _Block] = {}
        self._counts: dict[str, Json] = {}

    def on_event(self, event: dict[str, Json]) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._on_delta(event.get("index"), event["delta"])
            case "content_block_start":
                self._on_block(event.get("index"), event["content_block"])
            case "message_start":
                self._on_usage(event["message"].get("usage"))
            case "message_delta":
                self._on_usage(event.get("usage"))
                reason = (event.get("delta") or {}).get("stop_reason")
                self.finish_reason = reason or self.finish_reason
            case "message_stop":
                self.done = True
            case "error" | None if event.get("error"):
                raise stream_error(event)

    def on_whole(self, body: dict[str, Json]) -> None:
        if body.get("error"):
            raise stream_error(body)
        for index, block in enumerate(body["content"]):
            self._on_block(index, block)
        self._on_usage(body.get("usage"))
        self.finish_reason = body.get("stop_reason")

    def finish(self) -> None:
        if any(block.type not in ("text", "tool_use") for block in self._blocks):
            self.opaque = [block.as_sent_back() for block in self._blocks]

    def _on_block(self, index: Json, start: dict[str, Json]) -> "_Block":
        block = self._open[index] = _Block(start)
        self._blocks.append(block)
        self.has_begun = True
        if block.type == "tool_use":
            block.call = DraftCall(str(start.get("id") or ""), start.get("name") or "")
            self.calls.append(block.call)
            if start.get("input"):
                block.call.arguments.append(codec.as_text(start["input"]))
        elif block.type == "text":
            self.text.append(start.get("text") or "")
        elif block.type == "thinking":
            self.reasoning.append(start.get("thinking") or "")
        return block

    def _on_delta(self, index: Json, delta: dict[str, Json]) -> None:
        kind = delta.get("type")
        if kind == "text_delta":
            block = self._open.get(index) or self._on_block(index, {"type": "text"})
            self.text.append(block.add("text", delta["text"]))
        elif kind == "thinking_delta":
            block = self._open.get(index) or self._on_block(index, {"type": "thinking"})
            self.reasoning.append(block.add("thinking", delta["thinking"]))
        elif kind == "signature_delta":
            self._open[index].add("signature", delta["signature"])
        elif kind == "input_json_delta":
            block = self._open[index]
            block.add("input", delta["partial_json"])
            if block.call and delta["partial_json"]:
                block.call.arguments = block.pieces["input"]

    def _on_usage(self, usage: dict[str, Json] | None) -> None:
        """Later counts replace earlier ones. `input_tokens` leaves out what a cache took."""
        if not usage:
            return
        counts = self._counts = self._counts | {
            name: n for name, n in usage.items() if n or name not in self._counts
        }
        read = count(counts, "cache_read_input_tokens")
        written = count(counts, "cache_creation_input_tokens")
        self.usage = Usage(
            input_tokens=(count(counts, "input_tokens") or 0) + (read or 0) + (written or 0),
            output_tokens=count(counts, "output_tokens") or 0,
            cached_tokens=read,
            cache_write_tokens=written,
            reasoning_tokens=count(counts, "output_tokens_details", "thinking_tokens"),
        )


class _Block:
    def __init__(self, start: dict[str, Json]) -> None:
        self.type, self._start = start["type"], start
        self.pieces: dict[str, list[str]] = {}
        self.call: DraftCall | None = None

    def add(self, field: str, piece: str) -> str:
        self.pieces.setdefault(field, []).append(piece)
        return piece

    def as_sent_back(self) -> dict[str, Json]:
        if self.call:
            return {"type": "tool_use"}  # it marks the place of the message's next call
        block = {"text": ""} | self._start if self.type == "text" else dict(self._start)
        for field, pieces in self.pieces.items():
            if field == "input":  # of a tool that the provider ran itself
                block[field] = arguments_object(ToolCall(id="", name="", arguments="".join(pieces)))
            else:
                block[field] = (block.get(field) or "") + "".join(pieces)
        return block
