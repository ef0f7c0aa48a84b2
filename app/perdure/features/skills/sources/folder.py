"""A folder on this host, as a tree."""

import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

from perdure.core.threads import in_thread
from perdure.features.skills.sources.packages import (
    IGNORED_NAMES,
    MAX_BYTES,
    MAX_ENTRIES,
    SourceFailed,
    TreeEntry,
)


class FolderTree:
    """A folder on this host, as a Tree."""

    commit: str | None = None

    def __init__(self, root: Path, subpath: str) -> None:
        """Walk the folder, blocking. Raises SourceFailed."""
        root = root.resolve()
        self._root = root
        self.name = root.name
        self._sizes: dict[str, int] = {}
        if (root / subpath).resolve() != root / subpath:
            raise SourceFailed(f"The subpath {subpath} is a link, and links are not followed.")
        try:
            self.entries: Mapping[str, TreeEntry] = self._walk(root / subpath)
        except OSError as error:
            raise SourceFailed(f"Cannot read {error.filename}: {error.strerror}.") from None

    async def read_sizes(self, paths: Sequence[str]) -> list[int]:
        return [self._sizes[path] for path in paths]

    async def read(self, paths: Sequence[str]) -> list[bytes]:
        return await in_thread(lambda: [self._read(path) for path in paths])

    def _walk(self, top: Path) -> dict[str, TreeEntry]:
        entries = {}
        folders = [top]
        for folder in folders:
            for child in folder.iterdir():
                found = child.lstat()
                path = child.relative_to(self._root).as_posix()
                if not stat.S_ISDIR(found.st_mode):
                    entries[path] = TreeEntry(
                        stat.S_ISREG(found.st_mode), bool(found.st_mode & 0o100)
                    )
                    self._sizes[path] = found.st_size
                elif child.name not in IGNORED_NAMES:
                    folders.append(child)
            if len(entries) + len(folders) > MAX_ENTRIES:
                raise SourceFailed(f"It has more than {MAX_ENTRIES} files. Give a subpath.")
        return entries

    def _read(self, path: str) -> bytes:
        with open(os.open(self._root / path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            return file.read(MAX_BYTES)
