import json

import pytest

from tests.rig import of_type
from tests.rig.flows import flow, keep, lookup, note, on
from tests.rig.world import says

AGENT = {"id": "a", "agent": {"output": {"fields": {"n": "int"}}}}


def configure(config, world):
    config["flows"] = {"fixed": flow(lookup("{{ input }}"), overridable=["model"])}
    config["agents"] = {"open": {"overridable": ["flow"]}, "secret": {"system": "Secret."}}


def nested(depth):
    return {"if": True, "then": [nested(depth - 1)]} if depth else note()


@pytest.mark.parametrize(
    ("definition", "detail"),
    [
        (flow({"sett": {}}), "steps[0]: Unknown step kind 'sett'. Did you mean 'set'?"),
        (flow("sleep"), "steps[0]: a step is a mapping"),
        (flow({"set": {}, "emit": "a"}), "steps[0]: a step cannot be both set and emit"),
        (flow(lookup("x", argumnts={})), "steps[0]: Unknown key 'argumnts'"),
        (
            flow({"if": True, "then": [keep("a", "{{ 1 + }}")]}),
            "steps[0].then[0].set.a: broken expression",
        ),
        (flow({"if": "state.x > 1"}), "steps[0].if: write true, false, or one {{ expression }}"),
        (flow({"action": "lookpu"}), "steps[0].action: Unknown action 'lookpu'"),
        (flow({"call": "absent"}), "steps[0].call: Unknown handler"),
        (flow({"agent": "absent"}), "steps[0].agent: Unknown agent"),
        (flow({"agent": {"model": "absent"}}), "steps[0].agent.model: Unknown model"),
        (flow({"flow": "absent"}), "steps[0].flow: Unknown flow"),
        (
            flow({"flow": flow({"action": "x"})}),
            "steps[0].flow.triggers[0].steps[0].action: Unknown",
        ),
        (flow({"wait": {}}), "steps[0].wait: give either an inbox kind or a signal"),
        (flow({"sleep": -1}), "steps[0].sleep: the seconds must be between"),
        (flow({"for_each": [], "steps": [], "concurrency": 0}), "steps[0].concurrency"),
        (flow(lookup("x", id="a"), lookup("y", id="a")), "steps: the id 'a' is used twice"),
        (flow(lookup("x", depends_on=["a"])), "steps[0].depends_on: only a DAG's task"),
        (flow({"dag": {"tasks": [lookup("x")]}}), "steps[0].dag.tasks[0]: a task needs an id"),
        (flow(nested(17)), "nested at most 16 deep"),
        (flow(also=[on({"any": ["a"], "all": ["b"]})]), "triggers[1].when: give one of"),
        (
            flow(AGENT, also=[on({"field": "b.n"})]),
            "triggers[1].when.field: Unknown agent step 'b'",
        ),
        (flow(AGENT, also=[on({"field": "a.m"})]), "The output of 'a' declares no 'm'"),
        (flow(keep("{{ item }}")), "steps[0].set: the key '{{ item }}' would not be evaluated"),
        (flow({"unset": "{{ item }}"}), "steps[0].unset: the key '{{ item }}' would not be"),
        ({"triggers": [on("Start", note())]}, "triggers[0].when: write start"),
        ({"triggers": []}, "triggers: List should have at least 1 item"),
    ],
)
def test_a_bad_definition_is_refused_with_its_place_and_cause(api, definition, detail):
    stored = api.read("/v1/executions")["items"]
    for refusal in (
        api.put("/v1/flows/bad", json=definition),
        api.post("/v1/executions", json={"flow": definition}),
    ):
        assert (refusal.status_code, detail in refusal.json()["detail"]) == (422, True), (
            refusal.text
        )
    assert (api.get("/v1/flows/bad").status_code, api.read("/v1/executions")["items"]) == (
        404,
        stored,
    )


@pytest.mark.parametrize(
    ("asked", "detail"),
    [
        (
            {"dag": {"tasks": [lookup("x", id="a")]}, "actions": []},
            "not among the request's actions",
        ),
        (
            {"dag": {"tasks": [lookup("x", id="a")], "outputs": {"o": "b"}}},
            "outputs.o: Unknown task 'b'",
        ),
        ({"dag": {"tasks": [lookup("{{ deps['b'] }}", id="a")]}}, "'a' reads 'b'"),
        (
            {"dag": {"tasks": [lookup("x", id="b"), lookup("{{ steps.b }}", id="a")]}},
            "'a' reads 'b'",
        ),
        ({"dag": {}}, "give either tasks"),
        ({"dag": {"plan": "model"}, "flow": "fixed"}, "not both"),
    ],
)
def test_a_bad_dag_is_refused(api, asked, detail):
    assert detail in api.post("/v1/executions", json=asked).json()["detail"]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (keep("a", "Dear {{ input.nmae }}"), "input.nmae"),
        (lookup("{{ nobody }}"), "nobody"),
        ({"if": "{{ steps.ghost.ok }}"}, "steps.ghost"),
        (
            {"for_each": "{{ input.name }}", "steps": []},
            '`for_each` must be a list, but it is "Ada"',
        ),
        ({"sleep": "{{ input.name }}"}, "`sleep` must be between"),
        ({"append": {"x": 1}}, "not a list"),
        (keep("a", "{{ range(99999) | map('indent', 99999, true) | list }}"), "too much work"),
    ],
)
def test_a_mistake_at_run_time_fails_the_step_and_is_named(api, step, cause):
    error = api.run(flow=flow(keep("x", 0), step), input={"name": "Ada"})["error"]
    assert (error["code"], error["message"].startswith("flow/start/1/2 failed")) == (
        "step_failed",
        True,
    )
    assert cause in error["message"]


@pytest.mark.parametrize(
    ("loop", "limits", "limit"),
    [
        ([], {}, "max_signals"),
        ([], {"max_steps": 50}, "max_steps"),
        ([keep("s", ["{{ state.s | default(input) }}"] * 2)], {}, "max_state_bytes"),
        (
            [{"agent": {"input": "x"}, "on_error": "skip"}],
            {"max_model_requests": 2},
            "max_model_requests",
        ),
    ],
)
def test_a_flow_that_never_ends_reaches_a_limit(api, world, loop, limits, limit):
    world.always = lambda seen: says("ok")
    definition = flow({"emit": "again"}, also=[on("again", *loop, {"emit": "again", "value": 1})])
    error = api.run(flow=definition, input="x" * 10_000, limits=limits)["error"]
    assert (error["code"], limit in error["message"]) == ("limit_exceeded", True)


def test_a_value_that_doubles_reaches_a_limit(api):
    double = {"emit": "again", "value": ["{{ value }}", "{{ value }}"]}
    error = api.run(flow=flow(double, also=[on("again", double)]), input="x" * 10_000)["error"]
    assert "max_value_bytes" in error["message"]


def test_a_value_that_nests_deeper_each_round_fails_its_step(api):
    again = {"emit": "again"}
    error = api.run(flow=flow(again, also=[on({"all": ["again"]}, again)]))["error"]
    assert (error["code"], "100 levels deep" in error["message"]) == ("step_failed", True)


def test_large_values_that_pile_up_are_stopped_close_to_the_limit(api):
    pile = {"for_each": list(range(40)), "steps": [{"emit": "s", "value": "{{ 'x' * 5000000 }}"}]}
    execution = api.run(flow=flow(pile, {"wait": {"signal": "s"}}))
    assert "max_snapshot_bytes" in execution["error"]["message"]
    assert len(of_type(api.events(execution["id"]), "flow.signal")) < 30


def test_yaml_as_people_type_it(api):
    text = """\
triggers:
  - when: start
    steps:
      - &say {emit: on, value: no}
      - <<: *say
        value: 2030-01-02
  - when: on
    steps:
      - append: {off: "{{ value }}"}
"""
    saved = text.replace("\n", "\r\n").encode("utf-8-sig")
    assert api.put(
        "/v1/flows/typed", content=saved, headers={"content-type": "application/yaml"}
    ).is_success
    assert api.run(flow="typed")["data"] == {"off": ["no", "2030-01-02"]}


def test_text_that_postgres_dislikes_outlives_a_wait(api):
    odd = "a\0\ud800\u2028"
    id = api.run(
        flow=flow(keep("k\0", "{{ input }}"), {"wait": {"signal": "s"}}, keep("v")),
        input={odd: odd},
    )["id"]
    api.send_json(f"/v1/executions/{id}/signals", name="s", value=odd)
    assert api.settle(id)["data"] == {"k\0": {odd: odd}, "v": odd}


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"flow": "fixed", "model": "main", "limits": {"max_steps": 5}}, 200),
        ({"flow": "fixed", "limits": {"max_steps": 10**9}}, 422),
        ({"flow": "fixed", "output": {"fields": {"a": "str"}}}, 403),
        ({"flow": "typed"}, 403),
        ({"flow": flow()}, 403),
        ({"dag": {"tasks": [lookup("x", id="a")]}}, 403),
        ({}, 403),
    ],
)
def test_a_key_with_bounds_starts_only_its_flows_as_they_are(api, body, status):
    with api.with_key("run", flows=["fixed"]) as client:
        sent = client.post("/v1/executions?wait=20", content=json.dumps({"input": "x"} | body))
    assert sent.status_code == status


@pytest.mark.parametrize(
    ("definition", "status"),
    [
        (flow(note()), 200),
        (flow({"agent": "secret"}), 403),
        (flow({"flow": "noting"}), 403),
        ("noting", 403),
    ],
)
def test_a_flow_that_a_key_with_bounds_may_send_keeps_to_those_bounds(api, definition, status):
    api.put("/v1/flows/noting", json=flow(note()))
    with api.with_key("run", agents=["open"]) as client:
        sent = client.post("/v1/executions?wait=20", json={"agent": "open", "flow": definition})
    assert sent.status_code == status
