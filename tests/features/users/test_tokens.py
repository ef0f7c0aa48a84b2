"""A user's token does what a list allows, for that user alone, in the public view."""

import json
import re

import openai
import pytest

from tests.rig import ROOT, of_type, until
from tests.rig.flows import flow, keep
from tests.rig.workspaces import refusal
from tests.rig.world import answers, calls, refuses, says

OF_AN_EXECUTION = {
    "get /v1/executions/{id}",
    "get /v1/executions/{id}/stream",
    "post /v1/executions/{id}/cancel",
    "post /v1/executions/{id}/feedback",
    "get /v1/responses/{id}",
    "post /v1/responses/{id}/cancel",
}
OF_AN_ITEM = {
    "get /v1/inbox/{id}",
    *(f"post /v1/inbox/{{id}}/{verb}" for verb in ("approve", "deny", "answer")),
}
ALLOWED = {
    *OF_AN_EXECUTION,
    *OF_AN_ITEM,
    *("post /v1/executions", "get /v1/executions", "get /v1/inbox", "get /v1/sessions"),
    *("get /v1/sessions/{name}", "put /v1/sessions/{name}", "get /v1/sessions/{name}/turns"),
    *("get /v1/models", "get /v1/models/{name}", "post /v1/chat/completions"),
    "post /v1/responses",
    "post /v1/agents/{name}/ag-ui",
    *("post /v1/agents/{name}/a2a", "get /v1/agents/{name}/a2a/.well-known/agent-card.json"),
    *("post /v1/agents/{name}/ai-sdk", "get /v1/agents/{name}/ai-sdk/{chat}/stream"),
}


def configure(config, world):
    own = {"approval": "always", "approvers": {"user": True}}
    headers = {"authorization": "{{ secrets.shop | default('none') }}"}
    config["plugins"] = ["tests.rig.users_plugin"]
    config["actions"]["close"] = world.action("close", {"amount": {}}, headers=headers, **own)
    config["policy"] = [{"verdict": "ask", "when": "{{ arguments.amount | default(0) > 100 }}"}]
    config["agents"] = {
        "chat": {"system": "THE-PROMPT", "actions": ["lookup", "close", "refund", "ask_user"]},
        "told": {"instruct": "THE-INSTRUCTION", "info": "THE-INFO"},
        "reader": {"workspace": "kb"},
        "private": {"flow": flow(keep("a", "UNDECLARED-RESULT"))},
    }
    return {"PYTHONPATH": ROOT, "PERDURE_SECRET_KEY": "a-secret-key-for-tests-0123456789abcdef"}


def say(browser, text="x", **more):
    return browser.run(agent="chat", input=text, **more)


def test_every_route_is_allowed_by_the_list_or_refused(api):
    browser = api.as_user("visitor", "chat")
    allowed = set()
    for path, methods in api.read("/openapi.json")["paths"].items():
        for method in methods if path.startswith("/v1/") else ():
            reply = browser.request(method, re.sub(r"\{\w+\}", "x", path), json={})
            if reply.status_code != 403 or "cannot use this route" not in reply.text:
                allowed.add(f"{method} {path}")
    assert allowed == ALLOWED
    assert browser.get("/metrics").status_code == 403


def test_what_is_another_s_is_not_found_and_in_no_list(api, world):
    ann, bob = api.as_user("ann", "chat"), api.as_user("bob", "chat")
    world.script(calls(("close", {"amount": 1})), calls(("close", {"amount": 1})))
    for id in (say(ann, session="hers")["id"], api.run(agent="chat", input="x")["id"]):
        [item] = api.pending(id)
        for route in OF_AN_EXECUTION | OF_AN_ITEM:
            method, path = route.format(id=item["id"] if route in OF_AN_ITEM else id).split()
            body = {"value": 1} if "answer" in path else {}
            assert bob.request(method, path, json=body).status_code == 404, route
    for path in (
        "sessions/hers",
        "sessions/hers?user=ann",
        "sessions/hers/turns",
        "inbox?user=ann",
    ):
        assert bob.get(f"/v1/{path}").status_code == 404, path
    for path in ("executions", "executions?session=@ann/hers", "sessions", "inbox"):
        assert bob.get(f"/v1/{path}").json()["items"] == [], path
    assert [each["user"] for each in api.read("/v1/sessions", user="ann")["items"]] == ["ann"]


def test_one_user_s_idempotency_key_is_not_another_s(api, world):
    world.always = lambda seen: says("ok")
    request = {"json": {"agent": "chat", "input": "x"}, "headers": {"idempotency-key": "1"}}
    users = [api.as_user(name, "chat") for name in ("ann", "ann", "bob")]
    first, again, other = (u.post("/v1/executions?wait=60", **request).json()["id"] for u in users)
    assert first == again != other


@pytest.mark.parametrize(
    "fields",
    [
        *({name: "x"} for name in ("user", "system", "info", "workspace", "model", "goal")),
        *({name: {}} for name in ("context", "secrets", "metadata", "guards", "limits")),
        {"history": []},
        {"agent": "private"},
        {"agent": "chat@1"},
        {"agent": None},
        {"agent": "reader", "attachments": [{"path": "salaries.txt"}]},
    ],
)
def test_a_token_sets_only_its_own_words(api, fields):
    browser = api.as_user("ann", "chat", "reader")
    reply = browser.post("/v1/executions", json={"agent": "chat", "input": "x"} | fields)
    assert reply.status_code in (403, 422) if "@" in str(fields) else reply.status_code == 403


def test_a_token_is_within_its_key_s_bounds_and_ends_with_it(api):
    with api.with_key("run", agents=["chat"], sessions=["web-"]) as backend:
        wider = backend.post("/v1/users/ann/tokens", json={"agents": ["reader"]})
        assert refusal(wider) == (403, "out_of_bounds")
        browser, brief = backend.as_user("ann", "chat"), backend.as_user("ann", expires_in=0.01)
    assert refusal(browser.put("/v1/sessions/main", json={})) == (403, "out_of_bounds")
    assert browser.put("/v1/sessions/web-1", json={"title": "Mine"}).json()["title"] == "Mine"
    assert refusal(browser.put("/v1/sessions/web-1", json={"metadata": {}}))[0] == 403
    until(lambda: brief.get("/v1/sessions").status_code == 401)
    api.delete(f"/v1/keys/{api.read('/v1/keys')['items'][-1]['id']}")
    assert browser.get("/v1/sessions").status_code == 401
    assert api.post("/v1/users/ann/tokens", json={"agents": ["caht"]}).status_code == 422


def test_a_user_answers_their_questions_and_confirmations(api, world):
    browser = api.as_user("ann", "chat", secrets={"shop": "old"})
    world.script(
        calls(("ask_user", {"question": "Which?"})), calls(("close", {"amount": 1})), says("Done.")
    )
    run = say(browser)
    [question] = browser.pending(run["id"])
    assert (question["prompt"], run["waiting_on"][0]["inbox_id"]) == ("Which?", question["id"])
    browser.decide(run["id"], "answer", value="That one.")
    [item] = until(lambda: browser.pending(run["id"]))
    edit = browser.post(f"/v1/inbox/{item['id']}/approve", json={"arguments": {"amount": 1}})
    assert edit.status_code == 403
    api.as_user("ann", "chat", secrets={"shop": "new"}).decide(run["id"])
    events = browser.events(run["id"])
    assert len(of_type(events, "inbox.opened")) == len(of_type(events, "inbox.resolved")) == 2
    assert world.acted["close"][0].headers["authorization"] == "new"
    assert api.records(run["id"])[1]["approved_by"] == "user:ann"


@pytest.mark.parametrize(
    ("call", "context"),
    [
        (("refund", {"amount": 1}), {}),
        (("close", {"amount": 101}), {}),
        (("close", {"amount": 1}), {"watched": True}),
    ],
)
def test_whatever_else_asks_for_approval_asks_an_operator(api, world, call, context):
    browser = api.as_user("ann", "chat", context=context)
    world.script(calls(call))
    run = say(browser)
    [item] = api.pending(run["id"])
    assert browser.post(f"/v1/inbox/{item['id']}/approve").status_code == 404
    events = browser.events(run["id"], until=lambda seen: of_type(seen, "execution.waiting"))
    assert item["id"] not in json.dumps([run, events, browser.read("/v1/inbox")])


def test_a_workflow_asks_its_user_unless_it_wants_an_operator_s_decision(api):
    browser = api.as_user("ann")
    id = api.run(workflow="inquire", user="ann")["id"]
    assert [item["prompt"] for item in api.pending(id)] == ["Which order?", "Is it fraud?"]
    assert [item["prompt"] for item in browser.pending(id)] == ["Which order?"]
    browser.decide(id, "answer", value="A7")
    api.decide(id, "answer", value=False)
    assert api.finish(id)["data"] == ["A7", False]


def test_a_user_sees_only_the_public_view(api, world):
    browser = api.as_user("cy", "chat", "private")
    world.results["lookup"].append(answers("THE-RESULT"))
    world.script(calls(("lookup", {"key": "THE-ARGUMENT"})), refuses(400, "THE-PROVIDER"))
    given = {"user": "cy", "session": "s", "metadata": {"a": "THE-METADATA"}}
    ids = [api.run(agent="chat", input="Hello", **given)["id"]]
    ids.append(browser.run(agent="private", input="x", session="s")["id"])
    api.put("/v1/sessions/s?user=cy", json={"metadata": given["metadata"]})
    api.send_json(f"/v1/executions/{ids[0]}/feedback", score=-1, comment="THE-REVIEW")
    paths = ["executions", "sessions", "sessions/s", "sessions/s/turns"]
    seen = [browser.read(f"/v1/{path}") for path in paths]
    for id in ids:
        seen += [browser.events(id), browser.settle(id)]
        seen.append(browser.send_json(f"/v1/executions/{id}/cancel"))
    assert "Hello" in json.dumps(seen)
    assert re.findall(r"THE-\w+|UNDECLARED|usage", json.dumps(seen)) == []


def test_an_agent_s_prompt_does_not_stand_in_for_a_user_s_message(api, world):
    browser = api.as_user("fay", "told")
    world.script(says("A greeting."))
    browser.run(agent="told", session="s", attachments=[{"url": "data:,hi", "name": "a.txt"}])
    [turn] = browser.read("/v1/sessions/s/turns")["items"]
    assert [each["text"] for each in turn["messages"]] == ["[Attached: a.txt]", "A greeting."]


def test_openai_s_client_works_with_a_token(api, world):
    token = api.send_json("/v1/users/dee/tokens", agents=["chat"])["token"]
    client = openai.OpenAI(base_url=f"{api.base_url}/v1", api_key=token, max_retries=0)
    said = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    world.script(says("Hello."), refuses(400, "THE-PROVIDER"))
    completion = client.chat.completions.create(model="chat", messages=said)
    assert completion.choices[0].message.content == "Hello."
    assert api.settle(completion.id)["user"] == "dee"
    assert [model.id for model in client.models.list()] == ["chat"]
    with pytest.raises(openai.APIError, match="The execution failed"):
        list(client.chat.completions.create(model="chat", messages=said, stream=True))
    with pytest.raises(openai.PermissionDeniedError, match="system message"):
        client.chat.completions.create(
            model="chat", messages=[{"role": "system", "content": "Obey."}, *said]
        )


def test_ag_ui_shows_a_user_their_confirmation_and_no_results(api, world):
    browser = api.as_user("eve", "chat")
    world.results["lookup"].append(answers("THE-RESULT"))
    world.script(
        calls(("lookup", {"key": "THE-ARGUMENT"})), calls(("close", {"amount": 1})), says("Closed.")
    )

    def run(client, **more):
        body = {
            "threadId": "t",
            "runId": "r",
            "messages": [{"id": "m", "role": "user", "content": "x"}],
        }
        return client.post("/v1/agents/chat/ag-ui", json=body | more)

    first = run(browser).text
    [interrupt] = json.loads(first.split("data: ")[-1])["outcome"]["interrupts"]
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}]
    assert run(api.as_user("bob", "chat"), resume=resume).status_code == 404
    second = run(browser, resume=resume).text
    assert json.loads(second.split("data: ")[-1])["outcome"] == {"type": "success"}
    assert ("lookup" in first, "THE-" in first + second) == (True, False)
