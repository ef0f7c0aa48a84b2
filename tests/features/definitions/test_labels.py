"""Revisions, the labels that release them, and the versions of configured agents."""

import pytest

from tests.rig.flows import flow, keep
from tests.rig.workspaces import refusal
from tests.rig.world import says


@pytest.fixture
def name(request, api, world):
    """An agent with two revisions, which answers with its system prompt."""
    world.always = lambda seen: says(seen.body["messages"][0]["content"])
    name = request.node.name[:60]
    for system in ("one", "two"):
        api.put(f"/v1/agents/{name}", json={"system": system})
    return name


def label(api, name, revision):
    return api.put(f"/v1/agents/{name}/labels/prod", json={"revision": revision})


def test_a_label_releases_a_revision_and_rolls_back(api, name):
    unlabelled = api.post("/v1/executions", json={"agent": f"{name}@prod", "input": "x"})
    assert refusal(unlabelled) == (422, "unknown_agent")
    for revision, text in ((2, "two"), (1, "one")):
        assert label(api, name, revision).json()["labels"] == {"prod": revision}
        ran = api.run(agent=f"{name}@prod", input="x")
        assert (ran["text"], ran["agent"], ran["agent_revision"]) == (text, name, revision)
    assert api.run(agent=name, input="x")["text"] == "two"
    page = api.read(f"/v1/agents/{name}/revisions", limit=1)
    rest = api.read(f"/v1/agents/{name}/revisions", cursor=page["next_cursor"])
    assert [each["definition"]["system"] for each in page["items"] + rest["items"]] == [
        "two",
        "one",
    ]
    moves = api.read("/v1/audit", action="agent.labelled")["items"]
    assert [m["details"]["previous_revision"] for m in moves if m["subject"] == name] == [2, None]
    assert label(api, name, 3).status_code == 404
    assert api.delete(f"/v1/agents/{name}/labels/prod").json()["revision"] == 1
    assert api.get(f"/v1/agents/{name}@prod").status_code == 404


def test_a_flow_calls_an_agent_by_its_label(api, name):
    label(api, name, 1)
    asking = {"agent": {"agent": f"{name}@prod", "input": "x"}}
    api.put(f"/v1/flows/{name}", json=flow(asking, keep("said")))
    api.put(f"/v1/flows/{name}/labels/prod", json={"revision": 1})
    api.put(f"/v1/flows/{name}", json=flow(keep("said", "nothing")))
    assert api.run(flow=f"{name}@prod")["data"] == {"said": "one"}


def test_a_key_and_its_users_are_held_to_a_label(api, name):
    label(api, name, 1)
    with api.with_key("run", agents=[name], label="prod") as backend:
        assert backend.run(agent=name, input="x")["text"] == "one"
        ahead = backend.post("/v1/executions", json={"agent": f"{name}@2", "input": "x"})
        assert refusal(ahead) == (403, "out_of_bounds")
    with api.as_user("ann", name, label="prod") as browser:
        assert browser.run(agent=name, input="x")["text"] == "one"
        label(api, name, 2)
        assert browser.run(agent=name, input="x")["text"] == "two"


def test_a_run_records_which_version_of_a_configured_agent_it_used(spawn, world):
    world.always = lambda seen: says(seen.body["messages"][0]["content"])
    runs = []
    for system in ("one", "two"):
        server = spawn(world.config() | {"agents": {"clerk": {"system": system}}}).start()
        runs.append(server.api.run(agent="clerk", input="x"))
        if system == "one":
            server.stop()
    api = server.api
    versions = api.read("/v1/agents/clerk/revisions")["items"]
    assert [(each["version"], each["definition"]["system"]) for each in versions[::-1]] == [
        (run["agent_version"], run["text"]) for run in runs
    ]
    assert [api.read(f"/v1/agents/clerk@{each['version']}") for each in versions] == versions
    assert api.get("/v1/agents/clerk@0123456789ab").status_code == 404
    listed = api.read("/v1/executions", agent_version=runs[0]["agent_version"])["items"]
    assert [each["id"] for each in listed] == [runs[0]["id"]]
    assert label(api, "clerk", 1).status_code == 409
    again = api.send_json(f"/v1/executions/{runs[0]['id']}/fork?wait=60", agent="clerk")
    assert (again["text"], again["agent_version"]) == ("two", runs[1]["agent_version"])
