"""Counters that all processes share through Redis. While it is down, each uses its own."""

import math
from collections.abc import Sequence
from typing import Any

from perdure.engine.bus.redis import RedisLink
from perdure.integrations.providers.counters import USES_SECONDS, Counters

_COUNT = "return redis.call('INCR', KEYS[1])"
_LEAST_USED = """
local best, fewest
for i = 2, #ARGV do
    local uses = tonumber(redis.call('HGET', KEYS[1], ARGV[i]) or 0)
    if not best or uses < fewest then best, fewest = ARGV[i], uses end
end
redis.call('HINCRBY', KEYS[1], best, 1)
if redis.call('TTL', KEYS[1]) < 0 then redis.call('EXPIRE', KEYS[1], ARGV[1]) end
return best"""
# A cool-down is a key that expires when it is over, so every process reads Redis's clock.
_COOL_DOWN = """
local left = math.max(0, redis.call('PTTL', KEYS[1]))
left = ARGV[2] == '1' and left + ARGV[1] or math.max(left, ARGV[1])
if left > 0 then redis.call('SET', KEYS[1], '', 'PX', left) else redis.call('DEL', KEYS[1]) end"""
_READ_COOL_DOWNS = """
local left = {}
for i, key in ipairs(KEYS) do left[i] = math.max(0, redis.call('PTTL', key)) end
return left"""
_START_COOL_DOWNS = """
local left = 0
for _, key in ipairs(KEYS) do left = math.max(left, redis.call('PTTL', key)) end
if left == 0 then
    for i, key in ipairs(KEYS) do redis.call('SET', key, '', 'PX', math.max(1, ARGV[i])) end
end
return left"""
# In microseconds, since one start may cost less than a millisecond.
_TRY_ACQUIRE = """
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local left = math.max(0, (redis.call('GET', KEYS[1]) or 0) - now) + ARGV[1]
if left > tonumber(ARGV[2]) then return left - ARGV[2] end
redis.call('SET', KEYS[1], string.format('%.0f', now + left), 'PX', math.floor(left / 1000) + 1)
return 0"""
# Each holder is scored by when its lease ends, so a dead process's slots come free.
_HOLD = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
if ARGV[4] == '0' and redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
redis.call('ZADD', KEYS[1], now + ARGV[3], ARGV[1])
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[3]) then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
return 1"""
_RELEASE = "redis.call('ZREM', KEYS[1], ARGV[1])"


class SharedCounters(Counters):
    """Counters in Redis, which fall back on this process's own."""

    def __init__(self, redis: RedisLink, lease_seconds: float) -> None:
        super().__init__()
        self._redis = redis
        self._lease = _to_milliseconds(lease_seconds)

    async def count(self, name: str) -> int:
        return int(await self._run(_COUNT, [name]) or await super().count(name))

    async def use_least_used(self, name: str, choices: Sequence[str]) -> str:
        chosen: bytes | None = await self._run(_LEAST_USED, [name], USES_SECONDS, *choices)
        return chosen.decode() if chosen else await super().use_least_used(name, choices)

    async def cool_down(self, name: str, seconds: float, *, extend: bool = False) -> None:
        await super().cool_down(name, seconds, extend=extend)
        await self._run(_COOL_DOWN, [name], _to_milliseconds(seconds), int(extend))

    async def read_cool_downs(self, names: Sequence[str]) -> list[float]:
        left = await self._run(_READ_COOL_DOWNS, names)
        return await super().read_cool_downs(names) if left is None else [ms / 1000 for ms in left]

    async def try_start_cool_downs(self, cool_downs: dict[str, float]) -> float:
        left = await self._run(
            _START_COOL_DOWNS, list(cool_downs), *map(_to_milliseconds, cool_downs.values())
        )
        return (
            await super().try_start_cool_downs(cool_downs) if left is None else float(left) / 1000
        )

    async def try_acquire(self, name: str, cost: float, credit: float) -> float:
        excess = await self._run(_TRY_ACQUIRE, [name], int(cost * 1e6), int(credit * 1e6))
        return (
            await super().try_acquire(name, cost, credit) if excess is None else float(excess) / 1e6
        )

    async def hold(self, name: str, holder: str, most: int) -> bool:
        is_renewal = holder in self._holders[name]
        if not await super().hold(name, holder, most):
            return False
        if await self._run(_HOLD, [name], holder, most, self._lease, int(is_renewal)) == 0:
            await super().release(name, holder)
            return False
        return True

    async def release(self, name: str, holder: str) -> None:
        await super().release(name, holder)
        await self._run(_RELEASE, [name], holder)

    async def _run(self, script: str, names: Sequence[str], *arguments: str | int) -> Any:
        # With one hash tag, since Redis in cluster mode refuses a script whose keys lie apart.
        keys = [f"{{perdure}}:{name}" for name in names]
        return await self._redis.attempt(lambda r: r.eval(script, len(keys), *keys, *arguments))


def _to_milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)
