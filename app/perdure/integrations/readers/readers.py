"""Choosing a file's reader, and running it within bounds. A file that defeats it is only noted."""

import asyncio
import mimetypes
import os
import re
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from perdure.core.threads import in_thread
from perdure.integrations.readers import formats
from perdure.runtime.workspace.contents import ARTIFACTS, MAX_TEXT_BYTES, Extraction, Unreadable
from perdure.runtime.workspace.passages import cut_to_bytes, make_storable
from perdure.runtime.workspace.text import read_text

MAX_PARSED_BYTES = 64 << 20
SECONDS = 60
AT_ONCE = 2
SNIFFED_BYTES = 4096
BUILT_IN = (".csv", ".docx", ".html", ".md", ".pdf", ".txt")
_DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
_TYPES = mimetypes.MimeTypes()  # Python's own list, so that every host has the same
_MORE_TYPES = {".md": "text/markdown", ".docx": _DOCX, ".xhtml": "text/html", ".webp": "image/webp"}
_SAYS_NOTHING = ("application/octet-stream", "application/x-www-form-urlencoded")
_MEDIA_TYPE = re.compile(r"([\w.+-]{1,100}/[\w.+-]{1,100})(?:.*?charset=\"?([\w-]{1,40}))?", re.A)
_META_CHARSET = re.compile(rb"<meta[^>]*?charset=[\"']?([\w-]+)", re.I)

FileReader = Callable[[bytes], Awaitable[str]]
Load = Callable[[int], Awaitable[bytes]]
"""A function that returns so many of the file's first bytes."""


@dataclass(frozen=True)
class Exporter:
    """A plugin's conversion of files to another format."""

    media_type: str
    export: Callable[[bytes], Awaitable[bytes]]


def choose_media_type(path: str, declared: str | None) -> str:
    """Return the declared type, if that says something, or else what the name suggests."""
    match = _MEDIA_TYPE.match((declared or "").lower())
    if match and match[1] not in _SAYS_NOTHING:
        return f"{match[1]}; charset={match[2]}" if match[2] else match[1]
    suffix = get_suffix(path)
    return _MORE_TYPES.get(suffix) or _TYPES.types_map[True].get(suffix, _SAYS_NOTHING[0])


def get_suffix(path: str) -> str:
    _, dot, ending = path.rpartition("/")[2].rpartition(".")
    return f".{ending.lower()}" if dot else ""


class FileReaders:
    """The built-in and plugged-in readers of files' text."""

    def __init__(self, plugged_in: Mapping[str, FileReader]) -> None:
        """Add the plugins' readers, which are given by suffix, without its dot."""
        self._plugged_in = {f".{suffix}": reader for suffix, reader in plugged_in.items()}
        self.suffixes = sorted({*BUILT_IN, *self._plugged_in})
        self._slots = asyncio.Semaphore(AT_ONCE)

    async def extract(
        self, path: str, media_type: str, size: int, load: Load
    ) -> tuple[str, Extraction]:
        try:
            text, is_whole = await self._read(path, media_type, size, load)
        except Unreadable as error:
            return "", Extraction(status="none", reason=make_storable(str(error)))
        kept = cut_to_bytes(make_storable(text[:MAX_TEXT_BYTES]), MAX_TEXT_BYTES)
        if is_whole and len(kept) == len(text):
            return kept, Extraction(status="whole")
        reason = f"Only the first {len(kept)} characters of its text are searched."
        return kept, Extraction(status="partial", reason=reason)

    async def _read(self, path: str, media_type: str, size: int, load: Load) -> tuple[str, bool]:
        if path.startswith(f"{ARTIFACTS}/"):
            raise Unreadable("Artifacts are not searched.")
        start = await load(min(size, SNIFFED_BYTES))
        charset = media_type.partition("charset=")[2]
        if reader := self._choose_reader(path, media_type, start, charset):
            if size > MAX_PARSED_BYTES:
                raise Unreadable(f"Files of its type are read up to {MAX_PARSED_BYTES} bytes.")
            async with self._slots:
                text = await _read_in_time(reader, await load(size))
            if not text.strip():
                raise Unreadable("No text was found in it. Pictures of text are not read.")
            return text, True
        if read_text(start, charset) is None:
            raise Unreadable("It is not text, and no reader takes its type.")
        most = min(size, MAX_TEXT_BYTES * 2)  # enough of UTF-16, too
        return await in_thread(partial(_decode_text, await load(most), charset)), most == size

    def _choose_reader(
        self, path: str, media_type: str, start: bytes, charset: str
    ) -> FileReader | None:
        if plugged_in := self._plugged_in.get(get_suffix(path)):
            return plugged_in
        types = {media_type.partition(";")[0], choose_media_type(path, None)}
        if start.startswith(b"%PDF-") or "application/pdf" in types:
            return partial(_read_in_subprocess, "pdf")
        if _DOCX in types:
            return partial(_read_in_subprocess, "docx")
        if "text/html" in types:
            return partial(_read_html, charset)
        return None


def html_as_utf8(content: bytes, charset: str) -> bytes:
    """Decode a page by its declared or its own charset. Raises Unreadable."""
    named = _META_CHARSET.search(content[:SNIFFED_BYTES])
    return _decode_text(content, charset or (named[1].decode() if named else "")).encode()


def _decode_text(content: bytes, charset: str) -> str:
    found = read_text(content, charset)
    if found is None:
        raise Unreadable("It is not text, and no reader takes its type.")
    return found.text.rstrip("\0\x1a").replace("\r\n", "\n")


async def _read_html(charset: str, content: bytes) -> str:
    return await _read_in_subprocess(
        "html", await in_thread(partial(html_as_utf8, content, charset))
    )


async def _read_in_time(reader: FileReader, content: bytes) -> str:
    try:
        async with asyncio.timeout(SECONDS):
            return await reader(content)
    except TimeoutError:
        raise Unreadable(f"Reading it takes longer than {SECONDS} s.") from None


def _build_parser_environment() -> dict[str, str]:
    """Return only what finds Python and its packages, since a parser reads strangers' files."""
    wanted = ("PYTHON", "LD_", "DYLD_", "LC_", "LANG", "PATH", "HOME", "TMPDIR")
    return {name: value for name, value in os.environ.items() if name.startswith(wanted)}


async def _read_in_subprocess(format: str, content: bytes) -> str:
    pipe = asyncio.subprocess.PIPE
    command = [sys.executable, "-P", formats.__file__, format]
    child = await asyncio.create_subprocess_exec(
        *command,
        str(MAX_TEXT_BYTES),
        str(SECONDS),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=_build_parser_environment(),
    )
    try:
        output, _ = await child.communicate(content)
    finally:
        with suppress(ProcessLookupError):
            child.kill()
    if child.returncode == formats.REFUSED:
        raise Unreadable(output.decode())
    if child.returncode:
        raise Unreadable(f"Its reader was stopped (status {child.returncode}).")
    return output.decode()
