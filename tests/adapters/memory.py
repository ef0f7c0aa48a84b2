"""Running a function as a workflow in this process, on a journal in memory."""

import asyncio

from perdure.core.errors import Failure
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable.journal import Suspended
from perdure.runtime.durable.memory_journal import MemoryExecution, MemoryJournal
from perdure.runtime.durable.run import Run
from perdure.runtime.models.budget import Budget, Limits
from perdure.runtime.recording.offline import OfflineServices
from perdure.runtime.workflows.driver import WorkflowDriver
from perdure.runtime.workflows.history import WorkflowStart
from perdure.runtime.workflows.operations import Operations

PREFIX = "w"
WAITING = object()


async def run_workflow(function, execution=None):
    """Its result, what it raised, or WAITING. With an execution that has run, it is a replay."""
    journal = MemoryJournal(execution or MemoryExecution())
    run, services = Run(journal), OfflineServices({}, {}, {})
    context = ExecutionContext(
        run, Budget(Limits(), journal.meter), "default", None, None, None, services, None, None
    )
    operations = Operations(context, AgentSpec(), PREFIX)
    driver = WorkflowDriver(operations, lambda ctx, _: function(ctx), is_main=True)
    try:
        return await run.drive(driver.run(WorkflowStart(input=None, seed="1", version=1)))
    except Suspended:
        return WAITING
    except Failure as failure:
        return driver.instance.error or failure
    finally:
        await asyncio.sleep(0)  # on the next turn, the journal commits and the driver cleans up


def read_log(execution):
    entries = execution.entries.items()
    return {name: entry.value for name, entry in entries if name.startswith(f"{PREFIX}/@log/")}


def list_steps(execution, kind="done"):
    return [each["name"] for each in read_log(execution).values() if each["kind"] == kind]


def approve_all(execution):
    for item in list(execution.inbox.values()):
        if item.status == "pending":
            execution.resolve(item.id, status="approved")
