"""The rules by which real providers refuse a request. The scripted model applies them to each.

What a model accepts is taken from Pydantic AI's profiles, and which fields exist from the vendors'
SDKs, so that these rules cannot merely agree with Perdure's own table.
"""

import json
import re
from functools import cache
from itertools import pairwise

UNIONS = {"oneOf", "anyOf", "allOf"}
CLAUDE_SAMPLING = {"temperature", "top_p", "top_k"}
VERTEX_CLAUDE = re.compile(r"/publishers/anthropic/models/([^/]+):(streamRawPredict|rawPredict)$")


class Refused(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Refused(message)


class Rules:
    def __init__(self):
        self.windows = {}
        """In tokens, by model."""
        self.served = {}
        """The model behind a name, as at an Azure deployment."""
        self._prefixes = set()

    def check(self, path, body):
        """Raises Refused, with the provider's own message where Perdure reads that."""
        if at_vertex := VERTEX_CLAUDE.search(path):
            path, body = "/messages", _from_vertex(body, *at_vertex.groups())
        check = {"completions": _chat, "responses": _responses, "messages": self._messages}
        if check := check.get(path.partition("?")[0].rpartition("/")[2]):
            check(body, self.served.get(body["model"], body["model"]))
            if window := self.windows.get(body["model"]):
                require(
                    (sent := count_tokens(body)) <= window,
                    f"This model's maximum context length is {window} tokens. However, your "
                    f"messages resulted in {sent} tokens.",
                )

    def _messages(self, body, model):
        _anthropic_shape(body)
        if model.startswith("claude"):
            from pydantic_ai.profiles.anthropic import anthropic_model_profile

            _claude_options(body, profile := anthropic_model_profile(model))
            if profile["anthropic_binds_thinking_blocks"]:
                self._require_bound_thinking(body)

    def _require_bound_thinking(self, body):
        def prefix(length):
            return _uncached([body.get("system"), body.get("tools"), body["messages"][:length]])

        for place, message in enumerate(body["messages"]):
            require(
                all(block["type"] != "thinking" for block in message["content"])
                or prefix(place) in self._prefixes,
                "Invalid `signature` in `thinking` block. The block is bound to a different "
                "conversation.",
            )
        self._prefixes.add(prefix(None))


def count_tokens(body):
    prompt = [body.get(name) for name in ("system", "tools", "messages", "input")]
    return len(json.dumps(prompt, ensure_ascii=False).encode(errors="replace")) // 4


def _from_vertex(body, model, method):
    """Gives the body that Anthropic's own API would take."""
    require("model" not in body, "model: Extra inputs are not permitted")
    require("anthropic_version" in body, "anthropic_version: Field required")
    require(body.get("stream", False) == (method != "rawPredict"), f"{method}: wrong `stream`.")
    rest = {name: value for name, value in body.items() if name != "anthropic_version"}
    return rest | {"model": model.partition("@")[0]}


def _uncached(value):
    return json.dumps(value).replace(', "cache_control": {"type": "ephemeral"}', "")


def _tool(name, schema, refused_at_root):
    require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"Invalid tool name {name!r}.")
    require(schema.get("type") == "object", f"{name}: schema must have type 'object'.")
    require("properties" in schema, f"{name}: object schema missing properties.")
    require(not refused_at_root & schema.keys(), f"{name}: no union at the top level.")
    for member in schema["properties"].values():
        is_array = isinstance(member, dict) and member.get("type") == "array"
        require(not is_array or "items" in member, f"{name}: array schema missing items.")


def _paired(steps):
    """Each step is the ids of a message's calls, and those that it answers."""
    awaited = []
    for asked, answered in steps:
        require(set(answered) <= set(awaited), "A tool result answers no call before it.")
        awaited = [id for id in awaited if id not in answered]
        require(not awaited or answered, f"The calls {awaited} have no results after them.")
        require(len(set(asked)) == len(asked), "The ids of calls must be unique.")
        awaited += asked
    require(not awaited, f"The calls {awaited} have no results after them.")


@cache
def _fields(protocol):
    if protocol == "messages":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params

        return Params.__annotations__.keys() | CLAUDE_SAMPLING
    if protocol == "responses":
        from openai.types.responses.response_create_params import (
            ResponseCreateParamsStreaming as Params,
        )
    else:
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsStreaming as Params,
        )
    return Params.__annotations__.keys()


def _known_fields(body, protocol):
    for name in body:
        require(name in _fields(protocol), f"Unknown parameter: '{name}'.")


def _openai_options(body, model, protocol, effort):
    """Gives the model's profile, and whether it reasons."""
    from pydantic_ai.profiles.openai import SAMPLING_PARAMS
    from pydantic_ai.providers.openai import OpenAIProvider

    _known_fields(body, protocol)
    profile = OpenAIProvider.model_profile(model)
    reasons = effort != "none" if effort else profile["thinking_enabled_by_default"]
    refused = [*SAMPLING_PARAMS, "stop"] if reasons else []
    for name in body.keys() & refused:
        raise Refused(f"Unsupported parameter: '{name}' is not supported with this model.")
    return profile, reasons


def _is_openai(model):
    return re.match(r"gpt-\d|o\d", model)


def _chat(body, model):
    messages, tools = body["messages"], body.get("tools")
    roles = [message["role"] for message in messages]
    require("system" not in roles[1:], "System message must be at the beginning.")
    require(tools != [], "Invalid 'tools': empty array.")
    for tool in (tool["function"] for tool in tools or () if tool["type"] == "function"):
        _tool(tool["name"], tool["parameters"], UNIONS | {"enum", "const", "not"})
    _paired(
        (
            [call["id"] for call in m.get("tool_calls", ())],
            [m["tool_call_id"]] if m["role"] == "tool" else [],
        )
        for m in messages
    )
    for message in messages:
        require(message["content"] is not None or message.get("tool_calls"), "content is null.")
    if _is_openai(model):
        _openai_chat(body, model)
    elif model.startswith("gemini"):
        _gemini(body)
    elif model.startswith(("gemma", "mistral")):
        pairs = set(pairwise(roles))
        require(not pairs & {("user", "user"), ("tool", "user")}, "Roles must alternate.")


def _openai_chat(body, model):
    profile, reasons = _openai_options(body, model, "chat", body.get("reasoning_effort"))
    require(len(body.get("tools", ())) <= 128, "Invalid 'tools': array too long.")
    require(
        not (profile["supports_thinking"] and "max_tokens" in body),
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use "
        "'max_completion_tokens' instead.",
    )
    need_responses = profile.get("openai_chat_function_tools_require_reasoning_off")
    require(
        not (need_responses and reasons and "tools" in body),
        f"Function tools with reasoning_effort are not supported for {model} in "
        "/v1/chat/completions. Please use /v1/responses instead.",
    )


def _gemini(body):
    for name in body.keys() & {"frequency_penalty", "top_k", "seed"}:
        raise Refused(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
    for message in body["messages"]:
        parts = message["content"] if isinstance(message["content"], list) else []
        require(all(part["type"] != "file" for part in parts), "Invalid content part type: file")
        for first in message.get("tool_calls", ())[:1]:
            is_signed = "extra_content" in first or "reasoning_details" in message
            require(is_signed, "Function call is missing a thought_signature.")


def _responses(body, model):
    require("stop" not in body, "Unknown parameter: 'stop'.")
    require(body.get("max_output_tokens", 16) >= 16, "Invalid 'max_output_tokens': below 16.")
    for tool in (tool for tool in body.get("tools", ()) if tool["type"] == "function"):
        _tool(tool["name"], tool["parameters"], UNIONS)
    asked, answered = (
        [item["call_id"] for item in body["input"] if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    require(len(set(asked)) == len(asked), "Duplicate call_id.")
    require(sorted(asked) == sorted(answered), "No tool output found for function call.")
    if _is_openai(model):
        effort = body.get("reasoning", {}).get("effort")
        profile, _ = _openai_options(body, model, "responses", effort)
        require(
            profile["supports_thinking"] or not {"include", "reasoning"} & body.keys(),
            "Encrypted content is not supported with this model.",
        )


def _anthropic_shape(body):
    messages = body["messages"]
    roles = [message["role"] for message in messages]
    require(messages and set(roles) <= {"user", "assistant"}, "messages: Unexpected role.")
    require(body.get("max_tokens", 0) >= 1, "max_tokens: Field required")
    for tool in (tool for tool in body.get("tools", ()) if "type" not in tool):
        _tool(tool["name"], tool["input_schema"], UNIONS)
    blocks = [block for message in messages for block in message["content"]]
    require(all(message["content"] for message in messages), "messages: content is empty.")
    require(all(b["text"].strip() for b in blocks if b["type"] == "text"), "Text is empty.")
    for block in (block for block in blocks if block["type"] == "thinking"):
        require(block.keys() == {"type", "thinking", "signature"}, "Extra inputs in thinking.")
    _paired(
        (
            [b["id"] for b in m["content"] if b["type"] == "tool_use"],
            [b["tool_use_id"] for b in m["content"] if b["type"] == "tool_result"],
        )
        for m in messages
    )
    require(json.dumps(body).count('"cache_control":') <= 4, "At most 4 blocks may be cached.")
    budget = body.get("thinking", {}).get("budget_tokens", 0)
    require(budget < body["max_tokens"], "`max_tokens` must be greater than the thinking budget.")


def _claude_options(body, profile):
    _known_fields(body, "messages")
    for tool in body.get("tools", ()):
        for name in tool.get("input_schema", {}).get("properties", ()):
            require(re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII), "Property keys should match.")
    most = profile["anthropic_max_output_tokens"] or 32_000
    require(body["max_tokens"] <= most, f"max_tokens: {body['max_tokens']} > {most}.")
    thinking = body.get("thinking", {}).get("type")
    require(
        thinking != "enabled" or not profile["anthropic_disallows_budget_thinking"],
        '"thinking.type.enabled" is not supported for this model.',
    )
    require(
        thinking != "adaptive" or profile["anthropic_supports_adaptive_thinking"],
        "adaptive thinking is not supported on this model",
    )
    if profile["anthropic_disallows_sampling_settings"] or thinking in ("enabled", "adaptive"):
        for name in body.keys() & CLAUDE_SAMPLING:
            raise Refused(f"`{name}` is deprecated for this model.")
    require(
        not profile["anthropic_disallows_temperature_with_top_p"]
        or not {"temperature", "top_p"} <= body.keys(),
        "`temperature` and `top_p` cannot both be specified for this model.",
    )
