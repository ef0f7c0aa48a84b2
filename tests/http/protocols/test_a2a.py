"""Stored agents over A2A, called by the official SDK's client."""

import base64
import json
from contextlib import asynccontextmanager
from uuid import uuid4

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, get_data_parts, get_message_text, new_text_message
from a2a.utils.errors import InvalidParamsError, TaskNotCancelableError, TaskNotFoundError
from google.protobuf.json_format import ParseDict
from standardwebhooks import Webhook

from tests.rig import until
from tests.rig.flows import flow, keep
from tests.rig.processes import KEY
from tests.rig.world import Reply, calls, end, pieces, refuses, says

State = types.TaskState
REFUND = ("refund", {"amount": 40})


def configure(config, world):
    config["egress"] = {"allow": ["127.0.0.1"]}
    config["agents"] = {
        "clerk": {
            "description": "Refunds orders.",
            "actions": ["refund", "charge", "ask_user", "workspace_write"],
        },
        "plain": {},
        "brief": {"a2a_reply": "message", "overridable": ["webhook"]},
        "echo": {"flow": flow({"sleep": 0.2}, keep("given", "{{ input }}"))},
    }
    return {"PERDURE_SECRET_KEY": "a-secret-key-for-tests-0123456789abcdef"}


@pytest.fixture
def connect(api, server):
    @asynccontextmanager
    async def connect(agent, **config):
        headers = {"authorization": f"Bearer {KEY}"}
        async with httpx.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
            url = f"{server.url}/v1/agents/{agent}/a2a"
            yield await create_client(url, ClientConfig(httpx_client=http, **config))

    return connect


async def send(client, text, **ids):
    message = new_text_message(text, role=types.Role.ROLE_USER, **ids)
    return [each async for each in client.send_message(types.SendMessageRequest(message=message))]


def call(api, agent, method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"content-type": "application/json"}
    response = api.post(f"/v1/agents/{agent}/a2a", content=json.dumps(body), headers=headers)
    assert response.is_success, response.text
    reply = response.json()
    return reply.get("result") or reply.get("error") or {}


def tell(api, agent, *parts, configuration=None, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    message = {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": parts} | fields
    reply = call(api, agent, "SendMessage", message=message, configuration=configuration)
    if "task" in reply:
        ParseDict(reply["task"], types.Task())  # which refuses a field that A2A lacks
    return reply.get("task", reply)


async def test_the_sdk_streams_a_task_through_a_question_and_an_approval(connect, world):
    world.script(calls(("ask_user", {"question": "Which order?"})), calls(REFUND))
    world.script(Reply([*pieces("It is refunded.", 5), *end()], pause=0.1))
    async with connect("clerk") as client:
        first, *_, last = await send(client, "Refund it.")
        id, status = first.task.id, last.status_update.status
        assert (status.state, get_message_text(status.message)) == (
            State.TASK_STATE_INPUT_REQUIRED,
            "Which order?",
        )
        asked = (await send(client, "A7", task_id=id))[-1].status_update.status.message
        [item] = get_data_parts(asked.parts)
        assert (item["action"], item["arguments"]) == REFUND
        with pytest.raises(InvalidParamsError, match=f"approve {item['inbox_id']}"):
            await send(client, "yes", task_id=id)
        assert not world.acted["refund"]

        *updates, last = await send(client, f"approve {item['inbox_id']}", task_id=id)
        chunks = [each.artifact_update for each in updates if each.HasField("artifact_update")]
        assert "".join(get_artifact_text(each.artifact) for each in chunks) == "It is refunded."
        assert [each.append for each in chunks] == [False] + [True] * (len(chunks) - 1)
        assert chunks[-1].last_chunk
        assert last.status_update.status.state == State.TASK_STATE_COMPLETED
        task = await client.get_task(types.GetTaskRequest(id=id))
        said = [get_message_text(m) for m in task.history if m.role == types.Role.ROLE_USER]
        assert said == ["Refund it.", "A7", "approved"]
        with pytest.raises(TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=id))
    assert world.arguments("refund") == [REFUND[1]]


async def test_a_context_is_a_session_and_its_tasks_are_listed(connect, api, world):
    world.script(says("First answer."), says("Second."), says("Elsewhere."))
    async with connect("plain", streaming=False) as client:
        [first] = await send(client, "One.")
        [second] = await send(client, "Two.", context_id=first.task.context_id)
        assert "First answer." in world.requests[1].text
        api.run(agent="plain", input="Not over A2A.", session=first.task.context_id)
        listing = types.ListTasksRequest(context_id=first.task.context_id, page_size=1)
        page = await client.list_tasks(listing)
        listing.page_token = page.next_page_token
        rest = await client.list_tasks(listing)
        assert [task.id for task in (*page.tasks, *rest.tasks)] == [second.task.id, first.task.id]
        assert (page.total_size, rest.next_page_token, list(page.tasks[0].artifacts)) == (2, "", [])
    async with connect("clerk") as client:
        with pytest.raises(TaskNotFoundError):
            await client.get_task(types.GetTaskRequest(id=first.task.id))


def test_a_message_or_a_decision_that_is_sent_again_repeats_no_write(api, world):
    world.script(calls(("charge", {"amount": 1})), calls(REFUND), calls(REFUND), says("Done."))
    task, again = (tell(api, "clerk", "Go.", messageId="once") for _ in range(2))
    assert task["id"] == again["id"]
    [item] = api.pending(task["id"])
    decision = {"data": {"inbox_id": item["id"], "approved": True, "arguments": {"amount": 30}}}
    for _ in range(2):
        later = tell(api, "clerk", decision, taskId=task["id"])
    assert later["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
    tell(api, "clerk", f"deny {api.pending(task['id'])[0]['id']}: twice", taskId=task["id"])
    assert tell(api, "clerk", "Go.", messageId="once")["status"]["state"] == "TASK_STATE_COMPLETED"
    assert (len(world.acted["charge"]), world.arguments("refund")) == (1, [{"amount": 30}])


def test_an_answer_that_is_sent_again_does_not_answer_the_next_question(api, world):
    world.script(*(calls(("ask_user", {"question": q})) for q in ("Look?", "Pay?")), says("No."))
    id = tell(api, "clerk", "Go.")["id"]
    for _ in range(2):
        task = tell(api, "clerk", "yes", taskId=id, messageId="first")
        assert task["status"]["message"]["parts"][0] == {"text": "Pay?"}
    for _ in range(2):
        task = tell(api, "clerk", "no", taskId=id, messageId="second")
        assert task["status"]["state"] == "TASK_STATE_COMPLETED"
    assert tell(api, "clerk", "no", taskId=id)["code"] == -32004


def test_guidance_that_is_sent_again_does_not_answer_a_question(api, world):
    gate = world.gate()
    asking = calls(("ask_user", {"question": "Pay?"}))
    world.always = lambda seen: Reply([gate, *asking.frames])
    at_once = {"returnImmediately": True}
    id = tell(api, "clerk", "Go.", configuration=at_once)["id"]
    tell(api, "clerk", "Hurry.", taskId=id, messageId="hint", configuration=at_once)
    gate.set()
    [item] = until(lambda: api.pending(id))
    tell(api, "clerk", "Hurry.", taskId=id, messageId="hint")
    assert [each["id"] for each in api.pending(id)] == [item["id"]]


def test_a_key_that_may_use_no_session_has_tasks_without_one(api, world):
    world.script(says("Hello."))
    with api.with_key("run", agents=["plain"], sessions=[]) as partner:
        task = tell(partner, "plain", "Hi.")
        assert task["artifacts"][0]["parts"] == [{"text": "Hello."}]
        assert [each["id"] for each in call(partner, "plain", "ListTasks")["tasks"]] == [task["id"]]


async def test_a_stream_withdraws_its_text_if_no_answer_follows(connect, world):
    charging = calls(("charge", {"amount": 1})).frames
    world.script(Reply([*pieces("One moment.", 20), *charging], pause=0.2), refuses(400))
    async with connect("clerk") as client:
        updates = await send(client, "Charge it.")
    chunks = [each.artifact_update for each in updates if each.HasField("artifact_update")]
    sent = [(get_artifact_text(each.artifact), each.append) for each in chunks]
    assert sent == [("One moment.", False), ("", False)]


def test_a_key_sees_its_own_tasks_and_approves_only_with_that_scope(api, world):
    world.script(calls(REFUND))
    with api.with_key("run", agents=["clerk"]) as partner, api.with_key("run") as other:
        id = tell(partner, "clerk", "Refund it.")["id"]
        assert call(other, "clerk", "GetTask", id=id)["code"] == -32001
        assert call(other, "clerk", "ListTasks")["totalSize"] == 0
        waiting = call(partner, "clerk", "ListTasks", status="TASK_STATE_INPUT_REQUIRED")
        assert [task["id"] for task in waiting["tasks"]] == [id]
        with pytest.raises(AssertionError, match="missing_scope"):
            tell(partner, "clerk", f"approve {api.pending(id)[0]['id']}", taskId=id)
        assert partner.get("/v1/agents/plain/a2a/.well-known/agent-card.json").status_code == 404


def test_a_user_is_told_nothing_of_an_operators_item_or_of_a_failure(api, world):
    world.script(calls(REFUND), refuses(400, "THE-PROVIDER"))
    with api.as_user("ann", "clerk") as ann, api.as_user("bob", "clerk") as bob:
        task = tell(ann, "clerk", "Refund it.")
        assert task["status"]["message"]["parts"] == [{"text": "The task waits for an operator."}]
        assert call(bob, "clerk", "GetTask", id=task["id"])["code"] == -32001
        api.decide(task["id"])
        api.finish(task["id"])
        failed = call(ann, "clerk", "GetTask", id=task["id"])
    assert failed["status"]["state"] == "TASK_STATE_FAILED"
    assert not [word for word in ("THE-PROVIDER", "amount") if word in str(failed)]


def test_data_files_and_a_plain_message_go_in_and_come_out(api, world):
    big = {"n": 2**63 + 1}
    assert tell(api, "echo", {"data": big})["artifacts"][0]["parts"][0]["data"] == {"given": big}
    world.script(calls(("workspace_write", {"path": "out.md", "content": "Total: 7"})), says("ok"))
    sheet = {"raw": base64.b64encode(b"a,7").decode(), "filename": "in.csv"}
    file, answer = tell(api, "clerk", "Add it up.", sheet)["artifacts"]
    assert "a,7" in world.requests[0].text
    assert (file["name"], base64.b64decode(file["parts"][0]["raw"])) == ("out.md", b"Total: 7")
    assert answer["parts"] == [{"text": "ok"}]
    assert tell(api, "plain", {"raw": "AAECAw==", "mediaType": "image/png"})["code"] == -32005
    world.script(says("Hello."))
    assert tell(api, "brief", "Hi.")["message"]["parts"] == [{"text": "Hello."}]


def test_a_push_is_a_signed_webhook_that_holds_the_task(api, world):
    gate = world.gate()
    world.script(Reply([gate, *calls(REFUND).frames]), says("Refunded."))
    id = tell(api, "clerk", "Refund it.", configuration={"returnImmediately": True})["id"]
    until(lambda: world.requests)  # so its worker took it before it had any configuration
    secret = {"token": "T", "authentication": {"scheme": "Bearer", "credentials": "HUSH"}}
    for name in ("push", "dropped"):
        url = f"{world.url}/act/{name}"
        call(
            api, "clerk", "CreateTaskPushNotificationConfig", taskId=id, id=name, url=url, **secret
        )
    call(api, "clerk", "DeleteTaskPushNotificationConfig", taskId=id, id="dropped")
    listed = call(api, "clerk", "ListTaskPushNotificationConfigs", taskId=id)["configs"]
    assert ([each["id"] for each in listed], "HUSH" in str(listed)) == (["push"], False)
    gate.set()
    until(lambda: world.acted["push"])
    api.decide(id)
    until(lambda: len(world.acted["push"]) == 2)
    asking, done = (
        ParseDict(seen.body, types.StreamResponse()).task for seen in world.acted["push"]
    )
    assert asking.status.state == State.TASK_STATE_INPUT_REQUIRED
    assert get_artifact_text(done.artifacts[0]) == "Refunded."
    seen = world.acted["push"][1]
    Webhook(api.read("/v1/webhooks/secret")["secret"]).verify(seen.raw, seen.headers)
    sent = seen.headers["authorization"], seen.headers["x-a2a-notification-token"]
    assert (sent, world.acted["dropped"]) == (("Bearer HUSH", "T"), [])


def test_a_bounded_caller_sets_a_push_only_where_it_may_set_a_webhook(api, world):
    world.always = lambda seen: says("Hello.")
    pushed = {"taskPushNotificationConfig": {"url": f"{world.url}/act/bounded"}}
    with api.with_key("run", agents=["plain", "brief"]) as key, api.as_user("ann", "plain") as ann:
        for caller in (key, ann):
            card = caller.read("/v1/agents/plain/a2a/.well-known/agent-card.json")
            assert card["capabilities"]["pushNotifications"] is False
            assert tell(caller, "plain", "Hi.", configuration=pushed)["code"] == -32003
        assert not world.requests
        tell(key, "brief", "Hi.", configuration=pushed)
    until(lambda: world.acted["bounded"])


@pytest.mark.parametrize(
    ("method", "params", "code"),
    [
        ("message/send", {}, -32601),
        ("SendMessage", {"message": {"messageId": "a", "role": "ROLE_USER", "parts": []}}, -32602),
        ("SendMessage", {"message": {"messageId": "a", "role": 1, "parts": [{}]}}, -32602),
        ("SendMessage", {"message": 5}, -32602),
        ("GetTask", {"id": "\0\ud800"}, -32001),
        ("ListTasks", {"pageToken": "é"}, -32602),
        ("ListTasks", {"pageSize": 0}, -32602),
        ("ListTasks", {"status": 77}, -32602),
        ("ListTasks", {"status": "working"}, -32602),
    ],
)
def test_a_bad_call_gets_the_protocols_error(api, method, params, code):
    assert call(api, "plain", method, **params)["code"] == code


def test_the_card_names_the_address_behind_a_proxy(api):
    proxied = {"host": "ai.example", "x-forwarded-proto": "https", "x-forwarded-prefix": "/p"}
    card = api.get("/v1/agents/clerk/a2a/.well-known/agent-card.json", headers=proxied).json()
    [interface] = ParseDict(card, types.AgentCard()).supported_interfaces
    assert interface.url == "https://ai.example/p/v1/agents/clerk/a2a"
