import json

import pytest

from perdure.core.records import ActionRecord, Error
from perdure.runtime.recording.cut import Cut
from tests.rig import assert_gapless, of_type, text_of, until
from tests.rig.cast import Cast, unmet, write
from tests.rig.flows import APPROVAL, charge, flow, keep, lookup
from tests.rig.processes import read_events
from tests.rig.workspaces import Space, refusal
from tests.rig.world import answers, calls, refuses, says

CHARGE, LOOKUP = ("charge", {"amount": 1}), ("lookup", {"key": "a"})
TASK = {"goal": "Report.", "deliverables": ["report.md"], "effort": "low", "strategy": "taskboard"}


def configure(config, world):
    config["models"]["other"] = world.model("other")
    config["agents"] = {"fixed": {}, "open": {"overridable": ["model"]}}
    config["egress"] = {"allow": ["127.0.0.1"]}
    return {"PERDURE_SECRET_KEY": "a-secret-key-for-tests-0123456789abcdef"}


def fork(api, id, from_step, **body):
    return api.send_json(f"/v1/executions/{id}/fork?wait=60", from_step=from_step, **body)


def retry(api, id, **body):
    return api.send_json(f"/v1/executions/{id}/retry?wait=60", **body)


def refused(api, id, verb="fork", **body):
    return refusal(api.post(f"/v1/executions/{id}/{verb}", json=body))


def step_of(api, id, ending):
    return next(e["step"] for e in api.events(id) if (e["step"] or "").endswith(ending))


def test_a_fork_keeps_the_earlier_steps_and_may_take_another_model(api, world):
    world.script(calls(CHARGE), says("first"), says("second"))
    id = api.run(input="x", actions=["charge"])["id"]
    forked = fork(api, id, "turn/2", model="other")
    assert (forked["text"], forked["usage"]["model_requests"]) == ("second", 1)
    first, second = ([m["content"] for m in seen.body["messages"]] for seen in world.requests[1:])
    assert (world.requests[2].body["model"], second) == ("other", first)
    assert len(world.acted["charge"]) == 1
    assert api.records(forked["id"]) == api.records(id)
    assert api.settle(id)["text"] == "first"
    origin = api.read(f"/v1/executions/{forked['id']}/origin")
    assert (origin["forked_from"], origin["from_step"]) == (id, "turn/2")
    assert api.read(f"/v1/executions/{id}/forks")["items"] == [origin]


def test_a_fork_answers_like_create(api, world):
    world.script(says("first"), says("second"))
    path, body = f"/v1/executions/{api.run(input='x')['id']}/fork", {"from_step": "turn/1"}
    headers = {"idempotency-key": "fork-once", "accept": "text/event-stream"}
    with api.stream("POST", path, json=body, headers=headers) as response:
        events = list(read_events(response))
    assert_gapless(events)
    assert text_of(events) == "second"
    del headers["accept"]
    again = api.post(path, json=body, headers=headers)
    assert (again.status_code, again.json()["id"]) == (202, events[0]["execution_id"])
    other = api.post(path, json=body | {"model": "other"}, headers=headers)
    assert refusal(other) == (409, "idempotency_conflict")


def test_bad_forks_are_refused_with_their_cause(api, world):
    world.script(says("ok"))
    id = api.run(input="x")["id"]
    wrong = api.post(f"/v1/executions/{id}/fork", json={"from_step": "turn/2"})
    assert refusal(wrong) == (422, "unknown_step")
    assert "Did you mean 'turn/1'" in wrong.text
    assert refused(api, id, from_step="turn/1", model="othre") == (422, "unknown_model")
    assert refused(api, id, "retry") == (409, "not_failed")
    with api.with_key("admin", tenant="strangers") as stranger:
        assert refused(stranger, id, from_step="turn/1") == (404, "not_found")


@pytest.mark.parametrize("call", [CHARGE, ("upsert", {"key": "a"})])
def test_a_write_is_repeated_only_on_request(api, world, call):
    world.script(calls(call), says("first"), says("second"))
    id = api.run(input="x", actions=[call[0]])["id"]
    for step in ("turn/1", "turn/1/call/1"):
        assert refused(api, id, from_step=step) == (409, "would_repeat_writes")
    assert fork(api, id, "turn/1/call/1", repeat_writes=True)["text"] == "second"
    assert len({seen.headers["idempotency-key"] for seen in world.acted[call[0]]}) == 2


def test_a_write_in_flight_or_unknown_counts_until_a_person_rules_it_out(api, world):
    world.hold("charge")
    world.script(calls(CHARGE), says("Without it."))
    id = api.create(input="x", actions=["charge"])
    until(lambda: world.acted["charge"])
    assert refused(api, id, from_step="turn/1") == (409, "would_repeat_writes")
    api.send_json(f"/v1/executions/{id}/cancel")
    assert refused(api, id, from_step="turn/1") == (409, "would_repeat_writes")
    api.decide(id, "answer", value={"outcome": "failed"})
    assert fork(api, id, "turn/1")["text"] == "Without it."


def test_a_dropped_call_is_approved_anew(api, world):
    world.script(calls(("refund", {"amount": 1})), says("ok"))
    id = api.run(input="x", actions=["refund"])["id"]
    api.decide(id)
    api.finish(id)
    forked = fork(api, id, "turn/1/call/1", repeat_writes=True)
    assert [wait["kind"] for wait in forked["waiting_on"]] == ["approval"]
    assert len(world.acted["refund"]) == 1


def test_a_kept_approval_of_a_flow_is_given_again_before_anything_runs(api, world):
    id = api.run(flow=flow(lookup("a"), APPROVAL, charge(1, id="pay")))["id"]
    api.decide(id)
    step = step_of(api, id, "pay")
    denied, approved = (fork(api, id, step, repeat_writes=True)["id"] for _ in range(2))
    assert api.pending(denied)[0]["prompt"] == "Go on?"
    api.decide(denied, "deny")
    assert "denied" in api.finish(denied)["error"]["message"]
    assert len(world.acted["charge"]) == 1
    api.decide(approved)
    assert api.finish(approved)["status"] == "completed"
    assert (len(world.acted["lookup"]), len(world.acted["charge"])) == (1, 2)
    assert retry(api, denied)["status"] == "waiting"


def test_a_forks_snapshot_is_exported_only_once_its_approvals_are_given_again(api, world):
    id = api.run(flow=flow(APPROVAL, {"wait": {"signal": "go"}}, charge(1)))["id"]
    api.decide(id)
    forked = fork(api, id, api.settle(id)["waiting_on"][0]["step"])["id"]
    path = f"/v1/executions/{forked}/snapshot/export"
    assert refusal(api.get(path)) == (409, "approval_needed")
    api.decide(forked)
    api.settle(forked)
    moved = api.send_json("/v1/snapshots/import", **api.read(path))["id"]
    api.signal(moved, "go")
    assert (api.finish(moved)["status"], len(world.acted["charge"])) == ("completed", 1)


def test_a_fork_sees_the_history_but_joins_no_session(api, world):
    world.script(says("Hello, Ada."), says("Ada."), says("You are Ada."))
    api.run(input="I am Ada.", session="forked")
    forked = fork(api, api.run(input="Who am I?", session="forked")["id"], "turn/1")
    assert forked["session"] is None
    assert world.requests[2].body["messages"] == world.requests[1].body["messages"]
    assert api.read("/v1/sessions/forked")["turns"] == 2


def test_one_that_its_session_turned_away_is_not_retried_outside_it(api):
    api.run(flow=flow(APPROVAL), session="taken")
    id = api.create(input="x", session="taken", on_busy="reject", start_in=0.01)
    assert api.finish(id)["error"]["code"] == "session_busy"
    assert refused(api, id, "retry") == (409, "not_forkable")


def test_a_keys_bounds_hold(api, world):
    world.always = lambda _: says("ok")
    with api.with_key("run", agents=["fixed", "open"]) as bounded:
        fixed, open = (bounded.run(agent=name, input="x")["id"] for name in ("fixed", "open"))
        wider = api.run(agent="fixed", input="x", actions=[], system="Anything goes.")["id"]
        assert refused(bounded, wider, from_step="turn/1") == (403, "out_of_bounds")
        assert refused(bounded, fixed, from_step="turn/1", model="other") == (403, "out_of_bounds")
        assert fork(bounded, fixed, "turn/1")["agent"] == "fixed"
        assert fork(bounded, open, "turn/1", model="other")["status"] == "completed"


def test_a_private_workspace_is_copied_as_it_was(api, world):
    first, second, third = (
        write("a.txt", "one"),
        write("a.txt", " two", mode="append"),
        write("b.txt", "b"),
    )
    world.script(calls(first), calls(second, third), says("ok"))
    world.script(calls(write("a.txt", " three", mode="append")), says("ok"))
    id = api.run(input="x", actions=["workspace_write"])["id"]
    Space(api, id).note("From outside.")
    copy = Space(api, fork(api, id, "turn/2", repeat_writes=True)["workspace"])
    assert (copy.get("a.txt").text, copy.get("b.txt").status_code) == ("one three", 404)
    assert [record["content"] for record in copy.items("records")] == ["From outside."]
    assert Space(api, id).get("a.txt").text == "one two"


@pytest.mark.parametrize("workspace", [None, "shared-by-forks"])
def test_a_fork_reads_the_artifacts_of_kept_calls(api, world, workspace):
    def read_on(seen):
        last = json.loads(seen.body["messages"][-1]["content"])
        if "artifact" in last:
            return calls(("read_artifact", {"path": last["artifact"], "find": "needle"}))
        return says(last["text"][-6:])

    world.results["lookup"].append(answers("hay " * 10_000 + "needle"))
    world.script(calls(LOOKUP), says("first"))
    id = api.run(input="x", actions=["lookup"], workspace=workspace)["id"]
    world.always = read_on
    assert fork(api, id, "turn/2")["text"] == "needle"


def test_a_flow_forks_from_a_step_an_item_or_a_turn_and_so_does_its_fork(api, world):
    each = {"for_each": ["a", "b"], "concurrency": 1, "steps": [lookup("{{ item }}", id="find")]}
    ask = {"id": "ask", "agent": {"input": "x", "actions": ["lookup"]}}
    world.script(calls(LOOKUP), says("1"), says("2"), says("3"), says("4"), says("5"))
    id = api.run(flow=flow(charge(1), keep("paid"), each, ask, keep("said")))["id"]
    at_ask = step_of(api, id, "ask")
    forked = fork(api, id, f"{at_ask}/turn/2")
    assert forked["data"] == api.settle(id)["data"] | {"said": "2"}
    assert fork(api, forked["id"], at_ask)["data"]["said"] == "3"
    assert len(world.acted["lookup"]) == 3
    assert fork(api, id, step_of(api, id, "1/find"))["data"]["said"] == "4"
    assert (world.arguments("lookup")[3:], len(world.acted["charge"])) == ([{"key": "b"}], 1)
    first = of_type(api.events(id), "step.started")[0]["step"]
    assert refused(api, id, from_step=first) == (409, "would_repeat_writes")
    assert fork(api, id, first, repeat_writes=True)["data"]["said"] == "5"


def test_an_imported_flow_forks_from_its_later_steps(api, world):
    id = api.run(flow=flow(charge(1), {"wait": {"signal": "go"}}, lookup("a", id="find")))["id"]
    export = api.read(f"/v1/executions/{id}/snapshot/export")
    moved = api.send_json("/v1/snapshots/import", **export)["id"]
    api.signal(moved, "go")
    assert fork(api, moved, step_of(api, moved, "find"))["status"] == "completed"
    assert (len(world.acted["charge"]), len(world.acted["lookup"])) == (1, 2)


def move(api, id):
    api.settle(id)
    export = api.read(f"/v1/executions/{id}/snapshot/export")
    return api.send_json("/v1/snapshots/import", **export)["id"]


def test_a_fork_asks_again_for_an_approval_from_before_an_import(api, world):
    refund = {"action": "refund", "arguments": {"amount": 5}}
    steps = [refund, APPROVAL, {"wait": {"signal": "go"}}, charge(1, id="pay")]
    id = api.run(flow=flow(*steps))["id"]
    api.decide(id)
    [asked] = api.settle(id)["waiting_on"]
    api.decide(id)
    moved = move(api, move(api, id))
    api.signal(moved, "go")
    assert api.finish(moved)["status"] == "completed", "an import itself goes on unasked"
    forked = fork(api, moved, step_of(api, moved, "pay"), repeat_writes=True)["id"]
    assert [item["prompt"] for item in api.pending(forked)] == ["Go on?"]
    assert len(world.acted["charge"]) == 1
    api.decide(forked)
    assert (api.finish(forked)["status"], len(world.acted["charge"])) == ("completed", 2)
    assert refused(api, moved, from_step=asked["step"]) == (422, "unknown_step")


def test_an_imported_flow_does_not_fork_from_before_its_oldest_snapshot(api, world):
    go = {"wait": {"signal": "go"}}
    moved = move(api, api.create(flow=flow(go, lookup("a", id="find"), go, go, go, go)))
    for _ in range(5):
        api.settle(moved)
        api.signal(moved, "go")
    assert refused(api, moved, from_step=step_of(api, moved, "find")) == (422, "unknown_step")


@pytest.mark.parametrize(
    ("failing", "code"),
    [
        (refuses(400), "model_failed"),
        (says("prose"), "output_invalid"),
        (says("{", finish="length"), "output_truncated"),
    ],
)
def test_a_retry_goes_on_from_the_turn_that_failed(api, world, failing, code):
    world.script(calls(CHARGE), failing, says({"n": 1}))
    failed = api.run(
        input="x", actions=["charge"], output={"fields": {"n": "int"}, "max_retries": 0}
    )
    assert failed["error"]["code"] == code
    assert retry(api, failed["id"])["data"] == {"n": 1}
    assert refused(api, failed["id"], "retry") == (409, "already_retried")
    assert len(world.acted["charge"]) == 1


def test_deleting_a_retry_does_not_make_way_for_a_second_one(api, world):
    world.script(refuses(400), calls(CHARGE), says("Paid."), says("Not again."))
    id = api.run(input="x", actions=["charge"])["id"]
    assert api.delete(f"/v1/executions/{retry(api, id)['id']}").is_success
    assert refused(api, id, "retry") == (409, "already_retried")
    again = retry(api, id, repeat_writes=True)["id"]
    [entry] = api.read("/v1/audit", action="execution.repeated", subject=id)["items"]
    assert entry["details"] == {"fork": again, "dropped_writes": 0}


def test_an_idempotent_call_counts_as_written_if_only_its_last_try_never_left():
    def dropped(tries):
        error = Error(code="not_sent", message="Cannot connect.")
        call = {"id": "ac_1", "step": "s", "action": "upsert", "arguments": {}, "error": error}
        record = ActionRecord(**call, effect="idempotent", status="cancelled", tries=tries)
        return Cut(kept=[], dropped=[record])

    assert (len(dropped(1).writes), len(dropped(2).writes)) == (0, 1)


def test_a_retry_of_a_dag_keeps_a_write_that_finished_alongside_the_failure(api, world):
    world.results["lookup"].append(answers({"error": "not yet"}, 400))
    gate = world.hold("lookup")
    tasks = [lookup("a", id="find"), charge(1, id="pay"), charge(2, id="tip", depends_on=["find"])]
    id = api.create(dag={"tasks": tasks})
    api.events(id, until=lambda events: of_type(events, "step.finished"))
    gate.set()
    assert api.finish(id)["error"]["code"] == "step_failed"
    assert refused(api, id, from_step=step_of(api, id, "find")) == (409, "would_repeat_writes")
    assert retry(api, id)["data"].keys() == {"find", "pay", "tip"}
    assert world.arguments("charge") == [{"amount": 1}, {"amount": 2}]


def test_a_retry_takes_a_persons_word_for_an_abandoned_write(api, world):
    world.results["lookup"].append(answers({"error": "not yet"}, 400))
    world.hold("charge")
    gate = world.hold("lookup")
    id = api.create(dag={"tasks": [lookup("a", id="find"), charge(1, id="pay")]})
    until(lambda: world.acted["charge"])
    gate.set()
    api.finish(id)
    assert refused(api, id, "retry") == (409, "would_repeat_writes")
    api.decide(id, "answer", value={"outcome": "done", "result": "paid"})
    assert retry(api, id)["data"]["pay"] == "paid"
    assert len(world.acted["charge"]) == 1


def test_a_retry_keeps_a_write_made_by_the_handler_of_an_abandoned_call(api, world):
    world.hold("lookup", key="slow")
    gate = world.hold("upsert")
    world.results["upsert"].append(answers({"error": "not yet"}, 400))
    handler = {"agent": {"input": "x", "actions": ["charge", "refund"]}}
    world.script(calls(CHARGE), calls(("refund", {"amount": 1})))
    late = lookup("slow", id="late", timeout=0.05, on_error=[handler])
    id = api.create(
        dag={"tasks": [late, {"id": "b", "action": "upsert", "arguments": {"key": "b"}}]}
    )
    until(lambda: api.pending(id))
    gate.set()
    assert api.finish(id)["status"] == "failed"
    assert [wait["kind"] for wait in retry(api, id)["waiting_on"]] == ["approval"]
    assert (len(world.acted["charge"]), len(world.requests)) == (1, 2)


def test_a_retry_asks_again_what_nobody_answered_in_time(api):
    id = api.create(
        flow=flow({"wait": {"kind": "clarification", "prompt": "Who?", "timeout": 0.3}})
    )
    assert api.finish(id)["error"]["code"] == "step_failed"
    again = api.send_json(f"/v1/executions/{id}/retry")["id"]
    assert of_type(api.events(again), "inbox.opened")[0]["item"]["prompt"] == "Who?"


def test_a_retry_is_announced_and_counts_against_its_tenants_limits(api, world):
    api.put("/v1/tenants/frugal/limits", json={"max_starts_per_minute": 2})
    world.script(refuses(400), says("ok"))
    with api.with_key("run", tenant="frugal") as frugal:
        id = frugal.run(input="x", webhook={"url": f"{world.url}/act/hook"}, start_in=0.01)["id"]
        retried = retry(frugal, id)["id"]
        assert refused(frugal, id, from_step="turn/1") == (429, "rate_limited")
    until(lambda: any(retried in seen.text for seen in world.acted["hook"]))


def test_a_retry_of_a_flows_agent_keeps_its_calls(api, world):
    world.script(calls(CHARGE), refuses(400), says("ok"))
    failed = api.run(flow=flow({"agent": {"input": "x", "actions": ["charge"]}}, keep("said")))
    assert retry(api, failed["id"])["data"] == {"said": "ok"}
    assert len(world.acted["charge"]) == 1


@pytest.mark.parametrize("workspace", [None, "shared-by-tasks"])
def test_a_task_is_retried_and_forked_with_the_files_that_it_wrote(api, world, workspace):
    Cast(world, verify=lambda scene: refuses(400))
    failed = api.run(**TASK, workspace=workspace)
    assert failed["error"]["code"] == "model_failed"
    cast = Cast(world, answer=lambda scene: "Said anew.")
    retried = retry(api, failed["id"])
    assert (retried["task"]["accepted"], list(cast.scenes)) == (True, ["verify"])
    forked = fork(api, retried["id"], "answer")
    assert (forked["task"]["accepted"], forked["text"]) == (True, "Said anew.")
    assert Space(api, forked["workspace"]).get("report.md").text == "Roll back by restoring.\n"


def test_a_task_that_was_not_accepted_goes_through_its_last_round_again(api, world):
    Cast(world, verify=lambda scene: {"verdicts": [unmet("c1")]})
    failed = api.run(**TASK)
    assert failed["error"]["code"] == "task_not_accepted"
    cast = Cast(world)
    assert refused(api, failed["id"], "retry") == (409, "would_repeat_writes")
    assert retry(api, failed["id"], repeat_writes=True)["task"]["accepted"]
    assert len(cast.scenes["plan"]) == 1


@pytest.mark.parametrize(
    "step",
    [
        {"wait": {"kind": "clarification"}},
        {"wait": {"signal": "go"}},
        {"wait": {"signal": "never", "timeout": 1.1, "default": 1}},
        {"sleep": 1.1},
    ],
    ids=["answer", "signal", "default", "sleep"],
)
def test_a_retry_does_not_wait_again_if_the_step_after_a_wait_failed(api, step):
    id = api.create(flow=flow(step, keep("x", "{{ value.missing }}")))
    if "kind" in step.get("wait", ()):
        api.send_json(f"/v1/inbox/{api.settle(id)['waiting_on'][0]['inbox_id']}/answer", value=1)
    elif step.get("wait") == {"signal": "go"}:
        api.send_json(f"/v1/executions/{id}/signals", name="go")
    error = api.finish(id)["error"]
    again = retry(api, id)
    assert again["error"] == error
    assert "execution.waiting" not in [event["type"] for event in api.events(again["id"])]
