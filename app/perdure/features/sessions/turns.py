"""Admitting an execution to its session, whoever holds that."""

from perdure.core.errors import Conflict
from perdure.core.events import LoggedEvent
from perdure.core.records import Error, Outcome
from perdure.db.database import Connection
from perdure.engine.store import admission, endings, executions, sessions
from perdure.features.sessions.service import busy
from perdure.runtime.agent import history
from perdure.runtime.plan import Plan
from perdure.runtime.request import ExecutionSpec

Ended = dict[str, list[LoggedEvent]]
"""The last events of executions, to publish once they are committed."""


async def take_turn(
    connection: Connection, tenant: str, execution_id: str, work: ExecutionSpec
) -> Ended:
    """Under the session's lock. Gives those that made way. Raises Conflict."""
    assert work.session
    ended: Ended = {}
    if work.on_busy != "enqueue":
        ahead = await sessions.open_turns(connection, tenant, work.session)
        if ahead and work.on_busy == "reject":
            raise busy(work.session, ahead[0])
        for id in reversed(ahead):  # or each would start the next, only to have it cancelled
            row = await executions.lock(connection, id)
            assert row
            if work.on_busy == "rollback":
                await sessions.drop_turn(connection, id)
            _, ended[id] = await endings.end(connection, row, "cancelled", Outcome())
    question = history.question_of(work)
    await sessions.begin_turn(connection, tenant, work.session, execution_id, question)
    return ended


async def start_delayed(connection: Connection, id: str) -> Ended:
    """In a transaction. It does nothing to one that has started, or has ended."""
    row = await executions.peek(connection, id)
    if row and row["session"] and row["status"] == "queued":
        await sessions.lock(connection, row["tenant"], row["session"])
    row = await executions.lock(connection, id)
    if not row or row["status"] != "queued" or row["job_id"] or row["held"]:
        return {}
    if not row["session"]:
        await admission.enter(connection, row["tenant"], id)
    elif not await sessions.keep_turn(connection, id):
        plan = Plan.decode(await executions.plan_of(connection, id))
        try:
            return await take_turn(connection, row["tenant"], id, plan.request)
        except Conflict as refusal:
            outcome = Outcome(error=Error(code=refusal.code, message=refusal.message))
            return {id: (await endings.end(connection, row, "failed", outcome))[1]}
    return {}
