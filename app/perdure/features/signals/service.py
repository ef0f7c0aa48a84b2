"""Outside input for a flow: signals, and the word that there will be no more."""

from dataclasses import dataclass

from perdure.core.codec import Json
from perdure.core.errors import Conflict, Throttled
from perdure.core.records import ENDED, Execution
from perdure.db.database import Connection, Database
from perdure.engine.bus.bus import Bus
from perdure.engine.store import executions, mailbox
from perdure.engine.store.rows import ExecutionRow
from perdure.features.executions.launch import hash_request
from perdure.features.executions.service import require_found
from perdure.runtime.durable.journal import SIGNALS_TOPIC
from perdure.runtime.flows.limits import MAX_UNREAD_SIGNAL_BYTES, MAX_UNREAD_SIGNALS
from perdure.runtime.flows.snapshot import Seal, Signalled


@dataclass(frozen=True)
class SignalService:
    """Sending signals to flows, and sealing them."""

    database: Database
    bus: Bus

    async def send(
        self, tenant: str, id: str, name: str, value: Json, key: str | None
    ) -> Execution:
        """Send a signal.

        Once this returns, the flow cannot complete without having seen the signal.
        """
        digest = hash_request([name, value])
        async with self.database.transaction() as connection:
            row = await _lock_receiver(connection, tenant, id)
            if key and (earlier := await mailbox.find_signal_digest(connection, id, key)):
                if earlier != digest:
                    message = "This Idempotency-Key was used with a different signal."
                    raise Conflict(message, code="idempotency_conflict")
                return executions.as_execution(row)
            if not _is_open(row):
                state = executions.as_execution(row).lifecycle
                raise Conflict(f"The flow is {state}, so it takes no signals.", code="flow_closed")
            await _require_room(connection, id)
            if key:
                await mailbox.save_signal_digest(connection, row, key, digest)
            await mailbox.post(connection, row, SIGNALS_TOPIC, Signalled(name, value))
            row = require_found(await executions.lock(connection, id), id)
        self.bus.wake(id)
        return executions.as_execution(row)

    async def close(self, tenant: str, id: str) -> Execution:
        """Seal a flow. Repeating it is harmless."""
        async with self.database.transaction() as connection:
            row = await _lock_receiver(connection, tenant, id)
            if _is_open(row):
                await executions.seal(connection, id)
                await mailbox.post(connection, row, SIGNALS_TOPIC, Seal())
                row = require_found(await executions.lock(connection, id), id)
        self.bus.wake(id)
        return executions.as_execution(row)


async def find_flow(connection: Connection, tenant: str, id: str) -> ExecutionRow:
    """Return the row of a flow or a DAG. Raises NotFound or Conflict."""
    row = require_found(await executions.find(connection, tenant, id), id)
    if row["lifecycle"] is None or row["workflow"]:
        raise Conflict("This execution is not a flow or a DAG.", code="not_a_flow")
    return row


async def _lock_receiver(connection: Connection, tenant: str, id: str) -> ExecutionRow:
    """Lock an execution of a kind that takes signals. Raises NotFound or Conflict."""
    if require_found(await executions.find(connection, tenant, id), id)["lifecycle"] is None:
        raise Conflict("This execution is not a flow, a DAG or a workflow.", code="not_a_flow")
    return require_found(await executions.lock(connection, id), id)


async def _require_room(connection: Connection, id: str) -> None:
    """Raise Throttled if too many signals are unread.

    A worker fetches all unread mail at once, so there must not be too much.
    """
    count, size = await mailbox.measure_unread(connection, id, SIGNALS_TOPIC)
    if count >= MAX_UNREAD_SIGNALS or size >= MAX_UNREAD_SIGNAL_BYTES:
        message = f"The flow has yet to read {count} signals of {size} bytes. Send this one later."
        raise Throttled(message, retry_after=1, code="too_many_signals")


def _is_open(row: ExecutionRow) -> bool:
    return row["lifecycle"] == "open" and row["status"] not in ENDED
