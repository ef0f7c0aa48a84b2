"""Per-model concurrency and rate limits, in one process and shared through Redis."""

import asyncio
import time

import pytest

from perdure.engine.bus.counters import SharedCounters
from perdure.engine.bus.redis import RedisLink
from perdure.integrations.providers.counters import Counters
from tests.rig import until
from tests.rig.storage import sql
from tests.rig.world import Reply, refuses, says


def limited(world, **limits):
    config = world.config()
    config["models"]["narrow"] = world.model("narrow", limits=limits)
    return config


class Crowd:
    """A model that notes how many requests it had at once, and when each came."""

    def __init__(self, seconds):
        self.seconds, self.now, self.most, self.times = seconds, [], 0, []

    def __call__(self, seen):
        self.times.append(time.monotonic())
        self.now.append(seen)
        self.most = max(self.most, len(self.now))
        time.sleep(self.seconds)
        self.now.pop()
        return says("ok")


@pytest.fixture(params=["alone", "shared"])
def api(request, spawn):
    def start(config):
        if request.param == "alone":
            return spawn(config).start().api
        shared = {"PERDURE_REDIS_URL": request.getfixturevalue("redis").url}
        spawn(config, command="worker", **shared).start()
        return spawn(config, **shared).start().api

    return start


def test_concurrency_queues_work(api, world):
    api, world.always = api(limited(world, concurrency=2)), Crowd(0.15)
    ids = [api.create(input="x", model="narrow") for _ in range(16)]
    assert [api.settle(id)["text"] for id in ids] == ["ok"] * 16
    assert world.always.most == 2


@pytest.mark.parametrize("limit", [{"requests_per_minute": 300}, {"tokens_per_minute": 4500}])
def test_a_rate_spaces_requests(api, world, limit):
    api, world.always = api(limited(world, **limit)), Crowd(0)
    began = time.monotonic()
    ids = [api.create(input="word " * 11, model="narrow") for _ in range(8)]
    assert [api.settle(id)["text"] for id in ids] == ["ok"] * 8
    assert world.always.times[-1] - began >= 7 * 0.18


def test_a_refused_request_gives_its_tokens_back(spawn, world):
    api = spawn(limited(world, tokens_per_minute=1)).start().api
    world.script(refuses(503), says("ok"))
    assert api.run(input="an hour's worth " * 15, model="narrow")["text"] == "ok"


def test_a_long_line_leaves_the_worker_to_other_models(spawn, world):
    server = spawn(limited(world, concurrency=1), PERDURE_WORKER_CAPACITY=4).start()
    gate = world.gate()
    world.script(Reply([gate, *says("ok").frames]))
    world.always = lambda seen: says("ok")
    ids = [server.api.create(input="x", model="narrow") for _ in range(6)]
    parked = "SELECT FROM executions WHERE job_id IS NULL AND status = 'running'"
    until(lambda: len(sql(server.database, parked)) >= 4)
    assert server.api.run(input="x")["text"] == "ok"
    gate.set()
    assert [server.api.settle(id)["text"] for id in ids] == ["ok"] * 6


def test_a_cancelled_request_frees_its_place(spawn, world):
    api = spawn(limited(world, concurrency=1)).start().api
    world.script(Reply([world.gate()]), says("ok"))
    holding = api.create(input="x", model="narrow")
    until(lambda: world.requests)
    in_line, last = (api.create(input=name, model="narrow") for name in ("gone", "last"))
    until(lambda: api.read(f"/v1/executions/{last}")["status"] == "running")
    for id in (in_line, holding):
        api.send_json(f"/v1/executions/{id}/cancel")
    assert api.settle(last)["text"] == "ok"


@pytest.fixture
async def two_processes(redis):
    links = [RedisLink(redis.url), RedisLink(redis.url)]
    yield [SharedCounters(link, lease_seconds=0.5) for link in links]
    for link in links:
        await link.close()


async def assert_one_set_of_counters(one, other):
    assert [await each.count("n") for each in (one, other, one)] == [1, 2, 3]
    chosen = [await one.use_least_used("u", "b"), await other.use_least_used("u", "ba")]
    assert chosen == ["b", "a"]
    await one.cool_down("r", 100)
    await other.cool_down("r", 1)
    await other.cool_down("r", 50, extend=True)
    assert await one.read_cool_downs(["r", "s"]) == [pytest.approx(150, abs=20), 0]
    assert await other.try_start_cool_downs({"s": 100, "r": 1}) > 100
    await one.cool_down("r", -1000, extend=True)
    assert await other.try_start_cool_downs({"s": 100, "r": 1}) == 0
    assert [await one.hold("h", "a", 1), await other.hold("h", "b", 1)] == [True, False]
    await one.release("h", "a")
    assert await other.hold("h", "b", 1)


async def test_counters_work_in_one_process():
    await assert_one_set_of_counters(counters := Counters(), counters)


async def test_redis_shares_them(two_processes):
    await assert_one_set_of_counters(*two_processes)


async def test_without_redis_each_process_keeps_its_own(two_processes, redis):
    redis.stop()
    await assert_one_set_of_counters(two_processes[0], two_processes[0])
    redis.start()


async def test_a_dead_process_s_place_comes_free(two_processes):
    dead, living = two_processes
    assert [await dead.hold("h", "a", 1), await living.hold("h", "b", 1)] == [True, False]
    async with asyncio.timeout(30):
        while not await living.hold("h", "b", 1):
            await asyncio.sleep(0.05)
