"""Admitting an execution to its session, whoever holds that."""

from perdure.core import codec
from perdure.core.errors import Conflict, NotFound
from perdure.core.events import LoggedEvent
from perdure.core.records import Error, Outcome
from perdure.db.database import Connection
from perdure.engine.store import admission, endings, executions, sessions, turns
from perdure.engine.store.turns import NewTurn
from perdure.features.sessions.service import build_busy_error
from perdure.runtime.agent import history
from perdure.runtime.plan import Plan
from perdure.runtime.programs.guarding import INPUT_STEP
from perdure.runtime.recording.recording import Seed

Ended = dict[str, list[LoggedEvent]]
"""The last events of executions, to publish once they are committed."""


def build_new_turn(plan: Plan) -> NewTurn:
    return NewTurn(codec.dumps(_format_first_question(plan)), plan.request.on_busy == "alongside")


async def take_turn(connection: Connection, tenant: str, execution_id: str, plan: Plan) -> Ended:
    """Begin a turn under the session's lock, cancelling those that it replaces or interrupts.

    Return the last events of those. Raises a Refusal.
    """
    session = plan.session_key
    on_busy = plan.request.on_busy
    assert session
    ended: Ended = {}
    if plan.replaces:
        replaced = await turns.list_turns_from(connection, tenant, session, plan.replaces)
        if not replaced:
            raise NotFound(
                f"replaces: the session has no turn {plan.replaces}.", code="unknown_turn"
            )
        ended |= await _cancel(connection, [id for id, is_open in replaced.items() if is_open])
        await turns.drop_turns(connection, list(replaced))
    if on_busy not in ("enqueue", "alongside"):
        ahead = await turns.list_open_turns(connection, tenant, session)
        if ahead and on_busy == "reject":
            raise build_busy_error(session, ahead[0])
        ended |= await _cancel(connection, ahead)
        if on_busy == "rollback":
            await turns.drop_turns(connection, ahead)
    await turns.begin_turn(connection, tenant, session, execution_id, build_new_turn(plan))
    return ended


async def mend_turn(
    connection: Connection, tenant: str, failed_id: str, retry_id: str, plan: Plan, seed: Seed
) -> None:
    """Give a failed turn's place to its retry, under the session's lock. Raises Conflict."""
    assert plan.session_key
    is_guarded = any(entry.name == INPUT_STEP for entry in seed.entries)
    question = format_question(plan) if is_guarded else _format_first_question(plan)
    place = tenant, plan.session_key, failed_id
    if not await turns.reopen_turn(connection, *place, retry_id, question):
        message = f"{failed_id} is no longer a turn of its session. Retry it without in_session."
        raise Conflict(message, code="unknown_turn")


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
    elif not await turns.share_lock_turn(connection, id):
        plan = Plan.decode(await executions.read_plan(connection, id))
        try:
            return await take_turn(connection, row["tenant"], id, plan)
        except (Conflict, NotFound) as refusal:
            outcome = Outcome(error=Error(code=refusal.code, message=refusal.message))
            _, events = await endings.end(connection, row, "failed", outcome)
            return {id: events}
    return {}


async def _cancel(connection: Connection, ids: list[str]) -> Ended:
    ended: Ended = {}
    for id in reversed(ids):  # or each would start the next, only to have it cancelled
        row = await executions.lock(connection, id)
        assert row
        ended[id] = await endings.cancel(connection, row, force=False)
    return ended


def _format_first_question(plan: Plan) -> str:
    """Return the question that a turn holds until its execution has run its input guards."""
    guards = plan.request.guards
    return history.UNCHECKED if guards and guards.input else format_question(plan)


def format_question(plan: Plan) -> str:
    return history.format_question(plan.request, for_user=bool(plan.user))
