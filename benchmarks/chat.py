"""What a chat's turn costs beside a plain answer. A turn has a session and a user's token.

python -m benchmarks.chat
"""

import asyncio
import itertools
import time
from statistics import median

import uvloop

from benchmarks.model import SCRIPTS
from benchmarks.stage import KEY, Stage, client, cpu_seconds, events_of
from tests.rig.network import Network

ROUNDS = 3
CLIENTS = 16
SECONDS = 4
TURNS = 10
"""Of each session."""
ROUND_TRIP_SECONDS = 0.05
_numbers = itertools.count()


def plain_answers():
    return itertools.repeat({"model": "text", "input": "x"})


def turns():
    for number in _numbers:
        yield from [{"agent": "helper", "session": f"chat-{number}", "input": "x"}] * TURNS


def issue_tokens(server):
    """One for each client, made by a stored key as a backend would."""
    server.api.put("/v1/agents/helper", json={"model": "text"}).raise_for_status()
    backend = server.api.with_key("admin")
    paths = [f"/v1/users/user-{number}/tokens" for number in range(CLIENTS)]
    return [backend.send_json(path, agents=["helper"])["token"] for path in paths]


async def ask(session, body):
    """The seconds until the stream has ended."""
    began = time.perf_counter()
    headers = {"accept": "text/event-stream"}
    async with session.post("/v1/executions?type=delta", json=body, headers=headers) as response:
        deltas = [event.get("delta", "") async for event in events_of(response)]
    assert "".join(deltas) == SCRIPTS["text"].answer
    return time.perf_counter() - began


async def load(url, keys, make_bodies, seconds):
    deadline = time.monotonic() + seconds
    times = []

    async def keep_asking(key):
        async with client(url, key) as session:
            for body in make_bodies():
                if time.monotonic() > deadline:
                    return
                times.append(await ask(session, body))

    await asyncio.gather(*map(keep_asking, keys))
    return times


def measure_cpu(stage, server, keys, make_bodies):
    def read_meter():
        return sum(cpu_seconds(server.process.pid)) + sum(cpu_seconds(stage.postgres_pid()))

    uvloop.run(load(server.url, keys, make_bodies, 1))
    before = read_meter()
    count = len(uvloop.run(load(server.url, keys, make_bodies, SECONDS)))
    time.sleep(0.2)  # what follows the last event is part of the cost
    return (read_meter() - before) / count


def measure_time(stage, server, keys, make_bodies):
    uvloop.run(load(server.url, keys[:1], make_bodies, SECONDS))  # so that statements are prepared
    return median(uvloop.run(load(server.url, keys[:1], make_bodies, SECONDS)))


def compare(name, measure, stage, server):
    kinds = [(issue_tokens(server), turns), ([KEY] * CLIENTS, plain_answers)]
    rounds = [[measure(stage, server, *kind) for kind in kinds] for _ in range(ROUNDS)]
    turn, plain = (median(side) * 1000 for side in zip(*rounds, strict=True))
    ratio = median(turn / plain for turn, plain in rounds)
    print(f"{name}: a turn {turn:.1f} ms, a plain answer {plain:.1f} ms: {ratio:.2f}", flush=True)
    server.stop()


def main():
    with Stage() as stage:
        compare("CPU", measure_cpu, stage, stage.perdure(stage.database()))
        network = Network(stage.database(), ROUND_TRIP_SECONDS)
        stage.callback(network.close)
        distant = stage.perdure(network.url, PERDURE_DATABASE_DIRECT_URL=network.url)
        compare("time, with Postgres 50 ms away", measure_time, stage, distant)


if __name__ == "__main__":
    main()
