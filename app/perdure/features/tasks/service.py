"""Looking into a task, and guiding a task or an agent."""

from dataclasses import dataclass

from perdure.core import codec
from perdure.core.errors import Conflict, NotFound
from perdure.core.ids import derived_id, new_id
from perdure.core.records import ENDED, Deliverable, Execution
from perdure.db.database import Connection, Database
from perdure.engine.bus.bus import Bus
from perdure.engine.store import executions, mailbox, recordings, steps
from perdure.engine.store.rows import ExecutionRow
from perdure.features.access.caller import Caller
from perdure.features.executions.launch import hash_request
from perdure.features.executions.service import require_found
from perdure.features.workspaces.service.workspace import OpenWorkspace
from perdure.features.workspaces.service.workspaces import WorkspaceService
from perdure.runtime.agent.guidance import GUIDANCE_TOPIC
from perdure.runtime.plan import Plan
from perdure.runtime.tasks.board import Board, Guidance
from perdure.runtime.tasks.ledger import GUIDANCE, Evidence
from perdure.runtime.workspace.contents import NewRecord, Precondition

MAX_GUIDANCE = 100


@dataclass(frozen=True)
class TaskService:
    """The use cases of an execution that has a goal."""

    database: Database
    bus: Bus
    workspaces: WorkspaceService

    async def read_board(self, tenant: str, id: str) -> Board:
        """Return the board, with what has happened since its last patch."""
        async with recordings.read_consistently(self.database) as connection:
            row = await _find(connection, tenant, id)
            board = await _fold_board(connection, id)
            _, unread = await mailbox.fetch(connection, id, 0)
        board.waiting_guidance = [Guidance(**m.body) for m in unread if m.topic == GUIDANCE_TOPIC]
        if board.phase != "ended":
            workspace = self.workspaces.open_unchecked(tenant, row["workspace"] or id)
            board.artifacts = [await _look_again(workspace, id, a) for a in board.artifacts]
        if row["status"] in ENDED:
            board.end(is_cancelled=row["status"] == "cancelled")
        return board

    async def list_evidence(self, tenant: str, id: str) -> list[Evidence]:
        async with self.database.connection() as connection:
            await _find(connection, tenant, id)
            board = await _fold_board(connection, id)
        return [each.model_copy(update={"write": None}) for each in board.evidence]

    async def guide(
        self, caller: Caller, id: str, text: str, author: str | None, key: str | None
    ) -> Execution:
        """Send guidance to an execution. A task also gets it as a record, in the same commit."""
        async with self.database.connection() as connection:
            row = require_found(await executions.find(connection, caller.tenant, id), id)
        execution = executions.as_execution(row)
        workspace = await self.workspaces.open(caller, execution.workspace or id)
        prefix = GUIDANCE.removesuffix("_")
        digest = hash_request([text, author])
        guidance = Guidance(
            id=derived_id(prefix, id, key) if key else new_id(prefix), text=text, author=author
        )
        record = NewRecord(
            id=guidance.id,
            collection=prefix,
            content=text,
            scope={"execution": id},
            source={"author": author},
        )
        staged = (
            await workspace.stage_records([(record, Precondition())]) if execution.task else None
        )
        async with workspace.lock_writes(), self.database.transaction() as connection:
            row = require_found(await executions.lock(connection, id), id)
            if earlier := await mailbox.find_signal_digest(connection, id, guidance.id):
                if earlier != digest:
                    message = "This Idempotency-Key was used with different guidance."
                    raise Conflict(message, code="idempotency_conflict")
                return executions.as_execution(row)
            if row["status"] in ENDED:
                raise Conflict(f"The execution has {row['status']}.", code="execution_ended")
            if await mailbox.count_signals(connection, id, prefix) >= MAX_GUIDANCE:
                raise Conflict(
                    f"An execution takes guidance {MAX_GUIDANCE} times.", code="too_much_guidance"
                )
            if staged:
                await staged(connection)
            await mailbox.save_signal_digest(connection, row, guidance.id, digest)
            await mailbox.post(connection, row, GUIDANCE_TOPIC, guidance)
            row = require_found(await executions.lock(connection, id), id)
        self.bus.wake(id)
        return executions.as_execution(row)


async def _find(connection: Connection, tenant: str, id: str) -> ExecutionRow:
    row = require_found(await executions.find(connection, tenant, id), id)
    if row["task"] is None:
        raise Conflict("This execution has no goal.", code="not_a_task")
    return row


async def _fold_board(connection: Connection, id: str) -> Board:
    plan = Plan.decode(await executions.read_plan(connection, id))
    entries = await steps.load(connection, id, ["board"])
    return Board.of(plan.request, (codec.loads(entry["value"]) for entry in entries))


async def _look_again(workspace: OpenWorkspace, id: str, known: Deliverable) -> Deliverable:
    """Describe a deliverable as it is now, since the task reads it back only after a round."""
    try:
        file, _ = await workspace.read(known.path, 0)
    except NotFound:
        return Deliverable(path=known.path)
    if file.sha256 == known.sha256:
        return known
    found = Deliverable(path=known.path, status="untouched", bytes=file.bytes, sha256=file.sha256)
    if not file.bytes:
        found.status = "empty"
    elif isinstance(file.source, dict) and file.source.get("execution") == id:
        found.status = "written"
    return found
