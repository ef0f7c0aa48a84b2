"""An API and two workers, each a process of its own."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import redis as redis_client

from tests.rig import assert_gapless, text_of, until
from tests.rig.processes import Process
from tests.rig.storage import Cluster, Redis, sql
from tests.rig.world import Reply, calls, end, pieces, says

WORDS = "".join(f"w{i:03d}" for i in range(20))


@pytest.fixture(params=["notify", "redis"])
def bus(request):
    return (
        {"PERDURE_REDIS_URL": request.getfixturevalue("redis").url}
        if request.param == "redis"
        else {}
    )


def test_a_frozen_worker_that_wakes_writes_nothing_and_loses_nothing(spawn, world, bus):
    """The trap: its acknowledgement must not delete the job that its successor holds."""
    stale_gate = world.gate()
    stale = Reply([*pieces("stale "), stale_gate, *calls(("charge", {"amount": 666})).frames])
    world.script(stale, Reply([*pieces("second "), world.gate()]), says(WORDS))
    front, first = spawn(workers=0, **bus).start(), spawn(command="worker", **bus).start()
    id = front.api.create(input="x", actions=["charge"])
    front.api.events(id, until=lambda seen: text_of(seen) == "stale ")
    first.process.send_signal(signal.SIGSTOP)
    second = spawn(command="worker", **bus).start()
    front.api.events(id, until=lambda seen: text_of(seen) == "second ")
    stale_gate.set()
    first.process.send_signal(signal.SIGCONT)
    second.kill()
    events = front.api.events(id)
    assert_gapless(events)
    assert (text_of(events), world.acted["charge"]) == (WORDS, [])


@pytest.fixture(scope="module")
def fleet(cluster, outside):
    """An API and two small workers, which outlive a test because they are slow to start."""
    with ExitStack() as stack:
        stack.callback((redis := Redis()).stop)
        shared = outside.config(), cluster.new_database()
        options = {"PERDURE_REDIS_URL": redis.url, "PERDURE_WORKER_CAPACITY": 10}
        roles = [{"workers": 0}, {"command": "worker"}, {"command": "worker"}]
        yield [stack.enter_context(closing(Process(*shared, **r, **options))) for r in roles]


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL])
def test_losing_either_worker_under_load_loses_nothing(fleet, world, fault, victim):
    def model(seen):
        number = int(seen.body["messages"][0]["content"])
        answering = "tool_call_id" in seen.text
        return says(WORDS, pause=0.05) if answering else calls(("charge", {"amount": number}))

    world.always = model
    for process in [p.launch() for p in fleet if not (p.process and p.is_running)]:
        process.await_ready()
    front, *workers = fleet
    survivor, logged = workers[1 - victim], len(workers[1 - victim].log)
    ids = [front.api.create(input=str(number), actions=["charge"]) for number in range(40)]
    with ThreadPoolExecutor(40) as pool:
        streams = pool.map(front.api.events, ids)
        until(lambda: len(world.acted["charge"]) >= 15)
        workers[victim].signal(fault)
        until(lambda: "queued again" in survivor.log[logged:])
        workers[victim].signal(signal.SIGCONT)

        def all_have_ended():
            for item in front.api.read("/v1/inbox", status="pending")["items"]:
                front.api.send_json(f"/v1/inbox/{item['id']}/answer", value={"outcome": "done"})
            return not sql(front.database, "SELECT FROM executions WHERE ended_at IS NULL")

        until(all_have_ended, 50)
        for events in streams:
            assert_gapless(events)
            assert text_of(events) == events[-1]["execution"]["text"] == WORDS
    amounts = [arguments["amount"] for arguments in world.arguments("charge")]
    items = front.api.read("/v1/inbox")["items"]
    decided = {item["arguments"]["amount"] for item in items if item["execution_id"] in ids}
    assert len(amounts) == len(set(amounts))
    assert set(amounts) | decided == set(range(40))


def test_wake_ups_go_through_redis_and_go_on_without_it(spawn, world, redis):
    world.always = lambda seen: says(WORDS)
    front = spawn(workers=0, PERDURE_REDIS_URL=redis.url).start()
    spawn(command="worker", PERDURE_REDIS_URL=redis.url).start()
    with redis_client.from_url(redis.url) as client, client.pubsub() as subscription:
        subscription.subscribe("perdure")
        until(lambda: client.pubsub_numsub("perdure")[0][1] == 3)
        id = front.api.run(input="x")["id"]
        until(lambda: id in str(subscription.get_message(timeout=1)))
    redis.stop()
    assert text_of(front.api.events(front.api.create(input="x"))) == WORDS
    redis.start()


def test_while_the_database_is_down_requests_get_503_and_nothing_accepted_is_lost(spawn, world):
    own, gate = Cluster(), world.gate()
    try:
        world.script(Reply([*pieces("before "), gate, *pieces("after"), *end()]), says("later"))
        server = spawn(database=own.new_database()).start()
        id = server.api.create(input="x")
        server.api.events(id, until=lambda seen: text_of(seen) == "before ")
        own.stop()
        gate.set()
        for path in ("/readyz", "/v1/executions", f"/v1/executions/{id}"):
            assert server.api.get(path).status_code == 503
        refused = server.api.post("/v1/executions", json={"input": "x"})
        assert (refused.status_code, refused.json()["code"]) == (503, "database_unavailable")
        assert server.api.get("/healthz").is_success
        own.start()
        events = server.api.events(id)
        assert_gapless(events)
        assert text_of(events) == "before after"
        assert server.api.run(input="x")["text"] == "later"
        assert "Traceback" not in server.log
    finally:
        own.close()
