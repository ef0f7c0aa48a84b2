"""A backup's file: the database's rows, and the keys that the data directory keeps beside them."""

import shlex
import zlib
from contextlib import AsyncExitStack
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import asyncpg

from perdure.config.settings import Settings
from perdure.core.errors import StartupError
from perdure.db import backups
from perdure.embedded.folders import write_private_file
from perdure.embedded.postgres import (
    find_running_private_url,
    has_private_database,
    run_private_postgres,
)

API_KEY = "api.key"
SECRET_KEY = "secret.key"
VARIABLES = {API_KEY: "PERDURE_API_KEY", SECRET_KEY: "PERDURE_SECRET_KEY"}


class BackupSummary(NamedTuple):
    """What a backup holds, and what its operator should know."""

    rows: int
    revision: str
    made_at: datetime
    keys: list[str]
    notes: list[str]


async def back_up(settings: Settings, path: Path, with_keys: bool) -> BackupSummary:
    if settings.database_url:
        raise StartupError(
            "This backs up the private database, but PERDURE_DATABASE_URL is set. "
            "Unset it, or back that database up with pg_dump or your host's backups."
        )
    if not has_private_database(settings):
        raise StartupError(f"There is no database in {settings.data_dir}. Pass --data-dir.")
    if path.exists():
        raise StartupError(f"{path} exists already, and a backup overwrites nothing.")
    keys = _read_keys_in_use(settings) if with_keys else {}
    async with AsyncExitStack() as stack:
        url = find_running_private_url(settings) or await stack.enter_async_context(
            run_private_postgres(settings)
        )
        try:
            with write_private_file(path) as file, ZipFile(file, "w", ZIP_DEFLATED) as archive:
                manifest = await backups.dump(url, archive)
                for name, key in keys.items():
                    archive.writestr(name, f"{key}\n")
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StartupError(f"{path} was not written: {cause}.") from None
    notes = [f"It holds {' and '.join(keys)}, so keep it secret."] if keys else []
    if SECRET_KEY not in keys:
        notes.append("It does not hold the secret key, without which stored secrets do not open.")
    return BackupSummary(manifest.rows, manifest.revision, manifest.made_at, list(keys), notes)


async def restore(settings: Settings, path: Path) -> BackupSummary:
    with _open_archive(path) as archive:
        manifest = backups.read_manifest(archive)
        held = [name for name in VARIABLES if name in archive.namelist()]
        keys = {name: archive.read(name).decode().strip() for name in held}
        if settings.secret_key and keys.get(SECRET_KEY, settings.secret_key) != settings.secret_key:
            raise StartupError(
                "PERDURE_SECRET_KEY is not the backup's, so its stored secrets would not open. "
                f"{_explain_how_to_set(SECRET_KEY, path)}"
            )
        notes = []
        if settings.database_url:
            url = settings.database_direct_url or settings.database_url
            await backups.load(url, archive, manifest, lambda: None)
            notes = [
                _explain_how_to_set(name, path)
                for name in keys
                if not _get_from_environment(settings, name)
            ]
        else:
            async with run_private_postgres(settings) as url:
                await backups.load(
                    url, archive, manifest, partial(_write_keys, keys, settings.data_dir)
                )
    if SECRET_KEY not in keys:
        notes.append("The backup holds no secret key. Set PERDURE_SECRET_KEY to the one it had.")
    return BackupSummary(manifest.rows, manifest.revision, manifest.made_at, held, notes)


def _open_archive(path: Path) -> ZipFile:
    try:
        with ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise BadZipFile(f"{damaged} fails its checksum")
        return ZipFile(path)
    except OSError as error:
        raise StartupError(f"Cannot read {path}: {error.strerror}.") from None
    except (BadZipFile, zlib.error, EOFError) as error:
        raise StartupError(f"{path} is damaged, or is not a backup: {error}.") from None


def _get_from_environment(settings: Settings, name: str) -> str | None:
    return settings.api_key if name == API_KEY else settings.secret_key


def _read_keys_in_use(settings: Settings) -> dict[str, str]:
    """Read the data directory's keys.

    A key that comes from the environment is the operator's to keep.
    """
    kept = [
        settings.data_dir / name for name in VARIABLES if not _get_from_environment(settings, name)
    ]
    return {path.name: path.read_text().strip() for path in kept if path.exists()}


def _write_keys(keys: dict[str, str], home: Path) -> None:
    for name, key in keys.items():
        if (home / name).exists() and (home / name).read_text().strip() != key:
            raise StartupError(f"{home / name} holds another key. Move it away first.")
    for name, key in keys.items():
        with write_private_file(home / name) as file:
            file.write(f"{key}\n".encode())


def _explain_how_to_set(name: str, path: Path) -> str:
    return f"Give every process {VARIABLES[name]}=$(unzip -p {shlex.quote(str(path))} {name})"
