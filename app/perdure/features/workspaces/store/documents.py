"""Records and files alike: writing, selecting and deleting them, with their index and links."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

from perdure.core import codec
from perdure.core.codec import Json
from perdure.db.database import Connection
from perdure.features.workspaces.store import blobs, index, links
from perdure.features.workspaces.store.index import IndexedPassage
from perdure.features.workspaces.store.rows import DocumentRow
from perdure.features.workspaces.store.workspaces import WorkspaceRow
from perdure.runtime.workspace.contents import Precondition, WorkspaceFile, WorkspaceRecord
from perdure.runtime.workspace.names import find_glob_folder, translate_glob
from perdure.runtime.workspace.queries import Filters

DocumentType = Literal["record", "file"]
_WRITTEN = ("collection", "kind", "tags", "scope", "source", "body", "sha256", "bytes")


@dataclass(frozen=True)
class DocumentDraft:
    """A record or a file that is ready to be written, with its passages."""

    name: str
    facets: Filters
    source: Json
    body: Json
    sha256: str
    bytes: int
    passages: list[IndexedPassage]
    guard: Precondition

    def encode_columns(self) -> tuple[Json, ...]:
        facets = self.facets
        scope = codec.dumps(self.facets.scope)
        encoded = codec.dumps(self.source), codec.dumps(self.body)
        return facets.collection, facets.kind, facets.tags, scope, *encoded, self.sha256, self.bytes

    def is_stored_as(self, row: DocumentRow) -> bool:
        stored: dict[str, Json] = {**row, "scope": codec.loads(row["scope"])}
        written = dict(zip(_WRITTEN, self.encode_columns(), strict=True)) | {
            "scope": self.facets.scope
        }
        return all(stored[name] == value for name, value in written.items())


class Where:
    """Conditions on one workspace's documents. Values only ever travel as parameters."""

    def __init__(
        self, workspace: WorkspaceRow, type: DocumentType | None, filters: Filters | None = None
    ) -> None:
        self.conditions: list[str] = []
        self.values: list[object] = []
        self.add("workspace = ?", workspace.id).add("type = ?", type)
        self._has_labels = bool(filters and (filters.tags or filters.scope))
        if filters:
            self.add("collection = ?", filters.collection).add("kind = ?", filters.kind)
            self.add("tags @> ?", filters.tags or None)
            self.add("scope @> ?", codec.dumps(filters.scope) if filters.scope else None)
            self.under(filters.folder)

    def add(self, condition: str, value: object) -> "Where":
        """Add a condition, unless the value is None."""
        if value is not None:
            self.values.append(value)
            self.conditions.append(condition.replace("?", f"${len(self.values)}"))
        return self

    def under(self, folder: str | None) -> "Where":
        """Keep to a folder, as a range, which even a generic plan takes from the index.

        `0` comes after `/`.
        """
        self.add("type = 'file' AND name > ?", folder and f"{folder}/")
        return self.add("name < ?", folder and f"{folder}0")

    def match_glob(self, glob: str | None) -> "Where":
        self.add("type = 'file' AND name ~ ?", glob and translate_glob(glob))
        return self.under(glob and find_glob_folder(glob))

    async def select(
        self, connection: Connection, order: str, limit: int, columns: str = "*"
    ) -> list[DocumentRow]:
        sql = f"""SELECT {columns} FROM documents WHERE {" AND ".join(self.conditions)}
                  ORDER BY {order} LIMIT ${len(self.values) + 1}"""
        if self._has_labels and not connection.is_in_transaction():
            # A rare tag is found by its index and a common one by reading in order, and only a
            # plan for these very values can tell which it is.
            async with connection.transaction():
                await connection.execute("SET LOCAL plan_cache_mode = force_custom_plan")
                rows = await connection.fetch(sql, *self.values, limit)
        else:
            rows = await connection.fetch(sql, *self.values, limit)
        return [cast(DocumentRow, dict(row)) for row in rows]


async def find_by_names(
    connection: Connection, workspace: WorkspaceRow, type: DocumentType, names: Sequence[str]
) -> dict[str, DocumentRow]:
    rows = await connection.fetch(
        """SELECT found.* FROM unnest($3::text[]) AS wanted, LATERAL (
               SELECT * FROM documents
               WHERE workspace = $1 AND type = $2 AND name = wanted OFFSET 0) AS found""",
        workspace.id,
        type,
        names,
    )
    return {row["name"]: cast(DocumentRow, dict(row)) for row in rows}


async def put(
    connection: Connection,
    workspace: WorkspaceRow,
    type: DocumentType,
    drafts: Sequence[DocumentDraft],
) -> list[DocumentRow]:
    """Write documents, under the lock. One that changes nothing keeps its version. Raises Stale."""
    stored = await find_by_names(connection, workspace, type, [draft.name for draft in drafts])
    for draft in drafts:
        earlier = stored.get(draft.name)
        draft.guard.check(draft.name, earlier["sha256"] if earlier else None)
    changed = [d for d in drafts if d.name not in stored or not d.is_stored_as(stored[d.name])]
    replaced = [stored[draft.name]["key"] for draft in changed if draft.name in stored]
    if replaced:
        await index.remove(connection, workspace, replaced)
    written = await connection.fetchmany(
        f"""INSERT INTO documents (workspace, tenant, type, name, text_bytes, {", ".join(_WRITTEN)})
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
            ON CONFLICT (workspace, type, name) DO UPDATE SET
                {", ".join(f"{name} = excluded.{name}" for name in ("text_bytes", *_WRITTEN))},
                version = documents.version + 1, updated_at = now()
            RETURNING *""",
        [
            (
                workspace.id,
                workspace.tenant,
                type,
                d.name,
                _count_text_bytes(d.passages),
                *d.encode_columns(),
            )
            for d in changed
        ],
    )
    stored |= {row["name"]: cast(DocumentRow, dict(row)) for row in written}
    passages = [(stored[d.name]["key"], passage) for d in changed for passage in d.passages]
    await index.add(connection, workspace, passages)
    return [stored[draft.name] for draft in drafts]


async def replace_text(
    connection: Connection,
    workspace: WorkspaceRow,
    key: int,
    body: Json,
    passages: Sequence[IndexedPassage],
) -> DocumentRow:
    """Index a file anew, under the lock. Its version stays, since its content does."""
    await index.remove(connection, workspace, [key])
    await index.add(connection, workspace, [(key, passage) for passage in passages])
    row = await connection.fetchrow(
        """UPDATE documents SET body = $3, text_bytes = $4 WHERE workspace = $1 AND key = $2
           RETURNING *""",
        workspace.id,
        key,
        codec.dumps(body),
        _count_text_bytes(passages),
    )
    return cast(DocumentRow, dict(row or {}))


async def delete(
    connection: Connection, workspace: WorkspaceRow, rows: Sequence[DocumentRow]
) -> None:
    """Delete documents with their passages, links and versions, under the lock."""
    keys = [row["key"] for row in rows]
    await index.remove(connection, workspace, keys)
    await links.delete_touching(connection, workspace, [format_reference(row) for row in rows])
    await blobs.delete_versions(connection, workspace, keys)
    sql = "DELETE FROM documents WHERE workspace = $1 AND key = ANY($2::bigint[])"
    await connection.execute(sql, workspace.id, keys)


async def count_totals(connection: Connection, workspace: WorkspaceRow) -> dict[str, int]:
    row = await connection.fetchrow(
        """SELECT count(*) FILTER (WHERE type = 'record') AS records,
               count(*) FILTER (WHERE type = 'file') AS files, coalesce(sum(bytes), 0) AS bytes,
               (SELECT count(*) FROM passages WHERE workspace = $1 AND number > $2) AS unembedded
           FROM documents WHERE workspace = $1""",
        workspace.id,
        workspace.embedded,
    )
    return {name: int(value) for name, value in dict(row or {}).items()}


def format_reference(row: DocumentRow) -> str:
    return f"{row['type']}:{row['name']}"


def as_record(row: DocumentRow) -> WorkspaceRecord:
    return WorkspaceRecord(**_decode_row(row), id=row["name"], content=codec.loads(row["body"]))


def as_file(row: DocumentRow) -> WorkspaceFile:
    return WorkspaceFile(**_decode_row(row), **codec.loads(row["body"]), path=row["name"])


def _decode_row(row: DocumentRow) -> dict[str, Json]:
    return {**row, "scope": codec.loads(row["scope"]), "source": codec.loads(row["source"])}


def _count_text_bytes(passages: Sequence[IndexedPassage]) -> int:
    return sum(len(passage.text.encode()) for passage in passages)
