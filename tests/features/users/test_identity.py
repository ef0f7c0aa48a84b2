"""`user`, `context` and `secrets` reach whatever acts, and never a model or a reader."""

import json
import socket
import subprocess
import sys

import pytest

from tests.rig import ROOT, free_port, of_type, until
from tests.rig.flows import flow, keep
from tests.rig.storage import holding, sql
from tests.rig.workspaces import refusal
from tests.rig.world import answers, calls, refuses, says

SECRET_KEY = {"PERDURE_SECRET_KEY": "a-secret-key-for-tests-0123456789abcdef"}
SECRET = "tok/en+of-Ann"
ANN = {"user": "ann", "context": {"plan": "GOLD-PLAN"}, "secrets": {"shop": SECRET}}
AMOUNT = {"amount": 1}
MCP_PORT = free_port()


def configure(config, world):
    text = {"type": "string"}
    headers = {"authorization": "Bearer {{ secrets.shop }}", "x-plan": "{{ context.plan }}"}
    own = {"bind": {"customer": "{{ user }}"}, "headers": headers}
    config["plugins"] = ["tests.rig.users_plugin"]
    config["egress"] = {"allow": ["127.0.0.1"]}
    config["actions"] |= {
        "orders": world.action("orders", {"customer": text}, effect="read", **own),
        "close": world.action("close", {"customer": text}, approval="always", **own),
        "ship": world.action("ship", {}, approval="{{ context.plan != 'GOLD-PLAN' }}"),
        "pick": {"kind": "client", "effect": "read", "bind": {"customer": "{{ user }}"}},
    }
    config["mcpServers"] = {
        "crm": {
            "url": f"http://127.0.0.1:{MCP_PORT}/mcp",
            "effect": "read",
            "headers": {
                "x-token": "open-sesame",
                "x-user": "{{ user }}",
                "x-secret": "{{ secrets.shop }}",
            },
            "tools": {"greet": {"bind": {"account": "{{ context.plan }}"}}},
        }
    }
    config["agents"] = {"clerk": {"actions": ["orders"]}}
    return SECRET_KEY | {"PYTHONPATH": ROOT}


def use(api, action, arguments=None, **request):
    id = api.run(flow=flow({"action": action, "arguments": arguments or {}}), **request)["id"]
    return api.records(id)[0]


def test_bound_arguments_and_headers_come_from_the_request_alone(api, server, world):
    world.script(calls(("orders", {"customer": "bob"})), says("ok"), says("ok"))
    world.results["orders"].append(answers({SECRET: f"Bearer {SECRET}", "at": "tok%2Fen%2Bof-Ann"}))
    id = api.run(actions=["orders"], input="x", session="s", **ANN)["id"]
    api.run(actions=["orders"], input="y", session="s", **ANN)
    [seen] = world.acted["orders"]
    assert seen.body == {"customer": "ann"}
    sent = [seen.headers[name] for name in ("authorization", "x-plan", "perdure-execution-id")]
    assert sent == [f"Bearer {SECRET}", "GOLD-PLAN", id]
    assert api.records(id)[0]["result"] == {"[redacted]": "Bearer [redacted]", "at": "[redacted]"}
    assert not any(w in world.requests[-1].text for w in ("customer", '"ann', "GOLD", "of-Ann"))
    assert holding(server.database, "of-Ann") == set()


@pytest.mark.parametrize(
    "change",
    [
        {"user": None},
        {"secrets": {}},
        {"context": {"plan": None}},
        {"context": {"plan": "a\r\nx-admin: 1"}},
        {"context": {"plan": " gold"}},
    ],
)
def test_a_call_that_cannot_be_filled_in_fails_and_is_not_sent(api, world, change):
    record = use(api, "orders", **ANN | change)
    assert (record["status"], "not sent" in record["error"]["message"]) == ("error", True)
    assert not world.acted["orders"]


def test_a_secret_is_redacted_in_a_tool_s_question(api):
    id = api.create(flow=flow({"action": "wonder"}), **ANN)
    [item] = until(lambda: api.pending(id))
    api.send_json(f"/v1/executions/{id}/cancel")
    assert item["prompt"] == "Use [redacted]?"


def test_a_value_is_never_evaluated_again(api, world):
    use(api, "orders", **ANN | {"user": "{{ secrets.shop }}", "context": {"plan": "{{ user }}"}})
    [seen] = world.acted["orders"]
    assert (seen.body["customer"], seen.headers["x-plan"]) == ("{{ secrets.shop }}", "{{ user }}")


def test_neither_a_step_nor_an_approver_can_set_a_bound_argument(api, world):
    assert "is bound" in use(api, "orders", {"customer": "bob"}, **ANN)["error"]["message"]
    id = api.run(flow=flow({"action": "close"}), **ANN)["id"]
    [item] = api.read("/v1/inbox", user="ann", status="pending")["items"]
    edit = api.post(f"/v1/inbox/{item['id']}/approve", json={"arguments": {"customer": "bob"}})
    assert (item["user"], edit.status_code) == ("ann", 422)
    api.decide(id, on_behalf_of="a supervisor")
    api.finish(id)
    assert world.arguments("close") == [{"customer": "ann"}]
    [entry] = api.read("/v1/audit", subject=item["id"])["items"]
    assert (entry["actor"], entry["details"]["on_behalf_of"]) == ("admin", "a supervisor")


def test_a_client_action_and_a_stored_one_are_bound_too(api, world):
    [item] = api.pending(api.run(flow=flow({"action": "pick"}), **ANN)["id"])
    assert item["arguments"] == {"customer": "ann"}
    mine = {"url": f"{world.url}/act/mine/{{who}}", "bind": {"who": "{{ user }}"}}
    assert api.put("/v1/actions/mine", json=mine | {"headers": {"x-p": "{{ user }}"}}).is_success
    use(api, "mine", user="a b")
    [seen] = world.acted["mine"]
    assert (seen.path, seen.headers["x-p"]) == ("/act/mine/a%20b", "a b")
    for bind in ({"who": "{{ usr }}"}, {"who": "{{ secrets.shop }}"}):
        assert api.put("/v1/actions/x", json={"kind": "client", "bind": bind}).status_code == 422


def test_plugins_rules_flows_workflows_and_delegates_are_told(api, server, world):
    told = {"owner": "ann", "user": "ann", "plan": "GOLD-PLAN", "shop": "[redacted]"}
    assert use(api, "introduce", **ANN)["result"] == told
    assert "[redacted] was refused" in use(api, "stumble", **ANN)["error"]["message"]
    assert SECRET not in server.log
    assert use(api, "ship", **ANN)["status"] == "success"
    assert use(api, "ship", context={"plan": "free"})["status"] == "waiting"
    assert use(api, "lookup", {"key": "a"}, context={"watched": True})["status"] == "waiting"
    rule = {"verdict": "deny", "when": "{{ user == 'ann' and arguments.customer == 'ann' }}"}
    assert use(api, "orders", policy=[rule], **ANN)["status"] == "denied"
    definition = flow(keep("a", "{{ user }}"), result="{{ [state.a, context.plan] }}")
    run = api.run(flow=definition, **ANN)
    assert (run["data"], run.get("warnings")) == (["ann", "GOLD-PLAN"], None)
    assert api.run(workflow="greet", **ANN)["data"] == ["ann", "GOLD-PLAN", len(SECRET)]
    world.script(calls(("clerk", {"input": "x"})), calls(("orders", {})), says("a"), says("b"))
    api.run(input="x", delegates=["clerk"], **ANN)
    assert world.arguments("orders") == [{"customer": "ann"}]


def test_each_execution_has_an_mcp_connection_of_its_own(api, world):
    command = [sys.executable, ROOT / "tests/rig/mcp_server.py", "http", str(MCP_PORT), "greeting"]
    with subprocess.Popen(command) as process, socket.socket() as probe:
        try:
            until(lambda: probe.connect_ex(("127.0.0.1", MCP_PORT)) == 0, 120)
            for user in ("ann", "José"):
                world.script(calls(("crm__greet", {})), says("ok"))
                id = api.run(input="x", actions=["crm__greet"], **ANN | {"user": user})["id"]
                assert f"GOLD-PLAN {user} [redacted]" in str(api.records(id)[0]["result"])
            assert "account" not in json.dumps(world.requests[0].body["tools"])
            failed = api.run(input="x", actions=["crm__greet"])
            assert failed["error"]["code"] == "resource_unavailable"
        finally:
            process.kill()


def test_secrets_outlive_a_restart_and_can_be_renewed(spawn, world):
    config = world.config()
    server = spawn(config, **configure(config, world)).start()
    api = server.api
    ids = [api.run(flow=flow({"action": "close"}), **ANN)["id"] for _ in range(2)]
    server.crash_and_restart()
    path = f"/v1/executions/{ids[1]}/secrets"
    assert api.put(path, json={"secrets": {"shpo": "x"}}).status_code == 422
    assert api.put(path, json={"secrets": {"shop": "renewed"}}).json() == {"names": ["shop"]}
    for id in ids:
        api.decide(id)
        api.finish(id)
    sent = [seen.headers["authorization"] for seen in world.acted["close"]]
    assert sent == [f"Bearer {SECRET}", "Bearer renewed"]
    assert refusal(api.put(path, json={"secrets": {}})) == (409, "execution_ended")
    server.crash_and_restart()  # a worker prunes when it starts
    until(lambda: not sql(server.database, "SELECT FROM execution_secrets"))


def test_a_retry_keeps_the_secrets_and_a_fork_must_bring_its_own(api, world):
    world.script(refuses(400), *[calls(("orders", {})), says("ok")] * 3)
    id = api.run(agent="clerk", input="x", **ANN)["id"]
    assert api.send_json(f"/v1/executions/{id}/retry?wait=60")["user"] == "ann"
    for more in ({}, {"secrets": {"shop": "other"}}):
        api.send_json(f"/v1/executions/{id}/fork?wait=60", from_step="turn/1", **more)
    sent = [seen.headers["authorization"] for seen in world.acted["orders"]]
    assert sent == [f"Bearer {SECRET}", "Bearer other"]


@pytest.mark.parametrize(
    "fields",
    [
        *({"user": user} for user in ("", "a/b", "*", " a", "a\n", "x" * 201)),
        {"context": {"a": "x" * 40_000}},
        {"secrets": {"shop": [SECRET]}},
        {"memory": {"scope": "user"}},
        {"replaces": "ex_1"},
        {"retrieve": {"filters": {"folder": "teams/{{ context.team }}"}}, "context": {"team": ""}},
    ],
)
def test_a_bad_identity_is_refused(api, fields):
    reply = api.post("/v1/executions", json={"input": "x"} | fields)
    assert (reply.status_code, SECRET in reply.text) == (422, False)
    assert next(iter(fields)) in reply.json()["detail"]


def test_a_schedule_keeps_no_secret(api):
    body = {"cron": "0 0 29 2 *", "request": {"input": "x"} | ANN}
    assert "request.secrets" in api.put("/v1/schedules/s", json=body).json()["detail"]


def test_a_webhook_says_whose_execution_it_is(api, world):
    webhook = {"url": f"{world.url}/act/hook", "events": ["inbox.opened"]}
    given = {"session": "hooked", "metadata": {"a": 1}, "user": "ann"}
    id = api.run(flow=flow({"action": "refund", "arguments": AMOUNT}), webhook=webhook, **given)[
        "id"
    ]
    [seen] = until(lambda: world.acted["hook"])
    [event] = of_type(api.read(f"/v1/executions/{id}/events")["items"], "inbox.opened")
    assert seen.body == event | given | {"agent": None}
    assert event["item"]["user"] == "ann"


def test_each_user_has_limits(api, world):
    world.always = lambda seen: says("ok")
    api.put("/v1/users/*/limits", json={"max_starts_per_minute": 2})
    api.put("/v1/users/big/limits", json={"max_tokens_per_day": 1})
    spent = api.run(input="x", user="big")["usage"]
    tokens = spent["input_tokens"] + spent["output_tokens"]

    def start(user):
        return api.post("/v1/executions?wait=60", json={"input": "x", "user": user})

    assert refusal(start("big")) == (429, "spending_cap")
    assert api.read("/v1/users/big")["tokens_today"] == tokens
    assert [start(user).status_code for user in "aaab"] == [200, 200, 429, 200]
    by_user = {each["name"]: each for each in api.read("/v1/usage", by="user")["items"]}
    assert (by_user["big"]["executions"], by_user["a"]["executions"]) == (1, 2)
    api.delete("/v1/users/*/limits")
    api.delete("/v1/users/big/limits")
    assert start("big").status_code == 200


def remembering(world, fact):
    world.always = lambda seen: says(
        {"facts": [{"text": fact}]} if "long-term memory" in seen.text else "ok"
    )


def test_a_user_has_memories_beside_a_shared_knowledge_base(api, world):
    remembering(world, "Ann likes tea.")
    api.put("/v1/workspaces/kb/files/users/ann/a.md", content=b"Tea costs ANNS-PRICE.")
    api.put("/v1/workspaces/kb/files/users/bob/b.md", content=b"Tea costs BOBS-PRICE.")
    retrieve = {"filters": {"folder": "users/{{ user }}"}}
    request = {
        "input": "Tea?",
        "workspace": "kb",
        "memory": {"scope": "user"},
        "retrieve": retrieve,
    }
    api.run(user="ann", session="one", **request)
    [memory] = until(lambda: api.read("/v1/users/ann/memories")["items"])
    prompts = {}
    for user in ("ann", "bob"):
        world.requests.clear()
        api.run(user=user, session="two", **request)
        prompts[user] = next(seen.text for seen in world.requests if "[RETRIEVED]" in seen.text)
    words = ("likes tea", "ANNS-PRICE", "BOBS-PRICE")
    assert [word in prompts["ann"] for word in words] == [True, True, False]
    assert [word in prompts["bob"] for word in words] == [False, False, True]
    assert api.delete(f"/v1/users/ann/memories/{memory['id']}").is_success
    nobodys = api.post("/v1/executions", json={"input": "x", "retrieve": retrieve})
    assert nobodys.status_code == 422


def test_nothing_is_left_of_an_erased_user(api, server, world):
    remembering(world, f"Said {(mark := 'erasethisuser')}.")
    given = {"input": mark, "user": "gone", "context": {"a": mark}, "secrets": {"a": mark}}
    attachments = [{"url": f"data:text/plain,{mark}"}]
    ids = [
        api.run(session="a", memory={"scope": "user"}, attachments=attachments, **given)["id"],
        api.run(workspace="shared", memory={"scope": "shared"}, **given)["id"],
        api.run(flow=flow({"action": "refund", "arguments": AMOUNT}), session="a", **given)["id"],
    ]
    api.send_json(f"/v1/executions/{ids[0]}/fork?wait=60", from_step="turn/1")
    api.send_json(f"/v1/executions/{ids[0]}/feedback", score=-1, comment=mark)
    history = [{"role": "user", "content": mark}]
    api.put("/v1/sessions/b?user=gone", json={"title": mark, "history": history})
    request = {"input": mark, "user": "gone"}
    api.put("/v1/schedules/theirs", json={"cron": "0 0 29 2 *", "request": request})
    browser = api.as_user("gone", "clerk", context={"a": mark})
    until(lambda: api.read("/v1/workspaces/shared/records")["items"])
    until(lambda: api.read("/v1/users/gone/memories")["items"])
    bystander = api.run(input="kept", user="stays", session="a")["id"]
    assert api.delete("/v1/users/gone").json() == {"user": "gone", "executions": 6, "sessions": 2}
    until(lambda: holding(server.database, mark) == set())
    assert browser.get("/v1/executions").status_code == 401
    assert api.read("/v1/sessions/a/turns", user="stays")["items"][0]["execution_id"] == bystander


def test_an_unknown_outcome_is_decided_before_its_user_is_erased(api, world):
    world.results["charge"].append(answers({}, 500))
    id = api.run(flow=flow({"action": "charge", "arguments": AMOUNT}), user="owed")["id"]
    assert refusal(api.delete("/v1/users/owed")) == (409, "decision_open")
    api.decide(id, "answer", value={"outcome": "done"})
    assert api.delete("/v1/users/owed").json()["executions"] == 1


def test_an_erased_session_takes_its_forks_with_it(api, server, world):
    world.always = lambda seen: says("ok")
    id = api.run(input="erasethisfork", session="forked")["id"]
    for _ in range(2):
        id = api.send_json(f"/v1/executions/{id}/fork?wait=60", from_step="turn/1")["id"]
    assert api.delete("/v1/sessions/forked?executions=true").is_success
    assert holding(server.database, "erasethisfork") == set()
