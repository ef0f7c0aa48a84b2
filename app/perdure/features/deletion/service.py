"""Deleting an execution, a session with its executions, or a tenant. Each is safe to repeat."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic import Field

from perdure.core import clock
from perdure.core.errors import Conflict, Forbidden, NotFound
from perdure.core.records import ENDED, Execution, Record
from perdure.core.users import get_session_name, get_session_user
from perdure.db.database import Connection, Database
from perdure.engine.store import endings, executions
from perdure.engine.store.rows import ExecutionRow
from perdure.features.access.caller import DEFAULT_TENANT, Caller
from perdure.features.audit import store as audit_store
from perdure.features.deletion import store
from perdure.features.executions.service import ExecutionService, require_found
from perdure.features.history import indexing
from perdure.features.sessions.service import Session, SessionService, build_busy_error
from perdure.features.workspaces.service.records import delete_unpinned
from perdure.features.workspaces.store import blobs, workspaces
from perdure.features.workspaces.store.documents import Where
from perdure.runtime.actions.artifacts import get_artifact_folder
from perdure.runtime.workspace.queries import Filters

AT_ONCE = 50
ALL = 2**31 - 1
_ONLY_BY_EXECUTION = {"executions", "events", "steps", "execution_index"}
"""They are too large to scan, and none of their rows outlives its execution."""


class DeletedTenant(Record):
    tenant: str
    executions: int
    workspaces: int = Field(description="They are gone at once, and a worker clears their rows.")


@dataclass(frozen=True)
class DeletionService:
    """The deletions that a caller may ask for."""

    database: Database
    executions: ExecutionService
    sessions: SessionService

    async def delete_execution(self, caller: Caller, id: str) -> Execution:
        """Delete an execution, with its turn in its session."""
        async with self.database.connection() as connection:
            row = require_found(await executions.find(connection, caller.tenant, id), id)
            await _require_deletable(connection, [row])
            extractions = await store.find_memory_extractions(connection, row)
        await self._cancel(caller.tenant, extractions)
        async with self.database.transaction() as connection:
            row = require_found(await endings.lock(connection, row), id)
            rows = [row, *await store.lock(connection, extractions)]
            await _require_deletable(connection, rows)
            await self.erase(connection, rows)
            await audit_store.record(connection, caller.tenant, caller, "execution.deleted", id)
        return executions.as_execution(row)

    async def delete_session(self, caller: Caller, name: str) -> Session:
        """Delete a session's executions and their forks and itself, or nothing if any must stay."""
        caller.require("admin")
        async with self.database.connection() as connection:
            ids = await store.list_execution_ids(connection, caller.tenant, name, ALL)
            ids = await store.add_forks(connection, ids)
        try:
            session = await self.sessions.get(caller, name)
        except NotFound:
            if not ids:
                raise
            session = None  # it was deleted earlier, without them
        if session and session.open_executions:
            raise build_busy_error(name, session.open_executions[0])
        for start in range(0, len(ids), AT_ONCE):
            async with self.database.transaction() as connection:
                rows = await store.lock(connection, ids[start : start + AT_ONCE])
                await _require_deletable(connection, rows)
        deleted = []
        for id in ids:
            with suppress(NotFound):
                deleted.append(await self.delete_execution(caller, id))
        if session:
            await self.sessions.delete(caller, name)
            return session
        times = [execution.created_at for execution in deleted] or [clock.now()]
        return Session(
            name=get_session_name(name),
            user=get_session_user(name),
            turns=0,
            open_executions=[],
            created_at=min(times),
            updated_at=max(times),
        )

    async def delete_tenant(self, caller: Caller, tenant: str, key_lag: float) -> DeletedTenant:
        """Delete a tenant, whatever runs, waits or is pinned.

        Its keys may work elsewhere for `key_lag` seconds.
        """
        if caller.tenant != DEFAULT_TENANT:
            raise Forbidden("Only an admin of the tenant 'default' may delete a tenant.")
        if tenant == DEFAULT_TENANT:
            raise Conflict("The tenant 'default' cannot be deleted.", code="default_tenant")
        async with self.database.transaction() as connection:
            had_keys = await store.delete_keys_and_schedules(connection, tenant)
            await audit_store.record(connection, caller.tenant, caller, "tenant.deleted", tenant)
        shut_by = time.monotonic() + (key_lag if had_keys else 0)
        count = await self._erase_executions(tenant)
        await asyncio.sleep(shut_by - time.monotonic())
        count += await self._erase_executions(tenant)
        cleared = await self._erase_workspaces(tenant)
        for table in set(store.list_tables_with("tenant")) - _ONLY_BY_EXECUTION:
            async with self.database.connection() as connection:
                while await store.erase_batch(connection, tenant, table):
                    pass
        return DeletedTenant(tenant=tenant, executions=count, workspaces=cleared)

    async def erase(
        self, connection: Connection, rows: Sequence[ExecutionRow], sparing: Sequence[str] = ()
    ) -> None:
        """Erase locked executions: their rows, their private workspaces and their artifacts."""
        ids = [row["id"] for row in rows]
        of_agents = await store.find_agents_workspaces(connection, ids)
        await indexing.keep_usage(connection, ids)
        await store.erase(connection, ids, sparing)
        named = {
            (row["tenant"], name, row["id"])
            for row in rows
            for name in (row["workspace"], *of_agents.get(row["id"], ()))
            if name
        }
        for tenant, name, id in sorted(named):
            await self._erase_artifacts(connection, tenant, name, id)
        for row in sorted(rows, key=lambda row: (row["tenant"], row["workspace"] or "")):
            private = await workspaces.lock(connection, row["tenant"], row["id"], make=False)
            if private is not workspaces.UNWRITTEN:
                await workspaces.erase(connection, private)

    async def _erase_artifacts(
        self, connection: Connection, tenant: str, name: str, id: str
    ) -> None:
        handle = self.sessions.workspaces.open_unchecked(tenant, name).handle
        workspace = await workspaces.find(connection, handle.tenant, handle.name)
        where = Where(workspace, "file", Filters(folder=get_artifact_folder(id).rstrip("/")))
        if await where.select(connection, "name", 1, "key"):
            workspace = await handle.lock(connection, make=False)
            files = await where.select(connection, "name", ALL, "key, type, name")
            held = await blobs.list_for_files(
                connection, workspace, [file["key"] for file in files]
            )
            await delete_unpinned(connection, workspace, files)
            await blobs.erase_unclaimed(connection, held)
            await handle.schedule_embedding(connection, workspace)

    async def _erase_executions(self, tenant: str) -> int:
        count = 0
        while True:
            async with self.database.transaction() as connection:
                ids = await store.list_execution_ids(connection, tenant, None, AT_ONCE)
                rows = await store.lock(connection, ids)
                ended = [row["id"] for row in rows if row["status"] in ENDED]
                await store.erase(connection, ended)
            if not ids:
                return count
            count += len(ended)
            await self._cancel(tenant, [id for id in ids if id not in ended])

    async def _erase_workspaces(self, tenant: str) -> int:
        count = 0
        while True:
            async with self.database.transaction() as connection:
                some = await workspaces.lock_some(connection, tenant, AT_ONCE)
                if not some:
                    break
                for workspace in some:
                    await workspaces.erase(connection, workspace)
            count += len(some)
        async with self.database.connection() as connection:
            await blobs.expire_unclaimed(connection, tenant)
            while await blobs.sweep(connection):
                pass
        return count

    async def _cancel(self, tenant: str, ids: Sequence[str]) -> None:
        for id in ids:
            with suppress(NotFound):
                await self.executions.cancel(tenant, id)


async def find_obstacles(
    connection: Connection, rows: Sequence[ExecutionRow]
) -> dict[str, Conflict]:
    """Return why each of these must stay, for those that must."""
    ids = [row["id"] for row in rows]
    reasons = {
        "pinned": (await store.find_pinned(connection, ids), "has pins. Delete them first"),
        "decision_open": (
            await store.find_undecided(connection, ids),
            "has a write whose outcome is unknown. Answer its decision first",
        ),
        "not_ended": (
            {row["id"] for row in rows if row["status"] not in ENDED},
            "has not ended. Cancel it first",
        ),
    }
    return {
        id: Conflict(f"The execution {id} {cause}.", code=code)
        for code, (held, cause) in reasons.items()
        for id in held
    }


async def _require_deletable(connection: Connection, rows: Sequence[ExecutionRow]) -> None:
    for obstacle in (await find_obstacles(connection, rows)).values():
        raise obstacle
