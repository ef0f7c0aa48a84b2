"""The flows in examples/flows, uploaded as the docs say."""

import pytest

from tests.rig import ROOT, of_type
from tests.rig.world import says

EXAMPLES = ROOT / "examples" / "flows"


def configure(config, world):
    config.update(actions={}, plugins=["office"])
    return {"PYTHONPATH": EXAMPLES}


@pytest.fixture
def run(api):
    def run(name, input):
        saved, kind = (EXAMPLES / f"{name}.yaml").read_bytes(), {"content-type": "application/yaml"}
        assert api.put(f"/v1/flows/{name}", content=saved, headers=kind).is_success
        return api.run(flow=name, input=input)

    return run


def test_the_router(api, world, run):
    world.script(says({"team": "billing"}), says("It is refunded."), says({"team": "other"}))
    assert run("router", "Charged twice.")["data"] == {
        "team": "billing",
        "reply": "It is refunded.",
    }
    assert "billing questions" in world.requests[1].text
    id = run("router", "Are you hiring?")["id"]
    api.decide(id, "answer", value="Yes.")
    assert api.settle(id)["data"] == {"team": "other", "reply": "Yes."}


def test_the_research_flow(api, world, run):
    world.script(says({"questions": ["how does failover rest a key", "what does egress refuse"]}))
    world.always = lambda seen: says("Report." if "findings" in seen.text else "A finding.")
    execution = run("research", "Is Perdure careful?")
    assert execution["text"] == execution["data"]["report"] == "Report."
    assert len(of_type(api.events(execution["id"]), "flow.published")) == 2
    assert [len(record["result"]) for record in api.records(execution["id"])] == [2, 2]


@pytest.mark.parametrize(("verb", "outcome"), [("approve", "refunded"), ("deny", "refused")])
def test_the_approval_flow(api, server, run, verb, outcome):
    id = run("approval", {"order": verb, "amount": 40})["id"]
    api.signal(id, "returned")
    api.decide(id, verb)
    assert api.finish(id)["data"]["outcome"] == outcome
    assert server.log.count(f"Refunded 40.0 for order {verb}") == (verb == "approve")


def test_the_writer_and_the_critic(world, run):
    verdicts = [{"good": False, "advice": "Shorter."}, {"good": True, "advice": "None."}]
    world.script(says("A long draft."), says(verdicts[0]), says("Short."), says(verdicts[1]))
    execution = run("critic", "A slogan.")
    assert (execution["data"], execution["text"]) == ({"text": "Short.", "rounds": 2}, "Short.")
    assert "Shorter." in world.requests[2].text
