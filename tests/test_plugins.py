from pathlib import Path

import pytest

from tests.rig import of_type, until
from tests.rig.flows import flow
from tests.rig.world import answers, calls, says


def configure(config, world):
    config["plugins"] = ["tests.rig.plugin"]
    config["key_pools"] = {
        "two": {"strategy": "fixed", "keys": {"a": "spent-key", "b": "good-key"}}
    }
    parrot = {"provider": "parrot", "model": "Polly", "max_attempts": 1}
    config["models"]["parrot"] = parrot | {"key_pool": "two", "timeouts": {"first_event": 0.5}}
    return {"PYTHONPATH": Path(__file__).parents[1]}


def test_a_function_s_hints_are_its_schema_and_its_arguments_arrive_typed(api, world):
    world.script(
        calls(("quote", {"lines": [{"sku": "a", "count": 2}], "day": "2030-01-02"})), says("ok")
    )
    [record] = api.records(api.run(input="x", actions=["quote"])["id"])
    assert record["result"] == {
        "items": 2,
        "day": "2030-01-02",
        "step": "turn/1/call/1",
        "speed": "slow",
    }
    tool = world.requests[0].body["tools"][0]["function"]
    assert (tool["description"], tool["parameters"]["required"]) == (
        "Price an order.",
        ["lines", "day"],
    )
    assert tool["parameters"]["properties"]["day"]["description"] == "When it ships."


def test_sync_functions_run_side_by_side(api, world):
    world.script(calls(("meet", {}), ("meet", {})), says("ok"))
    assert [r["result"] for r in api.records(api.run(input="x", actions=["meet"])["id"])] == [
        "met"
    ] * 2


def test_a_write_that_says_no_failed_and_one_that_crashes_is_unknown(api, world):
    world.script(calls(("pay", {"how": "refused"}), ("pay", {"how": "crash"})))
    execution = api.run(input="x", actions=["pay"])
    assert [record["status"] for record in api.records(execution["id"])] == ["error", "unknown"]
    assert [wait["kind"] for wait in execution["waiting_on"]] == ["decision"]


def test_a_validator_s_message_reaches_the_model(api, world):
    world.script(says({"n": 1}), says({"n": 2}))
    assert api.run(input="x", output={"fields": {"n": "int"}, "validators": ["is_even"]})[
        "data"
    ] == {"n": 2}
    assert "n must be even" in world.requests[1].text


def test_a_thread_that_outlives_its_time_out_still_reports_and_is_then_not_retried(
    api, world, tmp_path
):
    world.script(calls(("dawdle", {"until_exists": str(tmp_path / "go")})))
    id = api.run(input="x", actions=["dawdle"])["id"]
    assert "may still be running" in api.pending(id)[0]["prompt"]
    (tmp_path / "go").touch()
    assert until(lambda: api.pending(id)[0]["late_result"])["result"] == "paid"
    url = f"/v1/inbox/{api.pending(id)[0]['id']}/answer"
    assert api.post(url, json={"value": {"outcome": "retry"}}).json()["code"] == "already_succeeded"


@pytest.mark.parametrize(
    ("action", "status", "cause"),
    [("vanish", "unknown", "hung up"), ("trip", "error", "cancelled")],
)
def test_what_went_wrong_is_not_lost(api, world, action, status, cause):
    world.script(calls((action, {})), says("ok"))
    [record] = api.records(api.run(input="x", actions=[action])["id"])
    assert record["status"] == status
    assert cause in record["error"]["message"]


def test_a_provider_gets_pools_actions_and_accounting(api, world):
    world.results["lookup"].append(answers("found"))
    execution = api.run(input="x", model="parrot", actions=["lookup"])
    assert (execution["text"], execution["reasoning"]) == ("Polly says found 7", "Hm.")
    refused, *_, last = of_type(api.events(execution["id"]), "model.finished")
    assert (refused["key_id"], last["key_id"], last["usage"]["input_tokens"]) == ("a", "b", 3)
    assert refused["error"]["message"].endswith("[redacted] is spent")


def test_a_provider_is_held_to_its_deadlines(api):
    assert "first_event" in api.run(input="stall", model="parrot")["error"]["message"]


def test_a_built_flow_s_handler_reads_state_emits_and_publishes(api):
    execution = api.run(flow="tallying", input={"numbers": [1, 2], "by": "ops"})
    assert execution["data"] == {"seen": ["ops"], "total": 6, "day": "2030-01-02", "count": 2}
    assert [e["value"] for e in of_type(api.events(execution["id"]), "flow.published")] == [
        "halfway"
    ]
    assert api.put("/v1/flows/tallying", json=flow()).status_code == 409


def test_a_handler_that_raises_changes_nothing(api):
    handled = {"call": "stumble", "on_error": [{"set": {"why": "{{ error.message }}"}}]}
    assert api.run(flow=flow(handled))["data"] == {"why": "The function raised KeyError: 'a bug'"}


def test_a_handler_that_writes_and_crashes_goes_to_a_person(api):
    id = api.run(flow=flow({"call": "crash", "retry": 3}, {"set": {"got": "{{ value }}"}}))["id"]
    decision = {"outcome": "done", "result": 7}
    api.send_json(f"/v1/inbox/{api.pending(id)[0]['id']}/answer", value=decision)
    assert api.settle(id)["data"] == {"got": 7}


def test_a_function_says_when_to_try_again(api, world):
    world.script(calls(("rationed", {"seconds": 0.1}), ("rationed", {"seconds": 900})), says("ok"))
    soon, late = api.records(api.run(input="x", actions=["rationed"])["id"])
    assert (soon["result"], soon["tries"]) == ("served", 2)
    assert (late["tries"], "a wait of 900 s" in late["error"]["message"]) == (1, True)
