"""What one execution costs an API process, a worker and their Postgres, each on its own.

python -m benchmarks.sizing
"""

import time

import uvloop

from benchmarks.overhead import load
from benchmarks.stage import STATISTICS_SECONDS, Stage, cpu_seconds
from tests.rig.storage import sql

SECONDS = 15
CASES = [("text", 16), ("tools", 16), ("json", 16), ("paced", 200), ("paced", 10)]
COUNTS = """SELECT xact_commit, (pg_current_wal_lsn() - '0/0')::float / 1024,
                pg_database_size(datid)::float / 1024
            FROM pg_stat_database WHERE datname = current_database()"""
REPORT = (
    "API {:.1f} ms, worker {:.1f} ms, Postgres {:.1f} ms;"
    " {:.1f} transactions, {:.0f} KB of write-ahead log, {:.0f} KB of disk"
)


def main():
    with Stage() as stage:
        api = stage.perdure(database := stage.database(), workers=0)
        worker = stage.perdure(database, command="worker")
        pids = [api.process.pid, worker.process.pid, stage.postgres_pid()]

        def counts():
            time.sleep(STATISTICS_SECONDS)
            return list(sql(database, COUNTS)[0])

        def cpu_ms():
            return [sum(cpu_seconds(pid)) * 1000 for pid in pids]

        for script, clients in CASES:
            uvloop.run(load(api.url, script, clients, 1))
            stored_before, cpu_before = counts(), cpu_ms()
            runs = len(uvloop.run(load(api.url, script, clients, SECONDS)))
            meters = zip(cpu_before + stored_before, cpu_ms() + counts(), strict=True)
            costs = REPORT.format(*((after - before) / runs for before, after in meters))
            print(f"{script}, {clients} at once, {runs:,} runs: {costs}", flush=True)


if __name__ == "__main__":
    main()
