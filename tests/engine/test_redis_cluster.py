"""Counters on a Redis in cluster mode, as some hosted ones are."""

import asyncio

import pytest
from redis.asyncio import Redis as RedisClient

from perdure.engine.bus.counters import SharedCounters
from perdure.engine.bus.redis import RedisLink
from tests.rig import free_port
from tests.rig.storage import Redis


@pytest.fixture
def redis(tmp_path):
    options = ["--cluster-config-file", tmp_path / "nodes", "--cluster-port", str(free_port())]
    redis = Redis("--cluster-enabled", "yes", *options)
    yield redis
    redis.stop()


async def test_a_script_over_several_counters_is_shared_between_processes(redis):
    links = [RedisLink(redis.url) for _ in range(2)]
    try:
        async with RedisClient.from_url(redis.url) as client, asyncio.timeout(30):
            await client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            while b"cluster_state:ok" not in await client.execute_command("CLUSTER", "INFO"):
                await asyncio.sleep(0.1)
        first, second = (SharedCounters(link, 10) for link in links)
        assert await first.try_start_cool_downs({"requests": 60, "tokens": 60}) == 0
        assert await second.try_start_cool_downs({"requests": 60, "tokens": 60}) > 0
    finally:
        await asyncio.gather(*(link.close() for link in links))
