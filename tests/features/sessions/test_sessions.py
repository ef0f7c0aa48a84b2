import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.rig import until
from tests.rig.workspaces import refusal
from tests.rig.world import Reply, calls, pieces, refuses, says

_numbers = itertools.count(1)


@pytest.fixture
def session():
    return f"chat-{next(_numbers)}"


def said(request):
    return [(message["role"], message.get("content")) for message in request.body["messages"]]


def require_paired(request):
    """As providers do: each call is followed by its result, and nothing else comes between."""
    awaited = []
    for message in request.body["messages"]:
        if message["role"] == "tool":
            awaited.remove(message["tool_call_id"])
        else:
            assert not awaited
            awaited = [call["id"] for call in message.get("tool_calls", ())]
    assert not awaited


def test_a_turn_keeps_its_question_its_calls_and_its_answer(api, world, session):
    world.script(
        calls(("lookup", {"key": "a"}), ("nonsense", {})), says("one"), says("two"), says("three")
    )
    api.run(input="first", info="for now", actions=["lookup"], session=session)
    api.run(input="second", system="S", actions=["lookup"], session=session)
    assert [role for role, _ in said(world.requests[2])] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert "for now" not in world.requests[2].text
    require_paired(world.requests[2])
    api.run(input="third", session=session)
    assert [role for role, _ in said(world.requests[3])] == ["user", "assistant"] * 2 + ["user"]
    assert "Called lookup" in said(world.requests[3])[1][1]
    turns = api.read(f"/v1/sessions/{session}/turns")["items"]
    assert [turn["messages"][-1]["text"] for turn in turns] == ["one", "two", "three"]
    assert len(api.read("/v1/executions", session=session)["items"]) == 3


def test_history_is_trimmed_oldest_first(api, world, session):
    world.always = lambda seen: says("a" * 10)
    for number in range(4):
        api.run(input=f"question {number}", session=session, max_history_chars=45)
    assert [text for _, text in said(world.requests[-1])[::2]] == [
        f"question {n}" for n in (1, 2, 3)
    ]


def test_a_waiting_execution_holds_its_session(api, world, session):
    world.script(calls(("refund", {"amount": 1})), says("paid"), says("after"))
    first = api.run(input="pay", actions=["refund"], session=session)["id"]
    flow = {"triggers": [{"when": "go", "steps": [{"agent": {"input": "next"}}]}]}
    skipped, second = (api.create(flow=flow, session=session) for _ in range(2))
    api.signal(second, "go")
    api.send_json(f"/v1/executions/{skipped}/cancel")
    rejected = api.post(
        "/v1/executions", json={"input": "x", "session": session, "on_busy": "reject"}
    )
    assert (
        refusal(rejected) == refusal(api.delete(f"/v1/sessions/{session}")) == (409, "session_busy")
    )
    assert api.read(f"/v1/sessions/{session}")["open_executions"] == [first, second]
    assert api.read(f"/v1/executions/{second}", wait=0.5)["status"] == "queued"
    api.decide(first)
    assert api.finish(second)["status"] == "completed"
    assert "paid" in world.requests[2].text


@pytest.mark.parametrize(("policy", "is_kept"), [("interrupt", True), ("rollback", False)])
def test_making_way_cancels_all_that_are_ahead_and_undoes_no_effect(
    api, world, session, policy, is_kept
):
    world.hold("charge", amount=2)
    world.script(
        calls(("charge", {"amount": 1})),
        calls(("charge", {"amount": 2}), ("refund", {"amount": 3})),
        says("ok"),
    )
    request = {"actions": ["charge", "refund"], "session": session}
    ahead = [api.create(input=text, **request) for text in ("running", "behind")]
    until(lambda: len(world.acted["charge"]) == 2 and api.pending(ahead[0]))
    assert api.run(input="new", on_busy=policy, **request)["text"] == "ok"
    assert [api.finish(id)["status"] for id in ahead] == ["cancelled"] * 2
    assert [item["kind"] for item in api.pending(ahead[0])] == ["decision"]
    require_paired(world.requests[-1])
    for trace in ("running", "behind", "unknown", "cancelled"):
        assert (trace in world.requests[-1].text) == is_kept


def test_a_failed_or_cancelled_turn_frees_its_session_and_says_so(api, world, session):
    world.script(refuses(400), Reply([*pieces("half"), world.gate()]), says("ok"))
    ids = [api.create(input=text, session=session) for text in ("a", "b", "c")]
    api.events(ids[1], until=lambda events: events[-1]["type"] == "text.delta")
    api.send_json(f"/v1/executions/{ids[1]}/cancel")
    assert api.finish(ids[2])["text"] == "ok"
    _, failed, _, cancelled, _ = (text for _, text in said(world.requests[2]))
    assert ("failed" in failed, cancelled.startswith("half\n")) == (True, True)


def test_a_turn_does_not_see_a_later_one_that_was_cancelled_first(api, world, session):
    world.script(calls(("refund", {"amount": 1})), says("paid"), says("ok"))
    first = api.run(input="pay", actions=["refund"], session=session)["id"]
    second, third = (api.create(input=text, session=session) for text in ("next", "later"))
    api.send_json(f"/v1/executions/{third}/cancel")
    api.decide(first)
    api.finish(second)
    assert [text for _, text in said(world.requests[2])[::2]] == ["pay", "next"]


def test_a_question_that_ends_the_requests_history_comes_last(api, world, session):
    world.script(says("one"), says("two"))
    for text in ("first", "second"):
        history = [{"role": "system", "content": "S"}, {"role": "user", "content": text}]
        api.run(history=history, session=session)
    assert [text for _, text in said(world.requests[1])] == ["S", "first", "one", "second"]


def test_a_repeated_request_is_not_rejected_by_its_own_first_try(api, world, session):
    world.script(calls(("refund", {"amount": 1})))
    body = {"input": "x", "actions": ["refund"], "session": session, "on_busy": "reject"}
    with ThreadPoolExecutor(6) as pool:
        responses = pool.map(
            lambda _: api.post("/v1/executions", json=body, headers={"idempotency-key": session}),
            range(6),
        )
    [id] = {response.json()["id"] for response in responses}
    assert api.settle(id)["status"] == "waiting"


def test_a_deleted_session_starts_afresh(api, world, session):
    world.always = lambda seen: says("ok")
    api.run(input="secret", session=session)
    assert session in [each["name"] for each in api.read("/v1/sessions")["items"]]
    assert api.delete(f"/v1/sessions/{session}").json()["turns"] == 1
    assert api.get(f"/v1/sessions/{session}/turns").status_code == 404
    api.run(input="again", session=session)
    assert said(world.requests[1]) == [("user", "again")]


def test_turns_go_one_at_a_time_in_order_across_workers_and_a_crash(spawn, world):
    world.always = lambda seen: says(str(len(seen.body["messages"]) // 2), pause=0.01)
    api = spawn(workers=0).start().api
    workers = [spawn(command="worker").start() for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(lambda n: api.create(input="x", session=f"s{n % 2}"), range(24)))
    workers[0].kill()
    texts = {id: api.finish(id)["text"] for id in ids}
    for name in ("s0", "s1"):
        turns = api.read(f"/v1/sessions/{name}/turns")["items"]
        assert [texts[turn["execution_id"]] for turn in turns] == [str(n) for n in range(12)]
