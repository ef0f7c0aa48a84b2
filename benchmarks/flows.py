"""How flows scale with their history, their width and their number. Linux only.

python -m benchmarks.flows
"""

import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.overhead import start_server
from tests.rig import free_port, until
from tests.rig.flows import flow, keep, on
from tests.rig.processes import Process
from tests.rig.storage import Cluster, sql

LOOKUP = {"action": "lookup", "arguments": {"key": "{{ value }}"}}
STORED = {"events": "batch", "steps": "name || value", "snapshots": "snapshot"}


def timed(work, *arguments):
    began = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - began, result


def resuming(api):
    """From a signal until the flow waits again, after so many steps."""
    again = {"if": "{{ state.n > 1 }}", "then": [{"emit": "turn", "value": "{{ state.n - 1 }}"}]}
    triggers = [on("turn", keep("n"), LOOKUP, again), on("poke", keep("poked"))]
    looping = flow({"emit": "turn"}, also=triggers, close="manual")
    ids = [api.run(flow=looping, input=steps // 4)["id"] for steps in (100, 10_000)]

    def resume(id):
        api.signal(id, "poke")
        assert api.settle(id)["status"] == "waiting"

    rounds = [[timed(resume, id)[0] for id in ids] for _ in range(51)]
    short, long = (statistics.median(times) * 1000 for times in zip(*rounds, strict=True))
    print(
        f"resuming: {short:.1f} ms after 100 steps, {long:.1f} ms after 10,000: {long / short:.2f}"
    )


def fanning_out(api, database):
    def run(items):
        fan = flow({"for_each": "{{ input }}", "steps": [LOOKUP]}, keep("found"))
        seconds, execution = timed(lambda: api.run(flow=fan, input=list(range(items))))
        assert execution["data"] == {"found": ["found"] * items}
        sizes = [
            sql(
                database,
                f"SELECT sum(octet_length({column})) FROM {table} WHERE execution_id = $1",
                execution["id"],
            )
            for table, column in STORED.items()
        ]
        return seconds, sum(rows[0][0] for rows in sizes) / 1e6

    rounds = [(*run(1000), *run(10_000)) for _ in range(5)]
    seconds, size, more_seconds, more_size = map(statistics.median, zip(*rounds, strict=True))
    print(f"for_each, time: {seconds:.2f} s, {more_seconds:.2f} s: {more_seconds / seconds:.1f}")
    print(f"for_each, storage: {size:.1f} MB, {more_size:.1f} MB: {more_size / size:.1f}")


def waiting(api, worker, database):
    def add(count):
        with ThreadPoolExecutor(4) as pool:
            waits = flow(keep("a"), {"wait": {"kind": "approval"}})
            list(pool.map(lambda _: api.run(flow=waits, input="x" * 1000), range(count)))
        until(lambda: not sql(database, "SELECT FROM executions WHERE job_id IS NOT NULL"))
        status = Path(f"/proc/{worker.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024

    before, after = add(2000), add(10_000)
    print(
        f"waiting: the worker has {before:.1f} MB with 2,000, and {after:.1f} MB with 10,000 more"
    )


def main():
    port = str(free_port())
    url = f"http://127.0.0.1:{port}"
    config = {
        "models": {"unused": {"base_url": url, "model": "unused"}},
        "actions": {"lookup": {"url": f"{url}/lookup", "effect": "read"}},
    }
    with ExitStack() as stack:
        start_server(stack, "model", port)
        stack.callback((cluster := Cluster()).close)
        database, usual = cluster.new_database(), {"PERDURE_LEASE_SECONDS": None}
        server = Process(config, database, workers=0, **usual)
        worker = Process(config, database, command="worker", **usual)
        for process in (server, worker):
            stack.callback(process.start().close)
        waiting(server.api, worker, database)
        resuming(server.api)
        fanning_out(server.api, database)


if __name__ == "__main__":
    main()
