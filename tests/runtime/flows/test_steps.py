import pytest

from tests.rig import assert_gapless, of_type, text_of, until
from tests.rig.flows import APPROVAL, charge, flow, keep, lookup, note, on
from tests.rig.world import Reply, calls, pieces, refuses, says


def configure(config, world):
    config["models"]["other"] = world.model("other")
    config["agents"] = {"clerk": {"system": "{{ as written }}", "actions": ["lookup"]}}


def data(api, *steps, input=None, **extra):
    execution = api.run(flow=flow(*steps, **extra), input=input)
    assert execution["status"] == "completed", execution["error"]
    return execution["data"]


def test_state_steps_pass_the_value_on(api):
    steps = [
        {"set": {"a": 1, "b": "{{ value }}", "gone": 0}},
        {"set": {"a": "{{ state.b }}", "b": "{{ state.a }}"}},
        note(),
        keep("before", "{{ state.notes }}"),
        note("n={{ state.b }}"),
        {"unset": "gone"},
        {"publish": "x"},
        {"emit": "unheard"},
        {"sleep": 0},
        keep("value"),
    ]
    expected = {"a": "in", "b": 1, "notes": ["in", "n=1"], "before": ["in"], "value": "in"}
    assert data(api, *steps, input="in") == expected


@pytest.mark.parametrize(
    ("input", "mode", "value"),
    [(1, "first", "one"), (1, "all", ["one", "small"]), (2, "first", "small"), (9, "all", "else")],
)
def test_match_takes_the_first_case_or_all(api, input, mode, value):
    def giving(word):
        return [{"for_each": [word], "steps": []}, {"flow": flow(result="{{ input[0] }}")}]

    cases = [
        {"equals": 1, "then": giving("one")},
        {"if": "{{ value < 5 }}", "then": giving("small")},
    ]
    step = {"match": "{{ value }}", "cases": cases, "mode": mode, "else": giving("else")}
    assert data(api, step, keep("v"), input=input) == {"v": value}


def test_a_choice_that_takes_no_branch_passes_the_value_on(api):
    steps = [
        {"if": False, "then": [note()]},
        {"match": 2, "cases": {"1": [note()], "2": [note(2)]}},
    ]
    assert data(api, *steps, keep("v"), input="in") == {"notes": [2], "v": "in"}


def test_true_matches_its_word_and_not_the_number_one(api):
    cases = [{"equals": equals, "then": [note(equals)]} for equals in (1, "true")]
    assert data(api, {"match": True, "cases": cases}) == {"notes": ["true"]}


def test_for_each_is_a_sliding_window_and_each_item_has_its_own_steps(api, world):
    gate = world.hold("lookup", key="a")
    each = [
        lookup("{{ item }}", id="found"),
        lookup("x"),
        note("{{ [index, steps.found.with.key] }}"),
    ]
    id = api.create(flow=flow({"for_each": list("abc"), "concurrency": 2, "steps": each}))
    until(lambda: len(api.snapshot(id)["state"].get("notes", ())) == 2)
    gate.set()
    assert api.settle(id)["data"] == {"notes": [[1, "b"], [2, "c"], [0, "a"]]}


def test_batch_keeps_to_its_cap_and_names_its_results(api, world):
    gate = world.hold("lookup", key="a")
    branches = {"a": [lookup("a")], "b": [lookup("b")], "c": []}
    id = api.create(flow=flow({"batch": branches, "concurrency": 1}, keep("v")), input=7)
    until(lambda: world.acted["lookup"])
    assert [step["step"] for step in api.snapshot(id)["open_steps"]][-1] == "flow/start/1/1/a/1"
    gate.set()
    found = api.settle(id)["data"]["v"]
    assert (list(found), found["b"]["with"], found["c"]) == (["a", "b", "c"], {"key": "b"}, 7)


@pytest.mark.parametrize(("stays", "notes"), [(False, 1), (True, 2)])
def test_collect_goes_on_when_its_slots_are_full(api, stays, notes):
    def into(slot):
        return on(
            slot, {"if": True, "then": [{"collect": "pair", "slot": slot, "keep": stays}]}, note()
        )

    emits = [{"emit": name, "value": n} for n, name in enumerate("aba")]
    found = data(api, *emits, also=[into("a"), into("b")])["notes"]
    assert found == [{"a": 0, "b": 1}, {"a": 2, "b": 1}][:notes]


def test_a_sub_flow_has_its_own_state_and_signals(api):
    inner = flow(
        {"emit": "go"},
        also=[on("go", keep("sum", "{{ state.base + input }}"))],
    )
    step = {"flow": inner, "input": 2, "capture": {"base": "{{ state.n }}"}}
    step["write_back"] = {"n": "{{ value.sum }}"}
    found = data(api, keep("n", 40), step, keep("v"), also=[on("go", keep("leaked"))])
    assert found == {"n": 42, "v": {"base": 40, "sum": 42}}


def test_a_stored_flow_can_call_itself(api):
    again = [{"flow": "factorial", "input": "{{ input - 1 }}"}, keep("f", "{{ value * input }}")]
    body = flow(
        {"if": "{{ input > 1 }}", "then": again, "else": [keep("f", 1)]}, result="{{ state.f }}"
    )
    assert api.put("/v1/flows/factorial", json=body).is_success
    execution = api.run(flow="factorial", input=5)
    assert (execution["data"], execution["flow"], execution["flow_revision"]) == (
        120,
        "factorial",
        1,
    )
    assert [each["id"] for each in api.read("/v1/executions", flow="factorial")["items"]] == [
        execution["id"]
    ]
    assert "max_nesting" in api.run(flow="factorial", input=50)["error"]["message"]


def test_agent_steps_share_the_execution_and_only_an_answer_is_its_text(api, world):
    world.script(calls(("lookup", {"key": "a"})), says("draft"), says({"n": 1}), says("Final."))
    steps = [
        {"id": "first", "agent": "clerk"},
        {
            "agent": {
                "model": "other",
                "input": "rate {{ value }}",
                "output": {"fields": {"n": "int"}},
            }
        },
        {"agent": {"info": {"n": "{{ value.n }}"}, "input": "{{ steps.first }}"}, "answer": True},
    ]
    execution = api.run(flow=flow(*steps), input="{{ 6 * 7 }}")
    assert (execution["text"], execution["usage"]["model_requests"]) == ("Final.", 4)
    assert [m["content"] for m in world.requests[0].body["messages"]] == [
        "{{ as written }}",
        "{{ 6 * 7 }}",
    ]
    assert (world.requests[2].body["model"], "rate draft" in world.requests[2].text) == (
        "other",
        True,
    )
    events = api.events(execution["id"])
    assert_gapless(events)
    shown = {(e["step"], e["answer"]) for e in of_type(events, "text.delta")}
    assert shown == {
        ("flow/start/1/first", False),
        ("flow/start/1/2", False),
        ("flow/start/1/3", True),
    }


def test_a_browser_sees_what_is_published_or_declared_and_no_state(api, world):
    world.always = lambda seen: says("inner-secret")
    definition = flow(
        {"agent": {"input": "x"}, "id": "a"}, keep("hidden"), keep("n", 1), {"publish": "hi"}
    )
    for output, shown in [(None, None), ({"fields": {"n": "int"}}, {"n": 1})]:
        id = api.run(flow=definition, output=output)["id"]
        events = api.events(id, token=api.send_json(f"/v1/executions/{id}/token")["token"])
        assert (of_type(events, "flow.published")[0]["value"], events[-1]["execution"]["data"]) == (
            "hi",
            shown,
        )
        assert "inner-secret" not in str(events)


def test_the_result_is_checked_against_the_request_s_output(api):
    execution = api.run(
        flow=flow(result={"n": "{{ input }}"}), input="1", output={"fields": {"n": "int"}}
    )
    assert (execution["error"]["code"], execution["data"]) == ("output_invalid", None)


def test_a_step_is_retried_with_back_off_and_then_takes_its_error_branch(api, world):
    world.results["charge"].extend([refuses(400, "no")] * 3)
    step = charge(1, retry={"backoff": 0.01}, on_error=[lookup("{{ error.code }}")])
    id = api.run(flow=flow(step, keep("v", "{{ value.with.key }}")))["id"]
    events = api.events(id)
    assert events[-1]["execution"]["data"] == {"v": "action_failed"}
    assert [e["will_retry"] for e in of_type(events, "step.failed")] == [True, True, False]
    assert len({seen.headers["idempotency-key"] for seen in world.acted["charge"]}) == 3


def test_a_retried_agent_streams_under_one_name(api, world):
    world.script(Reply([*pieces("half"), world.gate()]), says("whole"))
    step = {"agent": {"input": "x"}, "timeout": 1, "retry": {"backoff": 0}}
    events = api.events(api.create(flow=flow(step)))
    assert (text_of(events), len({e["step"] for e in of_type(events, "text.delta")})) == (
        "whole",
        1,
    )
    assert of_type(events, "step.failed")[0]["error"]["code"] == "timeout"


WRITES = {
    "a sibling": {"batch": {"a": [charge(1), lookup("x")]}},
    "a sub-flow": {"flow": flow(charge(1), lookup("x"))},
    "a trigger": {"if": True, "then": [{"emit": "pay"}, {"wait": {"signal": "paid"}}, lookup("x")]},
    "an agent": {"agent": {"input": "x", "actions": ["charge"]}},
}


@pytest.mark.parametrize("through", WRITES)
def test_no_retry_repeats_a_write(api, world, through):
    world.results["lookup"].append(refuses(400))
    world.script(*[calls(("charge", {"amount": 1}))] * (through == "an agent"))
    definition = flow(WRITES[through] | {"retry": 3}, also=[on("pay", charge(1), {"emit": "paid"})])
    assert api.run(flow=definition)["error"]["code"] == "step_failed"
    assert len(world.acted["charge"]) == 1


@pytest.mark.parametrize(
    "listener",
    [
        on({"all": ["pay", "funded"]}, charge(1)),
        on("start", {"for_each": [1, 2], "steps": [{"wait": {"signal": "pay"}}, charge(1)]}),
    ],
    ids=["a join", "a wait"],
)
def test_no_retry_repeats_a_signal_that_leads_to_a_write(api, world, listener):
    world.results["lookup"].append(refuses(400))
    step = {"if": True, "then": [{"emit": "pay"}, lookup("x")], "retry": 3, "on_error": "skip"}
    api.run(flow=flow(step, {"emit": "funded"}, {"emit": "funded"}, also=[listener]))
    assert len(world.acted["charge"]) == 1


def test_a_sub_flow_that_has_not_written_is_retried_with_its_triggers(api, world):
    world.results["lookup"].append(refuses(400))
    inner = flow({"emit": "go"}, also=[on("go", lookup("x"), charge(1))])
    data(api, {"flow": inner, "retry": {"backoff": 0}})
    assert (len(world.acted["lookup"]), len(world.acted["charge"])) == (2, 1)


def test_a_write_that_its_step_s_time_out_cuts_off_goes_to_a_person_and_not_to_a_retry(api, world):
    world.hold("charge")
    execution = api.run(flow=flow(charge(1, timeout=0.5, retry=3)))
    assert ("timeout" in execution["error"]["message"], len(world.acted["charge"])) == (True, 1)
    assert [item["kind"] for item in api.pending(execution["id"])] == ["decision"]


def test_a_denial_is_not_asked_again(api):
    id = api.run(flow=flow({"action": "refund", "arguments": {"amount": 1}, "retry": 3}))["id"]
    api.decide(id, "deny", reason="too much")
    assert (
        "(denied): The call was denied and not run: too much" in api.settle(id)["error"]["message"]
    )


def test_a_failure_cancels_its_siblings_and_lets_a_write_finish(api, world):
    reading, writing = world.hold("lookup"), world.hold("charge")
    failing = [{"wait": {"signal": "now"}}, keep("x", "{{ state.absent }}")]
    branches = {"a": [lookup("a")], "b": [APPROVAL], "c": [charge(1), charge(2)], "d": failing}
    id = api.create(flow=flow({"batch": branches, "on_error": [keep("at", "{{ error.step }}")]}))
    until(lambda: world.acted["charge"] and world.acted["lookup"])
    api.signal(id, "now")
    api.events(id, until=lambda seen: of_type(seen, "step.cancelled"))
    writing.set()
    assert api.settle(id)["data"] == {"at": "flow/start/1/1/d/2"}
    reading.set()
    assert [record["status"] for record in api.records(id)] == ["cancelled", "success"]
    assert (api.pending(id), len(world.acted["charge"])) == ([], 1)


def test_a_time_out_reaches_into_a_waiting_step_and_withdraws_its_questions(api, world):
    world.script(*[calls(("lookup", {"key": "a"}), ("lookup", {"key": "b"}))] * 3)
    world.script(calls(("refund", {"amount": 1}), ("refund", {"amount": 2})))
    step = {
        "agent": {"input": "x", "actions": ["lookup", "refund"]},
        "timeout": 3,
        "on_error": "skip",
    }
    id = api.run(flow=flow(step, keep("v", "{{ value.status }}"), {"wait": {"signal": "end"}}))[
        "id"
    ]
    assert len(api.pending(id)) == 2
    until(lambda: api.snapshot(id)["state"] == {"v": "skipped"})
    until(lambda: api.pending(id) == [])
    assert [wait["kind"] for wait in api.settle(id)["waiting_on"]] == ["signal"]
