import pytest

from tests.features.skills.samples import commit, refused, skill_events
from tests.rig import of_type
from tests.rig.world import calls, says

TABLE = {"skill": "refunds", "path": "references/table.md"}


def read(**arguments):
    return calls(("read_skill", arguments))


def agent_step(**call):
    return {"triggers": [{"when": "start", "steps": [{"agent": {"input": "x"} | call}]}]}


def test_disclosure_goes_card_then_body_then_file(api, world):
    world.script(read(**TABLE), read(skill="refunds"), read(**TABLE), says("ok"))
    id = api.run(input="x", skills=["refunds", "shipping"])["id"]
    cards, too_early, body, file = (seen.text for seen in world.requests)
    assert ("About shipping." in cards, "BODY-" in too_early) == (True, False)
    assert ("BODY-refunds {{ 6 * 7 }}" in body, "0123456789" in body) == (True, False)
    assert ("0123456789" in file, "BODY-shipping" in file) == (True, False)
    assert skill_events(api, id) == [
        ("offered", "refunds", None),
        ("offered", "shipping", None),
        ("withheld", "refunds", TABLE["path"]),
        ("disclosed", "refunds", None),
        ("disclosed", "refunds", TABLE["path"]),
    ]
    assert len(of_type(api.events(id, type="instant"), "skill.disclosed")) == 2


def test_the_budget_holds_across_a_wait_and_nothing_is_announced_twice(api, world):
    world.script(read(**TABLE), calls(("refund", {"amount": 1})), read(**TABLE), read(**TABLE))
    world.script(says("ok"))
    request = {"skills": ["refunds"], "skills_mode": "required", "max_skill_chars": 34}
    id = api.run(input="x", actions=["refund"], **request)["id"]
    api.decide(id)
    events = api.events(id)
    shown = [(e["chars"], e["omitted_chars"]) for e in of_type(events, "skill.disclosed")]
    assert shown == [(24, 0), (30, 0), (4, 26)]
    assert ["max_skill_chars" in e["reason"] for e in of_type(events, "skill.withheld")] == [True]


def test_a_read_that_cannot_be_served_says_why(api, world):
    asked = [{"skill": "shipping"}, TABLE | {"path": "../shipping/SKILL.md"}]
    world.script(calls(*(("read_skill", a) for a in [*asked, TABLE | {"path": "logo.png"}])))
    world.script(says("ok"))
    id = api.run(input="x", skills=["refunds"], skills_mode="required")["id"]
    records = sorted(api.records(id), key=lambda record: record["step"])
    causes = [record["error"]["message"][:13] for record in records]
    assert causes == ["Unknown skill", "Unknown file ", "That file is "]


def test_a_git_skill_is_fetched_once_when_chosen_and_from_its_own_commit(api, world, host):
    commit(host.root / "ours", {"remote/x.md": "SECOND"})
    sent = [host.sent]
    for turns in (0, 2, 2):
        world.script(*[read(skill="remote"), read(skill="remote", path="x.md")][:turns], says("ok"))
        api.run(input="x", skills=["remote"])
        sent.append(host.sent)
    assert sent[0] == sent[1] < sent[2] == sent[3]
    assert "FIRST" in world.requests[-1].text


def test_each_agent_of_a_flow_has_its_own_skills(api, world):
    world.script(says("one"), read(skill="shipping"), says("two"))
    flow = agent_step(skills=["refunds"], skills_mode="required")
    flow["triggers"][0]["steps"].append({"agent": {"agent": "clerk", "skills": ["shipping"]}})
    assert api.run(flow=flow)["status"] == "completed"
    first, _, last = (seen.text for seen in world.requests)
    assert ("BODY-refunds" in first, "shipping" in first) == (True, False)
    assert ("BODY-shipping" in last, "refunds" in last) == (True, False)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"skills": ["refund"]}, "unknown_skill"),
        ({"skills": ["a\0"]}, "unknown_skill"),
        ({"skills": [f"refunds@{'0' * 64}"]}, "unknown_skill"),
        ({"flow": agent_step(skills=["broken"])}, "unknown_skill"),
        ({"skills": ["private"]}, "untrusted_skill"),
        ({"flow": agent_step(skills=["private"])}, "untrusted_skill"),
        ({"skills": ["refunds", "refunds"]}, "invalid_request"),
        ({"skills": ["billing"]}, "missing_capability"),
        ({"agent": "clerk", "skills": ["report"]}, "widens_agent"),
    ],
)
def test_a_skill_that_cannot_be_had_is_refused_before_anything_is_stored(api, body, code):
    assert refused(api.post("/v1/executions", json={"input": "x"} | body)) == (422, code)


def test_a_key_with_bounds_may_only_narrow_skills(api, world):
    world.script(says("ok"))
    with api.with_key("run", agents=["clerk"]) as client:
        client.run(agent="clerk", input="x", skills=["shipping"])
        wider = {"agent": "clerk", "flow": agent_step(skills=["report"])}
        assert refused(client.post("/v1/executions", json=wider)) == (403, "out_of_bounds")
    assert "refunds" not in world.requests[0].text


def test_only_an_admin_writes_auto_allow_and_others_may_run_what_it_stored(api, world):
    allowing = {"input": "x", "skills": ["shipping"], "auto_allow": True}
    flow = agent_step(**allowing)
    with api.with_key("run", "define") as other:
        for response in [
            other.post("/v1/executions", json=allowing),
            other.post("/v1/executions", json={"flow": flow}),
            other.post("/v1/executions", json={"dag": {"tasks": [{"id": "a", "agent": allowing}]}}),
            other.put("/v1/agents/bold", json=allowing),
            other.put("/v1/agents/bold", json={"flow": flow}),
            other.put("/v1/flows/bold", json=flow),
        ]:
            assert refused(response) == (403, "missing_scope")
        assert api.put("/v1/agents/bold", json=allowing).is_success
        assert api.put("/v1/flows/bold", json=flow).is_success
        world.script(says("ok"), says("ok"))
        assert other.run(agent="bold")["status"] == other.run(flow="bold")["status"] == "completed"


@pytest.mark.parametrize("mode", ["required", "model_decision"])
def test_a_planned_dags_agents_get_the_requests_skills_and_what_those_need(api, world, mode):
    world.script(says({"tasks": [{"id": "a", "agent": {"input": "x"}}]}), says("Done."))
    skills = {"skills": ["billing"], "skills_mode": mode, "actions": ["lookup", "refund"]}
    assert api.run(input="x", dag={"plan": "auto"}, **skills)["data"] == {"a": "Done."}
    task = world.requests[1]
    assert ("BODY-billing" if mode == "required" else "About billing") in task.text
    assert {"lookup", "refund"} & {each["function"]["name"] for each in task.body["tools"]} == {
        "refund"
    }
