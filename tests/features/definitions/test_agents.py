import pytest

from tests.rig.world import calls, says

SUPPORT = {"system": "v1", "actions": ["refund", "lookup"], "limits": {"max_turns": 5}}


def configure(config, world):
    config["agents"] = {"reader": {"actions": ["lookup"], "info": {"shop": "A"}}}


def test_revisions_are_immutable_and_an_execution_keeps_its_own(api, world):
    assert api.put("/v1/agents/pinned", json=SUPPORT).json()["revision"] == 1
    assert api.put("/v1/agents/pinned", json=SUPPORT).json()["revision"] == 1
    world.script(calls(("refund", {"amount": 1})), says("ok"))
    execution = api.run(agent="pinned", input="x")
    assert api.put("/v1/agents/pinned", json={"system": "v2"}).json()["revision"] == 2
    assert api.delete("/v1/agents/pinned").json()["retired_at"]
    api.send_json(f"/v1/inbox/{execution['waiting_on'][0]['inbox_id']}/approve")
    assert (api.settle(execution["id"])["agent_revision"], len(world.acted["refund"])) == (1, 1)
    assert world.requests[1].body["messages"][0]["content"] == "v1"
    assert api.read("/v1/agents/pinned@1")["definition"] == SUPPORT
    assert api.get("/v1/agents/pinned").status_code == 404
    refused = api.post("/v1/executions", json={"agent": "pinned@1", "input": "x"})
    assert refused.json()["code"] == "retired_agent"
    assert [e["id"] for e in api.read("/v1/executions", agent="pinned")["items"]] == [
        execution["id"]
    ]


def test_an_agent_can_be_put_as_yaml_and_run_by_revision(api, world):
    for word in ("no", "on"):
        body = f"\ufeffsystem: {word}\r\n".encode()
        api.put("/v1/agents/typed", content=body, headers={"content-type": "application/yaml"})
    world.script(says("ok"))
    api.run(agent="typed@1", input="x")
    assert world.requests[0].body["messages"][0]["content"] == "no"
    listed = {agent["name"]: agent["revision"] for agent in api.read("/v1/agents")["items"]}
    assert (listed["typed"], listed["reader"]) == (2, None)


def test_a_bad_agent_is_refused_and_the_configuration_s_cannot_be_changed(api):
    assert "absent" in api.put("/v1/agents/bad", json={"actions": ["absent"]}).json()["detail"]
    forgetful = api.put("/v1/agents/bad", json={"memory": {"model": "absent"}})
    assert forgetful.json()["code"] == "unknown_model"
    assert api.get("/v1/agents/bad").status_code == 404
    assert api.put("/v1/agents/reader", json={}).status_code == 409
    assert api.delete("/v1/agents/reader").status_code == 409


@pytest.mark.parametrize("wider", [{"actions": ["charge"]}, {"limits": {"max_turns": 21}}])
def test_a_request_cannot_widen_its_agent(api, wider):
    response = api.post("/v1/executions", json={"agent": "reader", "input": "x"} | wider)
    assert (response.status_code, response.json()["code"]) == (422, "widens_agent")


def test_a_request_can_narrow_its_agent_and_add_to_its_info(api, world):
    world.script(says("ok"))
    api.run(agent="reader", input="x", actions=[], info={"customer": 7})
    assert "tools" not in world.requests[0].body
    assert '{"shop":"A","customer":7}' in world.requests[0].body["messages"][0]["content"]
