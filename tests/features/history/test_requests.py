"""Reading what an execution sent to its models."""

import base64

from tests.rig.flows import flow
from tests.rig.storage import sql
from tests.rig.world import answers, calls, refuses, says

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(40)).decode()


def configure(config, world):
    marks = ["arguments.card", "result.token", "result.codes[*]"]
    config["actions"]["pay"] = world.action("pay", {"card": {}}, redact=marks)
    config["models"]["flaky"] = world.model("flaky", fallback=["main"], max_attempts=1)
    config["models"]["plain"] = world.model("plain", tool_calls="prompt", context_tokens=4000)


def read_requests(api, id, **query):
    return api.read(f"/v1/executions/{id}/requests", **query)["items"]


def assert_as_sent(shown, sent):
    def outline(messages, get_arguments):
        return [
            (m["role"], m["content"] or "", list(map(get_arguments, m.get("tool_calls") or ())))
            for m in messages
        ]

    assert [outline(each["messages"], lambda call: call["arguments"]) for each in shown] == [
        outline(seen.body["messages"], lambda call: call["function"]["arguments"]) for seen in sent
    ]


def test_every_attempt_is_shown_as_it_was_sent(api, world):
    world.script(refuses(503), says("no JSON \0"), refuses(400))
    history = [{"role": "user", "content": "Before."}, {"role": "assistant", "content": "Yes."}]
    id = api.run(
        model="flaky",
        system="RULES",
        history=history,
        examples=["EXAMPLE"],
        input="x \ud800",
        options={"seed": 3},
        output={"fields": {"a": "str"}},
    )["id"]
    shown = read_requests(api, id)
    assert [each["alias"] for each in shown][:2] == ["flaky", "main"]
    assert [each["model"] for each in shown] == [seen.body["model"] for seen in world.requests]
    assert {each["options"]["seed"] for each in shown} == {3}
    assert [len(each["messages"]) for each in shown] == [
        len(seen.body["messages"]) for seen in world.requests
    ]
    assert "no JSON \0" in [message["content"] for message in shown[-1]["messages"]]


def test_storage_grows_with_the_run_and_not_with_its_square(api, world, server):
    def measure(turns):
        world.requests.clear()
        for turn in range(turns):  # each third one waits, and so goes on from the journal
            action = (
                ("refund", {"amount": turn}) if turn % 3 == 0 else ("lookup", {"key": "k" * 2000})
            )
            world.script(calls(action))
        world.script(says("ok"))
        id = api.run(input="x" * 2000, actions=["lookup", "refund"], limits={"max_turns": 50})["id"]
        while api.settle(id)["status"] == "waiting":
            api.decide(id)
        assert_as_sent(read_requests(api, id), world.requests)
        statement = "SELECT sum(length(value)) FROM steps WHERE execution_id = $1 AND kind = $2"
        return sql(server.database, statement, id, "request")[0][0]

    assert measure(24) < 4.5 * measure(6)


def test_a_page_and_a_step_have_whole_requests(api, world):
    world.always = lambda seen: (
        says("ok")
        if seen.body["messages"][-1]["role"] == "tool"
        else calls(("lookup", {"key": "a"}))
    )
    asking = {"id": "ask", "agent": {"input": "Item {{ item }}.", "actions": ["lookup"]}}
    each = {"for_each": [1, 2], "concurrency": 2, "steps": [asking]}
    id = api.run(flow=flow(each), actions=["lookup"])["id"]
    whole = read_requests(api, id)
    assert sorted(len(request["messages"]) for request in whole) == [1, 1, 3, 3]
    for request in whole:
        assert read_requests(api, id, cursor=request["number"] - 1, limit=1) == [request]
        assert request in read_requests(api, id, step=request["step"])
        assert [tool["name"] for tool in request["tools"]] == ["lookup"]
    assert {request["messages"][0]["content"] for request in whole[2:]} == {"Item 1.", "Item 2."}


def test_marked_values_and_the_bytes_of_media_are_left_out(api, world):
    world.results["pay"].append(answers({"token": "tok-99887766", "state": "paid"}))
    world.script(calls(("pay", {"card": "4111-2222-3333"})), says("ok"))
    image = {"name": "a.png", "media_type": "image/png", "data": PNG}
    id = api.run(input="Use 4111-2222-3333.", actions=["pay"], attachments=[image])["id"]
    reply = api.get(f"/v1/executions/{id}/requests")
    assert "paid" in reply.text
    assert not [text for text in ("4111-2222", "tok-9988", PNG) if text in reply.text]
    media = reply.json()["items"][0]["messages"][0]["media"]
    assert media == [{"name": "a.png", "media_type": "image/png", "bytes": 48}]
    with api.with_key("run") as backend:
        assert backend.get(f"/v1/executions/{id}/requests").status_code == 403


def test_a_model_without_native_calls_is_shown_as_asked_and_without_marked_values(api, world):
    asked = [
        {"name": "pay", "arguments": {"card": 913}},
        {"name": "lookup", "arguments": {"key": "a"}},
    ]
    world.results["pay"] += [answers({"token": "777", "n": 1}), answers({"token": "QZ" * 9000})]
    world.script(says({"action_calls": asked}), says({"action_calls": asked[:1]}), says("ok"))
    id = api.run(input="x", model="plain", actions=["pay", "lookup"])["id"]
    shown = read_requests(api, id)
    assert_as_sent(shown[:1], world.requests[:1])
    sent = [message["content"] for message in world.requests[1].body["messages"]]
    assert [message["content"] for message in shown[1]["messages"]] == [
        text.replace("913", '"[redacted]"').replace("777", "[redacted]") for text in sent
    ]
    assert "QZQZ" in world.requests[2].text
    assert "QZQZ" not in str(shown[2])


def test_a_short_marked_value_is_hidden_where_a_prompt_quotes_its_json(api, world):
    world.results["pay"].append(answers({"token": "777", "codes": [31, 42], "total": 777}))
    world.script(says("ok"))
    telling = {"agent": {"input": "Paid: {{ value }}", "info": {"quoted": "Paid: {{ value }}"}}}
    id = api.run(flow=flow({"action": "pay", "arguments": {"card": "1"}}, telling))["id"]
    [sent] = world.requests[0].body["messages"]
    [shown] = read_requests(api, id)[0]["messages"]
    assert [sent["content"].count(text) for text in ("777", "31")] == [4, 2]
    assert [shown["content"].count(text) for text in ("777", "31")] == [2, 0]


def test_a_fork_lists_only_its_own_requests(api, world):
    world.script(calls(("lookup", {"key": "a"})), says("first"), says("second"))
    id = api.run(input="x", actions=["lookup"])["id"]
    fork = api.send_json(f"/v1/executions/{id}/fork?wait=60", from_step="turn/2")["id"]
    assert_as_sent(read_requests(api, fork), world.requests[2:])
