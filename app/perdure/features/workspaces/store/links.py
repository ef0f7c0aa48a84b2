"""Links, and pins. Both name what they are about by a reference, `TYPE:ID`."""

from collections.abc import Sequence

from perdure.core import codec
from perdure.db.database import Connection
from perdure.features.workspaces.links import Link, Pin
from perdure.features.workspaces.store.workspaces import WorkspaceRow


async def put(connection: Connection, workspace: WorkspaceRow, link: Link) -> None:
    await connection.execute(
        """INSERT INTO links (workspace, id, tenant, source, relation, target, link)
           VALUES ($1, $2, $3, $4, $5, $6, $7)
           ON CONFLICT (workspace, id) DO UPDATE SET link = excluded.link""",
        workspace.id,
        link.id,
        workspace.tenant,
        link.source.reference,
        link.relation,
        link.target.reference,
        codec.dumps(link),
    )


async def search(
    connection: Connection, workspace: WorkspaceRow, equal: dict[str, str], after: str, limit: int
) -> list[Link]:
    """List links. `equal` has any of `source`, `relation` and `target`."""
    conditions = "".join(f" AND {column} = ${at}" for at, column in enumerate(equal, 4))
    sql = (
        f"SELECT link FROM links WHERE workspace = $1 AND id > $2{conditions} ORDER BY id LIMIT $3"
    )
    rows = await connection.fetch(sql, workspace.id, after, limit, *equal.values())
    return [Link.model_validate(codec.loads(row[0])) for row in rows]


async def delete(connection: Connection, workspace: WorkspaceRow, id: str) -> Link | None:
    sql = "DELETE FROM links WHERE workspace = $1 AND id = $2 RETURNING link"
    link = await connection.fetchval(sql, workspace.id, id)
    return Link.model_validate(codec.loads(link)) if link else None


async def delete_touching(
    connection: Connection, workspace: WorkspaceRow, references: Sequence[str]
) -> None:
    for end in ("source", "target"):
        sql = f"DELETE FROM links WHERE workspace = $1 AND {end} = ANY($2::text[])"
        await connection.execute(sql, workspace.id, references)


async def pin(connection: Connection, workspace: WorkspaceRow, pin: Pin) -> None:
    await connection.execute(
        """INSERT INTO pins (workspace, id, tenant, target, pin) VALUES ($1, $2, $3, $4, $5)
           ON CONFLICT DO NOTHING""",
        workspace.id,
        pin.id,
        workspace.tenant,
        pin.target.reference,
        codec.dumps(pin),
    )


async def list_pins(
    connection: Connection, workspace: WorkspaceRow, after: str, limit: int
) -> list[Pin]:
    sql = "SELECT pin FROM pins WHERE workspace = $1 AND id > $2 ORDER BY id LIMIT $3"
    rows = await connection.fetch(sql, workspace.id, after, limit)
    return [Pin.model_validate(codec.loads(row[0])) for row in rows]


async def unpin(connection: Connection, workspace: WorkspaceRow, id: str) -> Pin | None:
    sql = "DELETE FROM pins WHERE workspace = $1 AND id = $2 RETURNING pin"
    pin = await connection.fetchval(sql, workspace.id, id)
    return Pin.model_validate(codec.loads(pin)) if pin else None


async def find_pinned(
    connection: Connection, workspace: WorkspaceRow, references: Sequence[str]
) -> set[str]:
    sql = "SELECT target FROM pins WHERE target = ANY($2::text[]) AND workspace = $1"
    return {row[0] for row in await connection.fetch(sql, workspace.id, references)}
