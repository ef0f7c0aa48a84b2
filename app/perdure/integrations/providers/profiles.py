"""The table of what known models and servers accept.

Every row whose pattern matches applies, and a later row wins. A family's rows begin with its
newest members, so that the next one is likely to work before it is listed.
`tests/integrations/providers/test_profiles.py` compares it with Pydantic AI's and genai-prices'.
"""

import re
from urllib.parse import urlsplit

from perdure.config.models import ModelConfig
from perdure.config.profiles import ModelProfile
from perdure.core.codec import Json
from perdure.integrations.providers import prices

OPENAI_HOSTS = (
    r"(^|\.)(openai\.com|(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)"
    r"|api\.cognitive\.microsoft\.(com|us))$"
)
_CLAUDE_SAMPLING = ("temperature", "top_p", "top_k")
_GPT_SAMPLING = (
    "temperature",
    "top_p",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "logprobs",
    "top_logprobs",
)
_GEMINI_REFUSES = ("presence_penalty", "frequency_penalty", "top_k", "min_p", "seed")


def _sizes(context_tokens: int, max_output_tokens: int) -> dict[str, Json]:
    return {"context_tokens": context_tokens, "max_output_tokens": max_output_tokens}


def _row(pattern: str, **entries: Json) -> tuple[re.Pattern[str], ModelProfile]:
    return re.compile(pattern), ModelProfile(**entries)


# Patterns are matched at the start of a name, as `_normalize_name` returns it.
MODELS = [
    # Anthropic
    _row(
        r"claude",
        refused_options=_CLAUDE_SAMPLING,
        plain_argument_names=True,
        cache="cache_control",
    ),
    _row(
        r"claude-(3|\w+-(\d\b|latest|preview))",
        **_sizes(1_000_000, 128_000),
        refused_while_reasoning=_CLAUDE_SAMPLING,
        reasoning="by_default",
        reasoning_summary=True,
        thinking_budget=False,
        binds_thinking=True,
        eager_tool_input=True,
    ),
    _row(r"claude-(3|\w+-(4|5(?!-[6-9]\b))\b)", max_optional_fields=24, max_union_fields=16),
    _row(r"claude-(3|\w+-4\b|\w+-5(?!-\d\b)|mythos-5-1\b)", binds_thinking=False),
    _row(r"claude-(3|\w+-4\b)", reasoning="on_request"),
    _row(
        r"claude-(3|\w+-4\b(?!-[7-9]\b))",
        refused_options=(),
        temperature_excludes_top_p=True,
        thinking_budget=True,
        reasoning_summary=False,
    ),
    _row(r"claude-(3|\w+-4\b(?!-[6-9]\b))", **_sizes(200_000, 64_000)),
    _row(r"claude-opus-4\b(?!-[5-9]\b)", max_output_tokens=32_000),
    _row(r"claude-3-5", max_output_tokens=8192),
    _row(r"claude-3-[a-z]", max_output_tokens=4096),
    # OpenAI
    _row(r"gpt-\d|o\d\b", refused_options=("top_k", "min_p"), cache="automatic"),
    _row(r"gpt-3-5", **_sizes(16_385, 4096)),
    _row(r"gpt-4-turbo", **_sizes(128_000, 4096)),
    _row(r"gpt-4o", **_sizes(128_000, 16_384)),
    _row(r"gpt-4-1\b", **_sizes(1_000_000, 32_768)),
    _row(
        r"gpt-[5-9]|o\d\b",
        **_sizes(922_000, 128_000),
        refused_options=("top_k", "min_p", "stop"),
        refused_while_reasoning=_GPT_SAMPLING,
        output_cap_name="max_completion_tokens",
        reasoning="by_default",
        reasoning_summary=True,
    ),
    _row(r"o\d\b", **_sizes(200_000, 100_000)),
    _row(r"o1-(mini|preview)", **_sizes(128_000, 32_768)),
    _row(r"gpt-5\b(?!-[4-9]\b)|gpt-5-4-(mini|nano)|gpt-5-6-cyber", context_tokens=272_000),
    _row(r"gpt-5-[1-4]\b(?!-(pro|chat))(?!(?<=1)-codex)", reasoning="on_request"),
    _row(r"gpt-5(-\d)?-chat|gpt-5-3$", **_sizes(128_000, 16_384)),
    _row(r"gpt-5-chat", reasoning="none", reasoning_summary=False),
    _row(r"gpt-5-4\b(?!-pro)|gpt-5-[6-9]\b|gpt-[6-9]", tools_need_responses=True),
    _row(r"gpt-5-[6-9]\b|gpt-[6-9]", cache="prompt_cache_options"),
    # Google
    _row(
        r"gemini",
        **_sizes(1_000_000, 65_536),
        refused_options=_GEMINI_REFUSES,
        reasoning="by_default",
        reasoning_placeholder="thought_signature",
        files_as_images=True,
        cache="automatic",
    ),
    _row(r"gemini-.*flash-(lite|image)", reasoning="on_request"),
    _row(r"gemini-(1|2-0)", reasoning="none", max_output_tokens=8192),
    _row(r"gemini-.*(image|banana|tts|live|omni)", context_tokens=None, max_output_tokens=None),
    # DeepSeek's own API. The window of a model with open weights is up to whoever serves it.
    _row(r"deepseek-(chat|reasoner|flash|v\d)", reasoning_placeholder="reasoning_content"),
    _row(r"deepseek-(reasoner|flash|v[4-9])", reasoning="by_default"),
    # Chat templates that raise an error
    _row(r"gemma|(mi[sxn]|mini|code|dev|magi|pix)s?tral", alternating_roles=True),
]

# Patterns are searched for in the host's name.
HOSTS = [
    _row(
        OPENAI_HOSTS,
        refused_options=("top_k", "min_p"),
        output_cap_name="max_completion_tokens",
        strict_schemas=True,
        max_tools=128,
    ),
    _row(
        r"^generativelanguage\.googleapis\.com$",
        refused_options=_GEMINI_REFUSES,
        reasoning_placeholder="thought_signature",
        files_as_images=True,
    ),
    _row(r"^api\.deepseek\.com$", reasoning_placeholder="reasoning_content", cache="automatic"),
    _row(r"^api\.mistral\.ai$", alternating_roles=True),
    _row(r"^openrouter\.ai$", files_as_images=False, output_cap_name="max_tokens"),
]


def find_profile(config: ModelConfig) -> ModelProfile:
    """Combine the table's rows for an alias's model and server with the alias's own settings."""
    is_local = config.provider == "local"
    entries: dict[str, Json] = (
        {"context_tokens": config.window} if is_local else _find_known_entries(config)
    )
    if "max_completion_tokens" in config.options:
        entries["output_cap_name"] = "max_completion_tokens"
    entries |= config.profile.written()
    entries["refused_options"] = (*entries.get("refused_options", ()), *config.drop_options)
    for name in ("context_tokens", "max_output_tokens"):
        entries[name] = getattr(config, name) or entries.get(name)
    return ModelProfile(**entries)


def find_host(config: ModelConfig) -> str:
    """Return the name of the host that an alias's requests go to, or nothing for a plugin's."""
    if config.base_url:
        return urlsplit(config.base_url).hostname or ""
    return "api.openai.com" if config.provider in ("openai", "openai-responses") else ""


def _find_known_entries(config: ModelConfig) -> dict[str, Json]:
    entries: dict[str, Json] = {}
    name = _normalize_name(config.model or "")
    for pattern, row in MODELS:
        if pattern.match(name):
            entries |= row.written()
    refused = entries.get("refused_options", ())
    for pattern, row in HOSTS:
        if pattern.search(find_host(config)):
            entries |= row.written()
            refused += row.refused_options
    entries["refused_options"] = tuple(dict.fromkeys(refused))
    if config.provider == "anthropic":
        entries["cache"] = "cache_control"
    elif entries.get("cache") == "cache_control" and find_host(config) != "openrouter.ai":
        entries["cache"] = "none"  # a gateway need not pass on a field of another protocol
    if "context_tokens" not in entries:
        entries["context_tokens"] = prices.find_listed_window(config)
    return entries


def _normalize_name(model: str) -> str:
    """Take off what gateways add: `us.anthropic.claude-opus-4.8@001` is `claude-opus-4-8-001`."""
    name = model.lower().removeprefix("ft:").rpartition("/")[2]
    name = re.sub(r"^([a-z-]+\.)+(?=[a-z])", "", name)
    return re.sub(r"[.@:]", "-", name)
