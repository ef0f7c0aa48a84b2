import asyncio
import itertools
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from uuid import uuid4

import pytest

from perdure.db.database import Database
from perdure.db.listener import Listener
from perdure.engine.bus.counters import SharedCounters
from perdure.engine.bus.redis import RedisLink
from perdure.engine.store import tenants
from perdure.engine.store.admission import BUSY_JOBS, TenantQueue
from perdure.integrations.providers.counters import Counters
from perdure.worker.dispatcher import Dispatcher, share_slots
from tests.rig import until
from tests.rig.storage import sql
from tests.rig.world import Reply, calls, end, pieces, says

CAPACITY = 60
_names = (f"tenant{number}" for number in itertools.count())


def configure(config, world):
    config["models"]["main"]["price"] = {"input": 100_000, "output": 0}  # a dollar a reply
    return {"PERDURE_WORKER_CAPACITY": CAPACITY}


@pytest.fixture
def tenant(api):
    name = next(_names)
    with api.with_key("admin", tenant=name) as tenant:
        tenant.name = name
        tenant.limit = lambda **limits: api.put(f"/v1/tenants/{name}/limits", json=limits).json()
        tenant.standing = lambda: tenant.read(f"/v1/tenants/{name}")
        yield tenant
        for status in ("queued", "running", "waiting"):
            for execution in tenant.read("/v1/executions", status=status, limit=1000)["items"]:
                tenant.send_json(f"/v1/executions/{execution['id']}/cancel")


def held_back(gate):
    return Reply([gate, *pieces("ok"), *end()])


def refusal(api, **body):
    response = api.post("/v1/executions", json={"input": "x"} | body)
    assert response.status_code == 429, response.text
    return response.json()["code"], int(response.headers["retry-after"])


def test_starts_are_limited_and_a_repeated_request_is_not_a_start(api, tenant, world):
    tenant.limit(max_starts_per_minute=2)
    later, again = {"input": "x", "start_in": 600}, {"idempotency-key": "k"}
    assert tenant.post("/v1/executions", json=later, headers=again).status_code == 202
    tenant.create(**later)
    code, wait = refusal(tenant)
    assert (code, 0 < wait <= 30) == ("rate_limited", True)
    assert tenant.post("/v1/executions", json=later, headers=again).status_code == 202
    api.create(**later)


async def test_processes_share_a_rate_through_redis_and_count_alone_without_it(redis):
    links = [RedisLink(redis.url), RedisLink(redis.url)]
    one, other = (SharedCounters(link, 2) for link in links)
    waits = await asyncio.gather(*(each.try_acquire("n", 600, 1800) for each in [one, other] * 3))
    assert sorted(map(bool, waits)) == [False] * 3 + [True] * 3
    assert 500 < max(waits) <= 600
    redis.stop()
    for alone in (one, Counters()):
        assert [bool(await alone.try_acquire("m", 600, 1200)) for _ in range(3)] == [
            False,
            False,
            True,
        ]
    redis.start()
    await asyncio.gather(*(link.close() for link in links))


def test_a_full_queue_refuses_until_it_has_room(tenant):
    tenant.limit(max_queued=2)
    first, _ = (tenant.create(input="x", start_in=600) for _ in range(2))
    assert refusal(tenant) == ("queue_full", 5)
    tenant.send_json(f"/v1/executions/{first}/cancel")
    until(lambda: tenant.post("/v1/executions", json={"input": "x", "start_in": 600}).is_success)


def test_no_more_run_at_once_than_allowed_and_the_rest_follow_in_order(tenant, world):
    tenant.limit(max_running=1)
    world.script(calls(("refund", {"amount": 1})))
    waiting = tenant.run(input="waits", actions=["refund"])["id"]
    gate = world.gate()
    world.always = lambda seen: held_back(gate)
    ids = [tenant.create(input=f"job{n}", session=f"s{n}" if n % 2 else None) for n in range(4)]
    until(lambda: len(world.requests) == 2)
    tenant.decide(waiting, "deny")
    tenant.send_json(f"/v1/executions/{ids.pop(2)}/cancel")
    standing = tenant.standing()
    assert (standing["running"], standing["held"], len(world.requests)) == (1, 3, 2)
    gate.set()
    assert {tenant.finish(id)["status"] for id in [waiting, *ids]} == {"completed"}
    asked = [seen.body["messages"][0]["content"] for seen in world.requests]
    assert asked == ["waits", "job0", "waits", "job1", "job3"]


def test_a_spending_cap_refuses_new_work_and_pauses_what_runs_until_it_is_raised(tenant, world):
    world.script(says("before any cap"))
    tenant.run(input="x")
    assert tenant.limit(max_cost_usd_per_day=2)["cost_usd_today"] == pytest.approx(1)
    world.always = lambda seen: Reply(calls(("lookup", {"key": "a"})).frames, pause=0.02)
    id = tenant.create(input="x", actions=["lookup"], limits={"max_turns": 10_000})
    until(lambda: len(world.requests) > 1)
    standing = until(lambda: (now := tenant.standing())["held"] and now)
    assert standing["paused"]["limit"] == "max_cost_usd_per_day"
    assert standing["cost_usd_today"] == pytest.approx(len(world.requests))
    code, wait = refusal(tenant)
    assert (code, 0 < wait <= 86_400) == ("spending_cap", True)
    world.always = lambda seen: says("done")
    tenant.limit(max_tokens_per_month=10**9)
    execution = tenant.finish(id)
    assert execution["text"] == "done"
    assert tenant.standing()["tokens_this_month"] == 15 * len(world.requests)


async def test_folding_past_days_changes_no_total(cluster):
    url = cluster.new_database()
    rows = "SELECT 'a', date '2020-01-01' + n / 3, n, 1, 0.5 FROM generate_series(0, 5) n"
    sql(url, f"INSERT INTO spending {rows}")
    database = Database(url)
    await database.open()
    async with database.connection() as connection:
        await tenants.fold_spending(connection)
    await database.close()
    folded = sql(url, "SELECT writer, tokens, cost_usd FROM spending")
    assert list(map(tuple, folded)) == [(0, 3, 1.5)] * 2


def test_a_tenant_that_floods_the_queue_keeps_no_other_waiting(api, tenant, world):
    gate = world.gate()
    world.always = lambda seen: held_back(gate) if "flood" in seen.text else says("at once")
    flood = [tenant.create(input="flood") for _ in range(CAPACITY + BUSY_JOBS)]
    until(lambda: len(world.requests) >= CAPACITY * 0.9)
    assert len(world.requests) == tenant.standing()["running"] == CAPACITY * 0.9
    assert f"perdure_queue_depth {len(flood) - len(world.requests)}.0" in api.get("/metrics").text
    assert api.run(input="x")["text"] == "at once"
    gate.set()
    assert tenant.finish(flood[-1])["text"] == "ok"


async def test_a_job_takes_a_place_from_its_dequeue_to_its_end_and_only_in_its_own_worker(spawn):
    api, consumer = spawn(workers=0).start().api, SimpleNamespace(id=uuid4())
    ids = [api.create(input="x") for _ in range(2 * CAPACITY)]
    dequeue = """UPDATE pgqueuer SET status = 'picked', queue_manager_id = $1
                 WHERE id IN (SELECT job_id FROM executions WHERE id = ANY($2))"""
    anothers, mine = ids[:5], ids[5:40]
    sql(spawn.database, dequeue, uuid4(), anothers)
    sql(spawn.database, dequeue, consumer.id, mine)
    api.send_json(f"/v1/executions/{mine[0]}/cancel")
    [(begun,)] = sql(spawn.database, "SELECT job_id FROM executions WHERE id = $1", mine[1])
    database = Database(spawn.database)
    await database.open()
    dispatcher = Dispatcher(database, Listener(database), consumer, CAPACITY)
    asyncio.get_running_loop().call_soon(dispatcher.stop)
    with dispatcher.occupy_slot(begun):
        await dispatcher.run()
    await database.close()
    assert api.read("/v1/tenants/default")["running"] == CAPACITY * 0.9 + len(anothers)


def test_tenants_that_are_not_held_cannot_shut_out_one_that_is(api, tenant, world):
    gate = world.gate()
    world.always = lambda seen: held_back(gate)
    tenant.limit(max_running=5)
    with api.with_key("run", tenant="uncapped") as other:
        others = [who.create(input="x") for who in (api, other) for _ in range(CAPACITY // 2)]
        until(lambda: len(world.requests) > CAPACITY * 0.9)
        ids = [tenant.create(input="x") for _ in range(2)]
        until(lambda: (now := tenant.standing())["running"] == now["held"] == 1)
        gate.set()
        assert {other.finish(id)["text"] for id in others[CAPACITY // 2 :]} == {"ok"}
    assert {tenant.finish(id)["text"] for id in ids} == {"ok"}


def test_places_go_to_whoever_runs_the_fewest_and_the_last_to_none_who_is_busy():
    lines = [
        TenantQueue("a", held=99, running=10),
        TenantQueue("b", 99, 4),
        TenantQueue("c", 2, 0),
        TenantQueue("d", 0, 0),
    ]
    assert share_slots(lines, free=15, reserve=3) == {"c": 2, "b": 8, "a": 2}
    assert share_slots(lines, free=3, reserve=3) == {"c": 2}
    assert share_slots(lines, free=-1, reserve=3) == {}


def test_everyones_limits_hold_for_a_tenant_that_has_none_and_only_default_sets_any(api, tenant):
    assert tenant.put(f"/v1/tenants/{tenant.name}/limits", json={}).status_code == 403
    assert tenant.get("/v1/tenants/default").status_code == 404
    api.put("/v1/tenants/*/limits", json={"max_tokens_per_day": 0})
    try:
        assert refusal(tenant)[0] == "spending_cap"
        assert tenant.limit(max_running=5)["paused"] is None
        assert api.delete(f"/v1/tenants/{tenant.name}/limits").json()["paused"]
    finally:
        api.delete("/v1/tenants/*/limits")


def test_a_delayed_execution_starts_at_its_time_and_joins_its_session_only_then(api, world):
    gate = world.gate()
    world.always = lambda seen: held_back(gate) if seen.text.count("slow") else says("ok")
    at = datetime.now(UTC) + timedelta(seconds=1)
    tomorrow = api.create(input="x", session="chat", start_in=86_400)
    holder = api.create(input="slow", session="chat")
    soon = api.create(input="x", start_at=at.isoformat())
    refused = api.create(input="x", session="chat", on_busy="reject", start_in=0.1)
    assert api.finish(refused)["error"]["code"] == "session_busy"
    follower = api.create(input="x", session="chat", on_busy="rollback", start_in=0.1)
    started = next(e for e in api.events(soon) if e["type"] == "execution.started")
    assert datetime.fromisoformat(started["at"]) >= at
    assert api.finish(follower)["status"] == "completed"
    assert api.finish(holder)["status"] == "cancelled"
    assert api.read(f"/v1/executions/{tomorrow}")["status"] == "queued"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"start_at": "2030-01-01T00:00:00"}, "timezone"),
        ({"start_at": "9999-01-01T00:00:00Z"}, "ten years"),
        ({"start_at": "2030-01-01T00:00:00Z", "start_in": 1}, "not both"),
        ({"webhook": {"url": "https://receiver.invalid/"}}, "PERDURE_SECRET_KEY"),
    ],
)
def test_what_could_never_be_done_is_refused_at_once(api, given, cause):
    response = api.post("/v1/executions", json={"input": "x"} | given)
    assert (response.status_code, cause in response.json()["detail"]) == (422, True)
