"""AG-UI, through `@ag-ui/client`."""

import json

import pytest

from tests.rig import of_type, until
from tests.rig.processes import KEY
from tests.rig.world import Reply, calls, chunk, end, pieces, refuses, says, thinks_aloud

ASKED = [{"id": "m1", "role": "user", "content": "hi"}]
WEATHER = {"name": "weather", "description": "Of a city.", "parameters": {"type": "object"}}


def configure(config, world):
    config["agents"] = {
        "plain": {"info": "THE-INFO"},
        "clerk": {"actions": ["lookup", "charge", "refund", "locate"]},
        "judge": {"output": {"fields": {"risk": "low|high"}}},
        "writer": {"output": {"fields": {"title": "str", "lines": ["str"]}}},
    }


class Page:
    def __init__(self, node, url):
        self._node, self._url = node, url

    def open(self, agent, key=KEY, **more):
        self._node.call("ag_ui.open", url=f"{self._url}/v1/agents/{agent}/ag-ui", key=key, **more)

    def call(self, name, **options):
        return self._node.call(f"ag_ui.{name}", **options)

    def say(self, text="hi", **options):
        return self.call("run", message={"role": "user", "content": text}, **options)

    def answer(self, payload):
        return self.call("run", answer={"status": "resolved", "payload": payload})


@pytest.fixture
def page(api, server, node):
    return Page(node, server.url)


def transcript(run):
    return [
        (m["role"], m.get("content") or m["toolCalls"][0]["function"]["name"])
        for m in run["messages"]
    ]


def latest(api):
    return api.settle(api.read("/v1/executions")["items"][0]["id"])


def test_a_client_approves_an_edited_call_and_keeps_no_withdrawn_text(page, world):
    world.script(
        thinks_aloud("I will refund.", ("refund", {"amount": 500})),
        thinks_aloud("Where are you?", ("locate", {})),
        says("Refunded."),
    )
    page.open("clerk")
    first = page.say()
    page.answer({"approved": True, "editedArgs": {"amount": 50}})
    last = page.answer("Oslo")
    [interrupt] = first["events"][-1]["outcome"]["interrupts"]
    assert interrupt["toolCallId"] == first["messages"][-1]["toolCalls"][0]["id"]
    assert "TEXT_MESSAGE_CONTENT" in [event["type"] for event in first["events"]]
    assert world.arguments("refund") == [{"amount": 50}]
    assert transcript(last) == [
        ("user", "hi"),
        ("assistant", "refund"),
        ("tool", '{"done":"refund","with":{"amount":50}}'),
        ("assistant", "locate"),
        ("tool", "Oslo"),
        ("assistant", "Refunded."),
    ]


@pytest.mark.parametrize("as_user", [False, True])
def test_a_page_runs_its_own_tool_and_the_thread_remembers_every_result(page, api, world, as_user):
    world.script(calls(("charge", {"amount": 1})), calls(("weather", {"city": "Oslo"})))
    world.script(says("Cold."), says("Welcome."))
    token = api.send_json("/v1/users/ann/tokens", agents=["clerk"])["token"]
    page.open("clerk", token if as_user else KEY)
    [call] = page.say("ASKED-ONCE", tools=[WEATHER])["messages"][-1]["toolCalls"]
    assert call["function"] == {"name": "weather", "arguments": '{"city":"Oslo"}'}
    result = {"role": "tool", "toolCallId": call["id"], "content": "MINUS-NINE"}
    answered = page.call("run", message=result, tools=[WEATHER])
    assert transcript(answered)[-1] == ("assistant", "Cold.")
    page.say("Thanks.", tools=[WEATHER])
    for seen in world.requests[2:]:
        charged, forecast = seen.results
        assert ('"done":"charge"' in charged, forecast) == (True, "MINUS-NINE")
        assert seen.text.count("ASKED-ONCE") == 1
    assert (len(world.acted["charge"]), world.requests[-1].text.count("Cold.")) == (1, 1)


def test_a_message_that_the_page_has_dropped_leaves_the_session(page, world):
    world.script(says("FIRST"), says("SECOND"), says("Third."))
    page.open("plain")
    page.say("KEPT")
    page.say("DROPPED")
    page.say("EDITED", keep=2)
    words = ("KEPT", "FIRST", "DROPPED", "SECOND", "EDITED")
    assert [world.requests[-1].text.count(word) for word in words] == [1, 1, 0, 0, 1]


def test_a_run_gives_the_accepted_output_as_state(page, world):
    world.script(says({"risk": "odd"}), says({"risk": "low"}))
    page.open("judge", state={"cart": "FULL"})
    run = page.say(context=[{"description": "page", "value": "CHECKOUT"}])
    assert transcript(run) == [("user", "hi")]
    assert run["events"][-1]["result"] == {"risk": "low"}
    assert run["state"] == {"cart": "FULL", "risk": "low"}
    assert ("CHECKOUT" in world.requests[0].text, "FULL" in world.requests[0].text) == (True, True)


def test_fields_arrive_as_patches_and_reasoning_as_reasoning(page, world):
    poem = {"title": "A title", "lines": ["one line", "another"]}
    thought = [chunk(reasoning_content=word) for word in ("Let me ", "think.")]
    world.script(Reply([*thought, *pieces(json.dumps(poem)), *end()], pause=0.01))
    page.open("writer")
    run = page.say()
    paths = {op["path"] for event in of_type(run["events"], "STATE_DELTA") for op in event["delta"]}
    assert paths >= {"/lines", "/lines/0", "/lines/1"}
    assert run["state"] == poem
    assert transcript(run) == [("user", "hi"), ("reasoning", "Let me think.")]


def test_a_users_state_does_not_replace_the_agents_info(page, api, world):
    world.script(says("ok"))
    token = api.send_json("/v1/users/ann/tokens", agents=["plain"])["token"]
    page.open("plain", token, state={"cart": "FULL"})
    page.say()
    assert ("THE-INFO" in world.requests[0].text, "FULL" in world.requests[0].text) == (True, True)


def test_a_bounded_key_holds_a_thread_without_the_pages_tools(page, api, world):
    world.script(says("FIRST"), says("ok"))
    key = api.send_json("/v1/keys", name="page", scopes=["run"], agents=["plain"])["key"]
    page.open("plain", key, state={"cart": "FULL"})
    page.say(tools=[WEATHER])
    page.say(tools=[WEATHER])
    seen = world.requests[-1].text
    assert ("FIRST" in seen, "FULL" in seen, "weather" in seen) == (True, True, False)
    queued = api.events(latest(api)["id"])[0]
    assert ["weather is left out" in warning for warning in queued["warnings"]] == [True]


def test_stop_cancels_the_execution_before_its_action(page, api, world):
    gate = world.gate()
    world.script(Reply([*pieces("I will."), gate, *calls(("charge", {"amount": 1})).frames]))
    page.open("clerk")
    page.call("start", message={"role": "user", "content": "hi"})
    until(lambda: world.requests)
    page.call("stop")
    assert latest(api)["status"] == "cancelled"
    gate.set()
    assert world.acted["charge"] == []


def test_audio_that_the_model_cannot_take_does_not_end_the_thread(page, world):
    world.always = lambda seen: says("ok")
    page.open("plain")
    source = {"type": "data", "value": "UklGRg==", "mimeType": "audio/wav"}
    page.say([{"type": "text", "text": "Listen."}, {"type": "audio", "source": source}])
    assert transcript(page.say("Never mind."))[-1] == ("assistant", "ok")


def test_a_cancelled_interrupt_denies_the_call_and_a_failure_ends_the_run(page, world):
    world.script(calls(("refund", {"amount": 1}), ("refund", {"amount": 2})), refuses(400))
    page.open("clerk")
    page.say()
    last = page.call("run", answer={"status": "cancelled"})
    results = [json.loads(text)["status"] for role, text in transcript(last) if role == "tool"]
    assert (results, world.arguments("refund")) == (["denied", "denied"], [])
    assert (last["events"][-1]["type"], last["events"][-1]["code"]) == ("RUN_ERROR", "model_failed")


def test_answering_interrupts_one_at_a_time_repeats_no_result(api, world):
    world.script(calls(("refund", {"amount": 1}), ("refund", {"amount": 2})), says("Both."))
    messages, resume = list(ASKED), []
    for number in range(3):
        body = {"threadId": "each", "runId": str(number), "messages": messages, "resume": resume}
        frames = api.post("/v1/agents/clerk/ag-ui", json=body).text.split("data: ")[1:]
        *events, last = map(json.loads, frames)
        results = of_type(events, "TOOL_CALL_RESULT")
        assert len(results) == min(number, 1)
        messages += [
            {"id": r["messageId"], "role": "tool", "content": r["content"]} for r in results
        ]
        resume = [
            {"interruptId": each["id"], "status": "resolved", "payload": {"approved": True}}
            for each in last["outcome"].get("interrupts", [])[:1]
        ]
    assert last["outcome"] == {"type": "success"}


def test_approving_over_ag_ui_needs_the_scope_and_a_verdict(api, world):
    world.script(calls(("refund", {"amount": 5})))
    body, path = {"threadId": "t", "runId": "r", "messages": ASKED}, "/v1/agents/clerk/ag-ui"
    with api.with_key("run") as frontend:
        first, again = (frontend.post(path, json=body) for _ in range(2))
        assert first.text == again.text
        [item] = api.pending(first.headers["location"].rpartition("/")[2])

        def resume(client, payload, path=path):
            entry = {"interruptId": item["id"], "status": "resolved", "payload": payload}
            return client.post(path, json=body | {"resume": [entry]}).status_code

        assert resume(frontend, {"approved": True}) == 403
    assert resume(api, {"approved": "no"}) == resume(api, None) == 422
    assert resume(api, {"approved": True}, "/v1/agents/plain/ag-ui") == 422
    assert api.pending(item["execution_id"]) == [item]
