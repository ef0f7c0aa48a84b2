"""No client's retry repeats a write, and no request is taken for another person's."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import httpx
import pytest

from tests.rig import until
from tests.rig.clients import ClientError
from tests.rig.processes import KEY
from tests.rig.storage import sql
from tests.rig.world import calls, refuses, says

AGENTS = {"clerk": {"actions": ["lookup", "charge", "refund"]}}
CHAT = "/v1/chat/completions"


def configure(config, world):
    config["agents"] = AGENTS


@pytest.fixture
def body(request):
    """One that no other test sends."""
    return {"model": "clerk", "messages": [{"role": "user", "content": request.node.name}]}


def acts_and_then(reply, action="charge"):
    arguments = {"key": "a"} if action == "lookup" else {"amount": 5}
    return lambda seen: reply if seen.results else calls((action, arguments))


def options(api, server):
    key = api.send_json("/v1/keys", name="node", scopes=["run"])["key"]
    return {"url": f"{server.url}/v1", "key": key, "agent": "clerk"}


@pytest.mark.parametrize("is_chat", [True, False])
def test_the_ai_sdk_does_not_retry_a_failure_after_a_write(api, server, node, world, is_chat):
    world.always = acts_and_then(refuses(400))
    with pytest.raises(ClientError) as failed:
        node.call("ai_sdk.ask", isChat=is_chat, **options(api, server))
    assert (failed.value.status, len(world.acted["charge"])) == (424, 1)


def test_version_7_of_the_ai_sdk_is_known_by_its_user_agent(api, world, body):
    world.always = acts_and_then(refuses(400))
    headers = {"user-agent": "ai/7.1.5 ai-sdk-provider-utils/5.0.0"}
    assert api.post(CHAT, json=body, headers=headers).status_code == 424


def test_the_ai_sdk_asks_for_one_approval_and_retries_what_wrote_nothing(api, server, node, world):
    world.script(calls(("refund", {"amount": 5})))
    with pytest.raises(ClientError, match="waits for: approval"):
        node.call("ai_sdk.ask", **options(api, server))
    assert len(api.read("/v1/inbox", status="pending")["items"]) == 1
    world.script(calls(("lookup", {"key": "a"})), refuses(400), says("Found."))
    assert node.call("ai_sdk.ask", **options(api, server)) == "Found."


def test_openais_client_for_node_goes_on_waiting_after_its_timeout(api, server, node, world):
    world.always = acts_and_then(says("Charged."))
    gate = world.hold("charge")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(node.call, "openai.ask", timeout=2000, **options(api, server))
        until(lambda: world.acted["charge"])
        time.sleep(2)
        gate.set()
        assert (asking.result(), len(world.acted["charge"])) == ("Charged.", 1)


@pytest.mark.parametrize(("action", "times"), [("charge", 1), ("lookup", 3)])
def test_a_blind_retry_runs_again_only_what_wrote_nothing(api, world, body, action, times):
    world.always = acts_and_then(refuses(400), action)
    assert [api.post(CHAT, json=body).status_code for _ in range(3)] == [502] * 3
    assert len(world.acted[action]) == times


@pytest.mark.parametrize("stream", [False, True])
def test_a_retry_after_a_broken_connection_gets_the_first_answer(api, server, world, body, stream):
    world.always = acts_and_then(says("Charged.", size=8))
    gate = world.hold("charge")
    body |= {"stream": stream}
    with closing(HTTPConnection("127.0.0.1", server.port)) as first:
        headers = dict(api.headers) | {"content-type": "application/json"}
        first.request("POST", CHAT, json.dumps(body), headers)
        until(lambda: world.acted["charge"])
    # A client pauses before it retries, and by then the server has seen the connection close.
    until(lambda: not sql(server.database, "SELECT FROM recent_requests WHERE state = 'open'"))
    gate.set()
    assert "Charged." in api.post(CHAT, json=body).text
    assert len(world.acted["charge"]) == 1


def test_a_retry_after_a_crash_gets_the_first_answer(spawn, world, body):
    world.always = acts_and_then(says("Charged."))
    config = world.config() | {"agents": AGENTS}
    doomed, other = (
        each.await_ready() for each in [spawn(config, workers=0).start(), spawn(config).launch()]
    )
    gate = world.hold("charge")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(doomed.api.post, CHAT, json=body)
        until(lambda: world.acted["charge"])
        doomed.kill()
        gate.set()
        assert isinstance(first.exception(), httpx.TransportError)
    reply = other.api.post(CHAT, json=body, headers={"x-stainless-retry-count": "1"})
    assert ("Charged." in reply.text, len(world.acted["charge"])) == (True, 1)


def test_the_same_request_is_a_new_one_while_the_first_is_open_or_once_answered(api, world, body):
    world.always = acts_and_then(says("Charged."))
    gate = world.hold("charge")
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(api.post, CHAT, json=body) for _ in range(2)]
        until(lambda: len(world.acted["charge"]) == 2)
        gate.set()
    ids = {reply.result().json()["id"] for reply in replies}
    assert len(ids | {api.post(CHAT, json=body).json()["id"]}) == len(world.acted["charge"]) == 3


def test_whatever_tells_two_senders_apart_keeps_their_requests_apart(api, server, world, body):
    world.always = acts_and_then(refuses(400))
    tokens = [api.send_json(f"/v1/users/{u}/tokens", agents=["clerk"])["token"] for u in "ab"]
    senders = [
        {},
        *({"authorization": f"Bearer {key}"} for key in (*tokens, options(api, server)["key"])),
        {"x-openwebui-user-id": "ann"},
        {"x-stainless-retry-count": "0"},
        {"idempotency-key": KEY},
    ]
    replies = [api.post(CHAT, json=body, headers=headers) for headers in senders]
    replies.append(api.post(CHAT, json=body | {"user": "ann"}))
    assert len({reply.headers["location"] for reply in replies}) == len(world.acted["charge"]) == 8


def test_a_tools_result_that_is_sent_twice_runs_the_rest_once(api, world, body):
    world.script(calls(("weather", {})), calls(("charge", {"amount": 1})), says("Done."))
    body |= {"tools": [{"type": "function", "function": {"name": "weather"}}]}
    asked = api.send_json(CHAT, **body)["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": "Cold."}
    body["messages"] += [asked, result]
    assert api.send_json(CHAT, **body) == api.send_json(CHAT, **body)
    assert len(world.acted["charge"]) == 1
