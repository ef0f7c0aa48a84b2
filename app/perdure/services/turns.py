"""Admitting an execution to its session, whoever holds that."""

from perdure.runtime.agent import history
from perdure.runtime.core.records import Outcome
from perdure.runtime.request import Work
from perdure.services.sessions import busy
from perdure.store import endings, executions, sessions
from perdure.store.database import Connection
from perdure.store.executions import NewExecution
from perdure.store.log import Logged


async def take_turn(
    connection: Connection, new: NewExecution, work: Work
) -> dict[str, list[Logged]] | None:
    """In a transaction. Gives the last events of those that made way, or None if `admit` failed."""
    assert work.session
    await sessions.lock(connection, new.tenant, work.session)
    if not await executions.admit(connection, new):
        return None
    ended: dict[str, list[Logged]] = {}
    if work.on_busy != "enqueue":
        ahead = await sessions.open_turns(connection, new.tenant, work.session)
        if ahead and work.on_busy == "reject":
            raise busy(work.session, ahead[0])
        for id in reversed(ahead):  # or each would start the next, only to have it cancelled
            row = await executions.lock(connection, id)
            assert row
            if work.on_busy == "rollback":
                await sessions.drop_turn(connection, id)
            _, ended[id] = await endings.end(connection, row, "cancelled", Outcome())
    question = history.question_of(work)
    await sessions.begin_turn(connection, new.tenant, work.session, new.execution.id, question)
    return ended
