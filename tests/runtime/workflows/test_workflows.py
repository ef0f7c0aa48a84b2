"""Workflows on a real server. Every wait drops the function, so going on replays it."""

import pytest

from tests.rig import ROOT, assert_gapless, of_type, until
from tests.rig.flows import flow
from tests.rig.world import answers, calls, refuses, says

PLUGIN = "tests.runtime.workflows.samples"


def configure(config, world):
    config["plugins"] = [PLUGIN]
    config["agents"] = {"clerk": {"system": "CLERK", "actions": ["workspace_read"]}}
    return {"PYTHONPATH": ROOT}


def decide(api, id, prompt, verb="approve"):
    [item] = until(lambda: [item for item in api.pending(id) if item["prompt"] == prompt])
    api.send_json(f"/v1/inbox/{item['id']}/{verb}")


def undone(world):
    return [int(arguments["key"].split()[1]) for arguments in world.arguments("upsert")]


def test_types_time_and_randomness_are_the_same_on_a_replay(api):
    waiting = api.run(workflow="typed", input={"total": 3})
    assert [(each["kind"], each["signal"]) for each in waiting["waiting_on"]] == [("signal", "go")]
    assert (waiting["workflow"], waiting["workflow_version"]) == ("typed", 1)
    api.signal(waiting["id"], "go", {"total": 10})
    events = api.events(waiting["id"])
    assert_gapless(events)
    assert events[-1]["execution"]["data"] == {"total": 15}
    assert [event["value"] for event in of_type(events, "flow.published")] == [{"year": 2030}]
    assert api.records(waiting["id"])[0]["arguments"] == {"seats": 3}


@pytest.mark.parametrize(
    ("request_", "code", "words"),
    [
        ({"workflow": "typed", "input": {"total": "x"}}, "invalid_request", "input.total"),
        ({"workflow": "sleeper", "input": 1}, "invalid_request", "takes none"),
        ({"workflow": "tpyed"}, "unknown_workflow", "Did you mean 'typed'?"),
        ({"workflow": "typed@2"}, "unknown_workflow", "version"),
        ({"workflow": "sleeper", "goal": "x"}, "invalid_request", "workflow"),
    ],
)
def test_a_bad_request_is_refused_before_it_is_stored(api, request_, code, words):
    refusal = api.post("/v1/executions", json=request_).json()
    assert (refusal["status"], refusal["code"]) == (422, code)
    assert words in refusal["detail"]


def test_task_groups_and_races_wait_for_free_and_keep_their_order(api, world):
    waiting = api.run(workflow="concurrent")
    assert [wait["kind"] for wait in waiting["waiting_on"]] == ["approval", "approval"]
    id = waiting["id"]
    for amount, verb in [(2, "approve"), (1, "deny"), (4, "approve"), (3, "approve")]:
        decide(api, id, f"Charge {amount}?", verb)
        api.settle(id)
    assert api.finish(id)["data"] == [1, 2, 4, 3]
    assert [each["amount"] for each in world.arguments("charge")] == [2, 4, 3]
    assert len(world.acted["lookup"]) == 1


def test_a_time_out_is_durable_and_withdraws_the_question(api):
    events = api.events(api.create(workflow="impatient"))
    assert of_type(events, "execution.waiting")
    assert of_type(events, "inbox.resolved")[0]["item"]["status"] == "cancelled"
    assert events[-1]["execution"]["data"] == "gave up"


def test_a_sleeping_workflow_is_listed_and_cancelled_at_once(api):
    sleeping = api.run(workflow="sleeper")
    assert [wait["kind"] for wait in sleeping["waiting_on"]] == ["sleep"]
    listed = api.read("/v1/executions", workflow="sleeper@1", status="waiting")["items"]
    assert [each["id"] for each in listed] == [sleeping["id"]]
    assert api.get(f"/v1/executions/{sleeping['id']}/graph").json()["code"] == "not_a_flow"
    assert api.send_json(f"/v1/executions/{sleeping['id']}/cancel")["status"] == "cancelled"


def test_the_registered_workflows_are_listed_with_their_schemas(api):
    [typed] = [each for each in api.read("/v1/workflows")["items"] if each["name"] == "typed"]
    assert (typed["versions"], typed["input_schema"]["required"]) == ([1], ["total"])


def test_an_item_that_waits_gives_up_its_slot(api, world):
    id = api.run(workflow="pay_all", input=[100, 1, 200, 2])["id"]
    assert world.arguments("charge") == [{"amount": 1}, {"amount": 2}]
    decide(api, id, "Pay 200?")
    decide(api, id, "Pay 100?")
    assert api.finish(id)["data"] == [100, 1, 200, 2]


def test_so_does_one_whose_action_needs_approval_and_the_window_holds(api, world):
    gate = world.hold("credit")
    id = api.create(workflow="refund_all", input=[500, 600, 1, 2, 3])
    until(lambda: len(world.acted["credit"]) == 2)
    assert len(api.pending(id)) == 2
    assert len(api.records(id)) == 4
    gate.set()
    until(lambda: len(world.acted["credit"]) == 3)
    api.decide(id)
    api.decide(id)
    assert api.finish(id)["data"] == 5


def test_a_failure_undoes_every_write_newest_first_and_a_retry_makes_them_again(api, world):
    world.results["lookup"].append(answers({"error": "closed"}, 400))
    failed = api.finish(api.create(workflow="pay_all", input=[1, 2, 3]))
    assert failed["error"]["code"] == "workflow_failed"
    assert "lookup/1 failed" in failed["error"]["message"]
    assert undone(world) == [3, 2, 1]
    retry = api.send_json(f"/v1/executions/{failed['id']}/retry")
    assert api.finish(retry["id"])["data"] == [1, 2, 3]
    assert [each["amount"] for each in world.arguments("charge")] == [1, 2, 3] * 2


def test_an_undo_that_fails_is_named_and_the_others_go_on(api, world):
    world.results["lookup"].append(answers({}, 400))
    world.results["upsert"].append(answers({"error": "too late"}, 400))
    error = api.finish(api.create(workflow="pay_all", input=[1, 2]))["error"]
    assert error["code"] == "undo_failed"
    assert "@item/1/charge/1" in error["message"]
    assert undone(world) == [2, 1]


def test_a_cancel_undoes_the_writes_unless_it_is_forced(api, world):
    id = api.run(workflow="pay_all", input=[0, 7])["id"]
    assert api.send_json(f"/v1/executions/{id}/cancel")["status"] == "running"
    assert (api.finish(id)["status"], undone(world)) == ("cancelled", [7, 0])
    id = api.run(workflow="pay_all", input=[0, 8])["id"]
    assert api.send_json(f"/v1/executions/{id}/cancel?force=true")["status"] == "cancelled"
    assert undone(world) == [7, 0]


def test_a_write_in_flight_at_the_failure_is_left_to_finish_and_is_undone(api, world):
    gate = world.hold("charge")
    id = api.create(workflow="fail_meanwhile", input=world.url)
    until(lambda: world.acted["charge"])
    api.signal(id, "go", "Stop.")
    api.events(id, until=lambda events: of_type(events, "flow.signal"))
    gate.set()
    assert api.finish(id)["error"]["message"] == "The workflow raised ValueError: Stop."
    assert undone(world) == [5]


def test_a_write_cut_off_by_a_crash_goes_to_a_person_and_is_undone_if_it_was_made(spawn, world):
    server = spawn(world.config() | {"plugins": [PLUGIN]}, PYTHONPATH=ROOT).start()
    world.hold("charge")
    id = server.api.create(workflow="fail_meanwhile", input=world.url)
    until(lambda: world.acted["charge"])
    server.kill()
    server.start()
    until(lambda: server.api.pending(id))
    server.api.signal(id, "go", "Stop.")
    assert [wait["kind"] for wait in server.api.settle(id)["waiting_on"]] == ["decision"]
    server.api.decide(id, "answer", value={"outcome": "done", "result": {"with": {"amount": 5}}})
    assert server.api.finish(id)["error"]["code"] == "workflow_failed"
    assert (len(world.acted["charge"]), undone(world)) == (1, [5])


def test_a_step_is_tried_once_unless_it_has_retry_and_keeps_its_key(api):
    assert api.run(workflow="retrying", input=0)["data"] == "flaky/1"
    assert api.run(workflow="retrying", input=1)["data"] == [2, 2, {"text": "hello"}]


def test_agents_stream_share_the_budget_and_keep_their_workspace(api, world):
    world.script(says({"value": ["Ada"]}))
    id = api.run(workflow="asking")["id"]
    world.script(calls(("workspace_read", {"path": "total.txt"})), says("It is 12."))
    api.decide(id, "answer", value={"total": 12})
    events = api.events(id)
    done = events[-1]["execution"]
    assert (done["data"], done["text"]) == ({"names": ["Ada"], "text": "It is 12."}, "It is 12.")
    assert done["usage"]["model_requests"] == 3
    assert {event["step"] for event in of_type(events, "field.done")} == {"workflow/agent/1"}
    assert "CLERK" in world.requests[1].text
    assert "12" in world.requests[2].body["messages"][-1]["content"]


def test_a_retry_keeps_what_was_finished_and_a_fork_starts_from_a_step(api, world):
    world.script(says({"value": []}), refuses(400))
    id = api.run(workflow="asking")["id"]
    api.decide(id, "answer", value={"total": 1})
    assert api.finish(id)["error"]["code"] == "workflow_failed"
    world.script(says("Retried."), says("Forked."))
    retry = api.send_json(f"/v1/executions/{id}/retry")["id"]
    assert api.finish(retry)["text"] == "Retried."
    fork = api.send_json(f"/v1/executions/{retry}/fork", from_step="workflow/clerk/1")["id"]
    assert api.finish(fork)["data"] == {"names": [], "text": "Forked."}


def test_continuing_as_new_empties_the_history_and_loses_no_signal(api):
    id = api.run(workflow="endless", input=[])["id"]
    api.signal(id, "item", "a")
    api.settle(id)
    api.signal(id, "item", "b")
    api.signal(id, "item", "c")
    assert api.finish(id)["data"] == [["a", "b", "c"], 0]


def test_closing_fails_a_wait_for_a_signal(api):
    id = api.run(workflow="endless", input=[])["id"]
    api.send_json(f"/v1/executions/{id}/close")
    assert "closed before the signal 'item' came" in api.finish(id)["error"]["message"]


def test_the_history_is_bounded(api):
    error = api.run(workflow="looping", limits={"max_steps": 20})["error"]
    assert (error["code"], "max_steps" in error["message"]) == ("limit_exceeded", True)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("thread", "call it with ctx.step"),
        ("deadlock", "none of its steps or waits can finish"),
        ("exit", "SystemExit"),
        ("name", "'a/b' cannot name a step"),
        ("nested", "A step cannot use it"),
        ("result", "cannot be journaled"),
        ("action", "Did you mean 'charge'?"),
        ("agent", "Unknown agent 'nobody'"),
        ("refused", "pay/1 failed (action_failed): No."),
        ("return", "breaks its return hint"),
    ],
)
def test_a_mistake_fails_the_workflow_with_its_cause(api, mistake, words):
    error = api.run(workflow="mistaken", input=mistake)["error"]
    assert error["code"] == "workflow_failed"
    assert words in error["message"]


def test_a_request_s_actions_and_policy_bind_the_workflow(api, world):
    narrowed = api.run(workflow="refund_all", input=[1], actions=["lookup"])
    assert "not among the request's actions" in narrowed["error"]["message"]
    denied = api.run(workflow="refund_all", input=[1], policy=[{"verdict": "deny"}])
    assert "(denied)" in denied["error"]["message"]
    assert not world.acted["credit"]


def test_a_key_starts_only_the_workflows_that_it_lists(api):
    with api.with_key("run", workflows=["sleeper"]) as bounded:
        assert bounded.run(workflow="sleeper")["status"] == "waiting"
        for request in [{"workflow": "impatient"}, {"workflow": "sleeper", "model": "main"}]:
            assert bounded.post("/v1/executions", json=request).json()["code"] == "out_of_bounds"


def test_a_handler_with_ctx_asks_a_model_waits_publishes_live_and_reads_its_writes(api, world):
    world.script(says("Fine."))
    steps = [{"set": {"count": 1}}, {"id": "r", "call": "review"}, {"id": "g", "call": "greet"}]
    id = api.run(flow=flow(*steps, result="{{ [steps.r, steps.g, state.count] }}"), input="x")["id"]
    early = api.read(f"/v1/executions/{id}/events")["items"]
    assert [event["value"] for event in of_type(early, "flow.published")] == ["reviewing"]
    api.decide(id)
    events = api.events(id)
    assert events[-1]["execution"]["data"] == [["Fine.", True, 2], "hello", 2]
    assert len(of_type(events, "flow.published")) == 1
