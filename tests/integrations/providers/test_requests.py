"""Requests are fitted to what each model accepts."""

from typing import Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, TypeAdapter
from pydantic_ai.models import known_model_names

from perdure.config.loading import DEFAULT_OPENAI_MODEL
from perdure.config.models import ModelConfig
from perdure.core import codec
from perdure.core.messages import Media, Message, Tool, ToolCall
from perdure.integrations.providers.dialect import Dialect
from perdure.integrations.providers.fitting import fit_request
from perdure.integrations.providers.http import WIRES
from perdure.integrations.providers.provider import ProviderCall
from perdure.runtime.models.model import ModelFault, ModelRequest
from tests.rig.rules import Rules

SERVED = {
    "anthropic:": {"provider": "anthropic"},
    "openai:": {},
    "google:": {"base_url": "https://generativelanguage.googleapis.com/v1beta/openai"},
    "deepseek:": {"base_url": "https://api.deepseek.com/v1"},
}
ASKING = [Message(role="user", text="x")]
SAMPLING = {"temperature": 0, "top_p": 0.5, "top_k": 3}
THINKING = {"type": "enabled", "budget_tokens": 5000}


def sent(alias, messages=ASKING, **request):
    """The body that an alias sends, which its provider's rules must allow."""
    config = ModelConfig(**{"allowed_options": list(request.get("options", ()))} | alias)
    dialect = Dialect.from_config(config)
    fitted = fit_request(ModelRequest(messages, **request), config, dialect.profile)
    wire = WIRES[dialect.provider]
    body, _ = wire.encode(ProviderCall(fitted, config, None, dialect.profile, dialect.provider))
    body = codec.loads(codec.encode(body))
    if config.model == config.model.rpartition("/")[2]:
        Rules().check(wire.path, body)
    return body


def to_anthropic(model="claude-haiku-4-5", messages=ASKING, **request):
    return sent({"provider": "anthropic", "model": model}, messages, **request)


def turn_as_sent_to(model, **signed):
    calls = [ToolCall(id="1", name="f", arguments="", **signed)]
    calls.append(ToolCall(id="2", name="f", arguments=""))
    tools = [Tool(name="f", description="", parameters={})]
    results = [Message(role="tool", call_id=call.id) for call in calls]
    messages = [*ASKING, Message(role="assistant", calls=calls), *results]
    return sent({"provider": "openai", "model": model}, messages, tools=tools)["messages"][1]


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


EVERY_OPTION = SAMPLING | {"seed": 1, "frequency_penalty": 0.5, "min_p": 0.1, "stop": "END"}
TEXT = {"type": "string"}
EITHER = {
    "type": "object",
    "properties": {"id": TEXT, "tags": {"type": "array"}},
    "oneOf": [{"required": ["id"]}, {"properties": {"email": TEXT}, "required": ["email"]}],
}


def tool(parameters, name="f"):
    return Tool(name=name, description="", parameters=parameters)


def parameters_sent(parameters, **alias):
    return sent({"model": "m"} | alias, tools=[tool(parameters)])["tools"][0]["function"][
        "parameters"
    ]


@pytest.mark.parametrize("name", [n for n in known_model_names() if n.startswith(tuple(SERVED))])
def test_every_current_model_takes_a_request_with_everything_in_it(name):
    vendor, _, model = name.partition(":")
    messages = [Message(role="system", text=text) for text in "ab"] + ASKING
    asked = {"options": EVERY_OPTION, "tools": [tool(EITHER)], "max_output_tokens": 10**6}
    body = sent({"model": model} | SERVED[f"{vendor}:"], messages, may_continue=True, **asked)
    assert (body["model"], len(body["tools"])) == (model, 1)


@pytest.mark.parametrize(
    ("alias", "is_responses"),
    [
        ({"model": DEFAULT_OPENAI_MODEL}, True),
        ({"model": "gpt-5.2"}, True),
        ({"model": "gpt-4.1"}, False),
        ({"model": "gpt-6.1-terra", "provider": "openai"}, False),
        ({"model": "gpt-5.2", "options": {"response_format": {"type": "json_object"}}}, False),
        ({"model": "gpt-6.1-terra", "base_url": "https://gateway.example/v1"}, True),
        ({"model": "openai/gpt-6.1-terra", "base_url": "https://openrouter.ai/api/v1"}, False),
        ({"model": "prod", "base_url": "https://a.openai.azure.com/openai/v1"}, False),
    ],
)
def test_an_alias_that_names_no_provider_gets_responses_where_its_model_wants(alias, is_responses):
    assert ("input" in sent(alias)) == is_responses


def test_options_of_chat_completions_are_moved_to_where_responses_takes_them():
    body = sent({"model": "gpt-5.2", "options": {"reasoning_effort": "low", "verbosity": "low"}})
    assert (body["reasoning"], body["text"]) == (
        {"summary": "auto", "effort": "low"},
        {"verbosity": "low"},
    )


@pytest.mark.parametrize(
    ("model", "options", "is_kept"),
    [
        ("gpt-6.1-terra", {}, False),
        ("gpt-6.1-terra", {"reasoning": {"effort": "none"}}, True),
        ("gpt-5.2", {}, True),
        ("gpt-5.2", {"reasoning_effort": "high"}, False),
        ("gpt-4.1", {}, True),
    ],
)
def test_a_temperature_is_dropped_only_while_the_model_reasons(model, options, is_kept):
    alias = {"provider": "openai-responses", "model": model}
    body = sent(alias, options=options | {"temperature": 0.2})
    assert ("temperature" in body, "include" in body) == (is_kept, not is_kept)


@pytest.mark.parametrize(
    "host", ["a.services.ai.azure.com", "eastus.api.cognitive.microsoft.com", "a.openai.azure.us"]
)
def test_azure_gets_the_newer_name_of_the_cap(host):
    body = sent({"model": "prod", "base_url": f"https://{host}/openai/v1"}, max_output_tokens=50)
    assert (body["max_completion_tokens"], "max_tokens" in body) == (50, False)


def test_a_thinking_budget_becomes_adaptive_thinking_where_budgets_are_refused():
    body = to_anthropic("claude-sonnet-5-5", options={"thinking": THINKING})
    assert body["thinking"] == {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    ("model", "cap"),
    [("claude-sonnet-5-5", 32_000), ("claude-haiku-4-5", 8192), ("claude-3-haiku-20240307", 4096)],
)
def test_the_default_cap_suits_the_model(model, cap):
    assert to_anthropic(model)["max_tokens"] == cap


def test_the_default_cap_fits_the_window():
    body = sent({"provider": "anthropic", "model": "m", "context_tokens": 4000})
    assert 3900 < body["max_tokens"] < 4000


def test_an_alias_overrides_any_entry_of_its_profile():
    profile = {"refused_options": [], "reasoning": "none", "eager_tool_input": False}
    config = ModelConfig(provider="anthropic", model="claude-sonnet-5-5", profile=profile)
    found = Dialect.from_config(config).profile
    assert (found.refused_options, found.reasoning, found.eager_tool_input) == ((), "none", False)
    assert found.context_tokens == 1_000_000
    with pytest.raises(ValueError, match="Did you mean 'reasoning'"):
        ModelConfig(profile={"reasonning": "none"})


def test_a_union_at_a_tool_s_root_is_merged_into_it():
    assert parameters_sent(EITHER) == {
        "type": "object",
        "properties": {"id": TEXT, "tags": {"type": "array", "items": {}}, "email": TEXT},
        "description": "Give the arguments of one of these forms: id; or email.",
    }


def test_a_tagged_union_keeps_its_tags_and_what_every_branch_requires():
    class Cat(BaseModel):
        kind: Literal["cat"]
        lives: int

    class Dog(BaseModel):
        kind: Literal["dog"]

    fitted = parameters_sent(TypeAdapter(Cat | Dog).json_schema())
    assert [form["const"] for form in fitted["properties"]["kind"]["anyOf"]] == ["cat", "dog"]
    assert (fitted["required"], list(fitted["properties"])) == (["kind"], ["kind", "lives"])
    assert 'kind="cat", lives; or kind="dog"' in fitted["description"]


def test_a_root_that_refers_to_itself_is_flattened_once():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
    node["anyOf"] = [{"$ref": "#/$defs/node"}, {"required": ["next"]}]
    fitted = parameters_sent({"$ref": "#/$defs/node", "$defs": {"node": node}})
    assert (fitted["properties"], fitted["$defs"]["node"]) == (node["properties"], node)


def test_a_reference_into_a_root_s_union_still_leads_somewhere():
    again = {"$ref": "#/anyOf/0/properties/page"}
    fitted = parameters_sent(
        {"anyOf": [{"properties": {"page": TEXT}}, {"properties": {"b": again}}]}
    )
    assert jsonschema_rs.is_valid(fitted, {"b": "1"})
    assert not jsonschema_rs.is_valid(fitted, {"b": 1})


def test_an_alias_s_cap_is_lowered_to_what_the_window_leaves():
    alias = {"model": "m", "base_url": "http://127.0.0.1:8080/v1"}
    alias |= {"context_tokens": 8192, "max_output_tokens": 4096}
    assert sent(alias)["max_tokens"] == 4096
    assert sent(alias, [Message(role="user", text="x" * 15_000)])["max_tokens"] < 8192 - 5000


def test_too_many_tools_are_refused_by_name():
    tools = [tool({}, f"f{number}") for number in range(129)]
    assert len(sent({"model": "gpt-4.1"}, tools=tools[:128])["tools"]) == 128
    with pytest.raises(ModelFault, match="at most 128 actions") as refusal:
        sent({"model": "gpt-4.1"}, tools=tools)
    assert not refusal.value.retryable


def test_a_provider_s_own_tools_are_added_to_the_actions():
    alias = {"provider": "openai-responses", "model": "m"}
    body = sent(alias, tools=[tool({})], options={"tools": [{"type": "web_search"}]})
    assert [each["type"] for each in body["tools"]] == ["function", "web_search"]


@pytest.mark.parametrize(
    ("model", "member", "number", "is_enforced"),
    [
        ("claude-sonnet-5-5", TEXT, 24, True),
        ("claude-sonnet-5-5", TEXT, 25, False),
        ("claude-sonnet-5-5", {"type": ["string", "null"]}, 17, False),
        ("claude-sonnet-5-6", TEXT, 25, True),
    ],
)
def test_a_schema_over_claude_s_limits_goes_by_the_prompt(model, member, number, is_enforced):
    schema = {"type": "object", "properties": {f"f{n}": member for n in range(number)}}
    body = sent({"provider": "anthropic", "model": model, "schema_mode": True}, schema=schema)
    assert ("output_config" in body) == is_enforced


def test_openai_gets_no_answer_schema_with_a_union_at_its_root():
    branch = {"type": "object", "properties": {"a": TEXT}, "required": ["a"]}
    schema = branch | {"anyOf": [branch]}
    assert "response_format" not in sent({"model": "gpt-4.1", "schema_mode": True}, schema=schema)


@pytest.mark.parametrize(
    ("model", "media_type", "part"),
    [
        ("gemini-3.8-flash", "application/pdf", "image_url"),
        ("gpt-4.1", "application/pdf", "file"),
        ("gemini-3.8-flash", "audio/mpeg", "input_audio"),
    ],
)
def test_a_file_goes_in_the_part_that_its_server_reads(model, media_type, part):
    media = (Media(media_type=media_type, name="a", data="AAAA"),)
    first = sent({"model": model}, [Message(role="user", media=media)])["messages"][0]["content"][0]
    assert first["type"] == part
    assert part != "input_audio" or first[part] == {"data": "AAAA", "format": "mp3"}


def test_roles_alternate_for_a_template_that_insists():
    asking = Message(role="assistant", calls=(ToolCall(id="1", name="f", arguments=""),))
    messages = [*ASKING, *ASKING, asking, Message(role="tool", call_id="1"), *ASKING]
    roles = [message["role"] for message in sent({"model": "mistral-large"}, messages)["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]
