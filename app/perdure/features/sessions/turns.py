"""Admitting an execution to its session, whoever holds that."""

from perdure.core.errors import Conflict
from perdure.core.events import LoggedEvent
from perdure.core.records import Error, Outcome
from perdure.db.database import Connection
from perdure.engine.store import admission, endings, executions, sessions
from perdure.features.sessions.service import build_busy_error
from perdure.runtime.agent import history
from perdure.runtime.plan import Plan
from perdure.runtime.request import ExecutionSpec

Ended = dict[str, list[LoggedEvent]]
"""The last events of executions, to publish once they are committed."""


async def take_turn(
    connection: Connection, tenant: str, execution_id: str, execution_spec: ExecutionSpec
) -> Ended:
    """Begin a turn under the session's lock, cancelling earlier ones if `on_busy` says so.

    Return the last events of those. Raises Conflict.
    """
    assert execution_spec.session
    ended: Ended = {}
    if execution_spec.on_busy != "enqueue":
        ahead = await sessions.list_open_turns(connection, tenant, execution_spec.session)
        if ahead and execution_spec.on_busy == "reject":
            raise build_busy_error(execution_spec.session, ahead[0])
        for id in reversed(ahead):  # or each would start the next, only to have it cancelled
            row = await executions.lock(connection, id)
            assert row
            if execution_spec.on_busy == "rollback":
                await sessions.drop_turn(connection, id)
            ended[id] = await endings.cancel(connection, row, force=False)
    question = history.format_question(execution_spec)
    await sessions.begin_turn(connection, tenant, execution_spec.session, execution_id, question)
    return ended


async def start_delayed(connection: Connection, id: str) -> Ended:
    """Start a delayed execution, in a transaction, unless it has started or ended."""
    row = await executions.find_in_any_tenant(connection, id)
    if row and row["session"] and row["status"] == "queued":
        await sessions.lock(connection, row["tenant"], row["session"])
    row = await executions.lock(connection, id)
    if not row or row["status"] != "queued" or row["job_id"] or row["held"]:
        return {}
    if not row["session"]:
        await admission.enqueue_or_hold(connection, row["tenant"], id)
    elif not await sessions.share_lock_turn(connection, id):
        plan = Plan.decode(await executions.read_plan(connection, id))
        try:
            return await take_turn(connection, row["tenant"], id, plan.request)
        except Conflict as refusal:
            outcome = Outcome(error=Error(code=refusal.code, message=refusal.message))
            _, events = await endings.end(connection, row, "failed", outcome)
            return {id: events}
    return {}
