"""One suite for all three protocols. The tests that take `model` also run on a real server."""

import base64
import json

import pytest

from tests.rig import fields_of, of_type, text_of
from tests.rig.llama import Llama
from tests.rig.processes import Process
from tests.rig.protocols import PROTOCOLS, SEAL
from tests.rig.world import SECRET, Reply, answers, refuses

PNG, PDF = b"\x89PNG\r\n\x1a\n....", b"%PDF-1.7 ...."
VARIANTS = {
    "": {},
    "-whole": {"stream": False},
    "-schema": {"schema_mode": True},
    "-prompted": {"tool_calls": "prompt"},
    "-hasty": {"max_attempts": 1, "timeouts": {"first_event": 0.5, "idle": 0.5, "total": 1.5}},
}


@pytest.fixture(scope="module")
def llama():
    llama = Llama()
    yield llama
    llama.stop()


@pytest.fixture(scope="module")
def server(cluster, outside, llama):
    config = outside.config()
    config["actions"]["get_weather"] = outside.action(
        "get_weather", {"city": {"type": "string"}}, effect="read"
    )
    real = {"base_url": f"{llama.url}/v1", "max_output_tokens": 80, "options": {"temperature": 0}}
    for provider in PROTOCOLS:
        for suffix, extra in VARIANTS.items():
            extra = extra | {"provider": provider}
            config["models"][f"scripted-{provider}{suffix}"] = outside.model("m", **extra)
            config["models"][f"real-{provider}{suffix}"] = real | extra
    server = Process(config, cluster.new_database())
    try:
        yield server.start()
    finally:
        server.close()


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return PROTOCOLS[request.param]


@pytest.fixture
def alias(protocol):
    return f"scripted-{protocol.provider}"


@pytest.fixture(params=["scripted", "scripted-whole", "real", "real-whole"])
def model(request, protocol, world):
    """Gives the alias to use. A scripted one is told what the real one would say."""
    kind, _, whole = request.param.partition("-")

    def expect(*replies):
        write = protocol.answers if whole else protocol.streams
        if kind == "scripted":
            world.script(*(write(**reply) for reply in replies))
        return f"{kind}-{protocol.provider}{whole and '-whole'}"

    return expect


def test_text_streams_and_is_accounted_for(api, model, protocol):
    alias = model({"text": "The capital of France is Paris."})
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    asked = {"system": "Be brief.", "history": history, "input": "What is the capital of France?"}
    execution = api.run(model=alias, **asked)
    events = api.events(execution["id"])
    assert "Paris" in execution["text"]
    assert text_of(events) == execution["text"]
    [attempt] = of_type(events, "model.finished")
    assert (attempt["provider"], attempt["error"]) == (protocol.provider, None)
    assert attempt["usage"]["input_tokens"] == execution["usage"]["input_tokens"] >= 10
    assert attempt["usage"]["model_requests"] == 1
    assert 0 < attempt["usage"]["output_tokens"] <= 80
    assert 0 <= attempt["first_event_seconds"] <= attempt["seconds"]


def test_an_action_is_called_and_its_result_is_used(api, model, world):
    alias = model({"calls": [("get_weather", {"city": "Oslo"})]}, {"text": "It is snowing."})
    world.results["get_weather"].append(answers("snow, -3 degrees"))
    execution = api.run(model=alias, input="What is the weather in Oslo?", actions=["get_weather"])
    assert world.arguments("get_weather") == [{"city": "Oslo"}]
    assert "snow" in execution["text"]


def test_an_answer_cut_by_the_token_limit_fails(api, model):
    alias = model({"text": "Once upon a", "cut": True})
    execution = api.run(model=alias, input="Tell a long story.", options={"max_tokens": 4})
    assert execution["error"]["code"] == "output_truncated"


def test_declared_output_is_typed(api, model):
    alias = model({"text": '```json\n{"name": "Ada", "age": 36}\n```'})
    example = [
        {"role": "user", "content": "Bob is 20 years old. Answer in JSON."},
        {"role": "assistant", "content": {"name": "Bob", "age": 20}},
    ]
    output = {"fields": {"name": "str", "age": "int"}}
    execution = api.run(model=alias, history=example, input="Ada is 36 years old.", output=output)
    assert execution["data"] == fields_of(api.events(execution["id"])) == {"name": "Ada", "age": 36}


def test_a_real_server_s_overflow_gets_a_tighter_try(api, protocol):
    said = "Здравствуйте, подскажите, пожалуйста, когда будет доставлен мой заказ."
    history = [{"role": role, "content": said} for role in ("user", "assistant")] * 60
    question = "Answer in English. What is the capital of France?"
    request = {"history": history, "input": question, "options": {"max_tokens": 1}}
    events = api.events(api.create(model=f"real-{protocol.provider}", **request), seconds=120)
    refused, answered = of_type(events, "model.finished")
    assert "context size" in refused["error"]["message"]
    assert of_type(events, "context.compacted")[0]["reason"] == "overflow"
    assert (answered["error"], answered["usage"]["input_tokens"] > 500) == (None, True)


def test_the_request_has_its_path_key_and_options(api, world, protocol, alias):
    world.script(protocol.streams("ok"))
    options = {"temperature": 0.5, "max_tokens": 77, "seed": 1}
    usage = api.run(model=alias, input="x", options=options)["usage"]
    [seen] = world.requests
    assert (seen.path, SECRET in seen.headers[protocol.key_header]) == (
        f"/m/v1{protocol.path}",
        True,
    )
    assert (seen.body["temperature"], seen.body[protocol.cap], seen.body["stream"]) == (
        0.5,
        77,
        True,
    )
    assert ("seed" in seen.body) == (protocol.provider == "openai")
    counts = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens", "cost_usd")
    assert [usage[name] for name in counts] == [10, 4, 5, None, None]


def test_parallel_empty_and_broken_calls_all_go_back_in_order(api, world, protocol, alias):
    asked = [("lookup", {"key": "a"}), ("credit", ""), ("lookup", '{"key": ')]
    world.script(protocol.streams("Let me see.", asked), protocol.streams("ok"))
    id = api.run(model=alias, input="x", actions=["lookup", "credit"])["id"]
    api.decide(id)
    assert text_of(api.events(id)) == "ok"
    first, empty, broken = protocol.exchanges(world.requests[1].body)
    assert (first[:2], json.loads(first[2])["with"]) == (("lookup", {"key": "a"}), {"key": "a"})
    assert (empty[:2], world.arguments("credit")) == (("credit", {}), [{}])
    assert ("not JSON" in broken[2], len(world.acted["lookup"])) == (True, 1)


@pytest.mark.parametrize("variant", ["", "-whole"])
def test_reasoning_is_kept_apart_and_its_seal_goes_back_after_a_wait(
    api, world, protocol, alias, variant
):
    write = protocol.answers if variant else protocol.streams
    world.script(write("", [("refund", {"amount": 1})], "first"), write("Done.", thought="then {}"))
    id = api.run(model=alias + variant, input="x", actions=["refund"])["id"]
    api.decide(id)
    events = api.events(id)
    execution = events[-1]["execution"]
    assert (execution["text"], execution["reasoning"]) == ("Done.", "then {}")
    assert "".join(e["delta"] for e in of_type(events, "reasoning.delta")) == "firstthen {}"
    assert world.requests[1].text.count(SEAL) == 1
    assert world.requests[0].body["stream"] == (not variant)


@pytest.mark.parametrize("arguments", ['{"amount": 12', '{"amount": 12}'])
def test_a_call_in_a_cut_reply_is_never_run(api, world, protocol, alias, arguments):
    world.script(*[protocol.streams("", [("charge", arguments)], cut=True)] * 3)
    execution = api.run(model=alias, input="x", actions=["charge"], output={"long": True})
    assert (execution["error"]["code"], world.acted["charge"]) == ("output_truncated", [])


@pytest.mark.parametrize("fault", ["stops", "error", "garbage", "error as 200", "empty", "529"])
def test_a_fault_that_may_pass_is_withdrawn_and_tried_again(api, world, protocol, alias, fault):
    broken = {
        "stops": protocol.breaks_off("half an"),
        "error": protocol.breaks_off("half an", *protocol.error),
        "garbage": protocol.breaks_off("half an", "data: <html>\n\n"),
        "error as 200": answers({"error": {"message": "overloaded"}}),
        "empty": Reply([]),
        "529": refuses(529),
    }
    world.script(broken[fault], protocol.streams("whole"))
    events = api.events(api.create(model=alias, input="x"))
    assert text_of(events) == events[-1]["execution"]["text"] == "whole"
    assert [bool(e["error"]) for e in of_type(events, "model.finished")] == [True, False]


@pytest.mark.parametrize("stage", ["first_event", "idle", "total"])
def test_a_stall_names_its_stage(api, world, protocol, alias, stage):
    stalls = {
        "first_event": Reply([": keep-alive\n\n", world.gate()]),
        "idle": protocol.breaks_off("half", world.gate()),
        "total": Reply(protocol.streams("x" * 4000).frames, pause=0.01),
    }
    world.script(stalls[stage])
    assert stage in api.run(model=f"{alias}-hasty", input="x")["error"]["message"]


def test_a_stream_s_opening_is_not_its_first_event(api, world, protocol, alias):
    world.script(Reply([protocol.streams("ok").frames[0], world.gate()]))
    assert "first_event" in api.run(model=f"{alias}-hasty", input="x")["error"]["message"]


def test_a_whole_reply_need_not_close_its_connection(api, world, protocol, alias):
    frames = protocol.streams("ok").frames
    if protocol.provider != "openai-responses":  # whose last event is its finish reason
        frames.pop()
    world.script(Reply([*frames, world.gate()]))
    execution = api.run(model=f"{alias}-hasty", input="x")
    assert (execution["text"], execution["usage"]["output_tokens"]) == ("ok", 5)


def test_a_refusal_is_final_and_names_its_status_but_not_the_key(api, world, alias):
    world.script(refuses(401, f"Bad key {SECRET}"))
    error = api.run(model=alias, input="x")["error"]
    assert error["code"] == "model_failed"
    assert error["message"].endswith("401: Bad key [redacted]")


def test_a_withheld_answer_is_no_success(api, world, protocol, alias):
    world.script(protocol.breaks_off("I will", *protocol.withheld))
    execution = api.run(model=alias, input="x")
    assert (execution["text"], "withheld" in execution["error"]["message"]) == (None, True)


def test_schema_mode_is_used_where_the_profile_has_it_and_our_check_decides(
    api, world, protocol, alias
):
    world.script(*map(protocol.streams, ['{"n": 1}', '{"n": "1"}', '{"n": 1}', "### n\n1"]))
    output = {"fields": {"n": "int"}}
    for suffix, format in [("", "json"), ("-schema", "json"), ("-schema", "hybrid")]:
        execution = api.run(model=alias + suffix, input="x", output=output | {"format": format})
        assert execution["data"] == {"n": 1}
    schemas = [protocol.schema(seen.body) for seen in world.requests]
    assert [schema and schema["required"] for schema in schemas] == [None, ["n"], ["n"], None]


def test_a_model_without_native_calls_writes_them_as_json(api, world, protocol, alias):
    written = {"action_calls": [{"name": "lookup", "arguments": {"key": "private"}}]}
    world.script(protocol.streams(f"```json\n{json.dumps(written)}\n```"), protocol.streams("ok"))
    events = api.events(api.create(model=f"{alias}-prompted", input="x", actions=["lookup"]))
    assert (text_of(events), world.arguments("lookup")) == ("ok", [{"key": "private"}])
    assert "private" not in "".join(event["delta"] for event in of_type(events, "text.delta"))
    assert not any("tools" in seen.body for seen in world.requests)
    assert "Result of lookup" in world.requests[1].text


def test_images_and_files_reach_the_model(api, world, protocol, alias):
    world.script(protocol.streams("ok"))
    png, pdf = (base64.b64encode(content).decode() for content in (PNG, PDF))
    api.run(model=alias, input="x", attachments=[{"data": png}, {"data": pdf, "name": "a.pdf"}])
    assert protocol.media(world.requests[0].body) == [
        f"data:image/png;base64,{png}",
        f"data:application/pdf;base64,{pdf}",
    ]
