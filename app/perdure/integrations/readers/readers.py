"""Choosing a file's reader, and running it within bounds. A file that defeats it is only noted."""

import asyncio
import json
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from perdure.core.text import SAMPLE_BYTES, cut_between_characters, decode_text, is_garbled, is_text
from perdure.core.threads import in_thread
from perdure.integrations.readers import ocr
from perdure.runtime.workspace.contents import (
    GARBLED,
    MAX_TEXT_BYTES,
    ExtractedText,
    Extraction,
    Unreadable,
)
from perdure.runtime.workspace.formats import Format, choose_format, get_suffix, list_media_types
from perdure.runtime.workspace.outline import Outline, outline_plain_text
from perdure.runtime.workspace.passages import cut_to_bytes, make_storable

MAX_PARSED_BYTES = 64 << 20
SECONDS = 60
AT_ONCE = 2
_BUILT_IN = "csv docx eml epub html md msg odp ods odt pdf pptx rtf txt xls xlsx"
_PICTURES = "jpg png tiff webp"

FileReader = Callable[[bytes], Awaitable[str]]
Load = Callable[[int], Awaitable[bytes]]
"""A function that returns so many of the file's first bytes."""


@dataclass(frozen=True)
class Exporter:
    """A plugin's conversion of files to another format."""

    media_type: str
    export: Callable[[bytes], Awaitable[bytes]]


class _Reading(NamedTuple):
    text: str
    outline: Outline
    omissions: list[str]
    is_cut: bool = False


class FileReaders:
    """The built-in and plugged-in readers of files' text."""

    def __init__(self, plugged_in: Mapping[str, FileReader]) -> None:
        """Add the plugins' readers, which are given by suffix, without its dot."""
        self.plugged_in = {f".{suffix}": reader for suffix, reader in plugged_in.items()}
        self._slots = asyncio.Semaphore(AT_ONCE)

    @property
    def suffixes(self) -> list[str]:
        built_in = _BUILT_IN if ocr.find_obstacle() else f"{_BUILT_IN} {_PICTURES}"
        return sorted({*(f".{name}" for name in built_in.split()), *self.plugged_in})

    async def read(self, name: str, media_type: str, content: bytes) -> ExtractedText:
        """Do as `extract` does, for a file that is in memory."""

        async def load(size: int) -> bytes:
            return content[:size]

        return await self.extract(name, media_type, len(content), load)

    async def extract(self, path: str, media_type: str, size: int, load: Load) -> ExtractedText:
        """Return a file's text, and say what was left out."""
        try:
            text, outline, omissions, is_cut = await self._read(path, media_type, size, load)
        except Unreadable as error:
            return ExtractedText.none(make_storable(str(error)))
        kept = cut_to_bytes(make_storable(text[:MAX_TEXT_BYTES]), MAX_TEXT_BYTES)
        if is_cut or len(kept) < len(text):
            omissions.append(f"Only the first {len(kept)} characters of its text are searched.")
        reason = make_storable(" ".join(omissions)) or None
        extraction = Extraction(status="partial" if reason else "whole", reason=reason)
        return ExtractedText(kept, extraction, outline)

    async def _read(self, path: str, media_type: str, size: int, load: Load) -> _Reading:
        start = await load(min(size, 2 * SAMPLE_BYTES))
        if plugged_in := self.plugged_in.get(get_suffix(path)):
            return await self._run_reader(partial(_read_by_plugin, plugged_in), size, load)
        format = choose_format(path, media_type, start)
        if format == "image" and (obstacle := ocr.find_obstacle()):
            raise Unreadable(f"It is a picture, and {obstacle}.")
        if format:
            reader = partial(_read_in_subprocess, format, media_type)
            return await self._run_reader(reader, size, load)
        if not is_text(start, media_type):
            raise Unreadable("It is not text, and no reader takes its type.")
        content = await load(min(size, MAX_TEXT_BYTES * 2 + 1))  # enough of UTF-16, too
        return await in_thread(partial(_read_plain_text, path, media_type, content))

    async def _run_reader(
        self, reader: Callable[[bytes], Awaitable[_Reading]], size: int, load: Load
    ) -> _Reading:
        if not size:
            raise Unreadable("It is empty.")
        if size > MAX_PARSED_BYTES:
            raise Unreadable(f"Files of its type are read up to {MAX_PARSED_BYTES} bytes.")
        async with self._slots:
            content = await load(size)
            try:
                async with asyncio.timeout(SECONDS):
                    reading = await reader(content)
            except TimeoutError:
                raise Unreadable(f"Reading it takes longer than {SECONDS} s.") from None
        if not reading.text.strip():
            raise Unreadable(" ".join(["No text was found in it.", *reading.omissions]))
        return reading


def _read_plain_text(path: str, media_type: str, content: bytes) -> _Reading:
    kept = cut_between_characters(content, MAX_TEXT_BYTES * 2)
    decoded = decode_text(kept, media_type)
    text = decoded.normalize()
    omissions = [GARBLED] if is_garbled(kept, decoded) else []
    outline = outline_plain_text(text, list_media_types(path, media_type))
    return _Reading(text, outline, omissions, is_cut=len(kept) < len(content))


async def _read_by_plugin(reader: FileReader, content: bytes) -> _Reading:
    return _Reading(await reader(content), Outline(), [])


def _build_parser_environment() -> dict[str, str]:
    """Return only what finds Python and its packages, since a parser reads strangers' files."""
    wanted = ("PYTHON", "LD_", "DYLD_", "LC_", "LANG", "PATH", "HOME", "TMPDIR", "TESSDATA_")
    kept = {name: value for name, value in os.environ.items() if name.startswith(wanted)}
    return kept | {"OPENBLAS_NUM_THREADS": "1", "OMP_THREAD_LIMIT": "1"}  # each takes memory


async def _read_in_subprocess(format: Format, media_type: str, content: bytes) -> _Reading:
    pipe = asyncio.subprocess.PIPE
    command = [sys.executable, "-P", "-m", f"{__package__}.child", format]
    child = await asyncio.create_subprocess_exec(
        *command,
        media_type.encode("ascii", "ignore").replace(b"\0", b"")[:300],
        str(MAX_TEXT_BYTES),
        str(SECONDS),
        stdin=pipe,
        stdout=pipe,
        stderr=asyncio.subprocess.DEVNULL,
        env=_build_parser_environment(),
    )
    try:
        output, _ = await child.communicate(content)
    finally:
        with suppress(ProcessLookupError):
            child.kill()
    if child.returncode:
        raise Unreadable(f"Its reader was stopped (status {child.returncode}).")
    return await in_thread(partial(_parse_reply, output))


def _parse_reply(output: bytes) -> _Reading:
    reply = json.loads(output)
    if "refused" in reply:
        raise Unreadable(reply["refused"])
    return _Reading(reply["text"], Outline.load(reply["outline"]), reply["omissions"])
