"""Copying many files at once, and the local side of a folder."""

import asyncio
import hashlib
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from perdure.client.errors import ClientError, Refused
from perdure.client.workspace_records import WorkspaceFile

AT_ONCE = 2
"""As many files as a server reads at once."""
_HIDDEN_PREFIXES = (".", "~$")
_HIDDEN_NAMES = ("thumbs.db", "desktop.ini", "__macosx")
_ABOUT_ONE_FILE = (400, 404, 409, 413, 422)


@dataclass(frozen=True)
class Progress:
    """How far the copying of a folder has come."""

    files: int
    total_files: int
    bytes: int
    total_bytes: int


OnProgress = Callable[[Progress], None]


@dataclass(frozen=True)
class FolderCopy:
    """What became of each of a folder's files."""

    copied: list[WorkspaceFile] = field(default_factory=list)
    unchanged: list[WorkspaceFile] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Hidden files and folders, links to folders, and whatever is no regular file."""
    failed: dict[str, str] = field(default_factory=dict)
    """The reasons, by path."""


class CopyFailed(ClientError):
    """Some of a folder's files could not be copied. `result` says which, and what was copied."""

    def __init__(self, result: FolderCopy) -> None:
        path, reason = min(result.failed.items())
        message = f"{len(result.failed)} of the files failed. The first is {path!r}: {reason}"
        super().__init__("copy_failed", message)
        self.result = result


class Transfer(NamedTuple):
    """One file that is to be copied."""

    path: str
    bytes: int
    copy: Callable[[Callable[[int], None]], Awaitable[tuple[WorkspaceFile, bool]]]
    """It reports the bytes done so far, and returns the file and whether it had to be copied."""


class LocalFile(NamedTuple):
    name: str
    """Its path within the folder, as a workspace spells it."""
    path: Path
    bytes: int


def list_local_files(root: Path, hidden: bool) -> tuple[list[LocalFile], list[str]]:
    """Return a folder's files at any depth, and the names of what is skipped. Raises OSError."""
    files = []
    skipped = []
    folders = [root]
    while folders:
        for path in sorted(folders.pop().iterdir()):
            name = unicodedata.normalize("NFC", path.relative_to(root).as_posix())
            is_hidden = path.name.startswith(_HIDDEN_PREFIXES) or path.name.lower() in _HIDDEN_NAMES
            if is_hidden and not hidden:
                skipped.append(name)
            elif path.is_file():
                files.append(LocalFile(name, path, path.stat().st_size))
            elif path.is_dir() and not path.is_symlink():
                folders.append(path)
            else:
                skipped.append(name)
    return files, sorted(skipped)


def locate_within(root: Path, name: str) -> Path:
    """Return where a file belongs. Raises ValueError if a link or its name leads elsewhere."""
    target = root / name
    if not target.parent.resolve().is_relative_to(root.resolve()):
        raise ValueError(f"It would be written outside {root}.")
    return target


async def has_content(path: Path, stored: WorkspaceFile) -> bool:
    """Tell whether a local file has the bytes of a stored one."""
    if not path.is_file() or path.stat().st_size != stored.bytes:
        return False
    with path.open("rb") as file:
        digest = await asyncio.to_thread(hashlib.file_digest, file, "sha256")
    return digest.hexdigest() == stored.sha256


async def copy_all(
    transfers: Sequence[Transfer], skipped: list[str], on_progress: OnProgress | None
) -> FolderCopy:
    """Run the transfers. Raises CopyFailed at the end, or at once what would fail them all."""
    result = FolderCopy(skipped=skipped)
    meter = _Meter(transfers, on_progress)
    waiting = iter(transfers)

    async def work() -> None:
        for transfer in waiting:
            await _copy_one(transfer, meter, result)
            meter.finish(transfer)

    workers = [asyncio.create_task(work()) for _ in range(AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.wait(workers)
    for files in (result.copied, result.unchanged):
        files.sort(key=lambda file: file.path)
    if result.failed:
        raise CopyFailed(result)
    return result


class _Meter:
    """A count of the files and the bytes that are done."""

    def __init__(self, transfers: Sequence[Transfer], on_progress: OnProgress | None) -> None:
        self._on_progress = on_progress
        self._total_files = len(transfers)
        self._total_bytes = sum(transfer.bytes for transfer in transfers)
        self._files = 0
        self._bytes = 0
        self._reported: dict[str, int] = {}

    def advance(self, transfer: Transfer, done: int) -> None:
        self._bytes += done - self._reported.get(transfer.path, 0)
        self._reported[transfer.path] = done
        if self._on_progress:
            progress = Progress(self._files, self._total_files, self._bytes, self._total_bytes)
            self._on_progress(progress)

    def finish(self, transfer: Transfer) -> None:
        self._files += 1
        self.advance(transfer, transfer.bytes)


async def _copy_one(transfer: Transfer, meter: _Meter, result: FolderCopy) -> None:
    try:
        file, is_copied = await transfer.copy(partial(meter.advance, transfer))
    except Refused as refusal:
        if refusal.status not in _ABOUT_ONE_FILE:
            raise
        result.failed[transfer.path] = refusal.message
    except UnicodeError:
        result.failed[transfer.path] = "Its name is not valid UTF-8."
    except (OSError, ValueError) as error:
        result.failed[transfer.path] = str(error)
    else:
        (result.copied if is_copied else result.unchanged).append(file)
