"""CPU per run, Perdure and its Postgres together, as a multiple of a relay's. Linux only.

python -m benchmarks.overhead
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp

from benchmarks.servers import ANSWERS
from tests.rig import free_port
from tests.rig.processes import KEY, Process

CLIENTS, SECONDS, ROUNDS = 16, 3, 3


def cpu_seconds(pid):
    """Of a process and all below it, those that have ended included."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    own = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return own + sum(map(cpu_seconds, children))


async def load(url, case, seconds):
    body = {"model": case, "input": "x", "actions": ["lookup"] * (case == "tools")}
    headers = {"authorization": f"Bearer {KEY}", "accept": "text/event-stream"}
    deadline = time.monotonic() + seconds

    async def client(session):
        runs = 0
        while time.monotonic() < deadline:
            async with session.post(f"{url}/v1/executions?type=delta", json=body) as response:
                lines = (await response.read()).splitlines()
            events = [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]
            assert "".join(event.get("delta", "") for event in events) == ANSWERS[case]
            runs += 1
        return runs

    async with aiohttp.ClientSession(headers=headers) as session:
        return sum(await asyncio.gather(*(client(session) for _ in range(CLIENTS))))


def cpu_per_run(pid, url, case):
    asyncio.run(load(url, case, 1))
    before = cpu_seconds(pid)
    runs = asyncio.run(load(url, case, SECONDS))
    return (cpu_seconds(pid) - before) / runs * 1000


def start_server(stack, *arguments):
    process = stack.enter_context(
        subprocess.Popen([sys.executable, "-m", "benchmarks.servers", *arguments])
    )
    stack.callback(process.kill)
    return process


def main():
    model_port, relay_port = str(free_port()), str(free_port())
    model = f"http://127.0.0.1:{model_port}"
    config = {
        "models": {case: {"base_url": model, "model": case} for case in ANSWERS},
        "actions": {"lookup": {"url": f"{model}/lookup", "effect": "idempotent"}},
    }
    with ExitStack() as stack:
        start_server(stack, "model", model_port)
        relay = (
            start_server(stack, "relay", relay_port, model).pid,
            f"http://127.0.0.1:{relay_port}",
        )
        perdure = Process(config, PERDURE_LEASE_SECONDS=None).start()
        stack.callback(perdure.close)
        starts = []
        for _ in range(ROUNDS):
            perdure.stop()
            began = time.monotonic()
            perdure.start()
            starts.append(time.monotonic() - began)
        print(f"warm start: {statistics.median(starts):.1f} s")
        for case in ANSWERS:
            targets = [(perdure.process.pid, perdure.url), relay]
            rounds = [[cpu_per_run(*target, case) for target in targets] for _ in range(ROUNDS)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            ratio = statistics.median(a / b for a, b in rounds)
            print(f"{case}: Perdure {ours:.1f} ms, relay {theirs:.1f} ms, ratio {ratio:.1f}")


if __name__ == "__main__":
    main()
