"""Whole runs on current models, against servers that refuse what the real ones refuse."""

import json

import pytest

from tests.rig import of_type
from tests.rig.protocols import PROTOCOLS, SEAL, named
from tests.rig.world import Reply, answers, chunk, end, pieces, refuses, says

CHAT, RESPONSES, CLAUDE = PROTOCOLS.values()
LOOKUP = [("lookup", {"key": "a"})]
HASTY = {"max_attempts": 1, "timeouts": {"first_event": 0.6, "idle": 0.6, "total": 20}}


def configure(config, world):
    def alias(model, **settings):
        return world.model(model) | settings

    claude = alias("claude-sonnet-5-5", provider="anthropic")
    gpt = alias("gpt-6.1-terra")
    odd = {name: {"type": "integer"} for name in ("$top", "_top", "filter[id]")}
    config["actions"]["odata"] = world.action("odata", odd, effect="read")
    config["key_pools"] = {"two": {"keys": {"a": "pooled-secret-a", "b": "pooled-secret-b"}}}
    config["models"] |= {
        "claude": claude,
        "claude-small": claude | {"context_tokens": 8192},
        "claude-uncached": claude | {"prompt_cache": False},
        "claude-hasty": claude | HASTY,
        "gpt": gpt | {"fallback": ["main"]},
        "gpt-hasty": gpt | HASTY,
        "gpt-uncached": gpt | {"prompt_cache": False},
        "gpt-pooled": gpt | {"api_key": None, "key_pool": "two"},
        "gpt-then-azure": gpt | {"max_attempts": 1, "fallback": ["azure"]},
        "azure": gpt | {"base_url": f"{world.url}/azure/v1"},
        "gpt-on-chat": gpt | {"provider": "openai"},
        "gpt-at-gateway": gpt,
        "gemini-hasty": alias("gemini-3.8-flash") | HASTY,
        "deployment": alias("prod"),
        "unverified": gpt,
    }


def thinking_blocks(seen):
    return seen.text.count(SEAL)


def cache_marks(seen):
    return seen.text.count('"cache_control"')


def test_claude_keeps_its_thinking_and_its_tools_over_a_large_result(api, world):
    world.results["lookup"].append(answers("word " * 5000))
    world.script(CLAUDE.streams("", LOOKUP, "hm"), CLAUDE.streams("ok"))
    assert api.run(input="x", model="claude", actions=["lookup"])["text"] == "ok"
    first, second = world.requests
    assert (first.body["tools"], thinking_blocks(second)) == (second.body["tools"], 1)


def test_thinking_that_a_compaction_voids_is_left_out_and_later_thinking_goes_back(api, world):
    world.results["lookup"].extend([answers("word " * 2500)] * 2)
    world.script(*(CLAUDE.streams("", [("lookup", {"key": key})], "hm") for key in "abc"))
    world.script(CLAUDE.streams("ok"))
    assert api.run(input="x", model="claude-small", actions=["lookup"])["text"] == "ok"
    assert list(map(thinking_blocks, world.requests)) == [0, 1, 0, 1]


def test_thinking_that_the_provider_refuses_all_the_same_is_left_out(api, world):
    void = refuses(400, "Invalid `signature`: the block is bound to a different conversation.")
    world.script(CLAUDE.streams("", LOOKUP, "hm"), void, CLAUDE.streams("ok"))
    assert api.run(input="x", model="claude", actions=["lookup"])["text"] == "ok"
    assert list(map(thinking_blocks, world.requests)) == [0, 1, 0]


def test_claude_gets_plain_names_for_arguments_and_the_action_gets_its_own(api, world):
    written = {"_top_1": 1, "_top": 2, "filter_id_": 3}
    world.script(CLAUDE.streams("", [("odata", written)], "hm"), CLAUDE.streams("ok"))
    assert api.run(input="x", model="claude", actions=["odata"])["text"] == "ok"
    assert world.requests[0].body["tools"][0]["input_schema"]["required"] == list(written)
    assert world.arguments("odata") == [{"$top": 1, "_top": 2, "filter[id]": 3}]
    assert CLAUDE.exchanges(world.requests[1].body)[0][1] == written


def test_call_ids_that_start_anew_in_each_reply_go_back_apart(api, world):
    def numbered(key):
        call = {"type": "function_call", "call_id": "call_0", "name": "lookup"}
        return answers({"output": [call | {"arguments": json.dumps({"key": key})}]})

    world.script(numbered("a"), numbered("b"), RESPONSES.streams("ok"))
    assert api.run(input="x", model="gpt", actions=["lookup"])["text"] == "ok"
    exchanges = RESPONSES.exchanges(world.requests[2].body)
    assert [json.loads(result)["with"] for _, _, result in exchanges] == [{"key": k} for k in "ab"]


def test_claude_caches_a_system_prompt_a_session_and_a_loop_but_no_single_question(api, world):
    world.always = lambda seen: CLAUDE.streams("ok")
    api.run(input="x", model="claude")
    api.run(input="x", model="claude", system="Be brief.")
    for _ in range(2):
        api.run(input="x", model="claude", session="cached")
    api.run(input="x", model="claude", actions=["lookup"])
    api.run(input="x", model="claude-uncached", system="Be brief.", actions=["lookup"])
    assert list(map(cache_marks, world.requests)) == [0, 1, 1, 2, 1, 0]
    assert "cache_control" in world.requests[3].body["messages"][1]["content"][-1]


def test_openai_s_cache_can_be_turned_off(api, world):
    world.always = lambda seen: RESPONSES.streams("ok")
    for model in ("gpt", "gpt-uncached"):
        api.run(input="x", model=model)
    steering = [seen.body.get("prompt_cache_options") for seen in world.requests]
    assert steering == [None, {"mode": "explicit"}]


def test_a_spending_limit_leaves_room_to_reason(api, world):
    world.script(RESPONSES.streams("ok"))
    api.run(input="x", model="gpt", limits={"max_tokens": 500_000})
    assert world.requests[0].body["max_output_tokens"] == 32_000


@pytest.mark.parametrize(
    ("model", "protocol", "opening", "keep_alive"),
    [
        ("claude-hasty", CLAUDE, 3, named("ping")),
        ("gpt-hasty", RESPONSES, 1, named("keepalive")),
        ("gemini-hasty", CHAT, 1, ": processing\n\n"),
    ],
)
def test_a_model_that_thinks_unseen_is_not_stalled_until_it_falls_silent(
    api, world, model, protocol, opening, keep_alive
):
    frames = protocol.streams("ok", thought="hm").frames
    thinking = [*frames[:opening], *[keep_alive] * 25]
    world.script(Reply(thinking + frames[opening:], pause=0.05), Reply([*thinking, world.gate()]))
    assert api.run(input="x", model=model)["text"] == "ok"
    assert "time-out" in api.run(input="x", model=model)["error"]["message"]


def test_pings_before_any_block_are_no_sign_of_work(api, world):
    world.script(Reply([CLAUDE.streams("ok").frames[0], *[named("ping")] * 100], pause=0.05))
    assert "first_event" in api.run(input="x", model="claude-hasty")["error"]["message"]


def test_a_conversation_keeps_its_key_and_after_a_swap_leaves_its_reasoning_behind(api, world):
    world.script(RESPONSES.streams("", LOOKUP, "hm"), refuses(429), RESPONSES.streams("ok"))
    assert api.run(input="x", model="gpt-pooled", actions=["lookup"])["text"] == "ok"
    first, second, third = (seen.headers["authorization"] for seen in world.requests)
    assert first == second != third
    assert list(map(thinking_blocks, world.requests)) == [0, 1, 0]


def test_the_same_model_at_another_server_gets_no_encrypted_reasoning(api, world):
    world.script(RESPONSES.streams("", LOOKUP, "hm"), refuses(503), RESPONSES.streams("ok"))
    assert api.run(input="x", model="gpt-then-azure", actions=["lookup"])["text"] == "ok"
    assert list(map(thinking_blocks, world.requests)) == [0, 1, 0]


@pytest.mark.parametrize(
    "code", ["invalid_prompt", "bio_policy", "misalignment_policy_violation", "invalid_image"]
)
def test_a_lasting_error_in_a_stream_is_not_retried_charged_or_passed_on(api, world, code):
    failed = named("response.failed", response={"error": {"code": code, "message": "No."}})
    world.script(Reply([named("response.created", response={}), failed]))
    execution = api.run(input="x", model="gpt", limits={"max_tokens": 100_000})
    assert (execution["error"]["code"], code in execution["error"]["message"]) == (
        "model_failed",
        True,
    )
    usage = execution["usage"]
    assert (usage["model_requests"], usage["input_tokens"], usage["output_tokens"]) == (1, 0, 0)


def test_an_overload_before_any_output_costs_no_output(api, world):
    opening = CLAUDE.streams("ok").frames[0]
    world.script(Reply([opening, *CLAUDE.error]), CLAUDE.streams("ok"))
    execution = api.run(input="x", model="claude", limits={"max_tokens": 100_000})
    assert execution["usage"]["output_tokens"] == 1 + 5


def test_a_deployment_s_refusals_are_learnt_once(api, server, world):
    world.rules.served["prod"] = "gpt-5.5"
    world.always = lambda seen: says("ok")
    for _ in range(2):
        options = {"temperature": 0, "max_tokens": 500}
        assert api.run(input="x", model="deployment", options=options)["text"] == "ok"
    assert len(world.take_refusals()) == 2
    assert world.requests[1].body["max_completion_tokens"] == 500
    assert server.log.count("deployment refused a request") == 1


def test_a_value_that_is_out_of_range_is_an_error_and_not_dropped(api, world):
    world.script(refuses(400, "temperature must be at most 2"))
    assert "at most 2" in api.run(input="x", options={"temperature": 7})["error"]["message"]


def test_a_model_that_refuses_tools_on_chat_completions_is_asked_over_responses(api, world):
    world.script(RESPONSES.streams("", LOOKUP), RESPONSES.streams("ok"))
    id = api.run(input="x", model="gpt-on-chat", actions=["lookup"])["id"]
    assert (api.settle(id)["text"], len(world.take_refusals())) == ("ok", 1)
    assert of_type(api.events(id), "model.finished")[0]["provider"] == "openai-responses"


def test_a_gateway_with_no_responses_is_asked_for_chat_completions(api, world):
    world.script(refuses(404), says("ok"), says("again"))
    assert [api.run(input="x", model="gpt-at-gateway")["text"] for _ in "12"] == ["ok", "again"]
    assert [seen.path.rpartition("/")[2] for seen in world.requests] == [
        "responses",
        *["completions"] * 2,
    ]


def test_an_organisation_that_may_not_see_summaries_goes_without(api, world):
    unverified = refuses(400, "Your organization must be verified to generate reasoning summaries.")
    world.script(unverified, RESPONSES.streams("ok"))
    assert api.run(input="x", model="unverified")["text"] == "ok"
    assert ["reasoning" in seen.body for seen in world.requests] == [True, False]


def test_system_messages_become_one(api, world):
    world.script(Reply([chunk(role="assistant"), *pieces("ok"), *end()]))
    history = [{"role": role, "content": role} for role in ("system", "user", "system", "user")]
    api.run(system="first", history=history)
    assert json.dumps(world.requests[0].body["messages"][0]) == json.dumps(
        {"role": "system", "content": "first\n\nsystem\n\nsystem"}
    )
