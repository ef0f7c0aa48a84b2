"""Backups, format 1: a zip file with `manifest.json`, and each table as COPY's text.

A backup holds rows and no schema: restoring migrates to the backup's revision, loads it, and
migrates on. So it loads into any Postgres that Perdure runs on, which a newer pg_dump's does not.
"""

from collections.abc import Callable
from datetime import datetime
from graphlib import TopologicalSorter
from typing import BinaryIO, Literal, cast
from zipfile import ZipFile

import asyncpg
from pydantic import BaseModel, ValidationError

from perdure.core import clock
from perdure.core.errors import StartupError
from perdure.db import migrate
from perdure.db.connecting import Session, connect_at_startup

MANIFEST = "manifest.json"


class BackupTable(BaseModel):
    """One table in a backup, and how to load it."""

    name: str
    columns: list[str]
    rows: int = 0
    before: list[str] = []
    """For a table of vectors, which no migration makes: statements to run before loading it."""
    after: list[str] = []

    @property
    def member(self) -> str:
        return f"tables/{self.name}.tsv"


class Manifest(BaseModel):
    """The contents of a backup's `manifest.json`."""

    format: Literal[1] = 1
    revision: str
    made_at: datetime
    tables: list[BackupTable]
    """Each after those that it refers to."""
    sequences: dict[str, int]

    @property
    def rows(self) -> int:
        return sum(table.rows for table in self.tables)


async def dump(url: str, archive: ZipFile) -> Manifest:
    """Write a backup into the archive. It reads one snapshot, so the database may be in use."""
    revision = await migrate.read_revision(url)
    if revision is None:
        raise StartupError("The database is empty, so there is nothing to back up.")
    session = await connect_at_startup(url)
    try:
        async with session.transaction(isolation="repeatable_read", readonly=True):
            made_at = clock.now()
            tables = await _list_tables(session)
            for table in tables:
                await _dump_table(session, table, archive)
            # Sequences ignore snapshots. Read last, they are past every row that was copied.
            sequences = {row[0]: row[1] for row in await session.fetch(_SEQUENCES)}
    finally:
        await session.close()
    manifest = Manifest(revision=revision, made_at=made_at, tables=tables, sequences=sequences)
    archive.writestr(MANIFEST, manifest.model_dump_json(indent=2))
    return manifest


def read_manifest(archive: ZipFile) -> Manifest:
    """Read a backup's manifest. Raises StartupError if this release cannot load it."""
    try:
        manifest = Manifest.model_validate_json(archive.read(MANIFEST))
    except (KeyError, ValidationError):
        raise StartupError(f"{archive.filename} is not a backup that this Perdure knows.") from None
    if manifest.revision not in migrate.list_revisions():
        raise StartupError(
            f"The backup's schema ({manifest.revision}) is newer than this Perdure. Upgrade it."
        )
    return manifest


async def load(
    url: str, archive: ZipFile, manifest: Manifest, before_commit: Callable[[], None]
) -> None:
    """Restore a backup, in one transaction, into a database that Perdure has never used."""
    await migrate.read_revision(url)  # which refuses a Postgres that is too old
    async with migrate.begin_migration(url, "The restore") as migration:
        session = migration.session
        if await session.fetchval("SELECT to_regclass('perdure_version')::text"):
            raise StartupError(
                "The database has Perdure's tables already, and a restore overwrites nothing. "
                "Restore into a new database or data directory, before the first start."
            )
        if any(table.before for table in manifest.tables):
            await _enable_vectors(session)
        await migration.advance(manifest.revision)
        made = [_quote(table.name) for table in manifest.tables if not table.before]
        await session.execute(f"TRUNCATE {', '.join(made)}")  # of what migrations put there
        for table in manifest.tables:
            await _load_table(session, table, archive)
        for name, value in manifest.sequences.items():
            await session.execute("SELECT setval(quote_ident($1)::regclass, $2)", name, value)
        await migration.advance()
        before_commit()


_SEQUENCES = """SELECT sequencename::text, last_value FROM pg_sequences
                WHERE schemaname = current_schema() AND last_value IS NOT NULL"""
_TABLES = """
SELECT relname::text AS name,
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0
          AND NOT attisdropped AND attgenerated = '' ORDER BY attnum) AS columns,
    ARRAY(SELECT relname::text FROM pg_constraint JOIN pg_class other ON other.oid = confrelid
          WHERE conrelid = t.oid AND confrelid <> t.oid) AS refers_to
FROM pg_class t
WHERE relkind = 'r' AND relname <> 'perdure_version'
    AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
ORDER BY relname"""
_CREATION = """
SELECT format('CREATE TABLE %s (%s)', attrelid::regclass, string_agg(
    format('%I %s%s', attname, format_type(atttypid, atttypmod),
           CASE WHEN attnotnull THEN ' NOT NULL' END), ', ' ORDER BY attnum))
FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped
GROUP BY attrelid"""
_INDEXES = """
SELECT CASE WHEN key.oid IS NULL THEN pg_get_indexdef(indexrelid, 0, true)
    ELSE format('ALTER TABLE %s ADD %s', indrelid::regclass, pg_get_constraintdef(key.oid)) END
FROM pg_index LEFT JOIN pg_constraint key ON conindid = indexrelid AND contype = 'p'
WHERE indrelid = $1::text::regclass"""


async def _list_tables(session: Session) -> list[BackupTable]:
    found = {row["name"]: row for row in await session.fetch(_TABLES)}
    order = TopologicalSorter({name: row["refers_to"] for name, row in found.items()})
    tables = [
        BackupTable(name=name, columns=found[name]["columns"]) for name in order.static_order()
    ]
    for table in tables:
        if table.name.startswith("vectors_"):
            table.before = [await session.fetchval(_CREATION, table.name)]
            table.after = [row[0] for row in await session.fetch(_INDEXES, table.name)]
    return tables


async def _dump_table(session: Session, table: BackupTable, archive: ZipFile) -> None:
    with archive.open(table.member, "w", force_zip64=True) as member:
        output = cast(BinaryIO, member)
        done = await session.copy_from_table(table.name, columns=table.columns, output=output)
    table.rows = int(done.removeprefix("COPY "))


async def _load_table(session: Session, table: BackupTable, archive: ZipFile) -> None:
    """Load one table with its triggers off, since what they once did is in the backup too."""
    name = _quote(table.name)
    await session.execute("; ".join([*table.before, f"ALTER TABLE {name} DISABLE TRIGGER USER"]))
    with archive.open(table.member) as member:
        source = cast(BinaryIO, member)
        done = await session.copy_to_table(table.name, columns=table.columns, source=source)
    if done != f"COPY {table.rows}":
        raise StartupError(f"The backup is damaged: {table.name} should have {table.rows} rows.")
    ending = [f"ALTER TABLE {name} ENABLE TRIGGER USER", *table.after, f"ANALYZE {name}"]
    await session.execute("; ".join(ending))


async def _enable_vectors(session: Session) -> None:
    try:
        await session.execute("CREATE EXTENSION IF NOT EXISTS vector")
    except asyncpg.PostgresError as error:
        raise StartupError(
            f"The backup holds vectors, and pgvector cannot be enabled: {error.args[0]}. "
            "Install it, and as a superuser run CREATE EXTENSION vector in this database."
        ) from None


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
