"""Describing, reading and deleting sessions, and what an execution sees of its own."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, cast

from pydantic import Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Conflict, Forbidden, Invalid, NotFound
from perdure.core.messages import Message
from perdure.core.models import StrictModel
from perdure.core.records import Feedback, Record, Source, Status
from perdure.core.users import get_session_name, get_session_user, make_session_key
from perdure.db.database import Connection, Database
from perdure.engine.store import session_history, sessions, turns
from perdure.engine.store.rows import SessionRow, TurnRow
from perdure.features.access.caller import Caller
from perdure.features.audit import store as audit_store
from perdure.features.sessions.seeding import SeedMessage, split_into_turns
from perdure.features.workspaces.service.workspace import OpenWorkspace
from perdure.features.workspaces.service.workspaces import WorkspaceService
from perdure.features.workspaces.store import workspaces
from perdure.runtime.context import SessionHistory
from perdure.runtime.workspace.names import Label

SessionOrder = Literal["name", "recent"]
MAX_METADATA_BYTES = 32 << 10
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_RECENT_CURSOR = re.compile(r"([0-9]{1,17}):(.+)")


class Session(Record):
    name: str
    user: str | None = None
    title: str | None = None
    metadata: dict[str, Json] = Field(default_factory=dict)
    turns: int
    open_executions: list[str] = Field(description="The first holds the session; others queue.")
    created_at: datetime
    updated_at: datetime = Field(description="When it last began a turn.")


class SessionChange(StrictModel):
    """What to set. A field that is left out stays as it is."""

    title: Label | None = None
    metadata: dict[str, Json] = Field(default_factory=dict, description="No user's token sees it.")
    history: list[SeedMessage] = Field(
        default_factory=list, max_length=20_000, description="For a session that has no turn yet."
    )


class Turn(Record):
    execution_id: str = Field(
        description="Or `turn_...`, for one that the session was seeded with."
    )
    status: Status | None
    messages: list[Message] = Field(description="Only the question, until the execution ends.")
    answered_by: str | None = None
    sources: list[Source] = Field(default_factory=list)
    feedback: Feedback | None = None
    created_at: datetime


@dataclass(frozen=True)
class SessionService:
    """The use cases of a tenant's sessions. Each takes a session's key (`core/users.py`)."""

    database: Database
    workspaces: WorkspaceService

    async def search(
        self, caller: Caller, user: str | None, order: SessionOrder, cursor: str | None, limit: int
    ) -> list[tuple[str, Session]]:
        """List the tenant's sessions or one user's, each with the cursor that follows it."""
        among = caller.tenant, user, caller.bounds.get_prefixes("sessions")
        async with self.database.connection() as connection:
            if order == "name":
                rows = await sessions.search(connection, *among, cursor or "", limit)
                return [(row["name"], _as_session(row, caller)) for row in rows]
            rows = await sessions.search_recent(connection, *among, _parse_cursor(cursor), limit)
        return [(_format_cursor(row), _as_session(row, caller)) for row in rows]

    async def get(self, caller: Caller, key: str) -> Session:
        async with self.database.connection() as connection:
            return await _find(connection, caller, key)

    async def put(self, caller: Caller, key: str, change: SessionChange) -> Session:
        """Describe a session, and perhaps seed it. It is made if need be."""
        caller.bounds.require("sessions", get_session_name(key))
        given = change.model_fields_set
        if caller.user and given - {"title"}:
            raise Forbidden("A user's token may set only the title.", code="out_of_bounds")
        changes = {"title": change.title} if "title" in given else {}
        if "metadata" in given:
            changes["metadata"] = codec.dumps(change.metadata)
            if len(codec.encode(change.metadata)) > MAX_METADATA_BYTES:
                raise Invalid(f"metadata: it may have at most {MAX_METADATA_BYTES} bytes.")
        seeded = split_into_turns(change.history)
        async with self.database.transaction() as connection:
            await sessions.describe(connection, caller.tenant, key, changes)
            if seeded and (await _find(connection, caller, key)).turns:
                raise Conflict("history: the session has turns already.", code="session_not_empty")
            await turns.insert_turns(connection, caller.tenant, key, seeded)
            return await _find(connection, caller, key)

    async def list_turns(
        self, caller: Caller, key: str, cursor: int, limit: int, *, newest_first: bool
    ) -> list[tuple[int, Turn]]:
        """List turns, each with its position."""
        async with self.database.connection() as connection:
            await _find(connection, caller, key)
            rows = await turns.list_turns(
                connection, caller.tenant, key, cursor, limit, newest_first=newest_first
            )
        return [(row["position"], _as_turn(row, caller)) for row in rows]

    async def delete(self, caller: Caller, key: str) -> Session:
        """Delete a session with its history and its memories. Its executions stay."""
        async with self.database.transaction() as connection:
            await sessions.lock_existing(connection, caller.tenant, key)
            session = await _find(connection, caller, key)
            if session.open_executions:
                raise build_busy_error(key, session.open_executions[0])
            await erase_session(connection, caller.tenant, key)
            await audit_store.record(connection, caller.tenant, caller, "session.deleted", key)
        return session

    async def expire(self, actor: Caller, tenant: str, key: str, cutoff: datetime) -> None:
        """Delete it, unless it is busy or has begun a turn since."""
        async with self.database.transaction() as connection:
            await sessions.lock_existing(connection, tenant, key)
            row = await sessions.find(connection, tenant, key)
            if row and row["updated_at"] < cutoff and not row["open_executions"]:
                await erase_session(connection, tenant, key)
                await audit_store.record(connection, tenant, actor, "session.expired", key)

    async def open_memory(self, caller: Caller, key: str) -> OpenWorkspace:
        await self.get(caller, key)
        return self.workspaces.open_unchecked(caller.tenant, _name_memory_workspace(key))

    def open_user_memory(self, tenant: str, user: str) -> OpenWorkspace:
        return self.workspaces.open_unchecked(tenant, _name_user_workspace(user))


@dataclass(frozen=True)
class TenantSessions:
    """The sessions that one execution can name, as the runtime's SessionAccess."""

    sessions: SessionService
    tenant: str
    execution_id: str
    user: str | None

    def open_workspace(self, name: str) -> OpenWorkspace:
        return self.sessions.workspaces.open_unchecked(self.tenant, name)

    async def find_answering_agent(self, session: str, agent: str | None) -> str | None:
        key = make_session_key(self.user, session)
        async with self.sessions.database.connection() as connection:
            return await session_history.find_answering_agent(connection, self.tenant, key, agent)

    def open_memory(self, session: str, turn: str | None = None) -> OpenWorkspace:
        async def require_turn(connection: Connection) -> None:
            if turn and not await turns.share_lock_turn(connection, turn):
                raise NotFound(f"The session {session!r} was deleted, so nothing is remembered.")

        name = _name_memory_workspace(make_session_key(self.user, session))
        return self.sessions.workspaces.open_unchecked(self.tenant, name, require_turn)

    def open_user_memory(self) -> OpenWorkspace:
        assert self.user
        return self.sessions.open_user_memory(self.tenant, self.user)

    async def turns(self, session: str, chars: int, *, since_summary: bool) -> SessionHistory:
        key = make_session_key(self.user, session)
        async with self.sessions.database.connection() as connection:
            return await session_history.read_history(
                connection, self.tenant, key, self.execution_id, chars, since_summary
            )

    async def save_summary(
        self, past: SessionHistory, turns: int, summary: str, transaction: object
    ) -> None:
        covered = list(past.turns)[:turns]
        connection = cast(Connection, transaction)
        await session_history.save_summary(connection, past.summary_turn, covered, summary)


def build_busy_error(key: str, holder: str) -> Conflict:
    message = f"The session {get_session_name(key)!r} is busy with {holder}."
    return Conflict(message, code="session_busy")


async def erase_session(connection: Connection, tenant: str, key: str) -> None:
    """Delete a locked session's turns and memories, and the session."""
    await sessions.delete(connection, tenant, key)
    await _erase_workspace(connection, tenant, _name_memory_workspace(key))


async def erase_user_memory(connection: Connection, tenant: str, user: str) -> None:
    await _erase_workspace(connection, tenant, _name_user_workspace(user))


async def _erase_workspace(connection: Connection, tenant: str, name: str) -> None:
    memory = await workspaces.lock(connection, tenant, name, make=False)
    if memory is not workspaces.UNWRITTEN:
        await workspaces.erase(connection, memory)


async def _find(connection: Connection, caller: Caller, key: str) -> Session:
    name = get_session_name(key)
    caller.bounds.require("sessions", name)
    row = await sessions.find(connection, caller.tenant, key)
    if row is None:
        raise NotFound(f"There is no session {name!r}.")
    return _as_session(row, caller)


def _as_session(row: SessionRow, caller: Caller) -> Session:
    key = row["name"]
    metadata = {} if caller.user else codec.loads(row["metadata"])
    shown = {"name": get_session_name(key), "user": get_session_user(key), "metadata": metadata}
    return Session.model_validate({**row, **shown})


def _as_turn(row: TurnRow, caller: Caller) -> Turn:
    """Describe a turn. A user sees neither its calls nor a flow's undeclared result."""
    messages = turns.decode_messages(row)
    if caller.user:
        messages = [each for each in messages if each.role != "tool" and not each.calls]
        messages = messages[:1] if row["has_private_answer"] else messages
    outcome = codec.loads(row["outcome"] or "{}")
    feedback = codec.loads(row["feedback"] or "null")
    is_hidden = caller.user and feedback and feedback["given_by"] != caller.name
    return Turn(
        execution_id=row["execution_id"],
        status=row["status"],
        messages=messages,
        answered_by=outcome.get("answered_by"),
        sources=outcome.get("sources", []),
        feedback=None if is_hidden else feedback,
        created_at=row["created_at"],
    )


def _format_cursor(row: SessionRow) -> str:
    return f"{(row['updated_at'] - _EPOCH) // _MICROSECOND}:{row['name']}"


def _parse_cursor(cursor: str | None) -> tuple[datetime, str]:
    if cursor is None:
        return datetime.max.replace(tzinfo=UTC), ""
    if found := _RECENT_CURSOR.fullmatch(cursor):
        return _EPOCH + int(found[1]) * _MICROSECOND, found[2]
    raise Invalid("cursor: it is not one of a list in this order.")


def _name_user_workspace(user: str) -> str:
    return f"@user/{user}"


def _name_memory_workspace(session: str) -> str:
    """Return a name that no caller can use, so one user's facts stay out of another's searches."""
    return f"@session/{session}"
