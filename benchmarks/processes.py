"""What separate processes cost beside a single one, and how often a cluster's commits notify.

python -m benchmarks.processes
"""

import asyncio
import time
from statistics import median

import asyncpg
import uvloop

from benchmarks.overhead import load
from benchmarks.stage import Stage, cpu_seconds
from perdure.engine.bus import bus
from perdure.engine.queue.pgqueuer_internals import NEW_JOBS
from perdure.engine.store import admission, inbox, outbox

ROUNDS = 3
SECONDS = 4
CLIENTS = 16
CLUSTER = 4
"""API processes, and as many workers."""
CHANNELS = [bus.CHANNEL, admission.CHANNEL, inbox.CHANNEL, outbox.CHANNEL, NEW_JOBS.channel]


def measure_cpu(stage, processes, script):
    """The seconds for each execution. The first process has the API."""
    pids = [stage.postgres_pid(), *(each.process.pid for each in processes)]

    def read_meter():
        return sum(sum(cpu_seconds(pid)) for pid in pids)

    uvloop.run(load(processes[0].url, script, CLIENTS, 1))
    before = read_meter()
    count = len(uvloop.run(load(processes[0].url, script, CLIENTS, SECONDS)))
    time.sleep(0.2)  # what follows the last event is part of the cost
    return (read_meter() - before) / count


def compare_layouts(stage):
    database = stage.database()
    separate = [stage.perdure(database, workers=0), stage.perdure(database, command="worker")]
    single = [stage.perdure(stage.database())]
    for script in ("text", "tools"):
        rounds = [
            [measure_cpu(stage, layout, script) for layout in (separate, single)]
            for _ in range(ROUNDS)
        ]
        two, one = (median(side) * 1000 for side in zip(*rounds, strict=True))
        ratio = median(two / one for two, one in rounds)
        print(f"{script}, CPU: separate {two:.1f} ms, single {one:.1f} ms: {ratio:.2f}", flush=True)
    for process in separate + single:
        process.stop()


async def count_notices(database, urls, clients):
    """The executions and the notices in a second. A commit that notifies sends at least one."""
    notices = []
    listener = await asyncpg.connect(database)
    for channel in CHANNELS:
        await listener.add_listener(channel, lambda *notice: notices.append(notice))
    began = time.monotonic()
    runs = await asyncio.gather(*(load(url, "short", clients, 3 * SECONDS) for url in urls))
    seconds = time.monotonic() - began
    await listener.close()
    return sum(map(len, runs)) / seconds, len(notices) / seconds


def load_cluster(stage):
    database = stage.database()
    urls = [stage.perdure(database, workers=0).url for _ in range(CLUSTER)]
    for _ in range(CLUSTER):
        stage.perdure(database, command="worker")
    for clients in (1, 4, 16, 64):
        executions, notices = uvloop.run(count_notices(database, urls, clients))
        print(
            f"{clients * CLUSTER} clients: {executions:.0f} executions and {notices:.0f} notices"
            f" a second: {notices / executions:.2f}",
            flush=True,
        )


def main():
    with Stage() as stage:
        compare_layouts(stage)
        load_cluster(stage)


if __name__ == "__main__":
    main()
