"""Erasing an end user. It is safe to repeat."""

from contextlib import suppress
from dataclasses import dataclass

from perdure.core import codec
from perdure.core.errors import Conflict, NotFound
from perdure.core.records import ENDED, Record
from perdure.db.database import Connection, Database
from perdure.engine.store import endings, executions, sessions, turns
from perdure.engine.store.rows import ExecutionRow
from perdure.features.access.caller import Caller
from perdure.features.audit import store as audit_store
from perdure.features.deletion import store
from perdure.features.deletion.service import AT_ONCE, DeletionService, find_obstacles
from perdure.features.executions.follow_up import is_memory_extraction
from perdure.features.history import usage_store
from perdure.features.sessions.service import erase_session, erase_user_memory
from perdure.features.workspaces.service.records import delete_unpinned
from perdure.features.workspaces.store import documents


class DeletedUser(Record):
    user: str
    executions: int
    sessions: int


@dataclass(frozen=True)
class UserDeletionService:
    """The erasure of all that Perdure holds of one user."""

    database: Database
    deletion: DeletionService

    async def delete(self, caller: Caller, user: str) -> DeletedUser:
        """Erase all that can be erased now. Raises Conflict if an execution must stay."""
        tenant = caller.tenant
        async with self.database.transaction() as connection:
            await store.delete_user_access(connection, tenant, user)
            await audit_store.record(connection, tenant, caller, "user.deleted", user)
        obstacles: dict[str, Conflict] = {}
        count = 0
        while rows := await self._list_executions(tenant, user, list(obstacles)):
            for row in rows:
                if row["status"] not in ENDED:
                    with suppress(NotFound):
                        await self.deletion.executions.cancel(tenant, row["id"])
                async with self.database.transaction() as connection:
                    if locked := await endings.lock(connection, row):
                        obstacles |= await find_obstacles(connection, [locked])
                    if locked and row["id"] not in obstacles:
                        await self._erase_shared_facts(connection, locked)
                        await self.deletion.erase(connection, [locked])
                        count += 1
        session_count = await self._erase_sessions(tenant, user)
        async with self.database.transaction() as connection:
            await erase_user_memory(connection, tenant, user)
            await usage_store.forget_user(connection, tenant, user)
        for obstacle in obstacles.values():
            message = f"{obstacle.message} Then repeat this. All else of the user is erased."
            raise Conflict(message, code=obstacle.code)
        return DeletedUser(user=user, executions=count, sessions=session_count)

    async def _list_executions(self, tenant: str, user: str, kept: list[str]) -> list[ExecutionRow]:
        async with self.database.connection() as connection:
            return await store.list_user_executions(connection, tenant, user, kept, AT_ONCE)

    async def _erase_shared_facts(self, connection: Connection, row: ExecutionRow) -> None:
        """Delete the facts that an extraction from the user's turn put in a shared workspace."""
        is_extraction = is_memory_extraction(executions.as_execution(row))
        if not (is_extraction and row["workspace"] and row["status"] == "completed"):
            return
        ids = [fact["id"] for fact in codec.loads(row["outcome"] or "{}")["data"]["facts"]]
        opened = self.deletion.sessions.workspaces.open_unchecked(row["tenant"], row["workspace"])
        workspace = await opened.handle.lock(connection, make=False)
        if found := await documents.find_by_names(connection, workspace, "record", ids):
            await delete_unpinned(connection, workspace, list(found.values()))
            await opened.handle.schedule_embedding(connection, workspace)

    async def _erase_sessions(self, tenant: str, user: str) -> int:
        count = 0
        after = ""
        while True:
            async with self.database.connection() as connection:
                found = await sessions.search(connection, tenant, user, [""], after, AT_ONCE)
            if not found:
                return count
            after = found[-1]["name"]
            for key in (row["name"] for row in found):
                async with self.database.transaction() as connection:
                    await sessions.lock_existing(connection, tenant, key)
                    if not await turns.list_open_turns(connection, tenant, key):
                        await erase_session(connection, tenant, key)
                        count += 1
