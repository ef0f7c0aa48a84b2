from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.rig import assert_gapless, of_type, until
from tests.rig.world import calls, says


def ask_for_refund(api, world, *then):
    world.script(calls(("refund", {"amount": 900})), *then)
    execution = api.run(input="x", actions=["refund"])
    assert (execution["status"], world.acted["refund"]) == ("waiting", [])
    return execution["id"], f"/v1/inbox/{execution['waiting_on'][0]['inbox_id']}"


def test_what_runs_is_exactly_what_was_approved(api, world):
    id, url = ask_for_refund(api, world, says("Refunded."))
    assert api.post(f"{url}/approve", json={"arguments": {"amount": "lots"}}).status_code == 422
    with api.with_key("approve") as operator:
        item = operator.send_json(f"{url}/approve", arguments={"amount": 90})
    assert (item["arguments"], item["original_arguments"]) == ({"amount": 90}, {"amount": 900})
    assert (item["resolved_by"], item["resolved_at"] > item["created_at"]) == ("backend", True)
    assert api.settle(id)["text"] == "Refunded."
    assert world.arguments("refund") == [{"amount": 90}]
    assert "edited" in world.requests[1].text
    assert api.send_json(f"{url}/approve", arguments={"amount": 90}) == item == api.read(url)
    assert api.post(f"{url}/approve").status_code == api.post(f"{url}/deny").status_code == 409


def test_of_two_operators_at_once_one_decides(api, world):
    id, url = ask_for_refund(api, world, says("ok"))
    with ThreadPoolExecutor(2) as pool:
        approve, deny = pool.map(
            lambda verb: api.post(f"{url}/{verb}").status_code, ["approve", "deny"]
        )
    assert sorted([approve, deny]) == [200, 409]
    api.finish(id)
    assert len(world.acted["refund"]) == (approve == 200)


def test_a_denial_s_reason_reaches_the_model(api, world):
    id, url = ask_for_refund(api, world, says("No."))
    api.send_json(f"{url}/deny", reason="duplicate-order")
    assert (api.settle(id)["status"], api.records(id)[0]["status"]) == ("completed", "denied")
    assert "duplicate-order" in world.requests[1].text
    assert world.acted["refund"] == []


@pytest.mark.parametrize(
    ("arguments", "status"),
    [({"amount": 5}, "completed"), ({"amount": 500}, "waiting"), ({}, "waiting")],
)
def test_an_approval_rule_asks_when_it_holds_or_cannot_tell(api, world, arguments, status):
    world.script(calls(("credit", arguments)))
    world.always = lambda seen: says("ok")
    assert api.run(input="x", actions=["credit"])["status"] == status


def test_an_unanswered_approval_expires(api, world):
    world.script(calls(("urgent", {"amount": 1})), says("Nobody approved."))
    id = api.create(input="x", actions=["urgent"])
    [resolved] = of_type(api.events(id), "inbox.resolved")
    assert (resolved["item"]["status"], world.acted["urgent"]) == ("expired", [])
    assert api.post(f"/v1/inbox/{resolved['item']['id']}/approve").status_code == 409


def test_an_approved_call_runs_while_its_sibling_is_still_in_flight(api, world):
    gate = world.hold("charge")
    world.script(calls(("charge", {"amount": 1}), ("refund", {"amount": 2})), says("ok"))
    id = api.create(input="x", actions=["charge", "refund"])
    [item] = until(lambda: api.pending(id))
    api.send_json(f"/v1/inbox/{item['id']}/approve")
    until(lambda: world.acted["refund"])
    gate.set()
    events = api.events(id)
    assert not of_type(events, "execution.resumed")
    assert [record["status"] for record in api.records(id)] == ["success", "success"]


def test_no_answer_is_lost_however_it_races_with_suspension(api, world):
    world.always = lambda seen: (
        says("ok")
        if "tool_call_id" in seen.text
        else calls(*[("refund", {"amount": n}) for n in range(3)])
    )

    def approve_at_once(_):
        id = api.create(input="x", actions=["refund"])
        opened = api.events(id, until=lambda seen: len(of_type(seen, "inbox.opened")) == 3)
        for event in of_type(opened, "inbox.opened"):
            api.send_json(f"/v1/inbox/{event['item']['id']}/approve")
        return api.events(id)

    with ThreadPoolExecutor(6) as pool:
        for events in pool.map(approve_at_once, range(18)):
            assert_gapless(events)
            assert events[-1]["type"] == "execution.completed"
    assert len(world.acted["refund"]) == 18 * 3


def test_cancel_closes_the_inbox(api, world):
    id, url = ask_for_refund(api, world)
    api.send_json(f"/v1/executions/{id}/cancel")
    assert api.read(url)["status"] == api.records(id)[0]["status"] == "cancelled"
    assert api.post(f"{url}/approve").status_code == 409


def test_the_inbox_pages_and_filters(api, world):
    world.script(calls(*[("refund", {"amount": n}) for n in range(3)]))
    id = api.run(input="x", actions=["refund"])["id"]
    first = api.read("/v1/inbox", execution_id=id, limit=2)
    second = api.read("/v1/inbox", execution_id=id, cursor=first["next_cursor"])
    assert [item["arguments"]["amount"] for item in first["items"] + second["items"]] == [0, 1, 2]
    assert api.read("/v1/inbox", execution_id=id, kind="decision")["items"] == []
