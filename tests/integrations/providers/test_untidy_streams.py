"""What servers that are "compatible" really send."""

import json

import pytest

from perdure.core import codec
from perdure.integrations.providers.call_parts import CallJoiner
from perdure.integrations.providers.closed_schema import close_schema
from tests.rig import of_type
from tests.rig.protocols import named
from tests.rig.world import DONE, Reply, answers, chunk, end, pieces, refuses, says

A, B = '{"key": "a"}', '{"key": "b"}'


def configure(config, world):
    config["models"]["main"]["max_attempts"] = 1
    config["models"]["responses"] = world.model(provider="openai-responses", max_attempts=1)
    config["models"]["prefilled"] = world.model(prefilled_think=True)
    config["models"]["keyed"] = {"base_url": f"{world.url}/v1?code=in%2Bquery", "model": "m"}


def part(arguments=None, name=None, **where):
    return where | {"function": {"name": name, "arguments": arguments}}


CALLS = {
    "no index": [[part(A, "lookup", id="1"), part(B, "lookup", id="2")]],
    "no index and no id": [[part(A, "lookup")], [part(B[:4], "lookup")], [part(B[4:])]],
    "every index 0": [[part(A, "lookup", index=0, id="1")], [part(B, "lookup", index=0, id="2")]],
    "one id for both": [[part(A, "lookup", index=0, id="1"), part(B, "lookup", index=1, id="1")]],
    "one index and no id": [[part(A, "lookup", index=0)], [part(B, "lookup", index=0)]],
    "interleaved, from 1": [
        [part(A[:4], "lookup", index=1, id="1"), part(B[:4], "lookup", index=2, id="2")],
        [part(A[4:], index=1), part(B[4:], index=2)],
    ],
    "a new id on every piece": [
        [part(A[:4], "lookup", index=0, id="1")],
        [part(A[4:], index=0, id="2")],
        [part(B, "lookup", index=1, id="3")],
    ],
    "the name on every piece": [
        [part(A[:4], "lookup", index=0, id="1")],
        [part(A[4:], "lookup", index=0, id="1")],
        [part(B, "lookup", index=1, id="2")],
    ],
    "a placeholder first, and all again at the end": [
        [part("{}", "lookup", index=0, id="1")],
        [part(A, index=0)],
        [part(B, "lookup", index=1, id="2")],
        [part(B, "lookup", index=1, id="2")],
    ],
    "again, spaced otherwise": [
        [part(A, "lookup", index=0, id="1")],
        [part(A.replace(" ", ""), "lookup", index=0, id="1")],
        [part(B, "lookup", index=1, id="2")],
        [part(B.replace(" ", "\n"), index=1)],
    ],
    "again in pieces, after the next": [
        [part(A, "lookup", index=0, id="1"), part(B, "lookup", index=0, id="2")],
        [part(A[:4], "lookup", index=0, id="1")],
        [part(A[4:], index=0)],
    ],
    "a named placeholder": [
        [part("{}", "lookup", index=0, id="1")],
        [part(A, "lookup", index=0, id="1"), part(B, "lookup", index=1, id="2")],
    ],
    "a name in halves": [
        [part("", "look", index=0, id="1")],
        [part(A, "up", index=0), part(B, "lookup", index=1, id="2")],
    ],
    "objects for arguments": [
        [part(json.loads(t), "lookup", index=n) for n, t in enumerate([A, B])]
    ],
}


@pytest.mark.parametrize("finish", ["tool_calls", "stop", None])
@pytest.mark.parametrize("kind", CALLS)
def test_two_calls_are_two_calls(api, world, kind, finish):
    frames = [chunk(tool_calls=parts) for parts in CALLS[kind]]
    world.script(Reply([*frames, *end(finish)]), says("ok"))
    id = api.run(input="x", actions=["lookup"])["id"]
    assert [record["arguments"] for record in api.records(id)] == [{"key": "a"}, {"key": "b"}]
    asking, *results = world.requests[1].body["messages"][1:]
    ids = [call["id"] for call in asking["tool_calls"]]
    assert ([result["tool_call_id"] for result in results], len(set(ids))) == (ids, 2)


TEXT = json.dumps(chunk(content="ok"))
WHOLE = {
    "no finish reason": [*pieces("ok"), DONE],
    "an odd finish reason": [*pieces("ok"), chunk("EOS_TOKEN_SEEN")],
    "no [DONE]": [*pieces("ok"), chunk("stop")],
    "an empty finish reason on every chunk": [
        chunk("", content="o"),
        chunk("", content="k"),
        *end(),
    ],
    "null choices and deltas": [
        {"choices": None},
        {"choices": [{"delta": None}]},
        *says("ok").frames,
    ],
    "content as parts": [chunk(content=[{"type": "text", "text": "ok"}]), *end()],
    "CRLF, a BOM and comments": [f"\ufeffdata:{TEXT}\r\n\r\n: busy\r\n\r\n", *end()],
    "the whole message again at the end": [
        *pieces("ok"),
        {"choices": [{"delta": {}, "message": {"content": "ok"}, "finish_reason": "stop"}]},
    ],
    "no blank lines": [f"data: {TEXT}\n", "data: [DONE]"],
    "a frame in two packets": [f"data: {TEXT[:20]}", f"{TEXT[20:]}\n\n", *end()],
}


@pytest.mark.parametrize("kind", WHOLE)
def test_an_untidy_answer_is_an_answer(api, world, kind):
    world.script(Reply(WHOLE[kind], pause=0.01))
    assert api.run(input="x")["text"] == "ok"


BROKEN = {
    "nothing but [DONE]": [DONE],
    "calls promised and not given": [*pieces("I will"), *end("tool_calls")],
    "an odd finish with nothing": end("other"),
    "finished as an error": [*pieces("half"), *end("error")],
    "out of capacity": [*pieces("half"), *end("insufficient_system_resource")],
    "an error event": [*pieces("half"), "event: error\ndata: upstream died\n\n", DONE],
    "an error line": [*pieces("half"), 'error: {"message": "context is full"}\n\n', DONE],
    "a bare error body": [*pieces("half"), '{"error": "died"}\n', DONE],
    "an error after the finish": [*pieces("half"), chunk("stop"), {"error": "died"}, DONE],
    "an error in the choice": [*pieces("half"), {"choices": [{"error": "died"}]}, DONE],
    "a refusal with no finish reason": [*pieces("I"), chunk(refusal="No."), DONE],
    "a plain stop after an error": [*pieces("half"), chunk("error"), *end()],
    "only reasoning": [chunk(reasoning="hm"), chunk(content="\n"), *end()],
    "only a think block": says("<think>hm</think>").frames,
    "an unclosed think block": says("<think>").frames,
    "a call that just stops": [chunk(tool_calls=[part(A, "lookup", index=0)])],
}


@pytest.mark.parametrize("kind", BROKEN)
def test_a_broken_answer_is_never_a_success(api, world, kind):
    world.script(Reply(BROKEN[kind]))
    execution = api.run(input="x", actions=["lookup"])
    assert (execution["error"]["code"], world.acted["lookup"]) == ("model_failed", [])


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        *((reason, "broke off") for reason in ("network_error", "cancelled", "timeout")),
        *((r, "withheld") for r in ("sensitive", "content_filtered", "guardrail_intervened")),
        ("model_context_window_exceeded", "cut the answer short"),
    ],
)
def test_a_bad_finish_reason_is_never_a_success(api, world, reason, cause):
    world.script(says("half", finish=reason))
    assert cause in api.run(input="x")["error"]["message"]


def test_braces_in_long_arguments_are_not_parsed_piece_by_piece(monkeypatch):
    parsed, loads = [], codec.loads
    monkeypatch.setattr(codec, "loads", lambda text: parsed.append(text) or loads(text))
    written = ['{"key": "\\', '"}', *["{it's}"] * 100, '\\\\"}']
    joiner = CallJoiner(["lookup"])
    for piece in [*written, "".join(written)]:
        joiner.add(part(piece, "lookup", index=0, id="1"))
    assert [call.arguments for call in joiner.list_calls()] == [written]
    assert len(parsed) <= 3


def test_a_gateway_s_error_has_its_upstream_s(api, world):
    raw = json.dumps({"error": {"message": "The image is too large"}})
    error = {"message": "Provider returned error", "metadata": {"raw": raw}}
    world.script(answers({"error": error}, 400))
    message = api.run(input="x")["error"]["message"]
    assert message.endswith("Provider returned error (The image is too large)")


def test_a_key_in_the_url_is_redacted(api, world):
    world.script(refuses(401, "in+query, from ?code=in%2Bquery"))
    message = api.run(input="x", model="keyed")["error"]["message"]
    assert message.endswith("[redacted], from ?code=[redacted]")


@pytest.mark.parametrize("opening", ["", "<think>"])
def test_a_template_may_open_the_think_block(api, world, opening):
    world.script(says(f"{opening}a < b</think>\n\nok", size=3))
    execution = api.run(input="x", model="prefilled")
    assert (execution["reasoning"], execution["text"]) == ("a < b", "ok")


def test_a_failed_attempt_s_reasoning_is_withdrawn(api, world):
    world.script(Reply([chunk(reasoning="hm")]))
    events = api.events(api.create(input="x"))
    assert [event["reason"] for event in of_type(events, "stream.reset")] == ["model_failed"]


def test_a_character_split_between_chunks_is_whole(api, world):
    world.script(Reply([chunk(content="a\u2028\ud83d"), chunk(content="\ude00"), *end()]))
    assert api.run(input="x")["text"] == "a\u2028😀"


def test_only_a_leading_think_block_is_reasoning(api, world):
    details = {"completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 3}}
    text = pieces("\n<think>a < b</think>\n\nUse <think>tags</think>.", 3)
    world.script(Reply([*text, chunk("stop") | {"usage": details}]))
    execution = api.run(input="x")
    assert (execution["reasoning"], execution["text"]) == ("a < b", "Use <think>tags</think>.")
    assert execution["usage"]["reasoning_tokens"] == 3
    assert of_type(api.events(execution["id"]), "reasoning.delta")


def test_deepseek_s_reasoning_and_gemini_s_signature_go_back(api, world):
    signed = {"extra_content": {"google": {"thought_signature": "sig"}}}
    frames = [chunk(reasoning_content="hm"), chunk(tool_calls=[part(A, "lookup") | signed])]
    world.script(Reply([*frames, *end()]), says("ok"))
    api.run(input="x", actions=["lookup"])
    asking = world.requests[1].body["messages"][1]
    assert asking["reasoning_content"] == "hm"
    assert asking["tool_calls"][0].items() >= signed.items()


@pytest.mark.parametrize("ids", [("1", "2", "3"), (None, None, None)])
def test_a_responses_call_whose_item_id_changes_is_one_call(api, world, ids):
    item = {"type": "function_call", "call_id": "c", "name": "lookup"}
    asking = [
        named("response.output_item.added", item=item | {"id": ids[0]}),
        named("response.function_call_arguments.delta", item_id=ids[1], delta=A),
        named("response.output_item.done", item=item | {"id": ids[2], "arguments": A}),
    ]
    ending = named("response.completed", response={"output": []})
    answer = named("response.output_text.delta", delta="ok")
    world.script(Reply([*asking, ending]), Reply([answer, ending]))
    assert api.run(input="x", model="responses", actions=["lookup"])["text"] == "ok"
    assert world.arguments("lookup") == [{"key": "a"}]


def test_a_schema_is_closed_only_where_that_rules_no_answer_out():
    def holding(field, **extra):
        return {"type": "object", "properties": {"a": field}, "required": ["a"]} | extra

    text = {"type": "string", "minLength": 1}
    shared = holding({"$ref": "#/$defs/T"}, **{"$defs": {"T": text}})
    assert close_schema(shared, all_required=True) == holding(
        {"type": "string"}, additionalProperties=False
    )
    optional = holding(text, required=[])
    assert (
        bool(close_schema(optional, all_required=False)),
        close_schema(optional, all_required=True),
    ) == (
        True,
        None,
    )
    for field in ({}, {"type": "object"}, {"$ref": "#"}, {"type": "array"}):
        assert close_schema(holding(field), all_required=False) is None
    for field in ({"enum": ['A "B"', 1]}, {"const": "A\nB"}):
        assert close_schema(holding(field), all_required=True) is None
        assert close_schema(holding(field), all_required=False)["properties"] == {"a": field}
