"""Reading and deleting sessions, and what an execution sees of its own."""

from dataclasses import dataclass
from datetime import datetime
from typing import cast

from pydantic import Field

from perdure.core.errors import Conflict, NotFound
from perdure.core.messages import Message
from perdure.core.records import Record, Status
from perdure.db.database import Connection, Database
from perdure.engine.store import sessions
from perdure.features.access.caller import Caller
from perdure.features.audit import store as audit_store
from perdure.features.workspaces.service.workspace import OpenWorkspace
from perdure.features.workspaces.service.workspaces import WorkspaceService
from perdure.features.workspaces.store import workspaces
from perdure.runtime.context import SessionHistory


class Session(Record):
    name: str
    turns: int
    open_executions: list[str] = Field(description="The first holds the session; others queue.")
    created_at: datetime
    updated_at: datetime


class Turn(Record):
    execution_id: str
    status: Status | None
    messages: list[Message] = Field(description="Only the question, until the execution ends.")
    created_at: datetime


@dataclass(frozen=True)
class SessionService:
    """The use cases of a tenant's sessions."""

    database: Database
    workspaces: WorkspaceService

    async def search(self, caller: Caller, after: str | None, limit: int) -> list[Session]:
        prefixes = caller.bounds.get_prefixes("sessions")
        first = f"{after} " if after else ""
        async with self.database.connection() as connection:
            rows = await sessions.search(connection, caller.tenant, prefixes, first, limit)
        return [Session(**row) for row in rows]

    async def get(self, caller: Caller, name: str) -> Session:
        async with self.database.connection() as connection:
            return await _find(connection, caller, name)

    async def list_turns(
        self, caller: Caller, name: str, after: int, limit: int
    ) -> list[tuple[int, Turn]]:
        """List turns, oldest first, each with its position."""
        async with self.database.connection() as connection:
            await _find(connection, caller, name)
            rows = await sessions.list_turns(connection, caller.tenant, name, after, limit)
        return [
            (r["position"], Turn(**{**r, "messages": sessions.decode_messages(r)})) for r in rows
        ]

    async def delete(self, caller: Caller, name: str) -> Session:
        """Delete a session with its history and its memories. Its executions stay."""
        async with self.database.transaction() as connection:
            await sessions.lock_existing(connection, caller.tenant, name)
            session = await _find(connection, caller, name)
            if session.open_executions:
                raise build_busy_error(name, session.open_executions[0])
            await _erase(connection, caller.tenant, name)
            await audit_store.record(connection, caller.tenant, caller, "session.deleted", name)
        return session

    async def expire(self, actor: Caller, tenant: str, name: str, cutoff: datetime) -> None:
        """Delete it, unless it is busy or has begun a turn since."""
        async with self.database.transaction() as connection:
            await sessions.lock_existing(connection, tenant, name)
            for row in await sessions.search(connection, tenant, [""], name, 1):
                if (
                    row["name"] == name
                    and row["updated_at"] < cutoff
                    and not row["open_executions"]
                ):
                    await _erase(connection, tenant, name)
                    await audit_store.record(connection, tenant, actor, "session.expired", name)

    async def open_memory(self, caller: Caller, name: str) -> OpenWorkspace:
        await self.get(caller, name)
        return self.workspaces.open_unchecked(caller.tenant, _name_memory_workspace(name))


@dataclass(frozen=True)
class TenantSessions:
    """One tenant's sessions, as the runtime's SessionAccess."""

    sessions: SessionService
    tenant: str

    def open_workspace(self, name: str) -> OpenWorkspace:
        return self.sessions.workspaces.open_unchecked(self.tenant, name)

    async def find_answering_agent(self, session: str, agent: str | None) -> str | None:
        async with self.sessions.database.connection() as connection:
            return await sessions.find_answering_agent(connection, self.tenant, session, agent)

    def open_memory(self, session: str, turn: str | None = None) -> OpenWorkspace:
        async def require_turn(connection: Connection) -> None:
            if turn and not await sessions.share_lock_turn(connection, turn):
                raise NotFound(f"The session {session!r} was deleted, so nothing is remembered.")

        return self.sessions.workspaces.open_unchecked(
            self.tenant, _name_memory_workspace(session), require_turn
        )

    async def turns(self, session: str, chars: int, *, since_summary: bool) -> SessionHistory:
        async with self.sessions.database.connection() as connection:
            return await sessions.read_history(
                connection, self.tenant, session, chars, since_summary
            )

    async def save_summary(
        self, past: SessionHistory, turns: int, summary: str, transaction: object
    ) -> None:
        covered = list(past.turns)[:turns]
        connection = cast(Connection, transaction)
        await sessions.save_summary(connection, past.summary_turn, covered, summary)


def build_busy_error(name: str, holder: str) -> Conflict:
    return Conflict(f"The session {name!r} is busy with {holder}.", code="session_busy")


async def _erase(connection: Connection, tenant: str, name: str) -> None:
    await sessions.delete(connection, tenant, name)
    memory = await workspaces.lock(connection, tenant, _name_memory_workspace(name), make=False)
    if memory is not workspaces.UNWRITTEN:
        await workspaces.erase(connection, memory)


async def _find(connection: Connection, caller: Caller, name: str) -> Session:
    caller.bounds.require("sessions", name)
    rows = await sessions.search(connection, caller.tenant, [""], name, 1)
    if not rows or rows[0]["name"] != name:
        raise NotFound(f"There is no session {name!r}.")
    return Session(**rows[0])


def _name_memory_workspace(session: str) -> str:
    """Return a name that no caller can use, so one user's facts stay out of another's searches."""
    return f"@session/{session}"
