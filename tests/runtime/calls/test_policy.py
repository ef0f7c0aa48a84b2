import pytest

from tests.rig import ROOT
from tests.rig.tools import begin


def configure(config, world):
    config["plugins"] = ["tests.rig.plugin"]
    config["policy"] = [
        {
            "verdict": "deny",
            "actions": "charge",
            "when": "{{ arguments.amount > 1000 }}",
            "reason": "Too much.",
        },
        {"verdict": "deny", "effects": ["write", "idempotent"], "tenants": ["viewer"]},
    ]
    rules = [
        {"verdict": "allow", "actions": "char*", "when": "{{ arguments.amount < 10 }}"},
        {"verdict": "ask", "effects": "write", "reason": "It moves money."},
    ]
    config["agents"] = {"clerk": {"actions": ["charge", "lookup", "refund"], "policy": rules}}
    return {"PYTHONPATH": ROOT}


def outcome(api, id):
    return "asked" if api.settle(id)["status"] == "waiting" else api.records(id)[0]["status"]


@pytest.mark.parametrize(
    ("action", "arguments", "own", "expected"),
    [
        ("lookup", {"key": "a"}, [], "success"),
        ("charge", {"amount": 5}, [], "success"),
        ("charge", {"amount": 50}, [], "asked"),
        ("charge", {"amount": 5000}, [], "denied"),
        ("charge", {"amount": 50}, [{"verdict": "allow"}], "asked"),
        ("charge", {"amount": 5}, [{"verdict": "deny"}], "denied"),
        ("refund", {"amount": 5}, [{"verdict": "allow"}], "asked"),
        ("lookup", {"key": "a"}, [{"verdict": "deny", "when": "{{ arguments.nope.x }}"}], "denied"),
        ("lookup", {"key": "secret"}, [], "denied"),
        ("lookup", {"key": "bug"}, [], "denied"),
    ],
)
def test_the_strictest_verdict_wins(api, world, action, arguments, own, expected):
    assert outcome(api, begin(api, world, action, arguments, agent="clerk", policy=own)) == expected
    assert bool(world.acted[action]) == (expected == "success")


def test_a_tenants_rules_are_its_own_and_hold_in_flows(api, world):
    flow = {
        "triggers": [{"when": "start", "steps": [{"action": "upsert", "arguments": {"key": "a"}}]}]
    }
    assert api.run(flow=flow)["status"] == "completed"
    assert "(denied)" in api.run(flow=flow, policy=[{"verdict": "deny"}])["error"]["message"]
    with api.with_key("admin", tenant="viewer") as viewer:
        assert "(denied)" in viewer.run(flow=flow)["error"]["message"]
    assert len(world.acted["upsert"]) == 1


def test_edited_arguments_pass_policy_again_and_the_record_says_who_approved(api, world):
    id = begin(api, world, "charge", {"amount": 50}, agent="clerk")
    url = f"/v1/inbox/{api.settle(id)['waiting_on'][0]['inbox_id']}/approve"
    refused = api.post(url, json={"arguments": {"amount": 5000}})
    assert (refused.status_code, "Too much." in refused.json()["detail"]) == (403, True)
    assert api.decide(id, arguments={"amount": 60})["prompt"] == "It moves money."
    assert (outcome(api, id), api.records(id)[0]["approved_by"]) == ("success", "admin")


def test_ask_user_waits_for_a_clarification(api, world):
    id = begin(api, world, "ask_user", {"question": "Which one?", "choices": ["a", "b"]})
    [wait] = api.settle(id)["waiting_on"]
    assert (wait["kind"], api.pending(id)[0]["prompt"]) == ("clarification", "Which one?")
    with api.with_key("run") as backend:
        path = f"/v1/inbox/{wait['inbox_id']}/answer"
        assert [backend.post(path, json={"value": v}).status_code for v in "cb"] == [422, 200]
    api.finish(id)
    assert world.requests[1].body["messages"][-1]["content"] == "b"


@pytest.mark.parametrize("pattern", ["crm__notes.delete", "charge, refund"])
def test_a_rule_that_could_match_no_action_is_refused(api, pattern):
    policy = [{"verdict": "deny", "actions": pattern}]
    response = api.post("/v1/executions", json={"input": "x", "policy": policy})
    assert (response.status_code, "can match no action" in response.text) == (422, True)
