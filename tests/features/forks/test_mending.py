"""Trying a run on another revision, and retrying all that failed."""

from perdure.client import Client
from perdure.client import client as client_module
from tests.rig import until
from tests.rig.flows import flow, keep, lookup
from tests.rig.processes import KEY
from tests.rig.workspaces import refusal
from tests.rig.world import calls, refuses, says

RETRY_ALL = "/v1/executions/retry"


def fork(api, id, **body):
    return api.send_json(f"/v1/executions/{id}/fork?wait=60", **body)


def test_a_fork_takes_the_new_revision_and_keeps_what_its_request_added(api, world):
    world.always = lambda seen: says("ok")
    old = {"system": "OLD", "info": {"policy": "OLD-POLICY"}, "options": {"temperature": 0.5}}
    api.put("/v1/agents/clerk", json=old)
    api.run(agent="clerk", input="EARLIER", session="s")
    own = {"input": "ASKED", "info": {"order": "A7"}, "options": {"seed": 3}, "session": "s"}
    id = api.run(agent="clerk", **own)["id"]
    api.put("/v1/agents/clerk", json={"system": "NEW", "actions": ["lookup"]})
    assert fork(api, id, agent="clerk@2")["agent_revision"] == 2
    sent = world.requests[-1]
    assert [
        word for word in ("NEW", "EARLIER", "ASKED", "A7", "lookup") if word not in sent.text
    ] == []
    assert ("OLD" in sent.text, sent.body["seed"], "temperature" in sent.body) == (False, 3, False)


def test_a_kept_call_must_be_one_that_the_new_revision_could_make(api, world):
    world.script(calls(("charge", {"amount": 1})), says("first"), says("second"))
    for actions in (["charge"], [], ["charge", "lookup"]):
        api.put("/v1/agents/cashier", json={"actions": actions})
    id = api.run(agent="cashier@1", input="x")["id"]
    path = f"/v1/executions/{id}/fork"
    lacking = api.post(path, json={"from_step": "turn/2", "agent": "cashier@2"})
    assert refusal(lacking) == (409, "not_forkable")
    assert refusal(api.post(path, json={"agent": "cashier@3"})) == (409, "would_repeat_writes")
    assert fork(api, id, from_step="turn/2", agent="cashier@3")["text"] == "second"
    assert len(world.acted["charge"]) == 1


def test_a_flow_begins_anew_and_takes_no_agent(api, world):
    ran = api.run(flow=flow(lookup("a"), keep("found")))
    assert fork(api, ran["id"])["data"] == ran["data"]
    assert len(world.acted["lookup"]) == 2
    api.put("/v1/agents/other", json={})
    assert api.post(f"/v1/executions/{ran['id']}/fork", json={"agent": "other"}).status_code == 422


def test_all_that_failed_in_one_way_are_retried_once(api, world):
    api.put("/v1/agents/unlucky", json={"actions": ["charge"]})
    failed = []
    for _ in range(3):
        world.script(calls(("charge", {"amount": 1})), refuses(400))
        failed.append(api.run(agent="unlucky", input="x")["id"])
    world.script(says('"error":{"code":"model_failed"', finish="length"))
    other = api.run(agent="unlucky", input="x", output={"fields": {"a": "str"}})["id"]
    world.always = lambda seen: says("ok")
    which = {"agent": "unlucky", "error_code": "model_failed"}
    counted = api.send_json(RETRY_ALL, **which, dry_run=True)
    assert (counted["matched"], counted["retried"]) == (3, 0)
    assert (
        api.send_json(RETRY_ALL, **which, since=api.settle(failed[2])["created_at"])["retried"] == 1
    )
    assert api.send_json(RETRY_ALL, **which)["retried"] == 2
    assert api.send_json(RETRY_ALL, **which)["matched"] == 0
    assert [api.finish(api.settle(id)["retried_by"])["text"] for id in failed] == ["ok"] * 3
    assert (len(world.acted["charge"]), api.settle(other)["retried_by"]) == (3, None)


def test_the_client_retries_no_retry_while_the_outage_lasts(api, world, server, monkeypatch):
    world.always = lambda seen: refuses(400)
    api.put("/v1/agents/doomed", json={})
    for _ in range(5):
        api.run(agent="doomed", input="x")
    monkeypatch.setattr(client_module, "RETRY_BATCH", 1)
    with Client(server.url, KEY) as client:
        assert client.retry_failed(agent="doomed").retried == 5
        until(lambda: len(client.executions(agent="doomed", status="failed")) == 10)


def test_a_retry_that_is_refused_is_named_and_holds_up_no_other(api, world):
    world.always = lambda seen: refuses(400)
    api.put("/v1/agents/talker", json={})
    overtaken = api.run(agent="talker", input="x", session="t")["id"]
    last = api.run(agent="talker", input="y", session="t", replaces=overtaken)["id"]
    world.always = lambda seen: says("ok")
    result = api.send_json(RETRY_ALL, agent="talker", in_session=True)
    assert ([each["execution_id"] for each in result["refused"]], result["retried"]) == (
        [overtaken],
        1,
    )
    assert api.finish(api.settle(last)["retried_by"])["session"] == "t"


def test_retrying_all_leaves_alone_what_a_fork_has_paid(api, world):
    api.put("/v1/agents/payer", json={"actions": ["charge"]})
    failed = []
    for more in ([calls(("charge", {"amount": 2}))], []):
        world.script(calls(("charge", {"amount": 1})), refuses(400), *more, says("ok"))
        failed.append(api.run(agent="payer", input="x")["id"])
        api.send_json(f"/v1/executions/{failed[-1]}/fork?wait=60", from_step="turn/2")
    world.script(says("ok"))
    result = api.send_json(RETRY_ALL, agent="payer")
    refusals = {each["execution_id"]: each["error"]["code"] for each in result["refused"]}
    assert refusals == {failed[0]: "would_repeat_writes"}
    assert api.finish(api.settle(failed[1])["retried_by"])["text"] == "ok"
    assert "a label moves" in api.post(RETRY_ALL, json={"agent": "payer@prod"}).text


def test_retrying_all_takes_a_run_and_not_its_failed_fork_as_well(api, world):
    api.put("/v1/agents/twin", json={"actions": ["charge"]})
    world.script(refuses(400), refuses(400), calls(("charge", {"amount": 1})), says("ok"))
    id = api.run(agent="twin", input="x")["id"]
    fork = api.send_json(f"/v1/executions/{id}/fork?wait=60")["id"]
    result = api.send_json(RETRY_ALL, agent="twin")
    assert [each["execution_id"] for each in result["refused"]] == [fork]
    assert api.finish(api.settle(id)["retried_by"])["text"] == "ok"
    assert world.arguments("charge") == [{"amount": 1}]
