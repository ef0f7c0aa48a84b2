import pytest

from tests.rig import ROOT, of_type, until
from tests.rig.flows import charge, flow, keep, lookup, note, on
from tests.rig.world import Reply, calls, end, pieces, refuses, says

OUTPUT = {"fields": {"orders": ["str"], "n": "int"}}
TRIAGE = {"id": "triage", "agent": {"input": "triage", "output": OUTPUT}}
GOOD = {"orders": ["a", "b"], "n": 1}


def configure(config, world):
    config["plugins"] = ["tests.rig.plugin"]
    return {"PYTHONPATH": ROOT}


def each_order(*steps, also=(), triage=TRIAGE):
    return flow(triage, also=[on({"field": "triage.orders[*]"}, *steps), *also])


def paused(world, start, rest):
    gate = world.gate()
    return gate, Reply([*pieces(start), gate, *pieces(rest), *end()])


def test_changes_are_private_and_writes_wait_until_the_output_is_accepted(api, world):
    gate, reply = paused(world, '{"orders": ["a", "b", ', '"c"], "n": 1}')
    world.script(reply)
    count = keep("n", "{{ state.n | default(0) + 1 }}")
    steps = [count, {"emit": "seen"}, {"publish": "{{ value }}"}, lookup("{{ value }}"), charge(1)]
    id = api.create(flow=each_order(*steps, also=[on("seen", note())]))
    before = api.events(id, until=lambda seen: len(of_type(seen, "action.finished")) == 2)
    assert (api.snapshot(id)["state"], world.acted["charge"]) == ({}, [])
    assert of_type(before, "flow.published") == of_type(before, "flow.signal") == []
    gate.set()
    assert api.settle(id)["data"] == {"n": 3, "notes": ["a", "b", "c"]}
    assert (len(world.acted["lookup"]), len(world.acted["charge"])) == (3, 3)


def test_withdrawn_work_is_cancelled_reset_and_forgotten(api, world):
    gate, reply = paused(world, '{"orders": ["bad"], ', '"n": "x"}')
    world.script(reply, says("about bad"), says({"orders": [], "n": 1}))
    world.hold("lookup")
    id = api.create(flow=each_order({"id": "guess", "agent": {}}, note(), lookup("x")))
    until(lambda: world.acted["lookup"])
    gate.set()
    events = api.events(id)
    assert (events[-1]["execution"]["data"], api.records(id)[0]["status"]) == ({}, "cancelled")
    assert "flow/2/1/guess" in [event["step"] for event in of_type(events, "stream.reset")]
    assert "guess" not in api.snapshot(id)["steps"]


@pytest.mark.parametrize("is_accepted", [True, False])
def test_a_failure_counts_only_if_the_output_is_accepted(api, world, is_accepted):
    gate, reply = paused(world, '{"orders": ["a"], ', '"n": 1}' if is_accepted else '"n": "x"}')
    world.script(reply, *[says({"orders": [], "n": 1})] * (not is_accepted))
    world.results["lookup"].append(refuses(404))
    id = api.create(flow=each_order(lookup("{{ value }}")))
    before = api.events(id, until=lambda seen: of_type(seen, "action.finished"))
    assert of_type(before, "step.failed") == []
    gate.set()
    assert api.settle(id)["status"] == ("failed" if is_accepted else "completed")


def test_nobody_is_asked_and_a_model_s_write_waits(api, world):
    gate, reply = paused(world, '{"orders": ["a"], ', '"n": 1}')
    world.script(reply, calls(("charge", {"amount": 1})), says("paid"))
    branches = {"a": [{"agent": {"actions": ["charge"]}}], "b": [{"action": "locate"}]}
    branches["c"] = [{"wait": {"kind": "ack"}}]
    id = api.create(flow=each_order({"batch": branches}))
    api.events(id, until=lambda seen: of_type(seen, "model.finished"))
    assert (api.pending(id), world.acted["charge"]) == ([], [])
    gate.set()
    assert {wait["kind"] for wait in api.settle(id)["waiting_on"]} == {"call", "ack"}
    assert len(world.acted["charge"]) == 1


def test_fields_of_an_agent_in_a_guess_fire_once_that_holds(api, world):
    gate, reply = paused(world, '{"orders": ["a"], ', '"n": 1}')
    world.script(reply, says(GOOD))
    inner = TRIAGE | {"id": "inner"}
    id = api.create(flow=each_order(inner, also=[on({"field": "inner.orders[*]"}, note())]))
    api.events(id, until=lambda seen: of_type(seen, "step.finished"))
    gate.set()
    assert api.settle(id)["data"] == {"notes": ["a", "b"]}


def test_no_retry_repeats_a_signal_that_was_private_at_first(api, world):
    gate, reply = paused(world, '{"orders": ["a"], ', '"n": 1}')
    world.script(reply)
    world.results["lookup"].append(refuses(404))
    step = {"if": True, "then": [{"emit": "pay"}, lookup("x")], "retry": 2, "on_error": "skip"}
    id = api.create(flow=each_order(step, also=[on("pay", charge(1))]))
    api.events(id, until=lambda seen: of_type(seen, "action.finished"))
    gate.set()
    assert (api.finish(id)["status"], len(world.acted["charge"])) == ("completed", 1)


def test_a_planned_task_cannot_fire_a_trigger_by_taking_a_step_s_id(api, world):
    world.script(says({"orders": [], "n": 1}), says({"tasks": [TRIAGE]}), says(GOOD))
    paying = on({"field": "triage.orders[*]"}, charge(1))
    execution = api.run(flow=flow(TRIAGE, {"dag": {"plan": "model"}}, also=[paying]))
    assert (execution["status"], world.acted["charge"]) == ("completed", [])


def test_a_private_change_that_no_longer_fits_the_state_harms_nothing_else(api, world):
    gate, reply = paused(world, '{"orders": ["a"], ', '"n": "x"}')
    world.script(reply, says({"orders": [], "n": 1}))
    looking = world.hold("lookup")
    steps = [note(), lookup("x"), {"call": "stumble"}]
    id = api.create(flow=each_order(*steps, also=[on("clash", keep("notes", 0))]))
    until(lambda: world.acted["lookup"])
    api.signal(id, "clash")
    until(lambda: api.snapshot(id)["state"])
    looking.set()
    api.events(id, until=lambda seen: len(of_type(seen, "action.finished")) == 2)
    gate.set()
    assert api.settle(id)["data"] == {"notes": 0}


def test_a_crash_withdraws_the_guess_too(spawn, world):
    server = spawn().start()
    world.script(paused(world, '{"orders": ["stale", ', "")[1], says(GOOD))
    id = server.api.create(
        flow=each_order(note(), lookup("{{ value }}"), charge("{{ value.with.key | length }}"))
    )
    server.api.events(id, until=lambda seen: of_type(seen, "action.finished"))
    server.crash_and_restart()
    assert server.api.finish(id)["data"] == {"notes": ["a", "b"]}
    assert world.arguments("charge") == [{"amount": 1}] * 2
