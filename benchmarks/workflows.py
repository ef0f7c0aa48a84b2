"""Workflows' steps a second beside DBOS and Temporal, and what resuming a long history costs.

python -m benchmarks.workflows

It installs the two into a temporary environment. Temporal runs only if `temporal` is on the PATH.
"""

import asyncio
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import uvloop

from benchmarks.stage import Stage, client, timed

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / "benchmarks" / "peers"
ROUNDS = 3
CASES = [(1, 200), (100, 20)]
"""Workflows at once, and the steps of each."""


def time_perdure(url, name, workflows, steps):
    async def count(session):
        body = {"workflow": name, "input": steps}
        async with session.post("/v1/executions?wait=600", json=body) as response:
            assert (await response.json())["data"] == steps

    async def count_together():
        async with client(url) as session:
            await asyncio.gather(*(count(session) for _ in range(workflows)))

    return timed(uvloop.run, count_together())[0]


def start_peer(stage, python, script, *arguments):
    """A function that times a case in that peer."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    peer = stage.enter_context(subprocess.Popen([python, PEERS / script, *arguments], **pipes))
    stage.callback(peer.communicate)

    def time_peer(workflows, steps):
        print(workflows, steps, file=peer.stdin, flush=True)
        while not (line := peer.stdout.readline())[:1].isdigit():
            assert line, f"{script} has ended"
        return float(line)

    return time_peer


def start_peers(stage):
    folder = Path(stage.enter_context(TemporaryDirectory()))
    python = folder / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "-qr", PEERS / "requirements.txt"], check=True)
    peers = {"DBOS": start_peer(stage, python, "with_dbos.py", stage.database())}
    if temporal := shutil.which("temporal"):
        peers["Temporal"] = start_peer(stage, python, "with_temporal.py", temporal, folder / "db")
    return peers


def compare_steps(systems):
    """Each ratio is to the time of the first of the `systems`."""
    for time_case in systems.values():
        time_case(10, 5)
    for workflows, steps in CASES:
        rounds = [[each(workflows, steps) for each in systems.values()] for _ in range(ROUNDS)]
        for side, name in enumerate(systems):
            rate = median(workflows * steps / seconds[side] for seconds in rounds)
            ratio = median(seconds[side] / seconds[0] for seconds in rounds)
            print(f"{workflows} at once, {name}: {rate:,.0f} steps a second: {ratio:.2f}")


def compare_resuming(api):
    """From a signal until the workflow waits again."""
    ids = [api.run(workflow="count_and_wait", input=steps)["id"] for steps in (1000, 10_000)]

    def resume(id):
        api.signal(id, "poke")
        assert api.settle(id)["status"] == "waiting"

    rounds = [[timed(resume, id)[0] for id in ids] for _ in range(11)]
    short, long = (median(times) * 1000 for times in zip(*rounds, strict=True))
    print(
        f"resuming: {short:.0f} ms after 1,000 steps, {long:.0f} after 10,000: {long / short:.1f}"
    )


def main():
    with Stage() as stage:
        stage.config["plugins"] = ["benchmarks.counting"]
        server = stage.perdure(stage.database(), PYTHONPATH=ROOT)
        ours = {
            "Perdure, idempotent steps": partial(time_perdure, server.url, "count"),
            "Perdure, writes": partial(time_perdure, server.url, "count_with_writes"),
        }
        compare_steps(ours | start_peers(stage))
        compare_resuming(server.api)


if __name__ == "__main__":
    main()
