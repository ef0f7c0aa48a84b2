"""The table of profiles against two public ones. A failure after an upgrade of either is drift."""

import re

import pytest
from genai_prices.data_snapshot import get_snapshot
from pydantic_ai.models import known_model_names
from pydantic_ai.profiles.google import google_model_profile
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from perdure.config.loading import DEFAULT_ANTHROPIC_MODEL, DEFAULT_OPENAI_MODEL
from perdure.config.models import ModelConfig
from perdure.integrations.providers.profiles import find_profile


def current(vendor):
    prefix = f"{vendor}:"
    return [name.removeprefix(prefix) for name in known_model_names() if name.startswith(prefix)]


def windows(vendor):
    [provider] = [each for each in get_snapshot().providers if each.id == vendor]
    return {model.id: model.context_window for model in provider.models if model.context_window}


def models(vendor, pattern):
    other_kinds = r"audio|realtime|transcribe|tts|live|instruct|vision|search|decision"
    names = sorted({*current(vendor), *windows(vendor)})
    return [name for name in names if re.match(pattern, name) and not re.search(other_kinds, name)]


CLAUDE = models("anthropic", r"claude-[3a-z]")
GPT = models("openai", r"gpt-(4o|4\.1|[5-9])|o\d")


def ours(model, **alias):
    return find_profile(ModelConfig(model=model, **alias))


def test_the_default_models_are_current():
    assert DEFAULT_OPENAI_MODEL in current("openai")
    assert DEFAULT_ANTHROPIC_MODEL in current("anthropic")


@pytest.mark.parametrize("model", CLAUDE)
def test_claude_agrees_with_pydantic_ai(model):
    profile, theirs = ours(model, provider="anthropic"), AnthropicProvider.model_profile(model)
    assert {
        "anthropic_disallows_sampling_settings": "temperature" in profile.refused_options,
        "anthropic_disallows_budget_thinking": not profile.thinking_budget,
        "anthropic_binds_thinking_blocks": profile.binds_thinking,
        "thinking_enabled_by_default": profile.reasoning == "by_default",
    }.items() <= theirs.items()
    assert theirs["anthropic_max_output_tokens"] in (None, profile.max_output_tokens)
    assert (
        profile.temperature_excludes_top_p >= theirs["anthropic_disallows_temperature_with_top_p"]
    )


@pytest.mark.parametrize("model", GPT)
def test_gpt_agrees_with_pydantic_ai(model):
    profile = ours(model)
    assert {
        "openai_supports_reasoning": profile.reasoning != "none",
        "thinking_enabled_by_default": profile.reasoning == "by_default",
        "openai_chat_function_tools_require_reasoning_off": profile.tools_need_responses,
        "openai_supports_prompt_cache_breakpoints": profile.cache == "prompt_cache_options",
    }.items() <= OpenAIProvider.model_profile(model).items()


@pytest.mark.parametrize("model", current("google"))
def test_gemini_agrees_with_pydantic_ai(model):
    by_default = google_model_profile(model)["thinking_enabled_by_default"]
    assert (ours(model).reasoning == "by_default") == by_default


@pytest.mark.parametrize(
    ("vendor", "model"),
    [("anthropic", model) for model in CLAUDE]
    + [("openai", model) for model in GPT]
    + [("google", model) for model in models("google", r"gemini-[2-9](?!.*(image|embed))")],
)
def test_a_window_is_the_listed_one_less_at_most_the_output(vendor, model):
    profile = ours(model)
    if listed := windows(vendor).get(model):
        assert listed - profile.max_output_tokens <= profile.context_tokens <= listed
    else:
        assert profile.context_tokens >= 128_000


@pytest.mark.parametrize(
    "name",
    [
        "anthropic/claude-opus-4.8",
        "us.anthropic.claude-opus-4-8-v1:0",
        "claude-opus-4-8@20260501",
        "claude-opus-4-8-20260501",
    ],
)
def test_a_model_is_known_under_a_gateway_s_name_for_it(name):
    assert ours(name) == ours("claude-opus-4-8")


def test_a_hosted_model_has_its_listed_window_and_a_self_hosted_one_has_none():
    hosted = ours("deepseek-v4-pro", base_url="https://api.deepseek.com/v1")
    assert hosted.context_tokens == windows("deepseek")["deepseek-v4-pro"]
    for model in ("deepseek-v4-pro", "gpt-oss-20b", "qwen2.5:7b"):
        assert ours(model, base_url="http://127.0.0.1:11434/v1").context_tokens is None
