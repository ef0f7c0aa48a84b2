"""Delegates and handoffs, on a real server."""

import json

import pytest

from tests.rig import of_type, until
from tests.rig.cast import Cast
from tests.rig.flows import flow
from tests.rig.world import Reply, answers, calls, refuses, says

NO_CHARGES = [{"verdict": "deny", "actions": ["charge"], "reason": "PARENT-RULE"}]
TOTAL = {"fields": {"total": "int"}}


def configure(config, world):
    config["agents"] = {
        "billing": {"description": "Money.", "system": "BILLING", "actions": ["refund", "charge"]},
        "counter": {"system": "COUNTER", "actions": ["lookup"], "output": TOTAL},
        "librarian": {"system": "LIBRARIAN", "workspace": "library", "actions": ["workspace_read"]},
        "boss": {"system": "BOSS", "delegates": ["billing", "counter", "librarian"]},
        "writer": {"goal": "Write a report.", "deliverables": ["report.md"], "workspace": "desk"}
        | {"strategy": "flat"},
        "nested": {"system": "NESTED", "delegates": ["nested"]},
        "triage": {"system": "TRIAGE", "actions": ["lookup"], "handoffs": ["billing", "librarian"]},
        "ping": {"system": "PING", "handoffs": ["pong"]},
        "pong": {"system": "PONG", "handoffs": ["ping"]},
    }


def ask(agent, job="Do it."):
    return agent, {"input": job}


def last_result(seen):
    return seen.body["messages"][-1]["content"]


def test_a_delegate_waits_for_approval_and_its_cost_counts(api, world):
    world.script(calls(ask("billing", "Refund A7.")), calls(("refund", {"amount": 7})))
    id = api.run(agent="boss", input="SECRET-QUESTION", session="delegating")["id"]
    assert api.pending(id)[0]["step"] == "turn/1/call/1/@agent/turn/1/call/1"
    world.script(says("Refunded."), says("All done."))
    api.decide(id)
    events = api.events(id)
    done = events[-1]["execution"]
    assert (done["text"], done["answered_by"]) == ("All done.", "boss")
    assert (done["usage"]["model_requests"], world.arguments("refund")) == (4, [{"amount": 7}])
    assert "SECRET-QUESTION" not in world.requests[1].text
    assert last_result(world.requests[3]) == "Refunded."
    assert {e["step"] for e in of_type(events, "text.delta") if e["answer"]} == {"turn/2"}
    [turn] = api.read("/v1/sessions/delegating/turns")["items"]
    assert [call["name"] for m in turn["messages"] for call in m["calls"]] == ["billing"]


def test_delegates_run_side_by_side_and_return_data(api, world):
    gate = world.gate()
    world.script(calls(ask("counter", "a"), ask("counter", "b")))
    world.script(*[Reply([gate, *says({"total": 2}).frames])] * 2, says("Four."))
    id = api.create(agent="boss", input="x")
    until(lambda: len(world.requests) == 3)
    gate.set()
    assert api.finish(id)["text"] == "Four."
    assert [record["result"] for record in api.records(id)] == [{"total": 2}] * 2


def test_a_delegate_faces_its_parent_s_policy(api, world):
    world.script(calls(ask("billing")), calls(("charge", {"amount": 1})), says("No."), says("No."))
    api.run(agent="boss", input="x", policy=NO_CHARGES)
    assert "PARENT-RULE" in last_result(world.requests[2])
    assert not world.acted["charge"]


def test_a_delegate_is_pinned_when_the_execution_is_created(api, world):
    api.put("/v1/agents/helper", json={"system": "FIRST-REVISION"})
    world.script(calls(("refund", {"amount": 1})))
    id = api.run(input="x", actions=["refund"], delegates=["helper"])["id"]
    api.put("/v1/agents/helper", json={"system": "SECOND-REVISION"})
    world.script(calls(ask("helper")), says("a"), says("b"))
    api.decide(id)
    api.finish(id)
    assert "FIRST-REVISION" in world.requests[2].text


def test_a_retry_keeps_a_delegate_s_finished_steps(api, world):
    world.script(calls(ask("billing")), calls(("charge", {"amount": 1})), refuses(400))
    failed = api.run(agent="boss", input="x")
    assert failed["error"]["code"] == "model_failed"
    world.script(says("Charged."), says("Done."))
    retry = api.send_json(f"/v1/executions/{failed['id']}/retry")
    assert (api.finish(retry["id"])["text"], len(world.acted["charge"])) == ("Done.", 1)


def test_a_retry_reads_the_artifacts_in_a_delegate_s_own_workspace(api, world):
    api.put("/v1/agents/clerk", json={"workspace": "archive", "actions": ["lookup"]})
    world.results["lookup"].append(answers("needle " * 9000))
    world.script(calls(ask("clerk")), calls(("lookup", {"key": "a"})), refuses(400))
    failed = api.run(input="x", delegates=["clerk"])

    def reply(seen):
        if '"artifact"' not in last_result(seen):
            return says(last_result(seen))
        path = json.loads(last_result(seen))["artifact"]
        return calls(("read_artifact", {"path": path, "chars": 20}))

    world.always = reply
    retry = api.send_json(f"/v1/executions/{failed['id']}/retry")
    assert "needle" in api.finish(retry["id"])["text"]


def test_a_delegate_that_fails_at_its_job_is_an_error_that_its_parent_sees(api, world):
    world.script(calls(ask("counter")), *[says("no number")] * 4, says("I could not count."))
    assert api.run(agent="boss", input="x")["text"] == "I could not count."
    assert "counter did not finish" in last_result(world.requests[-1])


def test_depth_is_bounded(api, world):
    world.always = lambda seen: (
        says("Done.") if seen.body["messages"][-1]["role"] == "tool" else calls(ask("nested"))
    )
    assert api.run(agent="nested", input="x")["usage"]["model_requests"] == 10
    assert "nested only 4 deep" in last_result(world.requests[5])


@pytest.mark.parametrize("use", ["delegate", "handoff", "step"])
def test_a_stored_agent_keeps_its_workspace_wherever_it_is_used(api, world, use):
    api.put("/v1/workspaces/library/files/hours.txt", content=b"NINE-TO-FIVE")
    reading = [calls(("workspace_read", {"path": "hours.txt"})), says("Nine.")]
    if use == "delegate":
        world.script(calls(ask("librarian")), *reading, says("Nine."))
        api.run(agent="boss", input="x")
    elif use == "handoff":
        world.script(calls(("transfer_to_librarian", {})), *reading)
        api.run(agent="triage", input="x")
    else:
        world.script(*reading)
        api.run(flow=flow({"agent": {"agent": "librarian", "input": "x"}}))
    assert any("NINE-TO-FIVE" in seen.text for seen in world.requests)


@pytest.mark.parametrize("use", ["delegate", "step"])
def test_a_task_can_be_a_delegate_or_a_step(api, world, use):
    cast = Cast(world)
    if use == "delegate":
        world.script(calls(ask("writer", "THE-TOPIC")))
        world.always = lambda seen: (
            says(last_result(seen)) if "EDITOR" in seen.text else cast.play(seen)
        )
        result = api.run(system="EDITOR", input="x", delegates=["writer"])["text"]
    else:
        definition = flow({"id": "w", "agent": "writer"}, result="{{ steps.w }}")
        result = api.run(flow=definition, input="THE-TOPIC")["data"]
    assert "The report is ready." in result
    assert "THE-TOPIC" in cast.scenes["work"][0].seen.text
    assert "Roll back" in api.get("/v1/workspaces/desk/files/report.md").text


def test_a_handoff_passes_the_conversation_on_and_lasts(api, world):
    world.script(calls(("lookup", {"key": "ORDER-7"})), calls(("transfer_to_billing", {})))
    world.script(calls(("charge", {"amount": 1})), says("Billing here."))
    first = api.run(agent="triage", input="FIRST-QUESTION", session="s", policy=NO_CHARGES)
    assert (first["answered_by"], first["text"]) == ("billing", "Billing here.")
    taken_over = world.requests[2].text
    assert all(words in taken_over for words in ("BILLING", "FIRST-QUESTION", "ORDER-7"))
    assert "TRIAGE" not in taken_over
    assert not world.acted["charge"]
    world.script(says("Still billing."), says("Another agent."))
    assert api.run(agent="triage", input="And now?", session="s")["answered_by"] == "billing"
    assert "FIRST-QUESTION" in world.requests[4].text
    assert api.run(agent="ping", input="x", session="s")["answered_by"] == "ping"


def test_the_declared_output_holds_after_a_handoff(api, world):
    world.script(calls(("transfer_to_billing", {})), says({"total": 3}))
    assert api.run(agent="triage", input="x", output=TOTAL)["data"] == {"total": 3}


def test_a_loop_of_handoffs_is_bounded(api, world):
    world.always = lambda seen: calls((seen.body["tools"][0]["function"]["name"], {}))
    assert "max_handoffs" in api.run(agent="ping", input="x")["error"]["message"]
    assert len(world.requests) == 11


def test_a_handoff_lets_no_key_read_the_target_s_workspace(api, world):
    api.put("/v1/workspaces/library/files/private.txt", content=b"PRIVATE")
    with api.with_key("run", agents=["triage"], workspaces=["own-"]) as bounded:
        world.script(calls(("transfer_to_librarian", {})), says("Hello."))
        bounded.run(agent="triage", input="x", session="bounded")
        attached = {"attachments": [{"path": "private.txt"}], "workspace": "own-1"}
        failed = bounded.run(agent="triage", input="x", session="bounded", **attached)
        assert failed["error"]["code"] == "attachment_failed"
        widening = {"agent": "triage", "input": "x", "delegates": ["billing"]}
        assert bounded.post("/v1/executions", json=widening).status_code in (403, 422)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"delegates": ["biling"]}, "delegates: Unknown agent 'biling'. Did you mean 'billing'?"),
        ({"handoffs": ["billing", "billing"]}, "named twice"),
        ({"agent": "boss", "delegates": ["triage"]}, "the agent does not have 'triage'"),
        ({"goal": "x", "handoffs": ["billing"]}, "a task cannot hand off"),
    ],
)
def test_a_bad_list_of_agents_is_refused(api, fields, words):
    refusal = api.post("/v1/executions", json={"input": "x"} | fields)
    assert (refusal.status_code, words in refusal.json()["detail"]) == (422, True), refusal.text
