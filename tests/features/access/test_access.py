"""Keys that die, who may approve, operators' tokens, claims, and the audit log."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from tests.features.access.issuer import Issuer
from tests.rig import of_type, until
from tests.rig.processes import Api, Process, read_events
from tests.rig.storage import sql
from tests.rig.world import Reply, calls, end, pieces, says

STREAMS = 4
FINANCE = {"role": "finance", "not_requester": True}
MANUAL = {"close": "manual", "triggers": [{"when": "start", "steps": []}]}
CHAT = {"model": "plain", "messages": [{"role": "user", "content": "Hi."}]}
AG_UI = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi."}]}


@pytest.fixture(scope="module")
def issuer():
    issuer = Issuer()
    yield issuer
    issuer.close()


@pytest.fixture(scope="module")
def server(cluster, outside, issuer):
    config = outside.config() | {"oidc": issuer.config(), "skills": {"uploads": True}}
    config["actions"]["wire"] = config["actions"]["refund"] | {"approvers": FINANCE}
    config["actions"]["ship"] = {"kind": "client", "redact": ["arguments.code"]}
    config["agents"] = {"plain": {}, "banker": {"actions": ["wire"]}}
    large = {"when": "{{ arguments.amount > 1000 }}", "approvers": {"role": "director"}}
    config["policy"] = [{"verdict": "ask", "actions": "refund"} | large]
    server = Process(config, cluster.new_database(), PERDURE_MAX_STREAMS_PER_KEY=STREAMS)
    try:
        yield server.start()
    finally:
        server.close()


def approve(who, execution, **body):
    return who.post(f"/v1/inbox/{execution['waiting_on'][0]['inbox_id']}/approve", json=body)


def refusal(response):
    return response.status_code, response.json()["code"]


# Keys that die


def test_all_that_a_revoked_key_holds_open_ends(api, server, world):
    world.always = lambda seen: Reply([world.gate(), *pieces("Late."), *end()])
    key = api.send_json("/v1/keys", name="leaked", scopes=["run"])
    with Api(server.url, key["key"]) as leaked, ExitStack() as stack, ThreadPoolExecutor() as pool:
        id = leaked.create(agent="plain", input="Hi.")
        path = f"/v1/executions/{id}"
        token = leaked.send_json(f"{path}/token")["token"]
        tool = {"name": "plain", "arguments": {"input": "Hi."}}
        mcp = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}
        waits = [
            pool.submit(leaked.get, f"{path}?wait=100"),
            pool.submit(leaked.post, "/v1/executions?wait=100", json={"input": "Hi."}),
            pool.submit(leaked.post, "/v1/chat/completions", json=CHAT),
            pool.submit(leaked.post, "/mcp", json=mcp, headers={"accept": "application/json"}),
        ]
        own, browsers, chat, ag_ui, bystanders = (
            stack.enter_context(stream)
            for stream in (
                leaked.stream("GET", f"{path}/stream"),
                api.stream("GET", f"{path}/stream?token={token}"),
                leaked.stream("POST", "/v1/chat/completions", json=CHAT | {"stream": True}),
                leaked.stream("POST", "/v1/agents/plain/ag-ui", json=AG_UI),
                api.stream("GET", f"{path}/stream"),
            )
        )
        until(lambda: len(world.requests) == 6)
        # As another process would, so that this one has to find out.
        sql(server.database, f"UPDATE api_keys SET revoked_at = now() WHERE id = '{key['id']}'")
        for stream in (own, browsers):
            assert not of_type(list(read_events(stream)), "execution.completed")
        for stream in (chat, ag_ui):
            assert b'"code":"unauthenticated"' in stream.read().split(b"data: ")[-1]
        assert [wait.result().status_code for wait in waits[:3]] == [401] * 3
        assert "unauthenticated" in waits[3].result().text
        assert api.get(f"{path}/stream?token={token}").status_code == 401
        api.send_json(f"{path}/cancel")
        assert list(read_events(bystanders))[-1]["type"] == "execution.cancelled"


def test_a_key_and_an_operators_token_expire_with_their_streams(api, server, issuer):
    path = f"/v1/executions/{api.create(flow=MANUAL)}"
    key = api.send_json("/v1/keys", name="brief", scopes=["run"], expires_in=3)
    with Api(server.url, key["key"]) as brief, Api(server.url, issuer.token(4)) as operator:
        assert brief.send_json(f"{path}/token")["expires_at"] == key["expires_at"]
        with (
            brief.stream("GET", f"{path}/stream") as a,
            operator.stream("GET", f"{path}/stream") as b,
        ):
            assert list(read_events(a))[-1] == list(read_events(b))[-1]
        for late in (brief, operator):
            assert "expired at" in late.get(path).json()["detail"]
    assert key["id"] in api.get("/v1/keys").text
    past = {"name": "n", "scopes": ["run"], "expires_at": "2001-01-01T00:00:00Z"}
    assert "next ten years" in api.post("/v1/keys", json=past).json()["detail"]


def test_a_key_has_only_so_many_streams_and_a_refused_one_starts_nothing(api):
    with api.with_key("run") as backend:
        failed = backend.run(dag={"tasks": [{"id": "ask", "action": "locate"}]})["id"]
        api.decide(failed, "deny")
        assert api.finish(failed)["status"] == "failed"
        path = f"/v1/executions/{(id := backend.create(flow=MANUAL))}/stream"
        with ExitStack() as stack:
            for _ in range(STREAMS):
                assert stack.enter_context(backend.stream("GET", path)).is_success
            sse = {"accept": "text/event-stream"}
            for refused in (
                backend.get(path),
                backend.post("/v1/executions", json={"input": "x"}, headers=sse),
                backend.post(f"/v1/executions/{failed}/retry", headers=sse),
                backend.post("/v1/chat/completions", json=CHAT | {"stream": True}),
                backend.post("/v1/agents/plain/ag-ui", json=AG_UI),
            ):
                assert refusal(refused) == (429, "too_many_streams")
                assert refused.headers["retry-after"] == "5"
            assert api.read("/v1/executions")["items"][0]["id"] == id
            assert api.events(id, until=bool)
        backend.send_json(f"/v1/executions/{id}/cancel")
        until(lambda: backend.get(path).is_success)


# Who may approve


def test_an_approval_takes_its_role_and_someone_other_than_the_requester(
    api, server, world, issuer
):
    world.script(calls(("wire", {"amount": 5})), says("Sent."))
    with (
        api.with_key("run", "approve", roles=["finance"]) as requester,
        Api(server.url, issuer.token()) as clerk,
        Api(server.url, issuer.token(groups=["support", "treasury"])) as treasurer,
    ):
        execution = requester.run(agent="banker", input="x")
        [item] = api.pending(execution["id"])
        assert (item["required_roles"], item["not_requester"]) == (["finance"], True)
        entry = {"interruptId": item["id"], "status": "resolved", "payload": {"approved": True}}
        for who in (api, clerk, requester):
            assert refusal(approve(who, execution)) == (403, "wrong_approver")
            by_door = who.post("/v1/agents/banker/ag-ui", json=AG_UI | {"resume": [entry]})
            assert refusal(by_door) == (403, "wrong_approver")
        assert not world.acted
        assert approve(treasurer, execution).json()["resolved_by"] == "operator@example.com"
    assert api.finish(execution["id"])["text"] == "Sent."
    assert world.arguments("refund") == [{"amount": 5}]


def test_a_flows_approval_has_approvers_too_and_anyone_may_deny(api):
    wait = {"kind": "approval", "approvers": {"not_requester": True}}
    flow = {"triggers": [{"when": "start", "steps": [{"wait": wait}]}]}
    first, second = api.run(flow=flow), api.run(flow=flow)
    assert refusal(approve(api, first)) == (403, "wrong_approver")
    with api.with_key("approve") as colleague:
        assert approve(colleague, first).is_success
    assert api.decide(second["id"], "deny")["status"] == "denied"
    wait["kind"] = "ack"
    assert "only with the kind approval" in api.post("/v1/executions", json={"flow": flow}).text


def test_an_edit_cannot_reach_what_its_approver_could_not_approve(api, world):
    world.script(calls(("refund", {"amount": 5})))
    execution = api.run(input="x", actions=["refund"])
    refused = approve(api, execution, arguments={"amount": 5000})
    assert refusal(refused) == (403, "wrong_approver")
    assert "the role 'director'" in refused.json()["detail"]
    assert api.pending(execution["id"])
    assert not world.acted


def test_the_stricter_of_the_pinned_and_the_current_approvers_wins(api, world):
    def define(**more):
        action = {"kind": "client", "approval": "always"} | more
        return api.put("/v1/actions/pay", json=action).json()

    flow = {"triggers": [{"when": "start", "steps": [{"action": "pay"}]}]}
    assert "approvers" not in define()["definition"]  # as earlier releases stored it
    lenient = api.run(flow=flow)
    define(approvers={"role": "finance"})
    strict = api.run(flow=flow)
    assert approve(api, lenient).is_success
    assert "the role 'finance'" in api.finish(lenient["id"])["error"]["message"]
    define()
    assert refusal(approve(api, strict)) == (403, "wrong_approver")


def test_a_requester_cannot_approve_what_someone_else_forked(api, world):
    world.script(calls(("wire", {"amount": 1})), says("Wired."))
    with (
        api.with_key("run", "approve", roles=["finance"]) as requester,
        api.with_key("approve", roles=["finance"]) as colleague,
    ):
        forked = requester.run(agent="banker", input="x")
        for _ in range(2):
            path = f"/v1/executions/{forked['id']}/fork?wait=60"
            forked = api.send_json(path, from_step="turn/1/call/1")
            assert refusal(approve(requester, forked)) == (403, "wrong_approver")
        assert approve(colleague, forked).is_success
    assert api.finish(forked["id"])["text"] == "Wired."


# Claims


def claim(api, item, claimant, seconds=600):
    return api.post(f"/v1/inbox/{item}/claim", json={"claimant": claimant, "seconds": seconds})


def test_a_write_whose_claim_lapses_goes_to_a_person(api, world):
    world.script(calls(("ship", {"code": "s3cret"})), says("Shipped."))
    with api.with_key("run") as backend:
        id = (execution := backend.run(input="x", actions=["ship"]))["id"]
        first = execution["waiting_on"][0]["inbox_id"]
        assert claim(backend, first, "a").json()["arguments"] == {"code": "s3cret"}
        assert refusal(claim(backend, first, "b")) == (409, "already_claimed")
        assert claim(backend, first, "a", 0).is_success
        assert claim(backend, first, "b").status_code == 409
        until(lambda: [item["kind"] for item in api.pending(id)] == ["decision"])
        assert api.records(id)[0]["status"] == "unknown"
        assert refusal(claim(api, api.pending(id)[0]["id"], "b")) == (422, "wrong_kind")
        api.decide(id, "answer", value={"outcome": "retry"})
        [again] = api.settle(id)["waiting_on"]
        assert claim(backend, again["inbox_id"], "b").is_success
        assert claim(backend, again["inbox_id"], "b", 0).is_success
        until(lambda: [item["kind"] for item in api.pending(id)] == ["decision"])
        late = backend.post(f"/v1/inbox/{again['inbox_id']}/answer", json={"value": "ok"})
        assert refusal(late) == (409, "already_resolved")
        assert api.pending(id)[0]["late_result"]["result"] == "ok"
        api.decide(id, "answer", value={"outcome": "done", "result": "ok"})
    assert api.finish(id)["text"] == "Shipped."
    assert [(r["status"], r["tries"], r["result"]) for r in api.records(id)] == [
        ("success", 2, "ok")
    ]


def test_a_claimed_write_goes_to_a_person_if_its_execution_is_cancelled(api, world):
    world.script(calls(("ship", {}), ("ship", {})))
    id = api.run(input="x", actions=["ship"])["id"]
    taken = api.pending(id)[0]
    assert claim(api, taken["id"], "a").is_success
    api.send_json(f"/v1/executions/{id}/cancel")
    assert api.post(f"/v1/inbox/{taken['id']}/answer", json={"value": "ok"}).status_code == 409
    [decision] = api.pending(id)
    assert (decision["step"], decision["late_result"]["result"]) == (taken["step"], "ok")
    assert sorted(record["status"] for record in api.records(id)) == ["cancelled", "unknown"]


def test_a_claimed_write_goes_to_a_person_if_another_branch_fails(api):
    tasks = [{"id": "ship", "action": "ship"}, {"id": "ask", "action": "locate"}]
    id = api.run(dag={"tasks": tasks})["id"]
    items = {item["action"]: item["id"] for item in api.pending(id)}
    assert claim(api, items["ship"], "a").is_success
    api.send_json(f"/v1/inbox/{items['locate']}/deny")
    assert api.finish(id)["status"] == "failed"
    assert api.post(f"/v1/inbox/{items['ship']}/answer", json={"value": "ok"}).status_code == 409
    [decision] = api.pending(id)
    assert (decision["action"], decision["late_result"]["result"]) == ("ship", "ok")
    api.decide(id, "answer", value={"outcome": "done", "result": "ok"})
    retried = api.send_json(f"/v1/executions/{id}/retry?wait=60")["id"]
    assert [item["action"] for item in api.pending(retried)] == ["locate"]


def test_a_claimed_write_that_was_answered_has_succeeded_though_no_worker_heard(api):
    with api.with_key("run", "read", tenant="paused") as theirs:
        id = theirs.run(dag={"tasks": [{"id": "ship", "action": "ship"}]})["id"]
        api.put("/v1/tenants/paused/limits", json={"max_tokens_per_day": 0})
        [call] = theirs.pending(id)
        assert claim(theirs, call["id"], "a").is_success
        theirs.send_json(f"/v1/inbox/{call['id']}/answer", value="ok")
        theirs.send_json(f"/v1/executions/{id}/cancel")
        assert [(r["status"], r["result"]) for r in theirs.records(id)] == [("success", "ok")]


def test_a_claimed_write_goes_to_a_person_if_its_flow_is_moved(api):
    id = api.run(dag={"tasks": [{"id": "ship", "action": "ship"}]})["id"]
    assert claim(api, api.pending(id)[0]["id"], "a").is_success
    api.send_json(f"/v1/executions/{id}/cancel")
    export = api.read(f"/v1/executions/{id}/snapshot/export")
    moved = api.settle(api.send_json("/v1/snapshots/import", **export)["id"])
    assert [wait["kind"] for wait in moved["waiting_on"]] == ["decision"]
    api.decide(moved["id"], "answer", value={"outcome": "done", "result": "ok"})
    assert api.finish(moved["id"])["data"] == {"ship": "ok"}


def test_a_renewed_claim_outlives_its_first_timer_and_a_read_can_be_taken_over(api, server, world):
    world.script(calls(("ship", {}), ("locate", {})))
    id = api.run(input="x", actions=["ship", "locate"])["id"]
    items = {item["action"]: item["id"] for item in api.pending(id)}
    for seconds in (60, 600):
        assert claim(api, items["ship"], "a", seconds).is_success
    first = "entrypoint = 'timer' AND execute_after < now() + interval '61 s'"
    assert sql(
        server.database, f"UPDATE pgqueuer SET execute_after = now() WHERE {first} RETURNING 1"
    )
    until(lambda: not sql(server.database, f"SELECT FROM pgqueuer WHERE {first}"))
    assert api.read(f"/v1/inbox/{items['ship']}")["status"] == "pending"
    assert claim(api, items["locate"], "a").is_success
    assert claim(api, items["locate"], "b").status_code == 409
    assert claim(api, items["locate"], "a", 0).is_success
    assert claim(api, items["locate"], "b").json()["claimed_by"] == "b"


# The audit log


def test_the_audit_log_has_each_change_once_and_no_secret(api, world):
    world.script(calls(("refund", {"amount": 4242.5})), says("No."))
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("notes/SKILL.md", "---\nname: notes\ndescription: Notes.\n---\nTake notes.")
    with api.with_key("admin", tenant="audited") as admin:
        key = admin.send_json("/v1/keys", name="shop", scopes=["read"], roles=["finance"])
        [skill] = admin.post("/v1/skills/upload", content=archive.getvalue()).json()["items"]
        trust = f"skills/notes@{skill['revision']}/trust"
        stored = {
            "agents/a": {"system": "Private."},
            "flows/f": MANUAL,
            "actions/c": {"kind": "client"},
        }
        changes = [("PUT", path, body) for path, body in stored.items()] + [("POST", trust, None)]
        changes += [("DELETE", path, None) for path in (*stored, trust, "skills/notes")]
        for method, path, body in changes:
            for _ in range(2):
                assert admin.request(method, f"/v1/{path}", json=body).is_success
        admin.delete(f"/v1/keys/{key['id']}")
        halfway = datetime.now(UTC).isoformat()
        item = admin.decide(admin.run(input="x", actions=["refund"])["id"], "deny")
        admin.finish(item["execution_id"])
        entries = admin.read("/v1/audit")["items"]
        assert " ".join(entry["action"] for entry in reversed(entries)) == (
            "key.created key.created skill.stored agent.stored flow.stored action.stored "
            "skill.trusted agent.retired flow.retired action.retired skill.distrusted "
            "skill.retired key.revoked inbox.denied"
        )
        assert [entry["actor"] for entry in entries] == ["backend"] * 13 + ["admin"]
        assert (entries[0]["subject"], entries[0]["details"]["action"]) == (item["id"], "refund")
        assert not any(each in json.dumps(entries) for each in (key["key"], "Private.", "4242.5"))
        assert admin.read("/v1/audit", since=halfway)["items"] == entries[:1]
        assert admin.read("/v1/audit", actor_id=entries[-1]["actor_id"])["items"] == entries[-1:]
        page = admin.read("/v1/audit", action="key", subject=key["id"], limit=1)
        rest = admin.read("/v1/audit", action="key", subject=key["id"], cursor=page["next_cursor"])
        assert page["items"] + rest["items"] == [entries[1], entries[-2]]
        assert admin.get("/v1/audit?tenant=default").status_code == 403
    assert api.read("/v1/audit", tenant="audited")["items"] == entries


def test_a_change_that_cannot_be_audited_is_not_made(server, world):
    api, database = server.api, server.database
    id = api.run(flow={"triggers": [{"when": "start", "steps": [{"wait": {"kind": "ack"}}]}]})["id"]
    sql(database, "ALTER TABLE audit_log ADD CONSTRAINT shut CHECK (false) NOT VALID")
    try:
        assert api.post("/v1/keys", json={"name": "unseen", "scopes": ["run"]}).status_code == 500
        assert api.put("/v1/agents/unseen", json={}).status_code == 500
        assert api.post(f"/v1/inbox/{api.pending(id)[0]['id']}/deny").status_code == 500
    finally:
        sql(database, "ALTER TABLE audit_log DROP CONSTRAINT shut")
    assert "unseen" not in api.get("/v1/keys").text + api.get("/v1/agents").text
    assert api.pending(id)
