"""Each framework's example on a real server, with its own OpenAI client and a scripted provider."""

import os
from pathlib import Path

import pytest

from tests.rig import ROOT, assert_gapless, of_type, text_of, until
from tests.rig.world import Reply, calls, pieces, refuses, says

EXAMPLES = {
    "pydantic-ai": ("refunds", "settle_order"),
    "openai-agents": ("support_desk", "answer_customer"),
}
WORKFLOWS = [workflow for _, workflow in EXAMPLES.values()]


def configure(config, world):
    config["plugins"] = [plugin for plugin, _ in EXAMPLES.values()]
    return {
        "PYTHONPATH": os.pathsep.join(str(Path(ROOT, "examples", name)) for name in EXAMPLES),
        "OPENAI_BASE_URL": f"{world.url}/main/v1",
        "OPENAI_API_KEY": "scripted",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",  # so that no fault can make the SDK call OpenAI
        "SHOP_URL": f"{world.url}/act",
    }


@pytest.fixture(params=WORKFLOWS)
def request_(request):
    return {"workflow": request.param, "input": "Settle order A7."}


def last_message(world):
    return world.requests[-1].body["messages"][-1]["content"]


def test_a_kill_repeats_nothing_that_finished_and_leaves_a_write_to_a_person(
    server, api, world, request_
):
    world.script(
        calls(("find_order", {"order": "A7"})),
        calls(("charge", {"amount": 1})),
        calls(("charge", {"amount": 2})),
        Reply([*pieces("Nearly "), world.gate()]),
        says("All settled."),
    )
    world.hold("charge", amount=2)
    id = api.create(**request_)
    until(lambda: len(world.acted["charge"]) == 2)
    server.crash_and_restart()
    [item] = until(lambda: api.pending(id))
    assert (item["kind"], item["action"]) == ("decision", "charge")
    assert (item["arguments"], len(world.requests)) == ({"amount": 2}, 3)

    api.decide(id, "answer", value={"outcome": "done", "result": "Receipt 9"})
    api.events(id, until=text_of)
    assert last_message(world) == "Receipt 9"
    server.crash_and_restart()
    ended = api.finish(id)
    events = api.events(id)
    assert_gapless(events)
    assert ended["data"] == text_of(events) == "All settled."
    assert [event["reason"] for event in of_type(events, "stream.reset")] == ["takeover"]
    assert world.arguments("charge") == [{"amount": 1}, {"amount": 2}]
    assert (len(world.acted["lookup"]), len(world.requests)) == (1, 5)
    assert [(each["action"], each["effect"]) for each in api.records(id)] == [
        ("find_order", "read"),
        ("charge", "write"),
        ("charge", "write"),
    ]
    assert (ended["usage"]["input_tokens"], ended["usage"]["output_tokens"]) == (40, 20)


def test_a_write_that_raises_waits_for_a_person_s_decision(api, world, request_):
    world.script(calls(("charge", {"amount": 1})), says("It failed."))
    world.results["charge"].append(refuses(500))
    id = api.run(**request_)["id"]
    assert len(world.requests) == 1
    api.decide(id, "answer", value={"outcome": "failed"})
    assert api.finish(id)["data"] == "It failed."
    assert "did not take effect" in last_message(world)
    assert len(world.acted["charge"]) == 1


def test_approvals_are_in_the_inbox_and_a_denial_goes_to_the_model(api, world, request_):
    world.script(calls(("refund", {"amount": 5}), ("refund", {"amount": 900})), says("Paid 5."))
    id = api.run(**request_)["id"]
    items = {item["arguments"]["amount"]: item for item in api.pending(id)}
    assert [(item["kind"], item["action"]) for item in items.values()] == [
        ("approval", "refund")
    ] * 2
    edited = api.post(f"/v1/inbox/{items[5]['id']}/approve", json={"arguments": {"amount": 4}})
    assert (edited.status_code, world.acted["refund"]) == (422, [])
    api.send_json(f"/v1/inbox/{items[5]['id']}/approve")
    api.send_json(f"/v1/inbox/{items[900]['id']}/deny", reason="Too much.")
    assert api.finish(id)["data"] == "Paid 5."
    assert world.arguments("refund") == [{"amount": 5}]
    assert "denied and not run: Too much." in world.requests[-1].text


def test_a_stream_that_breaks_is_retracted_and_requested_again(api, world, request_):
    world.script(Reply([*pieces("Half a"), {"error": {"message": "overloaded"}}]), says("Whole."))
    events = api.events(api.create(**request_))
    assert text_of(events) == events[-1]["execution"]["data"] == "Whole."
    assert [event["reason"] for event in of_type(events, "stream.reset")] == ["model_failed"]


def test_requests_count_against_the_budget(api, world, request_):
    world.script(calls(("find_order", {"order": "A7"})))
    ended = api.run(**request_, limits={"max_model_requests": 1, "max_tokens": 6000})
    assert (ended["status"], ended["error"]["code"]) == ("failed", "limit_exceeded")
    body = world.requests[0].body
    assert 0 < (body.get("max_completion_tokens") or body["max_tokens"]) < 3000
    assert (ended["usage"]["model_requests"], ended["usage"]["cost_usd"] > 0) == (1, True)


def test_a_retry_after_a_refused_request_keeps_the_finished_write(api, world, request_):
    world.script(calls(("charge", {"amount": 1})), refuses(400, "no such model"), says("Done."))
    failed = api.run(**request_)
    assert "no such model" in failed["error"]["message"]
    retried = api.send_json(f"/v1/executions/{failed['id']}/retry")
    assert api.finish(retried["id"])["data"] == "Done."
    assert len(world.acted["charge"]) == 1
