"""Requests are fitted to what each model accepts."""

import pytest

from perdure.config.models import ModelConfig
from perdure.providers.anthropic import AnthropicMessages
from perdure.providers.openai_chat import OpenAIChat
from perdure.runtime.core.messages import Message, Tool, ToolCall
from perdure.runtime.models.model import ModelRequest

ASKING = [Message(role="user", text="x")]
SAMPLING = {"temperature": 0, "top_p": 0.5, "top_k": 3}
THINKING = {"type": "enabled", "budget_tokens": 5000}


def to_anthropic(model="claude-haiku-4-5", messages=ASKING, **request):
    return AnthropicMessages().body(ModelRequest(messages, **request), ModelConfig(model=model))


def turn_as_sent_to(model, **signed):
    calls = [ToolCall(id="1", name="f", arguments="", **signed)]
    calls.append(ToolCall(id="2", name="f", arguments=""))
    tools = [Tool(name="f", description="", parameters={})]
    request = ModelRequest([*ASKING, Message(role="assistant", calls=calls)], tools)
    return OpenAIChat().body(request, ModelConfig(model=model))["messages"][1]


@pytest.mark.parametrize(
    ("model", "kept"),
    [
        ("claude-sonnet-5-5", set()),
        ("claude-opus-4-7", set()),
        ("anthropic/claude-opus-4.8", set()),
        ("claude-sonnet-4-6", {"temperature", "top_k"}),
        ("claude-sonnet-4-20250514", {"temperature", "top_k"}),
        ("claude-3-5-haiku-latest", {"temperature", "top_k"}),
        ("qwen3", set(SAMPLING)),
    ],
)
def test_claude_gets_only_the_sampling_options_that_it_takes(model, kept):
    assert to_anthropic(model, options=SAMPLING).keys() & SAMPLING.keys() == kept


def test_a_thinking_claude_takes_none():
    assert not to_anthropic(options=SAMPLING | {"thinking": THINKING}).keys() & SAMPLING.keys()


@pytest.mark.parametrize(("cap", "budget"), [(5001, 5000), (5000, 2500), (2000, None)])
def test_thinking_stays_below_the_cap(cap, budget):
    body = to_anthropic(options={"thinking": THINKING}, max_output_tokens=cap)
    assert (body["max_tokens"], body.get("thinking", {}).get("budget_tokens")) == (cap, budget)


def test_anthropic_always_gets_a_message():
    body = to_anthropic(messages=[Message(role="system", text="Greet.")])
    assert (body["system"], [message["role"] for message in body["messages"]]) == (
        "Greet.",
        ["user"],
    )


def test_gemini_gets_a_placeholder_for_a_signature_that_is_missing():
    first, second = turn_as_sent_to("gemini-3-pro")["tool_calls"]
    signature = first["extra_content"]["google"]["thought_signature"]
    assert (signature, "extra_content" in second) == ("skip_thought_signature_validator", False)
    own = turn_as_sent_to("gemini-3-pro", opaque={"extra_content": "own"})
    assert own["tool_calls"][0]["extra_content"] == "own"


def test_deepseek_gets_a_placeholder_for_reasoning_that_is_missing():
    assert turn_as_sent_to("deepseek-v4-pro")["reasoning_content"]


def test_other_models_get_no_placeholders():
    turn = turn_as_sent_to("gpt-5")
    assert not {"reasoning_content", "extra_content"} & {*turn, *turn["tool_calls"][0]}
