"""Anthropic's Messages API."""

import hashlib
from collections.abc import Mapping, Sequence

from perdure.config.profiles import ModelProfile
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import Media, Message, ToolCall
from perdure.core.records import Usage
from perdure.integrations.providers.closed_schema import close_schema, count_loose_fields
from perdure.integrations.providers.draft import DraftCall
from perdure.integrations.providers.errors import read_stream_error
from perdure.integrations.providers.fitting import choose_output_cap, will_reason
from perdure.integrations.providers.provider import ProviderCall
from perdure.integrations.providers.wire import (
    CACHED,
    Decoder,
    WireProtocol,
    parse_arguments,
    read_count,
    read_thinking_budget,
    with_options,
)

VERSION = "2023-06-01"
DEFAULT_MAX_TOKENS = 8192
"""For an answer. The API needs a cap on every request."""
_UNKNOWN_OPTIONS = ("seed", "min_p", "presence_penalty", "frequency_penalty", "stop")
_MIN_THINKING_TOKENS = 1024
_THINKING = ("thinking", "redacted_thinking")
_BOUND_TO = "perdure_prefix"
_EMPTY: dict[str, Json] = {"type": "text", "text": "(empty)"}


class AnthropicMessages(WireProtocol):
    """The wire protocol of Anthropic's Messages API."""

    default_base_url = "https://api.anthropic.com/v1"
    path = "/messages"

    def build_headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": VERSION} | ({"x-api-key": key} if key else {})

    def encode(self, call: ProviderCall) -> tuple[dict[str, Json], Decoder]:
        request = call.request
        config = call.config
        profile = call.profile
        cap = request.max_output_tokens or choose_output_cap(request, profile, DEFAULT_MAX_TOKENS)
        prefix = _PrefixDigest(call)
        body: dict[str, Json] = {
            "model": config.model,
            "max_tokens": cap,
            "system": _encode_system(call),
            "tools": _encode_tools(call) or None,
            "messages": _encode_turns(call, prefix),
            "stream": config.stream,
            "cache_control": CACHED if call.marks_cache and request.may_continue else None,
        }
        if request.schema and (schema := _fit_answer_schema(request.schema, profile)):
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if stop := request.options.get("stop"):
            body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        if request.tools and config.max_calls_per_turn == 1:
            body["tool_choice"] = {"type": "auto", "disable_parallel_tool_use": True}
        options = _with_thinking_below(cap, request.options)
        if profile.reasoning_summary and will_reason(options, profile):
            body["thinking"] = {"type": "adaptive", "display": "summarized"}
        return with_options(body, options, _UNKNOWN_OPTIONS), _MessagesDecoder(prefix.digest())


class _PrefixDigest:
    """A running digest of a conversation, for a model that binds its thinking to what preceded it.

    A reply is stored with the digest of its request. Once that no longer matches, the provider
    would refuse the reply's thinking, so it is not sent.
    """

    def __init__(self, call: ProviderCall) -> None:
        self._hash = hashlib.sha256() if call.profile.binds_thinking else None
        first = call.request.messages[:1]
        self.add([[m.text for m in first if m.role == "system"], call.request.tools])

    def add(self, part: object) -> None:
        if self._hash:
            self._hash.update(codec.encode(part))

    def digest(self) -> str | None:
        return self._hash.hexdigest()[:16] if self._hash else None


def _encode_system(call: ProviderCall) -> Json:
    first = call.request.messages[0] if call.request.messages else None
    if first is None or first.role != "system" or not first.text.strip():
        return None
    if call.marks_cache and call.request.shared_messages:
        return [{"type": "text", "text": first.text, "cache_control": CACHED}]
    return first.text


def _encode_tools(call: ProviderCall) -> list[dict[str, Json]]:
    """Encode the tools, asking for their arguments to be streamed.

    A long argument is otherwise held back until it is whole, which looks like a stall.
    """
    is_eager = call.profile.eager_tool_input and call.config.stream
    eager = {"eager_input_streaming": True} if is_eager else {}
    return [
        {"name": t.name, "description": t.description, "input_schema": t.parameters, **eager}
        for t in call.request.tools
    ]


def _fit_answer_schema(schema: dict[str, Json], profile: ModelProfile) -> dict[str, Json] | None:
    fitted = close_schema(schema, all_required=False)
    if fitted is None:
        return None
    limits = (profile.max_optional_fields, profile.max_union_fields)
    counted = zip(count_loose_fields(fitted), limits, strict=True)
    return fitted if all(most is None or number <= most for number, most in counted) else None


def _with_thinking_below(cap: int, options: Mapping[str, Json]) -> Mapping[str, Json]:
    """Fit the thinking budget under the cap.

    A thinking budget that the cap cannot hold gets half of it, or none if that is too small.
    """
    if read_thinking_budget(options) < cap:
        return options
    if cap // 2 < _MIN_THINKING_TOKENS:
        return {**options, "thinking": None}
    return {**options, "thinking": options["thinking"] | {"budget_tokens": cap // 2}}


def _encode_turns(call: ProviderCall, prefix: _PrefixDigest) -> list[dict[str, Json]]:
    """Encode the messages.

    All results of one turn's calls must share one message, and no message may be empty.
    """
    turns: list[dict[str, Json]] = []
    for number, message in enumerate(call.request.messages, 1):
        if message.role == "system":
            continue
        role = "assistant" if message.role == "assistant" else "user"
        blocks = _encode_blocks(message, prefix) or [_EMPTY]
        prefix.add(blocks)
        if call.marks_cache and number == call.request.shared_messages:
            blocks[-1] = blocks[-1] | {"cache_control": CACHED}
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns or [{"role": "user", "content": [_EMPTY]}]


def _encode_blocks(message: Message, prefix: _PrefixDigest) -> list[dict[str, Json]]:
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.call_id, "content": message.text}
        return [result | ({"is_error": True} if message.is_error else {})]
    calls = list(map(_encode_call, message.calls))
    if message.opaque:
        blocks = _restore_blocks(message.opaque, calls, prefix.digest())
    else:
        blocks = [
            *map(_encode_media, message.media),
            {"type": "text", "text": message.text},
            *calls,
        ]
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _restore_blocks(
    stored: Sequence[dict[str, Json]], calls: Sequence[dict[str, Json]], digest: str | None
) -> list[dict[str, Json]]:
    """Rebuild a reply's blocks.

    Thinking must go back unchanged, and where it stood among the calls.
    """
    blocks: list[dict[str, Json]] = []
    left = iter(calls)
    for block in stored:
        if block["type"] == "tool_use":
            call = next(left, None)
            if call is None:
                break  # the rest were over the cap on calls
            blocks.append(call)
        elif block.get(_BOUND_TO, digest) == digest:
            blocks.append({key: value for key, value in block.items() if key != _BOUND_TO})
    return blocks


def _encode_call(call: ToolCall) -> dict[str, Json]:
    name = call.name or "unnamed"
    return {"type": "tool_use", "id": call.id, "name": name, "input": parse_arguments(call)}


def _encode_media(media: Media) -> dict[str, Json]:
    source = {"type": "base64", "media_type": media.media_type, "data": media.data}
    if media.is_image:
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": media.name}


class _MessagesDecoder(Decoder):
    def __init__(self, digest: str | None) -> None:
        super().__init__()
        self._digest = digest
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
                raise read_stream_error(event)

    def on_whole(self, body: dict[str, Json]) -> None:
        if body.get("error"):
            raise read_stream_error(body)
        for index, block in enumerate(body["content"]):
            self._on_block(index, block)
        self._on_usage(body.get("usage"))
        self.finish_reason = body.get("stop_reason")

    def finish(self) -> None:
        if any(block.type not in ("text", "tool_use") for block in self._blocks):
            self.opaque = [block.as_sent_back(self._digest) for block in self._blocks]

    def _on_block(self, index: Json, start: dict[str, Json]) -> "_Block":
        block = _Block(start)
        self._open[index] = block
        self._blocks.append(block)
        self.has_begun = True
        self.may_work_unseen = True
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
        """Note the usage.

        Later counts replace earlier ones. `input_tokens` leaves out what a cache took.
        """
        if not usage:
            return
        counts = self._counts | {
            name: n for name, n in usage.items() if n or name not in self._counts
        }
        self._counts = counts
        read = read_count(counts, "cache_read_input_tokens")
        written = read_count(counts, "cache_creation_input_tokens")
        self.usage = Usage(
            input_tokens=(read_count(counts, "input_tokens") or 0) + (read or 0) + (written or 0),
            output_tokens=read_count(counts, "output_tokens") or 0,
            cached_tokens=read,
            cache_write_tokens=written,
            reasoning_tokens=read_count(counts, "output_tokens_details", "thinking_tokens"),
        )


class _Block:
    def __init__(self, start: dict[str, Json]) -> None:
        self.type = start["type"]
        self._start = start
        self.pieces: dict[str, list[str]] = {}
        self.call: DraftCall | None = None

    def add(self, field: str, piece: str) -> str:
        self.pieces.setdefault(field, []).append(piece)
        return piece

    def as_sent_back(self, digest: str | None) -> dict[str, Json]:
        if self.call:
            return {"type": "tool_use"}  # it marks the place of the message's next call
        block = {"text": ""} | self._start if self.type == "text" else dict(self._start)
        for field, pieces in self.pieces.items():
            if field == "input":  # of a tool that the provider ran itself
                block[field] = parse_arguments(ToolCall(id="", name="", arguments="".join(pieces)))
            else:
                block[field] = (block.get(field) or "") + "".join(pieces)
        if digest and self.type in _THINKING:
            block[_BOUND_TO] = digest
        return block
