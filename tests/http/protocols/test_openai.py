"""The caller's own tools and the Responses API, through OpenAI's client for Python."""

import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from perdure.runtime.recording.export import ExecutionExport
from perdure.runtime.replay import replay
from tests.rig import ROOT, until
from tests.rig.world import Reply, calls, end, pieces, refuses, says, thinks_aloud

WEATHER = {"name": "weather", "parameters": {"type": "object"}}
CHAT_TOOLS = [{"type": "function", "function": WEATHER}]
TOOLS = [{"type": "function"} | WEATHER]
HELLO = [{"role": "user", "content": "hi"}]
DOT = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlE"
    "QVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
EVENT = TypeAdapter(ResponseStreamEvent)


def configure(config, world):
    masked = {point: ["mask"] for point in ("input", "results", "output")}
    config["plugins"] = ["tests.rig.users_plugin"]
    config["agents"] = {
        "plain": {},
        "open": {"overridable": ["tools"]},
        "clerk": {"actions": ["lookup", "charge", "refund"]},
        "desk": {"handoffs": ["expert"]},
        "expert": {"system": "THE-EXPERT", "description": "Knows."},
        "lobby": {"handoffs": ["triage"]},
        "triage": {"handoffs": ["lobby", "judge"]},
        "judge": {"output": {"fields": {"risk": "str"}}},
        "guarded": {"guards": masked},
    }
    return {"PYTHONPATH": ROOT}


def chat(gpt, model, messages=HELLO, **more):
    more = {"tools": CHAT_TOOLS} | more
    return gpt.chat.completions.create(model=model, messages=messages, **more).choices[0].message


def with_results(asked, *results):
    pairs = zip(asked.tool_calls, results, strict=True)
    return [
        *HELLO,
        asked,
        *({"role": "tool", "tool_call_id": c.id, "content": r} for c, r in pairs),
    ]


def read_checked(stream):
    """The events, each of which must be whole by OpenAI's own types."""
    return [EVENT.validate_python(event.to_dict()) for event in stream]


def text_in(events):
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


def test_actions_beside_the_callers_calls_run_first_and_once(gpt, world):
    both = [("weather", {"city": "Oslo"}), ("charge", {"amount": 1}), ("weather", {"city": "Rome"})]
    world.script(thinks_aloud("Checking.", *both), says("Both."))
    asked = chat(gpt, "clerk")
    cities = [json.loads(call.function.arguments)["city"] for call in asked.tool_calls]
    assert (asked.content, cities) == ("Checking.", ["Oslo", "Rome"])
    assert chat(gpt, "clerk", with_results(asked, "COLD", "WARM")).content == "Both."
    cold, charged, warm = world.requests[-1].results
    assert (cold, "charge" in charged, warm, len(world.acted["charge"])) == (
        "COLD",
        True,
        "WARM",
        1,
    )


def test_calls_that_another_model_made_are_taken_as_given(gpt, world):
    world.script(says("Cold."))
    call = {"id": "toolu_1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "toolu_1", "content": "COLD"}
    chat(gpt, "plain", [*HELLO, {"role": "assistant", "tool_calls": [call]}, result])
    assert world.requests[0].results == ["COLD"]


def test_a_calls_id_brings_nothing_of_another_users_execution(gpt, api, world):
    world.script(calls(("lookup", {"key": "ANNS"})), calls(("weather", {})), says("ok"))
    tokens = [api.send_json(f"/v1/users/{u}/tokens", agents=["clerk"])["token"] for u in "ab"]
    ann, bob = (gpt.with_options(api_key=token) for token in tokens)
    chat(bob, "clerk", with_results(chat(ann, "clerk"), "COLD"))
    assert world.requests[-1].results == ["COLD"]


def test_the_agent_that_took_over_gets_the_result(gpt, world):
    world.script(calls(("transfer_to_expert", {})), calls(("weather", {})), says("Cold."))
    assert chat(gpt, "desk", with_results(chat(gpt, "desk"), "COLD")).content == "Cold."
    assert "THE-EXPERT" in world.requests[-1].text


def test_tool_choice_and_parallel_tool_calls_are_honoured(gpt, world):
    world.script(says("No tools."), says("I will not."), calls(("weather", {}), ("weather", {})))
    chat(gpt, "plain", tool_choice="none")
    assert "tools" not in world.requests[0].body
    assert (
        len(chat(gpt, "plain", tool_choice="required", parallel_tool_calls=False).tool_calls) == 1
    )
    world.script(*[says("I will not.")] * 3)
    with pytest.raises(openai.InternalServerError, match="requires a call"):
        chat(gpt, "plain", tool_choice={"type": "function", "function": {"name": "weather"}})


def test_guards_see_the_callers_calls_and_results(gpt, world):
    world.script(calls(("weather", {"for": "123-45-6789"})), says("ok"))
    asked = chat(gpt, "guarded")
    assert json.loads(asked.tool_calls[0].function.arguments) == {"for": "[id]"}
    chat(gpt, "guarded", with_results(asked, "987-65-4321"))
    assert world.requests[-1].results == ["[id]"]


def test_tools_need_a_free_name_and_a_key_that_may_bring_them(gpt, api, world):
    with pytest.raises(openai.UnprocessableEntityError, match="an action named 'charge'"):
        chat(gpt, "clerk", tools=[{"type": "function", "function": {"name": "charge"}}])
    key = api.send_json("/v1/keys", name="k", scopes=["run"], agents=["plain", "open"])["key"]
    bounded = gpt.with_options(api_key=key)
    with pytest.raises(openai.PermissionDeniedError, match="overridable"):
        chat(bounded, "plain")
    world.script(calls(("weather", {})), says("Cold."))
    assert chat(bounded, "open", with_results(chat(bounded, "open"), "COLD")).content == "Cold."


async def test_an_execution_that_called_the_callers_tool_replays(gpt, api, world):
    world.script(calls(("charge", {"amount": 1})), calls(("weather", {})), says("Cold."))
    chat(gpt, "clerk", with_results(chat(gpt, "clerk"), "COLD"))
    for execution in api.read("/v1/executions", limit=2)["items"]:
        export = api.read(f"/v1/executions/{execution['id']}/export")
        assert (await replay(ExecutionExport.model_validate(export), {})).differences == []


def test_a_fork_on_another_agent_keeps_the_callers_tools_and_rounds(gpt, api, world):
    world.script(calls(("charge", {"amount": 1})), calls(("weather", {})), says("A."), says("B."))
    chat(gpt, "clerk", with_results(chat(gpt, "clerk"), "COLD"))
    [last] = api.read("/v1/executions", limit=1)["items"]
    assert api.send_json(f"/v1/executions/{last['id']}/fork?wait=60", agent="open")["text"] == "B."
    original, fork = world.requests[-2:]
    assert (fork.results, len(fork.body["tools"])) == (original.results, 1)


def test_a_bounded_key_cannot_bring_a_past_of_its_own(gpt, api, world):
    world.script(calls(("weather", {})))
    other = gpt.responses.create(model="clerk", input="hi", tools=TOOLS)
    key = api.send_json("/v1/keys", name="k", scopes=["run"], agents=["plain"])["key"]
    create = gpt.with_options(api_key=key).responses.create
    with pytest.raises(openai.NotFoundError, match="may not start"):
        create(model="plain", input="hi", previous_response_id=other.id)
    call = {"type": "function_call", "call_id": "c", "name": "lookup", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": "MADE-UP"}
    with pytest.raises(openai.PermissionDeniedError, match="earlier calls"):
        create(model="plain", input=[*HELLO, call, result])


def test_each_image_stays_in_its_turn_however_long_the_chat(gpt, world):
    world.script(says("ok"))
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DOT}"}}
    turn = [{"role": "user", "content": [image]}, {"role": "assistant", "content": "A dot."}]
    chat(gpt, "plain", [*turn * 62, *HELLO], prompt_cache_retention="24h", top_logprobs=0)
    shown = [DOT in json.dumps(message) for message in world.requests[0].body["messages"]]
    assert shown == [*[False] * 4, *[True, False] * 60, False]


def test_an_agent_with_actions_streams_its_answer(gpt, world):
    gate = world.gate()
    world.script(
        calls(("lookup", {"key": "a"})), Reply([*pieces("One "), gate, *says("two.").frames])
    )
    with gpt.chat.completions.create(model="clerk", messages=HELLO, stream=True) as stream:
        words = filter(None, (chunk.choices[0].delta.content for chunk in stream))
        assert next(words) == "One "
        gate.set()
        assert "".join(words) == "two."


def test_words_that_were_sent_before_a_call_end_their_own_message(gpt, world):
    gate = world.gate()
    lookup = calls(("lookup", {"key": "a"})).frames
    world.script(Reply([*pieces("Wait"), gate, *lookup]), says("Found."))
    with gpt.responses.stream(model="clerk", input="hi") as stream:
        next(event for event in stream if event.type == "response.output_text.delta")
        gate.set()
        done = [each.text for each in stream if each.type == "response.output_text.done"]
        assert (done, stream.get_final_response().output_text) == (["Wait", "Found."], "Found.")


def test_a_response_goes_on_from_the_previous_one_without_its_instructions(gpt, world):
    world.script(calls(("lookup", {"key": "a"})), says("FIRST"), calls(("weather", {})))
    world.script(says("SECOND"), says("Third."))
    first = gpt.responses.create(model="clerk", input="ONE", instructions="BRIEFLY")
    Response.model_validate(first.to_dict())
    ask = {"model": "clerk", "tools": TOOLS}
    stream = gpt.responses.create(input="TWO", previous_response_id=first.id, stream=True, **ask)
    asked = read_checked(stream)[-1].response
    result = {"type": "function_call_output", "call_id": asked.output[0].call_id, "output": "COLD"}
    second = gpt.responses.create(input=[result], previous_response_id=asked.id, **ask)
    gpt.responses.create(input="THREE", previous_response_id=second.id, **ask)
    words = ("BRIEFLY", "ONE", "FIRST", "TWO", "COLD", "SECOND", "THREE")
    assert [world.requests[-1].text.count(word) for word in words] == [0, 1, 1, 1, 1, 1, 1]
    assert ("BRIEFLY" in world.requests[0].text, len(world.requests[-1].results)) == (True, 2)


def test_a_response_is_parsed_and_found_only_by_its_own_user(gpt, api, world):
    class Count(BaseModel):
        n: int

    world.script(says({"n": "x"}), says({"n": 2}))
    parsed = gpt.responses.parse(model="plain", input="hi", text_format=Count)
    assert parsed.output_parsed == Count(n=2)
    assert gpt.responses.retrieve(parsed.id).output_text == parsed.output_text
    token = api.send_json("/v1/users/bob/tokens", agents=["plain"])["token"]
    reference = [{"type": "item_reference", "id": parsed.output[0].id}, *HELLO]
    for asked in ({"input": "hi", "previous_response_id": parsed.id}, {"input": reference}):
        with pytest.raises(openai.NotFoundError):
            gpt.with_options(api_key=token).responses.create(model="plain", **asked)


def test_a_background_response_waits_for_an_approval_and_its_stream_resumes(gpt, api, world):
    gate = world.gate()
    world.script(
        calls(("refund", {"amount": 5})), Reply([*pieces("One "), gate, *pieces("two."), *end()])
    )
    with gpt.responses.create(model="clerk", input="hi", background=True, stream=True) as stream:
        seen = [next(stream)]
        id = seen[0].response.id
        until(lambda: api.pending(id))
        assert gpt.responses.retrieve(id).status == "in_progress"
        api.decide(id)
        while not text_in(seen):
            seen.append(next(stream))
    gate.set()
    api.finish(id)
    after = seen[-1].sequence_number
    seen += read_checked(gpt.responses.retrieve(id, stream=True, starting_after=after))
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    assert text_in(seen) == seen[-1].response.output_text == "One two."


def test_a_background_response_is_cancelled_and_a_failed_one_says_why(gpt, api, world):
    world.script(calls(("refund", {"amount": 5})), refuses(400))
    id = gpt.responses.create(model="clerk", input="hi", background=True).id
    until(lambda: api.pending(id))
    assert (gpt.responses.cancel(id).status, api.pending(id)) == ("cancelled", [])
    last = read_checked(gpt.responses.create(model="plain", input="hi", stream=True))[-1]
    assert (last.type, last.response.error.message[:12]) == ("response.failed", "model_failed")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tools": [{"type": "web_search"}]}, "its type must be 'function'"),
        ({"tools": TOOLS * 2}, "the same name"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "x"}}, "no tool 'x'"),
        ({"conversation": "conv_1"}, "previous_response_id"),
        ({"input": [{"type": "computer_call"}]}, "input[0]"),
        (
            {"input": [*HELLO, {"type": "function_call_output", "call_id": "c", "output": ""}]},
            "'c'",
        ),
    ],
)
def test_a_bad_request_for_a_response_is_refused_with_its_cause(gpt, change, cause):
    with pytest.raises(openai.UnprocessableEntityError) as refused:
        gpt.responses.create(**{"model": "plain", "input": "hi"} | change)
    assert cause in refused.value.body["message"]


def test_a_stream_gives_the_checked_output_of_an_agent_that_was_handed_to(gpt, world):
    world.script(calls(("transfer_to_triage", {})), calls(("transfer_to_judge", {})))
    world.script(Reply([*pieces('{ "risk": "low" }', 5), *end()], pause=0.1))
    chunks = gpt.chat.completions.create(model="lobby", messages=HELLO, stream=True)
    text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    assert text == '{"risk":"low"}'
