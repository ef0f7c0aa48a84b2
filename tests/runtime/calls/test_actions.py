import pytest

from tests.rig import free_port, of_type, until
from tests.rig.world import HANG_UP, Reply, answers, calls, refuses, says


def configure(config, world):
    headers = {"Authorization": "Bearer action-secret"}
    config["actions"]["signed"] = world.action("signed", {}, headers=headers)
    config["actions"]["offline"] = {"url": f"http://127.0.0.1:{free_port()}/"}
    for method in ("GET", "PUT", "DELETE"):
        config["actions"][method] = world.action(method, {}, method=method)


def told(world):
    """What the model was last told of its calls."""
    return [m["content"] for m in world.requests[-1].body["messages"] if m["role"] == "tool"]


def test_a_turn_s_calls_run_in_parallel_and_the_answer_costs_no_extra_request(api, world):
    gate = world.hold("lookup")
    world.script(calls(("lookup", {"key": "a"}), ("lookup", {"key": "b"})), says("Both."))
    id = api.create(input="x", actions=["lookup"])
    until(lambda: len(world.acted["lookup"]) == 2)
    gate.set()
    assert (api.finish(id)["text"], len(world.requests)) == ("Both.", 2)
    records = api.records(id)
    assert [(r["step"], r["result"]["with"]) for r in records] == [
        ("turn/1/call/1", {"key": "a"}),
        ("turn/1/call/2", {"key": "b"}),
    ]
    assert {seen.headers["idempotency-key"] for seen in world.acted["lookup"]} == {
        r["id"] for r in records
    }


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (("charge", {"amount": "lots"}), "amount"),
        (("charge", '{"amount": 12'), "not JSON"),
        (("charge", '{"amount": NaN}'), "not JSON"),
        (("charge", "[1]"), "must be a JSON object"),
        (("refund", {"amount": 1}), "Unknown action 'refund'"),
    ],
)
def test_a_bad_call_is_not_run_and_goes_back_to_the_model(api, world, call, cause):
    world.script(calls(call), says("Sorry."))
    execution = api.run(input="x", actions=["charge"])
    assert (execution["status"], dict(world.acted)) == ("completed", {})
    assert cause in told(world)[0]
    assert api.records(execution["id"])[0]["status"] == "error"


def test_a_refusal_is_a_record_without_the_action_s_credentials(api, world):
    world.results["signed"].append(refuses(403, "bad token action-secret"))
    world.script(calls(("signed", "")), says("Sorry."))
    [record] = api.records(api.run(input="x", actions=["signed"])["id"])
    assert world.acted["signed"][0].headers["authorization"] == "Bearer action-secret"
    assert "403" in record["error"]["message"]
    assert "action-secret" not in record["error"]["message"] + api.get("/v1/actions").text


@pytest.mark.parametrize("action", ["lookup", "upsert"])
def test_what_is_safe_to_repeat_is_tried_again_under_one_key(api, world, action):
    world.results[action].extend([refuses(503), HANG_UP])
    world.script(calls((action, {"key": "a"})), says("ok"))
    [record] = api.records(api.run(input="x", actions=[action])["id"])
    assert (record["status"], record["tries"]) == ("success", 3)
    assert {seen.headers["idempotency-key"] for seen in world.acted[action]} == {record["id"]}


@pytest.mark.parametrize("fault", [refuses(502), refuses(303), HANG_UP])
def test_a_write_with_an_unknown_outcome_goes_to_a_person(api, world, fault):
    world.results["charge"].append(fault)
    world.script(calls(("charge", {"amount": 5})), says("It failed."))
    id = api.run(input="x", actions=["charge"])["id"]
    [item] = api.pending(id)
    assert (item["kind"], api.records(id)[0]["status"]) == ("decision", "unknown")
    url = f"/v1/inbox/{item['id']}"
    early = api.post(f"{url}/answer", json={"value": {"outcome": "retry"}})
    assert (early.status_code, early.json()["code"]) == (409, "retry_too_early")
    assert api.post(f"{url}/answer", json={"value": {"outcome": "maybe"}}).status_code == 422
    assert api.post(f"{url}/deny").status_code == api.post(f"{url}/approve").status_code == 422
    api.send_json(f"{url}/answer", value={"outcome": "failed"})
    assert (api.settle(id)["status"], len(world.acted["charge"])) == ("completed", 1)
    assert "did not take effect" in told(world)[0]


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
def test_a_write_is_sent_once_even_if_http_calls_its_method_idempotent(api, world, method):
    world.results[method].append(HANG_UP)
    world.script(calls((method, {})))
    id = api.run(input="x", actions=[method])["id"]
    assert (len(world.acted[method]), api.records(id)[0]["status"]) == (1, "unknown")


def test_a_person_can_retry_a_write_that_timed_out(api, world):
    world.hold("hasty")
    world.script(calls(("hasty", {"amount": 5})), says("ok"))
    id = api.run(input="x", actions=["hasty"])["id"]
    world.held.clear()
    url = f"/v1/inbox/{api.pending(id)[0]['id']}/answer"
    until(lambda: api.post(url, json={"value": {"outcome": "retry"}}).is_success)
    assert api.settle(id)["status"] == "completed"
    first, second = (seen.headers["idempotency-key"] for seen in world.acted["hasty"])
    assert first == second


def test_a_retried_write_that_is_still_in_progress_stays_unknown(api, world):
    world.results["hasty"].extend([refuses(502), refuses(409)])
    world.script(calls(("hasty", {"amount": 5})))
    id = api.run(input="x", actions=["hasty"])["id"]
    url = f"/v1/inbox/{api.pending(id)[0]['id']}/answer"
    until(lambda: api.post(url, json={"value": {"outcome": "retry"}}).is_success)
    assert [wait["kind"] for wait in api.settle(id)["waiting_on"]] == ["decision"]
    assert len(world.acted["hasty"]) == 2


@pytest.mark.parametrize("amount", ["500", None, [500]])
def test_an_approval_rule_that_meets_another_type_asks(api, world, amount):
    world.script(calls(("credit", {"amount": amount})))
    assert api.run(input="x", actions=["credit"])["waiting_on"][0]["kind"] == "approval"


def test_a_write_that_never_left_needs_no_person(api, world):
    world.script(calls(("offline", {})), says("It is down."))
    execution = api.run(input="x", actions=["offline"])
    assert (execution["status"], api.records(execution["id"])[0]["error"]["code"]) == (
        "completed",
        "not_sent",
    )


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
def test_a_write_in_flight_at_the_end_leaves_a_decision_with_its_late_result(api, world, ending):
    gate = world.hold("charge")
    world.script(calls(("charge", {"amount": 5})))
    id = api.create(input="x", actions=["charge"], limits={"max_seconds": 2})
    until(lambda: world.acted["charge"])
    if ending == "cancelled":
        api.send_json(f"/v1/executions/{id}/cancel")
    assert (api.finish(id)["status"], api.records(id)[0]["status"]) == (ending, "unknown")
    gate.set()
    late = until(lambda: api.pending(id)[0]["late_result"])
    assert (late["status"], late["result"]["with"]) == ("success", {"amount": 5})
    url = f"/v1/inbox/{api.pending(id)[0]['id']}/answer"
    assert api.post(url, json={"value": {"outcome": "retry"}}).json()["code"] == "execution_ended"
    assert api.send_json(url, value={"outcome": "done"})["status"] == "answered"


def test_results_that_are_not_json_or_too_large_still_succeed(api, world):
    world.results["lookup"].extend([Reply(["plain"], headers={}), answers("x" * (5 << 20))])
    world.script(calls(("lookup", {"key": "a"})), calls(("lookup", {"key": "b"})), says("ok"))
    plain, large = api.records(api.run(input="x", actions=["lookup"])["id"])
    assert (plain["result"], large["status"]) == ("plain", "success")
    assert "larger than" in large["result"]["truncated"]


def test_a_client_action_is_answered_with_the_scope_run(api, world):
    world.script(calls(("locate", {})), says("Oslo."))
    with api.with_key("run") as client:
        execution = client.run(input="x", actions=["locate"])
        [wait] = execution["waiting_on"]
        assert wait["kind"] == "call"
        client.send_json(f"/v1/inbox/{wait['inbox_id']}/answer", value={"city": "Oslo"})
        events = client.events(execution["id"])
    assert told(world) == ['{"city":"Oslo"}']
    assert len(of_type(events, "action.started")) == len(of_type(events, "action.finished")) == 1
