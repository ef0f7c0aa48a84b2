"""Runs that start during a provider's outage, with every setting at its default.

python -m benchmarks.outage [RUNS [SECONDS]]
"""

import sys
import time
from collections import Counter

from benchmarks.stage import Stage, start_many
from tests.rig.storage import sql
from tests.rig.world import World, refuses, says

REPLY_SECONDS = 2
_STATUSES = "SELECT status, count(*), count(job_id) FROM executions GROUP BY status"


class Provider:
    """Answers 503 until it is back, and notes when each request came."""

    def __init__(self):
        self.back_at = float("inf")
        self.times = []

    def answer(self, seen):
        self.times.append(now := time.monotonic())
        return refuses(503) if now < self.back_at else says("ok", pause=REPLY_SECONDS / 3)

    def count_by_second(self, start, end=float("inf")):
        return Counter(int(at - start) for at in self.times if start <= at < end)


def main(runs=500, seconds=300):
    with Stage() as stage:
        world, provider = World(), Provider()
        stage.callback(world.close)
        world.always = provider.answer
        stage.config = {"models": {"main": world.model()}}
        server = stage.perdure(database := stage.database())
        began = time.monotonic()
        start_many(server.url, runs, {"input": "x"}, wait=0)
        provider.back_at = began + seconds
        with_jobs = []
        while (rows := sql(database, _STATUSES)) and any(
            r[0] in ("queued", "running") for r in rows
        ):
            if began + seconds / 5 < time.monotonic() < provider.back_at:
                with_jobs.append(sum(row[2] for row in rows))
            time.sleep(0.5)
        recovery = time.monotonic() - provider.back_at
        statuses = {row[0]: row[1] for row in rows}
        print(f"{runs} runs, {seconds} s of 503s: {statuses}")
        if statuses != {"completed": runs}:
            sys.exit(1)
        down = provider.count_by_second(began + seconds / 5, provider.back_at)
        back = provider.count_by_second(provider.back_at)
        print(
            f"during its last four fifths: {down.total() / (seconds * 0.8):.1f} requests a second,"
        )
        print(f"  and at most {max(with_jobs)} runs with a worker or in line for one")
        print(f"after it: at most {max(back.values())} requests in a second,")
        print(f"  and all done in {recovery:.0f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
