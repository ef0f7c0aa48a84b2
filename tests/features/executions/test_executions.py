import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.rig import assert_gapless, fields_of, of_type, text_of, until
from tests.rig.storage import sql
from tests.rig.world import Reply, calls, end, pieces, says

TICKET = {"fields": {"summary": "str", "risk": "low|medium|high", "steps": ["str"]}}
GOOD = {"summary": "Card declined twice", "risk": "high", "steps": ["call", "retry"]}


def test_create_answers_at_once_and_wait_holds_until_the_end(api, world):
    gate = world.gate()
    world.script(Reply([gate, *pieces("Hello"), *end()]))
    response = api.post("/v1/executions", json={"input": "x", "metadata": {"team": "é"}})
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    assert api.read(response.headers["location"], wait=0.1)["ended_at"] is None
    gate.set()
    execution = api.read(response.headers["location"], wait=30)
    assert (execution["text"], execution["metadata"]) == ("Hello", {"team": "é"})
    assert (execution["usage"]["model_requests"], execution["usage"]["input_tokens"]) == (1, 10)
    assert api.finish(execution["id"]) == execution


def test_a_wait_that_runs_out_is_202(api, world):
    world.always = lambda seen: Reply([world.gate()])
    assert api.post("/v1/executions?wait=0.2", json={"input": "x"}).status_code == 202


def test_prompt_slots_reach_the_model_in_order(api, world):
    world.script(says("ok"))
    history = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    slots = {
        "system": "S",
        "info": {"a": 1},
        "instruct": "I",
        "examples": ["E"],
        "input": "{{ 6*7 }}",
    }
    api.run(history=history, options={"temperature": 0.5}, **slots)
    [seen] = world.requests
    user = '[INFO]\n{"a":1}\n\n[INSTRUCT]\nI\n\n[EXAMPLES]\n["E"]\n\n[INPUT]\n{{ 6*7 }}'
    assert [message["content"] for message in seen.body["messages"]] == ["S", "hi", "hello", user]
    assert seen.body["temperature"] == 0.5


def test_a_rejected_answer_is_withdrawn_and_shown_to_the_model(api, world):
    world.script(says(GOOD | {"risk": "urgent"}), says("no JSON"), says(GOOD))
    events = api.events(api.create(input="x", output=TICKET))
    assert len(of_type(events, "stream.reset")) == len(of_type(events, "output.rejected")) == 2
    assert (
        json.loads(text_of(events)) == fields_of(events) == events[-1]["execution"]["data"] == GOOD
    )
    rejected, why = world.requests[1].body["messages"][-2:]
    assert "urgent" in rejected["content"]
    assert "risk" in why["content"]


def test_an_answer_that_never_fits_fails_with_the_reason(api, world):
    world.always = lambda seen: says(GOOD | {"summary": " "})
    execution = api.run(input="x", output=TICKET | {"max_retries": 1})
    assert (execution["error"]["code"], execution["data"]) == ("output_invalid", None)
    assert "summary: must not be blank" in execution["error"]["message"]
    assert len(world.requests) == 2


def test_fields_that_came_from_an_example_in_the_prose_are_replaced(api, world):
    text = f'Like {{"summary": "an example"}}:\n```json\n{json.dumps(GOOD)}\n```'
    world.script(says(text))
    events = api.events(api.create(input="x", output=TICKET))
    assert (fields_of(events), text_of(events)) == (GOOD, text)


def test_an_idempotency_key_makes_one_execution_even_in_a_race(api, world):
    world.script(says("ok"))

    def post(text):
        headers = {"idempotency-key": "k1"}
        return api.post("/v1/executions?wait=20", json={"input": text}, headers=headers)

    with ThreadPoolExecutor(8) as pool:
        assert len({response.json()["id"] for response in pool.map(post, "a" * 8)}) == 1
    assert (post("b").status_code, post("b").json()["code"]) == (409, "idempotency_conflict")
    assert len(world.requests) == 1


def test_lists_page_newest_first(api, world):
    world.always = lambda seen: says("ok")
    with api.with_key("run", "read", tenant="pages") as client:
        ids = [client.run(input=n)["id"] for n in range(3)]
        first = client.read("/v1/executions", limit=2)
        second = client.read("/v1/executions", limit=2, cursor=first["next_cursor"])
        assert [e["id"] for e in first["items"] + second["items"]] == ids[::-1]
        assert second["next_cursor"] is None
        assert client.read("/v1/executions", status="failed")["items"] == []


def test_cancel_keeps_the_text_so_far_and_can_be_repeated(api, world):
    world.script(Reply([*pieces("so far"), world.gate()]))
    id = api.create(input="x")
    api.events(id, until=lambda seen: text_of(seen) == "so far")
    cancelled = api.send_json(f"/v1/executions/{id}/cancel")
    assert (cancelled["status"], cancelled["text"]) == ("cancelled", "so far")
    assert api.send_json(f"/v1/executions/{id}/cancel") == cancelled == api.finish(id)
    assert_gapless(api.events(id))


def test_cancel_leaves_an_ended_execution_alone(api, world):
    world.script(says("ok"))
    execution = api.run(input="x")
    assert api.send_json(f"/v1/executions/{execution['id']}/cancel") == execution


@pytest.mark.parametrize(("limit", "requests"), [("max_turns", 3), ("max_model_requests", 2)])
def test_a_loop_stops_at_its_limit(api, world, limit, requests):
    world.always = lambda seen: calls(("lookup", {"key": "a"}))
    error = api.run(input="x", actions=["lookup"], limits={limit: requests})["error"]
    assert (error["code"], len(world.requests)) == ("limit_exceeded", requests)
    assert limit in error["message"]


def test_max_seconds_stops_a_stalled_run(api, world):
    world.script(Reply([world.gate()]))
    assert "max_seconds" in api.run(input="x", limits={"max_seconds": 1})["error"]["message"]


def test_max_seconds_does_not_count_waiting(api, world):
    world.script(calls(("urgent", {"amount": 1})), says("ok"))
    id = api.create(input="x", actions=["urgent"], limits={"max_seconds": 0.9})
    assert api.finish(id)["status"] == "completed"


def test_text_that_postgres_dislikes_comes_back_whole(api, world):
    text = "nul \x00, lone \ud800, line \u2028 回滚 🙂"
    world.script(calls(("refund", {"amount": 1, text: text})), says({"summary": text}))
    output = {"fields": {"summary": "str"}}
    id = api.run(input=text, metadata={text: text}, actions=["refund"], output=output)["id"]
    [item] = api.pending(id)
    api.send_json(f"/v1/inbox/{item['id']}/approve", reason=text)
    execution = api.settle(id)
    assert execution["data"] == fields_of(api.events(id)) == {"summary": text}
    assert execution["metadata"] == {text: text}
    assert world.arguments("refund") == [{"amount": 1, text: text}]
    assert text in world.requests[0].body["messages"][0]["content"]


def test_a_long_reply_is_stored_in_batches_not_per_token(api, server, world):
    world.script(says("word" * 2000))
    id = api.run(input="x")["id"]
    [[rows]] = sql(server.database, "SELECT count(*) FROM events WHERE execution_id = $1", id)
    assert rows < 200


def test_a_waiting_execution_has_no_job(api, server, world):
    world.script(calls(("refund", {"amount": 1})))
    assert api.run(input="x", actions=["refund"])["status"] == "waiting"
    until(lambda: not sql(server.database, "SELECT FROM pgqueuer WHERE entrypoint = 'run'"))


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"model": "mian"}, 422, "Did you mean 'main'"),
        ({"actions": ["absent"]}, 422, "absent"),
        ({"agent": "absent"}, 422, "absent"),
        ({"ouput": {}}, 422, "Did you mean 'output'"),
        ({"output": {}}, 422, "either schema or fields"),
        ({"output": {"schema": {"type": "strng"}}}, 422, "strng"),
        ({"output": {"schema": {"$ref": "file:///absent.json"}}}, 422, "output.schema"),
        ({"output": {"fields": {"a": {"b": "string"}}}}, 422, "a.b: Unknown type 'string'"),
        ({"output": {"fields": {"a": "str"}, "validators": ["absent"]}}, 422, "absent"),
        ({"limits": {"max_turns": 0}}, 422, "limits.max_turns"),
        ({"options": {"stream": False}}, 422, "options.stream"),
        ({"history": [{"role": "robot", "content": ""}]}, 422, "history[0].role"),
        ({"history": [{"role": "tool", "content": ""}]}, 422, "needs a call_id"),
        ({"input": None}, 422, "nothing to ask"),
        (b"", 422, "body"),
        (b"[]", 422, "body"),
        (b"{nope", 400, "not valid JSON"),
        (b'{"input": "\xff"}', 400, "not valid JSON"),
        (b'{"input": NaN}', 400, "NaN"),
        (b'{"input": 1e999}', 400, "out of range"),
        pytest.param(
            b'{"input": ' + b"[" * 50_000 + b"]" * 50_000 + b"}", 400, "nested", id="deep"
        ),
        pytest.param(b'{"input": "' + b"x" * (17 << 20) + b'"}', 413, "larger than", id="large"),
    ],
)
def test_a_bad_request_names_its_cause_and_stores_nothing(api, body, status, cause):
    before = api.read("/v1/executions", limit=1)["items"]
    content = body if isinstance(body, bytes) else json.dumps({"input": "x"} | body)
    response = api.post("/v1/executions", content=content)
    assert (response.status_code, response.headers["content-type"]) == (
        status,
        "application/problem+json",
    )
    assert cause in response.json()["detail"]
    assert api.read("/v1/executions", limit=1)["items"] == before


@pytest.mark.parametrize(
    "path",
    [
        "/v1/executions/a%00b",
        "/v1/executions?agent=%00",
        "/v1/executions?limit=0",
        "/v1/inbox?status=x",
    ],
)
def test_a_bad_url_is_refused(api, path):
    assert api.get(path).status_code == 422
