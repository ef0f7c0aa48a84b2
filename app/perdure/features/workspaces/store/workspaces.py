"""A workspace's own row: finding it, locking it, and scheduling its background job."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import cast

from perdure.db.database import Connection
from perdure.engine.queue import jobs
from perdure.features.workspaces.store.rows import WorkspaceJobRow, WorkspaceNameRow

PURGE_ROWS = 20_000
PURGE_PARTS = 500
_OWNED = (
    "postings",
    "terms",
    "passages",
    "dropped_passages",
    "documents",
    "file_versions",
    "links",
    "checkpoints",
    "leases",
    "pins",
    "blobs",
)


@dataclass(frozen=True)
class WorkspaceRow:
    """A row of `workspaces`."""

    id: int
    tenant: str
    name: str | None
    passages: int
    total_length: int
    last_passage: int
    space: str
    embedded: int
    needs_upkeep: bool
    job_id: int | None
    failures: int
    last_failure: str | None
    created_at: datetime
    languages: Sequence[str] = ()


UNWRITTEN = WorkspaceRow(0, "", None, 0, 0, 0, "", 0, False, None, 0, None, datetime.min)  # noqa: DTZ901
"""Stands for a workspace that has not been written to yet, and so reads as an empty one."""
_COLUMNS = ", ".join(field.name for field in fields(WorkspaceRow))
_BY_NAME = f"SELECT {_COLUMNS} FROM workspaces WHERE tenant = $1 AND name = $2"


async def find(connection: Connection, tenant: str, name: str) -> WorkspaceRow:
    row = await connection.fetchrow(_BY_NAME, tenant, name)
    return WorkspaceRow(*row) if row else UNWRITTEN


async def lock(connection: Connection, tenant: str, name: str, *, make: bool) -> WorkspaceRow:
    while not (row := await connection.fetchrow(f"{_BY_NAME} FOR UPDATE", tenant, name)):
        if not make:
            return UNWRITTEN
        sql = "INSERT INTO workspaces (tenant, name) VALUES ($1, $2) ON CONFLICT DO NOTHING"
        await connection.execute(sql, tenant, name)
    return WorkspaceRow(*row)


async def search(
    connection: Connection, tenant: str, prefixes: list[str], after: str, limit: int
) -> list[WorkspaceNameRow]:
    rows = await connection.fetch(
        """SELECT name, created_at FROM workspaces
           WHERE tenant = $1 AND name > $2 AND name ^@ ANY($3::text[]) AND NOT name ^@ '@'
           ORDER BY name LIMIT $4""",
        tenant,
        after,
        prefixes,
        limit,
    )
    return [cast(WorkspaceNameRow, dict(row)) for row in rows]


async def delete(connection: Connection, workspace: WorkspaceRow) -> None:
    """Delete a locked workspace. It is gone at once, and a job removes its rows."""
    await erase(connection, workspace)
    await connection.execute(
        """UPDATE blobs SET workspace = NULL, sha256 = NULL, touched_at = now()
           WHERE workspace = $1""",
        workspace.id,
    )


async def erase(connection: Connection, workspace: WorkspaceRow) -> None:
    """Delete a workspace and, unlike `delete`, its files' bytes, so no download outlasts it."""
    await connection.execute("UPDATE workspaces SET name = NULL WHERE id = $1", workspace.id)
    if workspace.job_id is None:
        await schedule(connection, workspace.id)


async def lock_some(connection: Connection, tenant: str, limit: int) -> list[WorkspaceRow]:
    sql = f"SELECT {_COLUMNS} FROM workspaces WHERE tenant = $1 AND name > '' LIMIT $2 FOR UPDATE"
    return [WorkspaceRow(*row) for row in await connection.fetch(sql, tenant, limit)]


async def purge_some(connection: Connection, id: int) -> bool:
    """Delete some of a deleted workspace's rows, and tell whether the last is gone."""
    status = await connection.execute(
        f"""DELETE FROM blob_parts WHERE ctid = ANY(ARRAY(
                SELECT part.ctid FROM blobs JOIN blob_parts part ON blob = id
                WHERE workspace = $1 LIMIT {PURGE_PARTS}))""",
        id,
    )
    if status == f"DELETE {PURGE_PARTS}":
        return False
    for table in _OWNED:
        status = await connection.execute(
            f"""DELETE FROM {table} WHERE ctid = ANY(ARRAY(
                    SELECT ctid FROM {table} WHERE workspace = $1 LIMIT {PURGE_ROWS}))""",
            id,
        )
        if status == f"DELETE {PURGE_ROWS}":
            return False
    await connection.execute("DELETE FROM workspaces WHERE id = $1", id)
    return True


# The job. `job_id` is the fence: only that job moves the workspace on, and enqueues its successor.


async def schedule(connection: Connection, id: int, seconds: float = 0) -> None:
    """Enqueue the job of a locked workspace."""
    job_id = await jobs.enqueue_indexing(connection, id, seconds)
    await connection.execute("UPDATE workspaces SET job_id = $2 WHERE id = $1", id, job_id)


async def lock_for_job(connection: Connection, id: int, job_id: int | None) -> WorkspaceRow | None:
    sql = f"SELECT {_COLUMNS} FROM workspaces WHERE id = $1 FOR UPDATE"
    row = await connection.fetchrow(sql, id)
    return WorkspaceRow(*row) if row and row["job_id"] == job_id else None


async def find_missing_jobs(
    connection: Connection, space: str | None, limit: int
) -> list[WorkspaceJobRow]:
    """Return those with work to do and no job. With no `space`, embedding is not work."""
    behind = ["name IS NULL"]
    if space is not None:
        behind += ["needs_upkeep", "space < $2", "space > $2"]
    each = (
        f"""(SELECT id, job_id FROM workspaces w WHERE {condition}
             AND NOT {jobs.job_exists_sql("w.job_id")} LIMIT $1)"""
        for condition in behind
    )
    rows = await connection.fetch(" UNION ".join(each), limit, *filter(None, [space]))
    return [cast(WorkspaceJobRow, dict(row)) for row in rows]


async def enter_space(connection: Connection, id: int, space: str) -> None:
    await connection.execute(
        "UPDATE workspaces SET space = $2, embedded = 0, needs_upkeep = true WHERE id = $1",
        id,
        space,
    )


async def list_dropped_passages(connection: Connection, id: int, limit: int) -> list[int]:
    sql = "SELECT number FROM dropped_passages WHERE workspace = $1 LIMIT $2"
    return [row[0] for row in await connection.fetch(sql, id, limit)]


async def advance(connection: Connection, id: int, embedded: int, forgotten: list[int]) -> bool:
    """Note a job's progress under the workspace's lock, and tell whether more is left to do."""
    sql = "DELETE FROM dropped_passages WHERE workspace = $1 AND number = ANY($2::bigint[])"
    await connection.execute(sql, id, forgotten)
    more = await connection.fetchval(
        """UPDATE workspaces SET embedded = $2, failures = 0, last_failure = NULL, job_id = NULL,
               needs_upkeep = last_passage > $2 OR name IS NULL
                   OR EXISTS (SELECT FROM dropped_passages WHERE workspace = $1)
           WHERE id = $1 RETURNING needs_upkeep""",
        id,
        embedded,
    )
    return bool(more)


async def note_failure(connection: Connection, id: int, message: str) -> None:
    sql = "UPDATE workspaces SET failures = failures + 1, last_failure = $2 WHERE id = $1"
    await connection.execute(sql, id, message)


async def release(connection: Connection, id: int) -> None:
    await connection.execute("UPDATE workspaces SET job_id = NULL WHERE id = $1", id)
