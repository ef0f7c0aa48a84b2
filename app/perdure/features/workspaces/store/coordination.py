"""Checkpoints and leases. Leases run on the database's clock, the one that everybody shares."""

from collections.abc import Sequence

from perdure.core import codec
from perdure.core.codec import Json
from perdure.db.database import Connection
from perdure.features.workspaces.coordination import Checkpoint, Lease
from perdure.features.workspaces.store.workspaces import WorkspaceRow

_LIVE = "expires_at > clock_timestamp()"


async def list_checkpoints(
    connection: Connection, workspace: WorkspaceRow, after: str, limit: int
) -> list[Checkpoint]:
    sql = "SELECT * FROM checkpoints WHERE workspace = $1 AND name > $2 ORDER BY name LIMIT $3"
    return [_as_checkpoint(row) for row in await connection.fetch(sql, workspace.id, after, limit)]


async def find_checkpoint(
    connection: Connection, workspace: WorkspaceRow, name: str
) -> Checkpoint | None:
    sql = "SELECT * FROM checkpoints WHERE workspace = $1 AND name = $2"
    row = await connection.fetchrow(sql, workspace.id, name)
    return _as_checkpoint(row) if row else None


async def save_checkpoint(
    connection: Connection, workspace: WorkspaceRow, name: str, state: Json, scope: dict[str, str]
) -> Checkpoint:
    row = await connection.fetchrow(
        """INSERT INTO checkpoints (workspace, name, tenant, version, scope, state)
           VALUES ($1, $2, $3, 1, $4, $5) ON CONFLICT (workspace, name) DO UPDATE SET
               version = checkpoints.version + 1, scope = $4, state = $5, updated_at = now()
           RETURNING *""",
        workspace.id,
        name,
        workspace.tenant,
        codec.dumps(scope),
        codec.dumps(state),
    )
    return _as_checkpoint(row)


async def list_checkpoints_in_scope(
    connection: Connection, workspace: WorkspaceRow, scope: dict[str, str]
) -> list[str]:
    sql = "SELECT name FROM checkpoints WHERE workspace = $1 AND scope @> $2"
    return [row[0] for row in await connection.fetch(sql, workspace.id, codec.dumps(scope))]


async def delete_checkpoints(
    connection: Connection, workspace: WorkspaceRow, names: Sequence[str]
) -> None:
    sql = "DELETE FROM checkpoints WHERE workspace = $1 AND name = ANY($2::text[])"
    await connection.execute(sql, workspace.id, names)


async def find_live_lease(
    connection: Connection, workspace: WorkspaceRow, name: str
) -> tuple[Lease, bytes] | None:
    """Return a lease that has not expired, with its token's digest."""
    sql = f"SELECT * FROM leases WHERE workspace = $1 AND name = $2 AND {_LIVE}"
    row = await connection.fetchrow(sql, workspace.id, name)
    return (Lease(**row), row["digest"]) if row else None


async def grant(
    connection: Connection, workspace: WorkspaceRow, name: str, owner: str, digest: bytes
) -> None:
    """Give a lease to an owner, who then needs `extend`.

    A lease's row stays when it ends, so that its fence only grows.
    """
    await connection.execute(
        """INSERT INTO leases (workspace, name, tenant, owner, digest, fence, expires_at)
           VALUES ($1, $2, $3, $4, $5, 1, now()) ON CONFLICT (workspace, name)
           DO UPDATE SET owner = $4, digest = $5, fence = leases.fence + 1""",
        workspace.id,
        name,
        workspace.tenant,
        owner,
        digest,
    )


async def extend(
    connection: Connection, workspace: WorkspaceRow, name: str, seconds: float
) -> Lease:
    row = await connection.fetchrow(
        """UPDATE leases SET expires_at = clock_timestamp() + make_interval(secs => $3)
           WHERE workspace = $1 AND name = $2 RETURNING *""",
        workspace.id,
        name,
        seconds,
    )
    return Lease.model_validate(dict(row or {}))


def _as_checkpoint(row: Json) -> Checkpoint:
    decoded = {"scope": codec.loads(row["scope"]), "state": codec.loads(row["state"])}
    return Checkpoint(**dict(row) | decoded)
