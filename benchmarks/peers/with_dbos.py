"""The workflow of benchmarks/counting.py, in DBOS. It prints the seconds that each case takes.

python with_dbos.py DATABASE_URL, with a line of WORKFLOWS STEPS on standard input for each case
"""

import asyncio
import sys
import time

from dbos import DBOS


@DBOS.step()
async def increment(number):
    return number + 1


@DBOS.workflow()
async def count(steps):
    total = 0
    for _ in range(steps):
        total = await increment(total)
    return total


async def main():
    DBOS(config={"name": "counting", "system_database_url": sys.argv[1], "log_level": "ERROR"})
    DBOS.launch()
    while line := await asyncio.to_thread(sys.stdin.readline):
        workflows, steps = map(int, line.split())
        began = time.perf_counter()
        totals = await asyncio.gather(*(count(steps) for _ in range(workflows)))
        assert totals == [steps] * workflows
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    asyncio.run(main())
