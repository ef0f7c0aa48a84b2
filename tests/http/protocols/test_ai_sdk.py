"""The AI SDK's UI message stream, through the class behind `useChat`."""

import json

import pytest

from tests.rig import until
from tests.rig.processes import KEY
from tests.rig.world import Reply, calls, chunk, end, pieces, refuses, says, thinks_aloud

TOOLS = {"weather": {"description": "Of a city.", "parameters": {"type": "object"}}}


def configure(config, world):
    own = {"approval": "always", "approvers": {"user": True}}
    config["actions"]["close"] = world.action("close", {"amount": {}}, **own)
    config["agents"] = {
        "plain": {},
        "clerk": {"actions": ["lookup", "charge", "refund", "close", "locate", "ask_user"]},
        "judge": {"output": {"fields": {"risk": "low|high"}}},
    }


class Chat:
    def __init__(self, node, url):
        self._node, self._url = node, url

    def open(self, agent, key=KEY, **more):
        self("open", url=f"{self._url}/v1/agents/{agent}/ai-sdk", key=key, **more)

    def __call__(self, name, **options):
        return self._node.call(f"use_chat.{name}", **options)


@pytest.fixture
def chat(api, server, node):
    return Chat(node, server.url)


def parts(page):
    assert page["error"] is None
    return [part for part in page["messages"][-1]["parts"] if part["type"] != "step-start"]


def shown(page):
    return [(part["type"], part.get("text") or part["state"]) for part in parts(page)]


def token_of(api, user):
    return api.send_json(f"/v1/users/{user}/tokens", agents=["clerk", "plain"])["token"]


def test_a_chat_shows_reasoning_calls_and_text_and_is_a_session(chat, api, world):
    world.script(thinks_aloud("Looking.", ("lookup", {"key": "a"})))
    world.script(Reply([chunk(reasoning_content="Hm."), *says("Found.").frames]), says("Welcome."))
    chat.open("clerk")
    page = chat("send", text="hi")
    assert shown(page)[-3:] == [
        ("tool-lookup", "output-available"),
        ("reasoning", "Hm."),
        ("text", "Found."),
    ]
    assert page["called"] == []
    assert shown(chat("send", text="Thanks.")) == [("text", "Welcome.")]
    assert (len(world.requests[-1].results), world.requests[-1].text.count("Found.")) == (1, 1)
    assert len(api.read(f"/v1/sessions/{page['id']}/turns")["items"]) == 2


@pytest.mark.parametrize(
    ("approved", "state"), [(True, "output-available"), (False, "output-denied")]
)
def test_an_approval_is_answered_in_the_same_message(chat, world, approved, state):
    world.script(calls(("refund", {"amount": 5})), says("Done."))
    chat.open("clerk")
    [asked] = parts(chat("send", text="hi"))
    assert (asked["state"], asked["input"]) == ("approval-requested", {"amount": 5})
    page = chat("decide", id=asked["approval"]["id"], approved=approved)
    assert shown(page) == [("tool-refund", state), ("text", "Done.")]
    assert (len(page["messages"]), len(world.acted["refund"])) == (2, int(approved))


def test_two_approvals_and_then_a_third_each_run_once(chat, world):
    world.script(calls(("refund", {"amount": 1}), ("refund", {"amount": 2})))
    world.script(calls(("refund", {"amount": 3})), says("Done."))
    chat.open("clerk")
    for asked in parts(chat("send", text="hi")):
        page = chat("decide", id=asked["approval"]["id"], approved=True)
    page = chat("decide", id=parts(page)[-1]["approval"]["id"], approved=True)
    assert shown(page) == [*[("tool-refund", "output-available")] * 3, ("text", "Done.")]
    assert sorted(each["amount"] for each in world.arguments("refund")) == [1, 2, 3]


def test_approving_needs_the_scope(chat, api, world):
    world.script(calls(("refund", {"amount": 5})))
    chat.open("clerk", api.send_json("/v1/keys", name="page", scopes=["run"])["key"])
    [asked] = parts(chat("send", text="hi"))
    assert "missing_scope" in chat("decide", id=asked["approval"]["id"], approved=True)["error"]
    assert world.acted["refund"] == []


def test_a_user_confirms_their_own_call_and_sees_no_result(chat, api, world):
    world.script(calls(("close", {"amount": 5})), says("Closed."))
    chat.open("clerk", token_of(api, "ann"))
    [asked] = parts(chat("send", text="hi"))
    page = chat("decide", id=asked["approval"]["id"], approved=True)
    assert shown(page) == [("tool-close", "output-available"), ("text", "Closed.")]
    assert parts(page)[0]["output"] == {"status": "success"}


@pytest.mark.parametrize(
    ("tool", "arguments"), [("weather", {}), ("locate", {}), ("ask_user", {"question": "Where?"})]
)
def test_the_page_runs_its_own_tools_and_answers_the_agents(chat, world, tool, arguments):
    world.script(calls(("charge", {"amount": 1})), calls((tool, arguments)), says("Cold."))
    chat.open("clerk", tools=TOOLS)
    [call] = chat("send", text="hi")["called"]
    page = chat("give", tool=tool, toolCallId=call["toolCallId"], output="OSLO")
    assert shown(page) == [
        ("tool-charge", "output-available"),
        (f"tool-{tool}", "output-available"),
        ("text", "Cold."),
    ]
    assert ["OSLO" in result for result in world.requests[-1].results] == [False, True]
    assert len(world.acted["charge"]) == 1


def test_a_reloaded_page_resumes_the_reply_and_another_user_gets_none(chat, api, world):
    gate = world.gate()
    world.script(Reply([*pieces("One "), gate, *pieces("two."), *end()]))
    chat.open("plain", token := token_of(api, "ann"))
    chat("start", text="hi")
    until(lambda: "One " in json.dumps(chat("look")))
    page = chat("stop")
    path = f"/v1/agents/plain/ai-sdk/{page['id']}/stream"
    with api.as_user("bob", "plain") as bob:
        assert bob.get(path).status_code == 204
    chat.open("plain", token, id=page["id"], messages=page["messages"])
    chat("resume")
    until(lambda: chat("look")["status"] == "streaming")
    gate.set()
    page = chat("finish")
    assert (shown(page), len(page["messages"])) == ([("text", "One two.")], 2)
    with api.as_user("ann", "plain") as ann:
        assert ann.get(path).status_code == 204


def test_a_regenerated_or_edited_message_replaces_its_turn(chat, world):
    world.script(says("FIRST"), says("SECOND"), says("Third."))
    chat.open("plain")
    question = chat("send", text="TYPO")["messages"][0]
    assert shown(chat("regenerate")) == [("text", "SECOND")]
    chat("send", text="MENDED", messageId=question["id"])
    asked = [[message["content"] for message in seen.body["messages"]] for seen in world.requests]
    assert asked == [["TYPO"], ["TYPO"], ["MENDED"]]


def test_declared_output_is_a_data_part_and_a_failure_an_error(chat, world):
    world.script(says({"risk": "odd"}), says({"risk": "low"}), refuses(400))
    chat.open("judge")
    [output] = parts(chat("send", text="hi"))
    assert (output["type"], output["data"]) == ("data-output", {"risk": "low"})
    assert chat("send", text="Again.")["error"].startswith("model_failed")


def test_a_message_that_is_sent_twice_runs_once(api, world):
    world.script(calls(("charge", {"amount": 1})), says("Charged."))
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "hi"}]}
    body = {"id": "twice", "messages": [message]}
    replies = [api.post("/v1/agents/clerk/ai-sdk", json=body) for _ in range(2)]
    assert len({reply.headers["location"] for reply in replies}) == len(world.acted["charge"]) == 1
