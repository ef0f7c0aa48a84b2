"""The workflow of benchmarks/counting.py, in Temporal. It prints the seconds that each case takes.

python with_temporal.py PROGRAM FILE, with a line of WORKFLOWS STEPS on standard input for each case
"""

import asyncio
import sys
import time
from datetime import timedelta
from uuid import uuid4

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = "counting"


@activity.defn
async def increment(number: int) -> int:
    return number + 1


@workflow.defn
class Count:
    @workflow.run
    async def run(self, steps: int) -> int:
        total = 0
        for _ in range(steps):
            total = await workflow.execute_activity(
                increment, total, start_to_close_timeout=timedelta(minutes=5)
            )
        return total


async def main():
    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=sys.argv[1],
        dev_server_database_filename=sys.argv[2],
        dev_server_log_level="never",
    )
    worker = Worker(
        server.client,
        task_queue=QUEUE,
        workflows=[Count],
        activities=[increment],
        workflow_runner=UnsandboxedWorkflowRunner(),
    )

    def count(steps):
        return server.client.execute_workflow(Count.run, steps, id=uuid4().hex, task_queue=QUEUE)

    async with server, worker:
        while line := await asyncio.to_thread(sys.stdin.readline):
            workflows, steps = map(int, line.split())
            began = time.perf_counter()
            totals = await asyncio.gather(*(count(steps) for _ in range(workflows)))
            assert totals == [steps] * workflows
            print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    asyncio.run(main())
