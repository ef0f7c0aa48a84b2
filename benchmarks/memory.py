"""A server's memory and idle CPU: at rest, as executions pass through, and as they pile up waiting.

python -m benchmarks.memory
"""

import time

from benchmarks.stage import STATISTICS_SECONDS, Stage, cpu_seconds, resident_mb, start_many, tidy
from tests.rig.flows import flow

IDLE_SECONDS = 60
ANSWERED = {"model": "short", "input": "x"}
WAITING = {"flow": flow({"wait": {"kind": "approval"}, "timeout": 86_400}), "input": "x" * 1000}


def memory(server):
    return f"{resident_mb(server):.1f} MB ({resident_mb(server, 'RssAnon'):.1f} without files)"


def at_rest(server, when):
    time.sleep(STATISTICS_SECONDS)
    tidy(server.private_database)
    time.sleep(5)
    before = cpu_seconds(server.process.pid)
    time.sleep(IDLE_SECONDS)
    after = cpu_seconds(server.process.pid)
    own, postgres = ((b - a) / IDLE_SECONDS for a, b in zip(before, after, strict=True))
    cpu = f"{own:.2%} of a core, and Postgres {postgres:.2%}"
    print(f"idle {when}: {memory(server)}, {cpu}", flush=True)


def main():
    with Stage() as stage:
        server = stage.perdure()
        at_rest(server, "after its first start")
        for more, total in ((5000, 5000), (45_000, 50_000)):
            assert set(start_many(server.url, more, ANSWERED).values()) == {"completed"}
            print(f"after {total:,} executions: {memory(server)}", flush=True)
        for more, total in ((10_000, 10_000), (90_000, 100_000)):
            assert set(start_many(server.url, more, WAITING).values()) == {"waiting"}
            at_rest(server, f"with {total:,} waiting")


if __name__ == "__main__":
    main()
