"""A zip or tar archive, as a tree. It is unpacked in memory, within limits, and never to disk."""

import gzip
import io
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import IO, NamedTuple

from perdure.features.skills.sources.packages import MAX_BYTES, SourceFailed, TreeEntry

MAX_MEMBERS = 10_000
_DAMAGED = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError, ValueError)
_TOO_LARGE = f"The archive unpacks to more than {MAX_BYTES >> 20} MiB or {MAX_MEMBERS} files."


class _Member(NamedTuple):
    name: str
    mode: int
    size: int
    open: Callable[[], IO[bytes] | None]


class Archive:
    """A zip or tar archive, as a Tree."""

    name = ""
    commit: str | None = None

    def __init__(self, data: bytes) -> None:
        """Unpack the archive, blocking. Raises SourceFailed."""
        self._contents: dict[str, bytes] = {}
        try:
            members = _list_zip_members(data) if data.startswith(b"PK") else _list_tar_members(data)
            self.entries: Mapping[str, TreeEntry] = self._unpack(members)
        except (*_DAMAGED, RuntimeError, OverflowError):
            raise SourceFailed("It is not a zip, tar or tar.gz archive, or is damaged.") from None

    async def read_sizes(self, paths: Sequence[str]) -> list[int]:
        return [len(self._contents[path]) for path in paths]

    async def read(self, paths: Sequence[str]) -> list[bytes]:
        return [self._contents[path] for path in paths]

    def _unpack(self, members: Iterator[_Member]) -> dict[str, TreeEntry]:
        entries = {}
        room = MAX_BYTES
        for count, member in enumerate(members, 1):
            room -= member.size
            if room < 0 or member.size < 0 or count > MAX_MEMBERS:
                raise SourceFailed(_TOO_LARGE)
            path = _normalize_path(member.name)
            if stat.S_ISDIR(member.mode):
                continue
            if path in entries:
                raise SourceFailed(f"The archive holds {path!r} twice.")
            entries[path] = TreeEntry(stat.S_ISREG(member.mode), bool(member.mode & 0o100))
            if entries[path].is_file and (file := member.open()):
                with file:
                    self._contents[path] = file.read(member.size)
        return entries


def _normalize_path(name: str) -> str:
    """Return a member's path within the archive. Windows PowerShell writes `\\`."""
    parts = name.replace("\\", "/").split("/")
    if ".." in parts or name.startswith(("/", "\\")) or parts[0][1:2] == ":" or len(name) > 2048:
        raise SourceFailed(f"The archive holds {name[:200]!r}, which would lie outside it.")
    return "/".join(part for part in parts if part not in ("", "."))


def _list_zip_members(data: bytes) -> Iterator[_Member]:
    if data.count(b"PK\1\2") > 10 * MAX_MEMBERS:  # opening it would build an object for each
        raise SourceFailed(_TOO_LARGE)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for info in archive.infolist():
            # Python cannot bound what the other methods unpack at once.
            is_plain = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if info.flag_bits & 1 or not is_plain:
                raise SourceFailed("The zip archive must use deflate, and have no password.")
            mode = info.external_attr >> 16
            if info.filename.endswith(("/", "\\")):
                mode = stat.S_IFDIR
            elif not stat.S_IFMT(mode):
                mode |= stat.S_IFREG
            yield _Member(_decode_name(info), mode, info.file_size, partial(archive.open, info))


def _decode_name(info: zipfile.ZipInfo) -> str:
    """Return a member's name. macOS and Info-ZIP write UTF-8 without saying so."""
    try:
        return info.filename if info.flag_bits & 0x800 else info.filename.encode("cp437").decode()
    except UnicodeError:
        return info.filename


def _list_tar_members(data: bytes) -> Iterator[_Member]:
    if data.startswith(b"\x1f\x8b"):  # all at once, since a header alone can be any size
        with gzip.open(io.BytesIO(data)) as unzipped:
            data = unzipped.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise SourceFailed(_TOO_LARGE)
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for info in archive:
            if info.isreg():
                kind = stat.S_IFREG
            elif info.isdir():
                kind = stat.S_IFDIR
            else:
                kind = stat.S_IFLNK
            mode = kind | info.mode & 0o777
            yield _Member(info.name, mode, info.size, partial(archive.extractfile, info))
