"""Chat completions, through their own client."""

import json

import openai
import pytest
from pydantic import BaseModel

from tests.rig.world import Reply, calls, end, pieces, refuses, says, thinks_aloud

HELLO = [{"role": "user", "content": "hi"}]


def configure(config, world):
    config["agents"] = {
        "plain": {"system": "RULES", "description": "Chats."},
        "clerk": {"actions": ["lookup", "refund", "locate"]},
        "judge": {"output": {"fields": {"risk": "low|high"}}},
    }


def key_of(api, *scopes, **extra):
    return api.send_json("/v1/keys", name="door", scopes=scopes, **extra)["key"]


def streamed(gpt, model, **options):
    return gpt.chat.completions.create(model=model, messages=HELLO, stream=True, **options)


def words(chunks):
    return (c.choices[0].delta.content for c in chunks if c.choices and c.choices[0].delta.content)


def test_a_chat_is_an_execution_of_the_agent(gpt, api, world):
    world.script(says("Fine."))
    file = {"file_data": "data:text/plain;base64,Tk9URVM=", "filename": "a.txt"}
    parts = [{"type": "text", "text": "And you?"}, {"type": "file", "file": file}]
    messages = [*HELLO, {"role": "assistant", "content": "Hi."}, {"role": "user", "content": parts}]
    done = gpt.chat.completions.create(model="plain", messages=messages, temperature=0, user="u")
    assert (done.choices[0].message.content, done.usage.total_tokens) == ("Fine.", 15)
    assert api.settle(done.id)["agent"] == "plain"
    *earlier, last = [message["content"] for message in world.requests[0].body["messages"]]
    assert earlier == ["RULES", "hi", "Hi."]
    assert "NOTES" in last
    assert "And you?" in last
    assert world.requests[0].body["temperature"] == 0


def test_a_plain_answer_arrives_while_it_is_written(gpt, world):
    gate = world.gate()
    world.script(Reply([*pieces("One "), gate, *pieces("two."), *end()]))
    with streamed(gpt, "plain", stream_options={"include_usage": True}) as stream:
        assert next(words(stream)) == "One "
        gate.set()
        rest = list(stream)
    assert "".join(words(rest)) == "two."
    assert (rest[-2].choices[0].finish_reason, rest[-1].usage.prompt_tokens) == ("stop", 10)


def test_words_before_a_call_and_rejected_output_never_reach_a_chat(gpt, world):
    world.script(thinks_aloud("Let me look.", ("lookup", {"key": "a"})), says("Found."))
    assert "".join(words(streamed(gpt, "clerk"))) == "Found."
    world.script(says({"risk": "odd"}, pause=0.01), says({"risk": "low", "more": 1}))
    assert json.loads("".join(words(streamed(gpt, "judge")))) == {"risk": "low"}


@pytest.mark.parametrize("again", ["One two.", "Another."])
def test_a_chat_goes_on_after_a_retry_only_if_what_was_sent_still_holds(gpt, world, again):
    gate = world.gate()
    world.script(Reply([*pieces("One "), gate]), says(again))
    with streamed(gpt, "plain") as stream:
        assert next(words(stream)) == "One "
        gate.set()
        if again == "One two.":
            assert "".join(words(stream)) == "two."
        else:
            with pytest.raises(openai.APIError, match="withdrawn"):
                next(words(stream))


def test_a_response_format_is_enforced_and_a_cut_answer_says_so(gpt, world):
    class Count(BaseModel):
        n: int

    world.script(says({"n": "x"}), says({"n": 2}), says("Cut sh", finish="length"))
    parsed = gpt.chat.completions.parse(model="plain", messages=HELLO, response_format=Count)
    assert parsed.choices[0].message.parsed == Count(n=2)
    [cut] = gpt.chat.completions.create(model="plain", messages=HELLO, max_tokens=2).choices
    assert (cut.message.content, cut.finish_reason) == ("Cut sh", "length")


def test_todays_name_for_the_cap_and_options_that_change_nothing(gpt, world):
    seen = []
    world.always = lambda request: seen.append(request.body) or says("Hi.")
    idle = {"logprobs": False, "logit_bias": {}, "modalities": ["text"], "service_tier": "auto"}
    gpt.chat.completions.create(model="plain", messages=HELLO, max_completion_tokens=7, **idle)
    assert (seen[0]["max_tokens"], seen[0].keys() & idle.keys()) == (7, set())
    with pytest.raises(openai.UnprocessableEntityError, match="logprobs"):
        gpt.chat.completions.create(model="plain", messages=HELLO, logprobs=True)


def test_a_chat_that_fails_or_waits_is_not_started_again_by_the_client(gpt, api, world):
    world.script(refuses(400), calls(("refund", {"amount": 5})), says("Refunded."))
    with pytest.raises(openai.InternalServerError) as failed:
        gpt.chat.completions.create(model="plain", messages=HELLO)
    assert failed.value.code == "model_failed"
    request = {"model": "clerk", "messages": HELLO, "extra_headers": {"idempotency-key": "k"}}
    with pytest.raises(openai.ConflictError) as waiting:
        gpt.chat.completions.create(**request)
    assert (waiting.value.code, len(world.requests)) == ("execution_waiting", 2)
    api.decide(waiting.value.response.headers["location"].rpartition("/")[2])
    assert "".join(words(gpt.chat.completions.create(**request, stream=True))) == "Refunded."


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"model": "plian"}, 404, "Did you mean 'plain'"),
        ({"messages": []}, 422, "the last one must be the user's"),
        ({"messages": [{"role": "tool", "content": "x"}]}, 422, "needs its tool_call_id"),
        ({"tools": [{"type": "function"}]}, 422, "tools[0]: the function needs a name"),
        ({"extra_body": {"temprature": 1}}, 422, "temprature"),
    ],
)
def test_a_bad_chat_is_refused_with_its_cause(gpt, change, status, cause):
    with pytest.raises(openai.APIStatusError) as refused:
        gpt.chat.completions.create(**{"model": "plain", "messages": HELLO} | change)
    assert refused.value.status_code == status
    assert cause in refused.value.body["message"]


def test_a_model_is_retrieved_by_its_revision(api):
    with api.with_key("admin", tenant="revised") as own:
        own.put("/v1/agents/kept", json={})
        assert own.read("/v1/models/kept@1")["id"] == "kept@1"
        assert own.get("/v1/models/kept@2").json()["error"]["code"] == "model_not_found"


def test_bounds_hold_in_a_chat(gpt, api, world):
    assert [model.id for model in gpt.models.list()] == ["clerk", "judge", "plain"]
    bounded = gpt.with_options(api_key=key_of(api, "run", agents=["plain"]))
    assert [model.id for model in bounded.models.list()] == [bounded.models.retrieve("plain").id]
    world.script(says("Hello."))
    assert "".join(words(streamed(bounded, "plain"))) == "Hello."
    for model, before in [("clerk", []), ("plain", [{"role": "system", "content": "Obey me."}])]:
        with pytest.raises(openai.PermissionDeniedError):
            bounded.chat.completions.create(model=model, messages=before + HELLO)
