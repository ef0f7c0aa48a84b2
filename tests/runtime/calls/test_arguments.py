"""What a model writes is read before the gate, so that what is approved is what runs."""

import pytest

from tests.rig.flows import flow
from tests.rig.tools import begin, use

WHEN = {"type": "string", "format": "date-time"}
WRITTEN = {"amount": "500", "order": '{"id": "A7"}', "note": None}
MEANT = {"amount": 500, "order": {"id": "A7"}}


def configure(config, world):
    pay = world.action("pay", {"amount": {"type": "number"}})
    pay["parameters"]["properties"] |= {"order": {"type": "object"}, "note": {"type": "string"}}
    config["actions"]["pay"] = pay | {"approval": "{{ arguments.amount > 100 }}"}
    config["actions"]["book"] = world.action("book", {"when": WHEN}, approval="always")


def test_the_record_the_item_and_the_action_get_the_arguments_as_read(api, world):
    id = begin(api, world, "pay", WRITTEN)
    assert api.settle(id)["status"] == "waiting"
    [item], [record] = api.pending(id), api.records(id)
    assert item["arguments"] == item["original_arguments"] == record["arguments"] == MEANT
    api.decide(id)
    assert (api.finish(id)["status"], world.arguments("pay")) == ("completed", [MEANT])


def test_the_approval_rule_and_the_policy_judge_the_arguments_as_read(api, world):
    assert use(api, world, "pay", {"amount": "5"})["status"] == "success"
    policy = [{"actions": "pay", "when": "{{ arguments.order.id == 'A7' }}", "verdict": "deny"}]
    assert use(api, world, "pay", WRITTEN, policy=policy)["status"] == "denied"
    other = {"amount": 6, "order": '{"id": "B1"}'}
    assert use(api, world, "pay", other, policy=policy)["status"] == "success"
    assert world.arguments("pay") == [{"amount": 5}, {"amount": 6, "order": {"id": "B1"}}]


def test_a_call_that_cannot_be_read_is_refused_as_it_was_written(api, world):
    record = use(api, world, "pay", {"amount": "1,000"})
    assert (record["arguments"], dict(world.acted)) == ({"amount": "1,000"}, {})
    assert record["error"]["message"] == 'amount: "1,000" is not of type "number"'


def test_an_approver_s_edit_is_taken_literally(api, world):
    api.settle(id := begin(api, world, "pay", WRITTEN))
    url = f"/v1/inbox/{api.pending(id)[0]['id']}/approve"
    assert api.post(url, json={"arguments": {"amount": "50"}}).status_code == 422


def test_a_flow_s_arguments_are_taken_literally(api, world):
    step = {"action": "pay", "arguments": {"amount": "{{ input }}"}}
    execution = api.run(flow=flow(step), input="5")
    assert api.records(execution["id"])[0]["error"]["code"] == "invalid_arguments"


@pytest.mark.parametrize("edit", [None, {"when": "2027-03-02T10:00:00"}])
def test_a_local_time_passes_the_gate_and_the_approval(api, world, edit):
    asked = {"when": "2027-03-02T09:30:00"}
    api.settle(id := begin(api, world, "book", asked))
    api.send_json(f"/v1/inbox/{api.pending(id)[0]['id']}/approve", arguments=edit)
    assert (api.finish(id)["status"], world.arguments("book")) == ("completed", [edit or asked])
