"""The executions that a dump holds: how each is begun by its release, and ended by today's code.

A dump names its executions, so a later format may add to `begin` and `ENDINGS`. What is here stays.
"""

from collections import Counter
from datetime import UTC, datetime, timedelta
from hashlib import sha256

from tests.rig import assert_gapless, text_of
from tests.rig.cast import Cast, done, write
from tests.rig.flows import APPROVAL, charge, flow, keep, lookup, on
from tests.rig.workspaces import Space
from tests.rig.world import calls, says

SECRET_KEY = "the-secret-key-of-every-dump"
ODD = "Olá, 猫 \0 \ud800"

FLOW = flow(
    {"for_each": "{{ ['a', 'b'] }}", "steps": [lookup("{{ value }}")]},
    charge(2),
    keep("charged"),
    APPROVAL,
    {"if": "{{ value.approved }}", "then": [{"emit": "approved"}]},
    also=[on({"all": ["approved", "funded"]}, charge(3), keep("paid"))],
    close="manual",
)
BRIEF = flow(keep("ran", True))
PLAN = {
    "tasks": [
        {"id": "take", "action": "charge", "arguments": {"amount": 6}},
        {"id": "pay", "action": "refund", "arguments": {"amount": 7}, "depends_on": ["take"]},
        {"id": "tell", "agent": {"input": "Say {{ deps.pay.done }}."}, "depends_on": ["pay"]},
    ],
    "outputs": {"memo": "tell"},
}


def the_cast(world):
    lines = [("charge", {"amount": 4}), ("refund", {"amount": 5})]
    lines += [write("report.md", "Roll back by restoring.\n"), done(files=["report.md"])]
    return Cast(world, work=lambda scene: lines[len(scene.results)])


def begin(api, world, revision):
    def start(name, status, **request):
        execution = api.run(**request, metadata={"story": name})
        assert execution["status"] == status, execution
        return execution["id"]

    api.put("/v1/agents/clerk", json={"system": "Be brief.", "actions": ["charge", "refund"]})
    Space(api, "kept").put("notes.txt", "A kitten sleeps.")
    world.script(says(ODD, size=99), says({"risk": "low"}, size=99))
    start("turn", "completed", input="Hello.", session="chat", workspace="kept")
    start("output", "completed", input="Judge.", output={"fields": {"risk": "low|high"}})
    world.script(calls(("charge", {"amount": 1})), calls(("refund", {"amount": 1})))
    start("loop", "waiting", agent="clerk", input="Charge, then refund.")
    api.signal(id := start("flow", "waiting", flow=FLOW), "funded", 10)
    assert api.settle(id)["status"] == "waiting"
    world.script(says(PLAN, size=999))
    planned = {"dag": {"plan": "model"}, "output": {"fields": {"memo": "str"}}}
    start("dag", "waiting", **planned, input="Settle it.", actions=["charge", "refund"])
    the_cast(world)
    task = {"goal": "Report.", "deliverables": ["report.md"], "effort": "low"}
    start("task", "waiting", **task, strategy="taskboard", actions=["charge", "refund"])
    if revision >= "0020":
        start("looping task", "waiting", **task, strategy="loop", actions=["charge", "refund"])
    if revision >= "0008":
        api.put("/v1/tenants/default/limits", json={"max_running": 20}).raise_for_status()
        api.send_json("/v1/keys", name="lead", scopes=["approve"], roles=["finance"])
        yearly = {"cron": "@yearly", "timezone": "Europe/Berlin", "request": {"flow": BRIEF}}
        api.put("/v1/schedules/yearly", json=yearly).raise_for_status()
        api.send_json("/v1/schedules/yearly/pause")
        soon = (datetime.now(UTC) + timedelta(seconds=30)).isoformat()
        metadata = {"story": "delayed", "signing": _signing_secrets_digest(api)}
        api.create(flow=BRIEF, start_at=soon, metadata=metadata)


def end_turn(api, world, id):
    assert api.settle(id)["text"] == text_of(api.events(id)) == ODD
    world.script(says("Again."))
    assert api.run(input="And now?", session="chat")["text"] == "Again."
    assert [m["role"] for m in world.requests[0].body["messages"]] == ["user", "assistant", "user"]
    assert Space(api, "kept").found("kittens") == ["notes.txt"]


def end_output(api, world, id):
    assert api.finish(id)["data"] == {"risk": "low"}


def end_loop(api, world, id):
    world.script(says("Refunded."))
    api.decide(id)
    assert _ended(api, id)["text"] == "Refunded."
    assert _acted(world) == {"refund": [{"amount": 1}]}
    [request] = world.requests
    roles = Counter(message["role"] for message in request.body["messages"])
    assert roles == {"system": 1, "user": 1, "assistant": 2, "tool": 2}


def end_flow(api, world, id):
    api.decide(id)
    assert api.settle(id)["status"] == "waiting"
    api.send_json(f"/v1/executions/{id}/close")
    state = _ended(api, id)["data"]
    assert [state[key]["with"]["amount"] for key in ("charged", "paid")] == [2, 3]
    assert _acted(world) == {"charge": [{"amount": 3}]}


def end_dag(api, world, id):
    world.script(says("Refunded."))
    api.decide(id)
    assert _ended(api, id)["data"] == {"memo": "Refunded."}
    assert _acted(world) == {"refund": [{"amount": 7}]}


def end_task(api, world, id):
    cast = the_cast(world)
    api.decide(id)
    assert _ended(api, id)["task"]["accepted"]
    assert _acted(world) == {"refund": [{"amount": 5}]}
    assert not cast.scenes["plan"]


def end_delayed(api, world, id):
    ended = _ended(api, id)
    assert ended["data"] == {"ran": True}
    assert ended["metadata"]["signing"] == _signing_secrets_digest(api)
    assert api.read("/v1/tenants/default")["limits"]["max_running"] == 20
    assert [key["roles"] for key in api.read("/v1/keys")["items"]] == [["finance"]]
    assert api.send_json("/v1/schedules/yearly/resume")["next_at"]


ENDINGS = {
    "turn": end_turn,
    "output": end_output,
    "loop": end_loop,
    "flow": end_flow,
    "dag": end_dag,
    "task": end_task,
    "looping task": end_task,
    "delayed": end_delayed,
}


def _ended(api, id):
    assert_gapless(events := api.events(id))
    assert events[-1]["type"] == "execution.completed", events[-1]
    return events[-1]["execution"]


def _acted(world):
    return {name: world.arguments(name) for name, seen in world.acted.items() if seen}


def _signing_secrets_digest(api):
    return sha256(api.read("/v1/webhooks/secret")["secret"].encode()).hexdigest()
