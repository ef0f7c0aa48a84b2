"""Triggers, waits and the lifecycle."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.rig import of_type, until
from tests.rig.flows import APPROVAL, charge, flow, keep, lookup, note, on
from tests.rig.storage import sql
from tests.rig.world import Reply


def wait(signal, **extra):
    return {"wait": {"signal": signal, **extra}}


def close(api, id):
    api.send_json(f"/v1/executions/{id}/close")
    return api.finish(id)


def test_a_loop_through_emit(api):
    again = {"if": "{{ value < 250 }}", "then": [{"emit": "n", "value": "{{ value + 1 }}"}]}
    execution = api.run(flow=flow({"emit": "n", "value": 1}, also=[on("n", keep("n"), again)]))
    assert (execution["data"], execution["lifecycle"]) == ({"n": 250}, "closed")


def test_any_all_and_state_triggers(api):
    triggers = [
        on({"any": ["a", "b"]}, note("{{ signal }}{{ value }}")),
        on({"all": ["a", "b"]}, {"append": {"pairs": "{{ [value.a, value.b] }}"}}),
        on({"state": "pairs"}, {"append": {"sizes": "{{ value | length }}"}}),
    ]
    id = api.create(flow=flow(also=triggers, close="manual"))
    for value, name in enumerate("aabba"):
        api.signal(id, name, value)
    api.settle(id)
    assert [(join["name"], join["arrived"]) for join in api.snapshot(id)["joins"]] == [
        ("3", {"a": [4]})
    ]
    notes = ["a0", "a1", "b2", "b3", "a4"]
    assert close(api, id)["data"] == {"notes": notes, "pairs": [[0, 2], [1, 3]], "sizes": [1, 2]}


def test_a_join_is_scoped_to_its_item(api, world):
    gate = world.hold("lookup", key="x")
    each = [{"emit": "asked"}, lookup("{{ item }}"), {"emit": "found", "value": "{{ item }}"}]
    relay = on("asked", {"emit": "relayed"})
    join = on({"all": ["relayed", "found"]}, note("{{ value.relayed }}{{ value.found }}"))
    id = api.create(flow=flow({"for_each": ["x", "y"], "steps": each}, also=[relay, join]))
    until(lambda: api.snapshot(id)["state"])
    gate.set()
    assert api.settle(id)["data"] == {"notes": ["yy", "xx"]}


def test_signals_that_come_before_anyone_listens_are_kept_in_order(api):
    inner = flow(also=[on("late", keep("got"))])
    id = api.run(
        flow=flow(APPROVAL, wait("s"), note(), wait("s"), note(), {"flow": inner}, note())
    )["id"]
    for name, value in [("s", 1), ("late", "l"), ("s", 2)]:
        api.signal(id, name, value)
    api.settle(id)
    assert sorted(str(kept["value"]) for kept in api.snapshot(id)["signals"]) == ["1", "2", "l"]
    api.decide(id)
    assert api.settle(id)["data"] == {"notes": [1, 2, {"got": "l"}]}


def test_every_accepted_signal_is_seen_even_as_the_flow_closes(api):
    def race(_):
        id = api.create(
            flow=flow(
                {"sleep": 0.03},
                keep("notes", "{{ state.notes | default([]) }}"),
                also=[on("s", note())],
            )
        )
        statuses = [
            api.post(f"/v1/executions/{id}/signals", json={"name": "s"}).status_code
            for _ in range(12)
        ]
        return statuses, len(api.finish(id)["data"]["notes"])

    with ThreadPoolExecutor(4) as pool:
        for statuses, seen in pool.map(race, range(16)):
            assert statuses == [202] * seen + [409] * (12 - seen)


def test_a_signal_s_idempotency_key_holds_even_after_the_end(api):
    id = api.create(flow=flow(also=[on("s", note())], close="manual"))

    def send(value):
        body, headers = {"name": "s", "value": value}, {"idempotency-key": "k"}
        return api.post(f"/v1/executions/{id}/signals", json=body, headers=headers).status_code

    assert [send(1), send(1), send(2)] == [202, 202, 409]
    assert close(api, id)["data"] == {"notes": [1]}
    assert send(1) == 202


def test_several_waits_are_open_while_another_branch_runs(api, world):
    gate = world.hold("lookup")
    question = {
        "kind": "clarification",
        "prompt": "{{ input }}?",
        "response_schema": {"type": "integer"},
    }
    branches = {
        "a": [APPROVAL],
        "b": [{"wait": question}],
        "c": [wait("paid {{ input }}")],
        "d": [lookup("x")],
    }
    id = api.create(flow=flow({"batch": branches}, keep("v")), input="A7")
    until(lambda: len(api.pending(id)) == 2)
    api.decide(id, "deny", reason="no")
    api.events(id, until=lambda seen: of_type(seen, "inbox.resolved"))
    gate.set()
    waits = api.settle(id)["waiting_on"]
    assert {(w["kind"], w["signal"]) for w in waits} == {
        ("clarification", None),
        ("signal", "paid A7"),
    }
    assert api.decide(id, "answer", value=3)["prompt"] == "A7?"
    api.signal(id, "paid A7", 9)
    found = api.settle(id)["data"]["v"]
    assert (found["a"], found["b"], found["c"]) == ({"approved": False, "reason": "no"}, 3, 9)


@pytest.mark.parametrize(
    ("waiting", "value"),
    [
        ({"signal": "s", "default": "{{ input }}"}, "in"),
        ({"signal": "s"}, "timeout"),
        ({"kind": "approval"}, {"approved": False, "reason": "expired"}),
        ({"kind": "ack"}, "timeout"),
    ],
)
def test_a_wait_can_time_out(api, waiting, value):
    step = {
        "wait": waiting | {"timeout": 0.2},
        "on_error": [{"flow": flow(result="{{ input.code }}")}],
    }
    assert api.finish(api.create(flow=flow(step, keep("v")), input="in"))["data"] == {"v": value}


def test_a_sleep_holds_no_worker_and_a_timer_that_is_not_needed_is_removed(api, server):
    id = api.create(flow=flow(wait("s", timeout=1000), {"sleep": 2}, keep("v")))
    assert api.settle(id)["waiting_on"][0]["until"]
    api.signal(id, "s", 1)
    assert [wait["kind"] for wait in api.settle(id)["waiting_on"]] == ["sleep"]
    assert api.finish(id)["data"] == {"v": 1}
    timers = "SELECT FROM pgqueuer WHERE execute_after > now() AND position($1 IN payload) > 0"
    assert sql(server.database, timers, id.encode()) == []


def test_close_seals_finishes_what_has_begun_and_drops_hopeless_waits(api):
    stuck = on("start", wait("never", timeout=1000), note("never"))
    id = api.run(flow=flow(also=[stuck, on("s", APPROVAL, note("done"))], close="manual"))["id"]
    assert {wait["kind"] for wait in api.settle(id)["waiting_on"]} == {"signal", "close"}
    api.signal(id, "s")
    for _ in range(2):
        assert api.send_json(f"/v1/executions/{id}/close")["lifecycle"] == "sealed"
    late = api.post(f"/v1/executions/{id}/signals", json={"name": "s"})
    assert (late.json()["code"], api.settle(id)["status"]) == ("flow_closed", "waiting")
    api.decide(id)
    assert api.finish(id)["data"] == api.snapshot(id)["state"] == {"notes": ["done"]}


def test_only_a_flow_takes_signals(api, world):
    world.script(Reply([world.gate()]))
    id = api.create(input="x")
    for verb, body in [("signals", {"name": "s"}), ("close", None)]:
        assert api.post(f"/v1/executions/{id}/{verb}", json=body).json()["code"] == "not_a_flow"
    until(lambda: world.requests)


def test_close_does_not_let_a_flow_past_a_wait_in_its_sub_flow(api, world):
    id = api.run(flow=flow({"flow": flow(wait("cleared"))}, charge(1)))["id"]
    assert (close(api, id)["status"], world.acted["charge"]) == ("completed", [])


def test_close_is_the_normal_end_of_a_manual_sub_flow(api):
    id = api.run(flow=flow({"flow": flow(keep("n", 1), wait("more"), close="manual")}, note()))[
        "id"
    ]
    assert close(api, id)["data"] == {"notes": [{"n": 1}]}


def test_closing_a_dag_fails_the_task_that_waits(api):
    id = api.run(dag={"tasks": [wait("never") | {"id": "a"}]})["id"]
    assert close(api, id)["error"]["message"].startswith("dag/a failed (closed)")


def test_a_signal_reaches_the_items_around_and_within_its_own_and_no_other(api):
    def within(step):
        return {"for_each": [0], "steps": [step]}

    up, down = {"emit": "up", "value": "{{ steps.n }}"}, {"emit": "down"}
    each = [keep("n") | {"id": "n"}, down, within(wait("down")), note(), within(up), wait("up")]
    steps = [{"for_each": list(range(11)), "steps": each, "concurrency": 11}, keep("v")]
    found = api.run(flow=flow(*steps))["data"]
    assert (found["v"], sorted(found["notes"])) == (list(range(11)), [[n] for n in range(11)])
