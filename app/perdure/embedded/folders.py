"""Folders and files that Perdure owns. It never loosens the permissions of any other."""

import fcntl
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from perdure.core.errors import StartupError


def make_folder(path: Path, mode: int) -> None:
    """Make whatever is missing of `path` with this mode, whatever the umask."""
    try:
        for folder in [*reversed(path.parents), path]:
            if not folder.is_dir():
                folder.mkdir(mode=mode, exist_ok=True)
                folder.chmod(mode)
    except OSError as error:
        raise StartupError(f"Cannot create the folder {path}: {error.strerror}.") from None


def open_data_dir(path: Path) -> Path:
    path = path.resolve()
    # Root's Postgres runs as another user, who must be able to pass through.
    make_folder(path, 0o711 if os.geteuid() == 0 else 0o700)
    if not os.access(path, os.W_OK):
        raise StartupError(f"Cannot write to the data directory {path}.")
    return path


def read_or_create_secret(path: Path, prefix: str = "") -> str:
    """Return a secret that is made on first use, and is readable by its owner alone."""
    if not path.exists():
        with write_private_file(path) as file:
            file.write(f"{prefix}{secrets.token_urlsafe(32)}\n".encode())
    return path.read_text().strip()


@contextmanager
def write_private_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file to write that only its owner can read, and that appears whole or not at all."""
    descriptor, draft = tempfile.mkstemp(prefix=f"{path.name}.", suffix=".new", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


@contextmanager
def open_lock_file(path: Path) -> Iterator[int]:
    """Yield a descriptor to pass to `try_lock`. The lock lasts until every copy of it is closed."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise StartupError(f"Cannot open {path}: {error.strerror}.") from None
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
