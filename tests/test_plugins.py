from pathlib import Path

from tests.rig.world import calls, says


def configure(config, world):
    config["plugins"] = ["tests.rig.plugin"]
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
