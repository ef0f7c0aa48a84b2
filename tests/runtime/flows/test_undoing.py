"""`error.writes` and the `fail` step."""

import json

import pytest

from perdure.core import codec
from perdure.runtime.flows.definition import Flow
from perdure.runtime.flows.index import FlowIndex
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.machine.reducer import apply_input
from perdure.runtime.flows.snapshot import Snapshot, read_input
from perdure.runtime.models.budget import Limits
from tests.rig import of_type, until
from tests.rig.flows import charge, flow, keep, lookup
from tests.rig.world import calls, refuses

UNDO = [keep("undo", "{{ error.writes }}")]
FAIL = {"fail": "No."}


def configure(config, world):
    config["actions"]["refuse"] = {"url": f"{world.url}/refuse"}
    config["actions"]["pin"] = config["actions"]["charge"] | {"redact": ["arguments.amount"]}


def block(*steps, **extra):
    return {"if": True, "then": list(steps), **extra}


def listed(execution):
    assert execution["status"] == "completed", execution["error"]
    return [(w["action"], w["arguments"]["amount"], w["status"]) for w in execution["data"]["undo"]]


def fail_when_sent(api, world, *steps):
    """Start a batch whose other branch fails while the charge of 1 is under way."""
    gate = world.hold("charge", amount=1)
    branches = {"pay": list(steps), "fail": [{"wait": {"signal": "go"}}, FAIL]}
    id = api.create(input="x", flow=flow({"batch": branches, "on_error": UNDO}))
    until(lambda: any(seen.body == {"amount": 1} for seen in world.acted["charge"]))
    api.send_json(f"/v1/executions/{id}/signals", name="go")
    api.events(id, until=lambda events: of_type(events, "step.cancelled"))
    return id, gate


def test_fail_fails_with_its_message_and_can_be_retried(api):
    step = block({"append": {"tries": 1}}, {"fail": "Try {{ state.tries | length }}."})
    failed = api.run(flow=flow(step | {"retry": {"max_attempts": 2, "backoff": 0}}))
    assert failed["error"]["code"] == "step_failed"
    assert failed["error"]["message"] == "flow/start/1/1/@retry/2/then/2 failed: Try 2."


def test_it_lists_the_writes_within_the_step_and_no_other_calls(api, world):
    world.always = lambda seen: refuses(400)
    inner = block(charge(3), FAIL, on_error=[charge(4)])
    step = block(lookup("a"), {"flow": flow(charge(2))}, inner, {"action": "refuse"}, on_error=UNDO)
    execution = api.run(flow=flow(charge(1), step))
    assert listed(execution) == [("charge", amount, "success") for amount in (2, 3, 4)]
    assert execution["data"]["undo"][0]["step"] == "flow/start/1/2/then/2/start/1/1"
    assert execution["data"]["undo"][0]["result"]["with"] == {"amount": 2}


def test_a_write_that_ends_after_its_branch_was_cancelled_is_listed_as_it_ended(api, world):
    id, gate = fail_when_sent(api, world, charge(1), keep("paid"))
    gate.set()
    execution = api.finish(id)
    [record] = api.records(id)
    assert listed(execution) == [("charge", 1, record["status"])]
    assert "paid" not in execution["data"]


def test_a_cancelled_agents_writes_are_listed_also_one_that_never_ended(api, world):
    world.script(calls(("charge", {"amount": 2})), calls(("charge", {"amount": 1})))
    id, gate = fail_when_sent(api, world, {"agent": {"actions": ["charge"]}})
    execution = api.finish(id)
    gate.set()
    assert listed(execution) == [("charge", 2, "success"), ("charge", 1, "unknown")]


def test_writes_from_before_a_wait_are_still_listed(api):
    step = block(charge(1), {"wait": {"signal": "go"}}, FAIL, on_error=UNDO)
    id = api.run(flow=flow(step))["id"]
    api.send_json(f"/v1/executions/{id}/signals", name="go")
    assert listed(api.finish(id)) == [("charge", 1, "success")]


def test_an_export_hides_what_is_marked_in_the_list(api):
    pay = {"action": "pin", "arguments": {"amount": 77}}
    id = api.run(flow=flow(block(pay, FAIL, on_error=UNDO)))["id"]
    journal = api.get(f"/v1/executions/{id}/export?redact=marked").json()["journal"]
    noted = [e["value"]["write"] for e in journal if e["value"].get("kind") == "called"]
    assert {json.dumps(write["arguments"]) for write in noted} == {'{"amount": "[redacted]"}'}


@pytest.mark.parametrize(
    ("start", "read", "effects"),
    [
        ({"kind": "start"}, "{{ error }}", []),
        ({"kind": "start", "lists_writes": True}, "{{ error.message }}", []),
        ({"kind": "start", "lists_writes": True}, "{{ error }}", ["settle"]),
    ],
)
def test_an_older_journal_or_a_handler_that_reads_none_needs_no_new_inputs(start, read, effects):
    written = Flow.model_validate(flow(FAIL | {"on_error": [keep("e", read)]}))
    machine = Machine(FlowIndex(written, {}), Limits(), None, True, Snapshot())
    apply_input(machine, read_input(start))
    assert [effect.kind for effect in machine.snapshot.effects.values()] == effects
    assert b"writes" not in codec.encode(machine.snapshot.realms["flow"].state)
