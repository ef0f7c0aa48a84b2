"""What durability costs: Perdure and its Postgres together, as a multiple of a relay.

python -m benchmarks.overhead
"""

import asyncio
import json
import time
from statistics import median

import uvloop

from benchmarks.model import SCRIPTS
from benchmarks.stage import Stage, client, cpu_seconds, events_of, timed

SECONDS, ROUNDS = 3, 3
CASES = [
    ("text", 16, ["CPU"]),
    ("tools", 16, ["CPU"]),
    ("json", 4, ["CPU"]),
    ("text", 1, ["first token"]),
    ("paced", 200, ["CPU", "run time"]),
]
EXTRAS = {
    "tools": {"actions": ["lookup"]},
    "json": {
        "output": {
            "fields": {"title": "str", "items": [{"id": "int", "name": "str", "note": "str"}]}
        }
    },
}


async def run_once(session, script):
    """Checks the answer. Gives the seconds to its first token, and to its end."""
    body = {"model": script, "input": "x"} | EXTRAS.get(script, {})
    path = f"/v1/executions?type={'instant' if script == 'json' else 'delta'}"
    began, first, text = time.perf_counter(), None, ""
    async with session.post(path, json=body, headers={"accept": "text/event-stream"}) as response:
        async for event in events_of(response):
            if event["type"].endswith(".delta"):
                first = first or time.perf_counter() - began
                text += event["delta"] * (event["type"] == "text.delta")
            elif script == "json" and event["type"] == "execution.completed":
                text = json.dumps(event["execution"]["data"])
    assert text == SCRIPTS[script].answer
    return first, time.perf_counter() - began


async def load(url, script, clients, seconds):
    deadline, runs = time.monotonic() + seconds, []

    async def keep_running(session):
        while time.monotonic() < deadline:
            runs.append(await run_once(session, script))

    async with client(url) as session:
        await asyncio.gather(*(keep_running(session) for _ in range(clients)))
    return runs


def measure(pid, url, script, clients):
    """In milliseconds."""
    uvloop.run(load(url, script, min(clients, 8), 0.5))
    before = cpu_seconds(pid)
    runs = uvloop.run(load(url, script, clients, SECONDS))
    time.sleep(0.2)  # what follows the last event is part of the cost
    own, below = ((b - a) / len(runs) for a, b in zip(before, cpu_seconds(pid), strict=True))
    first, whole = map(median, zip(*runs, strict=True))
    figures = {"CPU": own + below, "Postgres": below, "first token": first, "run time": whole}
    return {name: seconds * 1000 for name, seconds in figures.items()}


def main():
    with Stage() as stage:
        relay, perdure = stage.run_module("relay", stage.model_url), stage.perdure()
        starts = [(perdure.stop(), timed(perdure.start)[0])[1] for _ in range(ROUNDS)]
        print(f"warm start: {median(starts):.1f} s")
        for script, clients, wanted in CASES:
            targets = [(perdure.process.pid, perdure.url), relay]
            rounds = [[measure(*each, script, clients) for each in targets] for _ in range(ROUNDS)]
            for name in wanted:
                ours, theirs = (median(pair[side][name] for pair in rounds) for side in (0, 1))
                ratio = median(a[name] / b[name] for a, b in rounds)
                postgres = median(pair[0]["Postgres"] for pair in rounds)
                part = f" ({postgres:.1f} in Postgres)" * (name == "CPU")
                print(
                    f"{script}, {clients} at once, {name}: Perdure {ours:.1f} ms{part},"
                    f" relay {theirs:.1f} ms: {ratio:.2f}"
                )


if __name__ == "__main__":
    main()
