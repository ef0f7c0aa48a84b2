import pytest

from perdure.runtime.output.shorthand import to_schema
from tests.rig import fields_of, of_type, until
from tests.rig.cast import Cast
from tests.rig.flows import APPROVAL, flow, keep, lookup
from tests.rig.world import calls, refuses, says

PLAN = {
    "tasks": [
        lookup("{{ input }}", id="find"),
        {
            "id": "tell",
            "depends_on": ["find"],
            "agent": {"input": "about {{ deps.find.with.key }}"},
        },
    ],
    "outputs": {"story": "tell"},
}


MEMO = {"fields": {"thesis": "str", "risks": ["str"]}}
WRITTEN = {"thesis": "Buy.", "risks": ["Debt", "Rivals"]}


def ask(id, **more):
    return {"id": id, "agent": {"input": id}} | more


def configure(config, world):
    config["models"]["thinker"] = world.model("thinker")


def test_a_task_starts_the_moment_its_own_dependencies_end(api, world):
    gate = world.hold("lookup", key="slow")
    tasks = [
        lookup(
            "{{ deps.slow.with.key }}+{{ value.next.with.key }}",
            id="last",
            depends_on=["slow", "next"],
        ),
        lookup("slow", id="slow"),
        lookup("{{ value }}", id="quick"),
        lookup("{{ value.with.key }}!", id="next", depends_on=["quick"]),
    ]
    id = api.create(dag={"tasks": tasks}, input="in")
    until(lambda: {"key": "in!"} in world.arguments("lookup"))
    gate.set()
    data = api.settle(id)["data"]
    assert (list(data), data["last"]["with"]) == (
        ["last", "slow", "quick", "next"],
        {"key": "slow+in!"},
    )


def test_a_task_can_be_retried_or_skipped_and_streams_under_its_id(api, world):
    world.results["lookup"].append(refuses(404))
    world.script(says("no fields"), says({"why": "skipped"}))
    output = {"fields": {"why": "str"}, "max_retries": 0}
    tell = {
        "id": "tell",
        "depends_on": ["find"],
        "agent": {"output": output},
        "retry": {"backoff": 0},
    }
    events = api.events(api.create(dag={"tasks": [lookup("x", id="find", on_error="skip"), tell]}))
    data = events[-1]["execution"]["data"]
    assert (data["find"]["status"], data["tell"]) == ("skipped", fields_of(events))
    assert {event["step"] for event in of_type(events, "text.delta")} == {"dag/tell"}


def test_a_dag_is_also_a_step_and_any_step_is_a_task(api):
    tasks = [
        APPROVAL | {"id": "ok"},
        {"id": "n", "depends_on": ["ok"], "for_each": [1], "steps": []},
    ]
    id = api.run(flow=flow({"dag": {"tasks": tasks}}, keep("v")))["id"]
    api.decide(id)
    assert api.settle(id)["data"] == {"v": {"ok": {"approved": True, "reason": None}, "n": [1]}}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ([], "at least one"),
        ([lookup("x", id=f"t{n}") for n in range(4)], "max_tasks is 3"),
        ([lookup("x", id="a", depends_on=["a"])], "cycle"),
        ([{"id": "a", "action": "charge"}], "Unknown action 'charge'"),
        ([{"id": "a", "agent": {"input": "x", "actions": ["charge"]}}], "Unknown action 'charge'"),
        ([{"id": "a", "agent": {"model": "thinker"}}], "only these keys"),
        ([{"id": "a", "set": {"x": 1}}], "only these keys"),
        ([lookup("x", id="a", on_error=[{"action": "charge"}])], "can only be"),
        ([lookup("{{ state.secret }}", id="a")], "'state' is undefined"),
        ([lookup("{{ deps.b }}", id="a"), lookup("x", id="b")], "does not depend on it"),
    ],
)
def test_an_invalid_plan_goes_back_to_the_planner(api, world, bad, cause):
    world.script(says({"tasks": bad}), says(PLAN), says("Once."))
    asked = {"dag": {"plan": "model", "max_tasks": 3}, "stage_models": {"planner": "thinker"}}
    execution = api.run(input="A7", actions=["lookup"], **asked)
    assert (execution["data"], world.arguments("lookup")) == ({"story": "Once."}, [{"key": "A7"}])
    assert cause in world.requests[1].body["messages"][-1]["content"]
    assert [seen.body["model"] for seen in world.requests] == ["thinker", "thinker", "main"]


@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_a_plan_can_need_approval(api, world, verb):
    world.script(says(PLAN), *[says("Once.")] * (verb == "approve"))
    step = {
        "dag": {
            "plan": "model",
            "approval": "always",
            "actions": ["lookup"],
            "input": "B{{ input }}",
        }
    }
    id = api.run(flow=flow(step, keep("v")), input=2)["id"]
    assert (api.pending(id)[0]["arguments"], world.acted["lookup"]) == (PLAN, [])
    api.decide(id, verb)
    assert api.settle(id)["data"] == ({"v": {"story": "Once."}} if verb == "approve" else None)
    assert world.arguments("lookup") == [{"key": "B2"}] * (verb == "approve")


def test_a_written_plan_outlives_a_wait(api, world):
    world.script(says({"tasks": [{"id": "pay", "action": "refund", "arguments": {"amount": 1}}]}))
    id = api.run(dag={"plan": "model"}, input="x", actions=["refund"])["id"]
    assert api.decide(id)["step"] == "dag/pay"
    assert api.settle(id)["data"]["pay"]["done"] == "refund"


def test_auto_answers_directly_when_the_model_sees_no_need_for_a_plan(api, world):
    world.script(says({"tasks": []}), calls(("lookup", {"key": "a"})), says("Four."))
    execution = api.run(dag={"plan": "auto"}, input="2 + 2?", actions=["lookup"])
    assert (execution["status"], execution["text"]) == ("completed", "Four.")
    assert {e["answer"] for e in of_type(api.events(execution["id"]), "text.delta")} == {
        False,
        True,
    }


@pytest.mark.parametrize("named", [{"answer": "tell"}, {}])
def test_a_plans_last_agent_streams_the_declared_output_as_the_answer(api, world, named):
    world.script(says({"tasks": PLAN["tasks"]} | named), says({"thesis": "Buy."}), says(WRITTEN))
    events = api.events(
        api.create(dag={"plan": "auto"}, input="A7", actions=["lookup"], output=MEMO)
    )
    shown = [event for event in events if event.get("answer")]
    assert events[-1]["execution"]["data"] == fields_of(shown) == WRITTEN
    assert {e["wildcard_path"] for e in of_type(shown, "field.delta")} == {"thesis", "risks[*]"}
    assert {event["step"] for event in shown} == {"dag/tell"}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"tasks": [ask("m")], "outputs": {"memo": "m"}}, "no task gives thesis, risks"),
        ({"tasks": [ask("thesis"), ask("risks")]}, "risks must be of the type array"),
        ({"tasks": [lookup("x", id="a")]}, "is an action"),
        ({"tasks": [ask("a"), ask("b")], "answer": "c"}, "The ids are: a, b"),
        ({"tasks": [ask("a", on_error="skip")]}, "cannot have on_error"),
    ],
)
def test_a_plan_that_cannot_give_the_output_is_corrected_before_it_runs(api, world, bad, cause):
    world.script(says(bad), says({"tasks": [ask("memo")]}), says(WRITTEN))
    output = {"schema": to_schema(MEMO["fields"], for_checking=False)}
    execution = api.run(dag={"plan": "model"}, input="x", actions=["lookup"], output=output)
    assert (execution["data"], world.acted["lookup"]) == (WRITTEN, [])
    assert cause in world.requests[1].body["messages"][-1]["content"]


def test_a_plan_may_still_give_each_field_a_task(api, world):
    world.script(says(PLAN), says("Once."))
    output = {"fields": {"story": "str"}}
    execution = api.run(dag={"plan": "model"}, input="x", actions=["lookup"], output=output)
    assert execution["data"] == {"story": "Once."}


def test_a_step_with_a_goal_is_a_task(api, world):
    cast = Cast(world)
    task = {"goal": "Report on {{ deps.find.with.key }}.", "deliverables": ["report.md"]}
    task |= {"effort": "low", "strategy": "taskboard"}
    tasks = [lookup("A7", id="find"), {"id": "report", "depends_on": ["find"], "agent": task}]
    execution = api.run(dag={"tasks": tasks}, workspace="stepped")
    assert execution["data"]["report"] == "The report is ready."
    assert "Report on A7." in cast.scenes["verify"][0].seen.text
    assert "Roll back" in api.get("/v1/workspaces/stepped/files/report.md").text
    for bad, cause in (({"effort": "low"}, "only with a goal"), (task | {"effort": "x"}, "effort")):
        request = {"dag": {"tasks": [tasks[0], tasks[1] | {"agent": bad}]}}
        refused = api.post("/v1/executions", json=request)
        assert (refused.status_code, cause in refused.text) == (422, True)
