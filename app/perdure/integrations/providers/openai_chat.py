"""OpenAI chat completions, and the many servers that speak nearly that."""

from collections.abc import Sequence

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import Media, Message, ToolCall
from perdure.core.records import Usage
from perdure.integrations.providers import endings
from perdure.integrations.providers.call_parts import CallJoiner
from perdure.integrations.providers.closed_schema import close_schema, has_root_union
from perdure.integrations.providers.errors import read_stream_error
from perdure.integrations.providers.fitting import will_reason
from perdure.integrations.providers.provider import ProviderCall
from perdure.integrations.providers.wire import (
    CACHED,
    Decoder,
    WireProtocol,
    parse_arguments,
    read_count,
    with_options,
)
from perdure.runtime.models.model import ModelFault

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_AUDIO_FORMATS = {"mpeg": "mp3", "x-wav": "wav", "wave": "wav", "vnd.wave": "wav"}


class OpenAIChat(WireProtocol):
    """The wire protocol of chat completions."""

    default_base_url = "https://api.openai.com/v1"
    path = "/chat/completions"

    def encode(self, call: ProviderCall) -> tuple[dict[str, Json], Decoder]:
        request = call.request
        config = call.config
        profile = call.profile
        body: dict[str, Json] = {
            "model": config.model,
            "messages": _encode_messages(call),
            "stream": config.stream,
            "stream_options": {"include_usage": True} if config.stream else None,
            profile.output_cap_name: request.max_output_tokens,
            "cache_control": CACHED if call.marks_cache and request.may_continue else None,
            **encode_shared_fields(call),
        }
        if request.tools:
            _require_few_enough_tools(call)
            body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        # With tools too, many servers would hold every reply to the schema.
        elif format := encode_answer_format(call):
            body["response_format"] = {"type": "json_schema", "json_schema": format}
        decoder = _ChatDecoder([tool.name for tool in request.tools])
        decoder.may_work_unseen = will_reason(request.options, profile)
        return with_options(body, request.options), decoder


def encode_shared_fields(call: ProviderCall) -> dict[str, Json]:
    """Return the fields that chat completions and Responses have in common."""
    fields: dict[str, Json] = {}
    if not call.config.prompt_cache and call.profile.cache == "prompt_cache_options":
        fields["prompt_cache_options"] = {"mode": "explicit"}
    may_say = "parallel_tool_calls" not in call.profile.refused_options
    if call.request.tools and call.config.max_calls_per_turn == 1 and may_say:
        fields["parallel_tool_calls"] = False
    return fields


def encode_answer_format(call: ProviderCall) -> dict[str, Json] | None:
    """Encode the answer's schema.

    OpenAI takes only objects, and enforces only a closed one. Other servers take any schema.
    """
    schema = call.request.schema
    if not schema:
        return None
    if not call.profile.strict_schemas:
        return {"name": "answer", "schema": schema}
    if strict := close_schema(schema, all_required=True):
        return {"name": "answer", "schema": strict, "strict": True}
    is_object = schema.get("type") == "object" and not has_root_union(schema)
    return {"name": "answer", "schema": schema, "strict": False} if is_object else None


def _require_few_enough_tools(call: ProviderCall) -> None:
    count = len(call.request.tools)
    most = call.profile.max_tools
    if most and count > most:
        raise ModelFault(
            f"It takes at most {most} actions over chat completions, and was to be offered "
            f"{count}. Give the agent fewer, or use the provider openai-responses.",
            retryable=False,
        )


def _encode_messages(call: ProviderCall) -> list[dict[str, Json]]:
    """Encode the messages.

    Gemini and DeepSeek want their reasoning back, even for turns that another model took.
    """
    request = call.request
    profile = call.profile
    messages = [_encode_message(message, profile.files_as_images) for message in request.messages]
    for message in messages if profile.reasoning_placeholder else ():
        if message["role"] != "assistant" or "reasoning_details" in message:
            continue
        if profile.reasoning_placeholder == "thought_signature":
            for first in message.get("tool_calls", ())[:1]:
                first.setdefault("extra_content", _UNSIGNED)
        elif request.tools:
            message.setdefault("reasoning_content", " ")
    return messages


def _encode_message(message: Message, files_as_images: bool) -> dict[str, Json]:
    encoded: dict[str, Json] = {"role": message.role, "content": message.text}
    if message.media:
        parts = [_encode_media(media, files_as_images) for media in message.media]
        encoded["content"] = [*parts, {"type": "text", "text": message.text}]
    if message.call_id:
        encoded["tool_call_id"] = message.call_id
    if message.calls:
        encoded["content"] = message.text or None
        encoded["tool_calls"] = [_encode_call(call) for call in message.calls]
    return encoded | (message.opaque or {})


def _encode_media(media: Media, files_as_images: bool) -> dict[str, Json]:
    kind, _, subtype = media.media_type.partition("/")
    if kind == "audio":
        audio = {"data": media.data, "format": _AUDIO_FORMATS.get(subtype, subtype)}
        return {"type": "input_audio", "input_audio": audio}
    if media.is_image or files_as_images:
        return {"type": "image_url", "image_url": {"url": media.data_url}}
    return {"type": "file", "file": {"filename": media.name, "file_data": media.data_url}}


def _encode_call(call: ToolCall) -> dict[str, Json]:
    function = {"name": call.name or "unnamed", "arguments": codec.dumps(parse_arguments(call))}
    return {"id": call.id, "type": "function", "function": function, **(call.opaque or {})}


class _ChatDecoder(Decoder):
    def __init__(self, tool_names: Sequence[str]) -> None:
        super().__init__()
        self._joiner = CallJoiner(tool_names)
        self._reasoning_content: list[str] = []
        self._details: list[dict[str, Json]] = []
        self._has_deltas = False

    def on_event(self, event: dict[str, Json]) -> None:
        if event.get("error") or event.get("object") == "error":
            raise read_stream_error(event)
        if usage := event.get("usage"):
            self._on_usage(usage)
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            if error := choice.get("error"):
                raise read_stream_error(error)
            if delta := choice.get("delta"):
                if not self._has_deltas and any(delta[key] for key in delta if key != "role"):
                    self.has_begun = True
                    self._has_deltas = True
                if len(delta) == 1 and type(content := delta.get("content")) is str:
                    self.text.append(content)  # nearly every chunk
                else:
                    self._on_delta(delta)
            elif message := choice.get("message"):
                self._on_message(message)
            if reason := choice.get("finish_reason"):
                self._on_finish(str(reason))

    def on_whole(self, body: dict[str, Json]) -> None:
        for choice in body.get("choices") or ():
            for index, call in enumerate((choice.get("message") or {}).get("tool_calls") or ()):
                call["index"] = index
        self.on_event(body)

    def finish(self) -> None:
        """Set the calls, and what must be sent back.

        DeepSeek wants a tool turn's reasoning back, and OpenRouter its signed details.
        """
        self.calls = self._joiner.list_calls()
        opaque: dict[str, Json] = {}
        if self.calls and self._reasoning_content:
            opaque["reasoning_content"] = "".join(self._reasoning_content)
        if self._details:
            opaque["reasoning_details"] = self._details
        self.opaque = opaque or None

    def _on_message(self, message: dict[str, Json]) -> None:
        """Take a whole message.

        After deltas it only repeats them, but for calls that they did not have.
        """
        self.has_begun = True
        if not self._has_deltas:
            self._on_delta(message)
        elif not self._joiner.list_calls():
            self._on_delta({"tool_calls": message.get("tool_calls")})

    def _on_delta(self, delta: dict[str, Json]) -> None:
        content = delta.get("content")
        if isinstance(content, list):
            for part in content:
                self.text.append(part.get("text") or "")
                self.reasoning += [piece.get("text") or "" for piece in part.get("thinking") or ()]
        elif content:
            self.text.append(content)
        if thought := delta.get("reasoning_content"):
            self._reasoning_content.append(thought)
        thought = thought or delta.get("reasoning")
        if isinstance(thought, str):
            self.reasoning.append(thought)
        self.refusal += delta.get("refusal") or ""
        for detail in delta.get("reasoning_details") or ():
            self._on_detail(detail)
        for part in delta.get("tool_calls") or ():
            self._joiner.add(part)

    def _on_detail(self, detail: dict[str, Json]) -> None:
        """Take a reasoning detail.

        Pieces of one text are joined again, since its signature covers the whole.
        """
        last = self._details[-1] if self._details else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not last or not same or "data" in detail or last.get("signature"):
            self._details.append(detail)
            return
        for key, value in detail.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value

    def _on_finish(self, reason: str) -> None:
        """Note the finish reason. Some servers send a plain `stop` after the reason that counts."""
        if not (self.finish_reason and endings.is_plain(reason)):
            self.finish_reason = reason

    def _on_usage(self, usage: dict[str, Json]) -> None:
        input = read_count(usage, "prompt_tokens") or 0
        output = read_count(usage, "completion_tokens") or 0
        cached = read_count(usage, "prompt_tokens_details", "cached_tokens")
        self.usage = Usage(
            input_tokens=input,
            # Gemini counts its thinking in the total alone.
            output_tokens=max(output, (read_count(usage, "total_tokens") or 0) - input),
            cached_tokens=read_count(usage, "prompt_cache_hit_tokens")
            if cached is None
            else cached,
            cache_write_tokens=read_count(usage, "prompt_tokens_details", "cache_write_tokens"),
            reasoning_tokens=read_count(usage, "completion_tokens_details", "reasoning_tokens"),
        )
