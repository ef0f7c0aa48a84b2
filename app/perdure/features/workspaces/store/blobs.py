"""Files' bytes, stored once for each hash in a workspace, and the versions that point to them.

Parts go in and out one statement at a time, so a slow client holds no connection. A blob that no
file has is swept up an hour later, which lets a download outlast the deletion of its file.
"""

import hashlib
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass

from perdure.core import codec
from perdure.core.errors import Conflict, NotFound, TooLarge
from perdure.db.database import Connection, Database
from perdure.features.workspaces.store.rows import DocumentRow
from perdure.features.workspaces.store.workspaces import WorkspaceRow
from perdure.runtime.workspace.contents import FileVersion

PART_BYTES = 512 << 10
"""A stored format: a byte's part is found by dividing by it."""
SWEPT_PARTS = 500
_IS_ALIVE = "touched_at > now() - interval '30 minutes'"


@dataclass(frozen=True)
class Blob:
    """The stored bytes of an upload."""

    id: int
    sha256: str
    bytes: int


async def upload(database: Database, tenant: str, chunks: AsyncIterable[bytes], most: int) -> Blob:
    """Store bytes, which belong to no file until `add_version`. Raises TooLarge."""
    async with database.connection() as connection:
        id = await connection.fetchval(
            "INSERT INTO blobs (tenant) VALUES ($1) RETURNING id", tenant
        )
    digest = hashlib.sha256()
    size = 0
    async for part in _split_into_parts(chunks):
        if size + len(part) > most:
            raise TooLarge(f"The file is larger than {most} bytes.")
        async with database.connection() as connection:
            stored = await connection.fetchval(
                f"""WITH touched AS (UPDATE blobs SET touched_at = now()
                        WHERE id = $1 AND {_IS_ALIVE} RETURNING tenant)
                    INSERT INTO blob_parts (blob, number, tenant, data)
                    SELECT $1, $2, tenant, $3 FROM touched RETURNING true""",
                id,
                size // PART_BYTES,
                part,
            )
        if not stored:
            raise _build_stalled_error()
        digest.update(part)
        size += len(part)
    return Blob(id, digest.hexdigest(), size)


async def download(database: Database, id: int, start: int, end: int) -> AsyncIterator[bytes]:
    while start < end:
        number, offset = divmod(start, PART_BYTES)
        length = min(PART_BYTES - offset, end - start)
        async with database.connection() as connection:
            part = await connection.fetchval(
                "SELECT substr(data, $3, $4) FROM blob_parts WHERE blob = $1 AND number = $2",
                id,
                number,
                offset + 1,
                length,
            )
        if part is None:
            raise NotFound("The file was deleted while it was being read.")
        yield part
        start += length


async def read(database: Database, id: int, size: int) -> bytes:
    """Read a blob's first bytes."""
    return b"".join([part async for part in download(database, id, 0, size)])


async def add_version(
    connection: Connection, file: DocumentRow, blob: Blob, media_type: str
) -> None:
    """Give a file a version, under the lock.

    If the workspace has these bytes already, the upload is left to be swept.
    """
    sql = "SELECT id FROM blobs WHERE workspace = $1 AND sha256 = $2"
    id = await connection.fetchval(sql, file["workspace"], blob.sha256)
    sql = f"UPDATE blobs SET workspace = $1, sha256 = $2 WHERE id = $3 AND {_IS_ALIVE} RETURNING id"
    id = id or await connection.fetchval(sql, file["workspace"], blob.sha256, blob.id)
    if not id:
        raise _build_stalled_error()
    await connection.execute(
        """INSERT INTO file_versions
               (workspace, document, version, tenant, source, sha256, bytes, blob, media_type)
           VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING""",
        file["workspace"],
        file["key"],
        file["version"],
        file["tenant"],
        file["source"],
        blob.sha256,
        blob.bytes,
        id,
        media_type,
    )


async def list_versions(
    connection: Connection, file: DocumentRow, newest: int, limit: int
) -> list[tuple[int, FileVersion]]:
    """List a file's versions from that one back, each with its blob's id."""
    rows = await connection.fetch(
        """SELECT * FROM file_versions WHERE workspace = $1 AND document = $2 AND version <= $3
           ORDER BY version DESC LIMIT $4""",
        file["workspace"],
        file["key"],
        newest,
        limit,
    )
    return [(r["blob"], FileVersion(**{**r, "source": codec.loads(r["source"])})) for r in rows]


async def delete_versions(connection: Connection, workspace: WorkspaceRow, keys: list[int]) -> None:
    sql = "DELETE FROM file_versions WHERE workspace = $1 AND document = ANY($2) RETURNING blob"
    if freed := [row[0] for row in await connection.fetch(sql, workspace.id, keys)]:
        await connection.execute(
            """UPDATE blobs SET workspace = NULL, sha256 = NULL, touched_at = now()
               WHERE id = ANY($1)
               AND NOT EXISTS (SELECT FROM file_versions WHERE blob = blobs.id)""",
            freed,
        )


async def list_for_files(
    connection: Connection, workspace: WorkspaceRow, keys: list[int]
) -> list[int]:
    sql = "SELECT blob FROM file_versions WHERE workspace = $1 AND document = ANY($2)"
    return [row[0] for row in await connection.fetch(sql, workspace.id, keys)]


async def erase_unclaimed(connection: Connection, ids: list[int]) -> None:
    """Delete those of the blobs that no file has, without the hour's grace."""
    await connection.execute(
        """WITH gone AS (DELETE FROM blobs WHERE id = ANY($1) AND workspace IS NULL RETURNING id)
           DELETE FROM blob_parts WHERE blob = ANY(ARRAY(SELECT id FROM gone))""",
        ids,
    )


async def expire_unclaimed(connection: Connection, tenant: str) -> None:
    """Mark a tenant's unclaimed blobs for the next sweep."""
    sql = "UPDATE blobs SET touched_at = 'epoch' WHERE workspace IS NULL AND tenant = $1"
    await connection.execute(sql, tenant)


async def sweep(connection: Connection) -> bool:
    """Remove some of what no file has, and tell whether there may be more."""
    ids = await connection.fetchval(
        """SELECT ARRAY(SELECT id FROM blobs
               WHERE workspace IS NULL AND touched_at < now() - interval '1 hour' LIMIT 500)"""
    )
    if not ids:
        return False
    status = await connection.execute(
        f"""DELETE FROM blob_parts WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM blob_parts WHERE blob = ANY($1) LIMIT {SWEPT_PARTS}))""",
        ids,
    )
    if status != f"DELETE {SWEPT_PARTS}":
        await connection.execute(
            """DELETE FROM blobs WHERE id = ANY($1)
               AND NOT EXISTS (SELECT FROM blob_parts WHERE blob = blobs.id)""",
            ids,
        )
    return True


async def _split_into_parts(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    pending = bytearray()
    async for chunk in chunks:
        pending += chunk
        while len(pending) >= PART_BYTES:
            yield bytes(pending[:PART_BYTES])
            del pending[:PART_BYTES]
    if pending:
        yield bytes(pending)


def _build_stalled_error() -> Conflict:
    return Conflict("The upload stalled for over 30 minutes. Send it again.", code="upload_stalled")
