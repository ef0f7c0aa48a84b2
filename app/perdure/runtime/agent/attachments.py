"""Images and files as input.

A URL or a workspace's file is fetched once and journaled as `attachment/N`, so every turn and
replay sees the same bytes. What a reader makes of a document is journaled as `attachment/N/text`.
"""

import base64
import binascii
import mimetypes
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple, Self
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from pydantic import Field, model_validator

from perdure.core.backoff import Backoff, retry_on_outage
from perdure.core.codec import Json
from perdure.core.errors import AttachmentFailed, NotFound
from perdure.core.messages import Media
from perdure.core.models import StrictModel
from perdure.core.text import decode_text, is_garbled, is_text
from perdure.core.threads import in_thread
from perdure.runtime.context import Download, ExecutionContext
from perdure.runtime.durable.run import Run
from perdure.runtime.workspace.contents import GARBLED
from perdure.runtime.workspace.formats import choose_format
from perdure.runtime.workspace.names import FilePath
from perdure.runtime.workspace.workspace import Workspace

MAX_BYTES = 20 << 20
MAX_ATTACHMENTS = 20
MAX_NAME_CHARS = 255
MAX_TRIES = 3
_BETWEEN_TRIES = Backoff(first=0.5)
_SIGNATURES = {
    rb"\x89PNG\r\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"RIFF....WEBP": "image/webp",
    rb"%PDF-": "application/pdf",
}
_TEXT_TYPE = re.compile(r"text/.*|.*[/+-](json|ndjson|xml|yaml|toml|javascript|sql|sh)")


class DownloadFailed(Exception):
    """A URL could not be fetched."""

    def __init__(self, message: str, *, retryable: bool) -> None:
        super().__init__(message)
        self.retryable = retryable


Fetch = Callable[[str], Awaitable[Download]]


class TextFile(NamedTuple):
    """An attachment that is text. It goes into the prompt, which works with every model."""

    name: str
    text: str


class _File(NamedTuple):
    name: str | None
    media_type: str
    parameters: str
    """Those of its labels, such as `; charset=koi8-r`."""
    content: bytes
    is_text: bool

    @property
    def label(self) -> str:
        return self.media_type + self.parameters


class Attachment(StrictModel):
    """An image or a file for the model, given by URL, as data, or by its workspace path."""

    url: str | None = Field(None, description="An http://, https:// or data: URL.")
    data: str | None = Field(None, description="The bytes, in base64.")
    path: FilePath | None = Field(None, description="Of a file in the execution's workspace.")
    media_type: str | None = Field(None, pattern=r"^[\w.+-]+/[\w.+-]+(;.*)?$", max_length=200)
    name: str | None = Field(None, max_length=MAX_NAME_CHARS)

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        if [self.url, self.data, self.path].count(None) != 2:
            raise ValueError("give either url or data, or else a path")
        if not (self.is_remote or self.path):
            _identify(self, self.decode_inline())
        return self

    @property
    def is_remote(self) -> bool:
        return self.url is not None and not self.url.startswith("data:")

    def decode_inline(self) -> Download:
        """Decode the bytes that the attachment itself holds. Raises ValueError."""
        data = self.url or self.data or ""
        media_type = None
        if data.startswith("data:"):
            media_type, _, data = data.removeprefix("data:").partition(",")
            if not media_type.endswith(";base64"):
                return Download(unquote_to_bytes(data), media_type)
        data = "".join(unquote(data).split()).replace("-", "+").replace("_", "/").rstrip("=")
        try:
            return Download(
                base64.b64decode(data + "=" * (-len(data) % 4), validate=True), media_type
            )
        except (binascii.Error, ValueError):
            raise ValueError("the data is not base64") from None


async def load(
    context: ExecutionContext, prefix: str, attachments: Sequence[Attachment]
) -> list[Media | TextFile]:
    """Read the attachments side by side. Raises AttachmentFailed."""

    async def load_one(index: int, attachment: Attachment) -> Media | TextFile:
        step = f"{prefix}attachment/{index + 1}"
        try:
            file = _identify(attachment, await _get_content(context, step, attachment))
            is_ready = (attachment.path and file.is_text) or _sniff_media_type(file.content)
            text = None if is_ready else await _read_document(context, f"{step}/text", file)
            return await _convert(file) if text is None else TextFile(file.name or "file", text)
        except ValueError as error:
            raise AttachmentFailed(f"attachments[{index}]: {error}") from None

    async def load_guarded(index: int, attachment: Attachment) -> Media | TextFile:
        loaded = await load_one(index, attachment)
        if context.guards and isinstance(loaded, TextFile):
            name = f"{prefix}attachment/{index + 1}/guarded"
            return loaded._replace(text=await context.guards.check("input", name, loaded.text))
        return loaded

    loading = [load_guarded(index, each) for index, each in enumerate(attachments)]
    return await context.run.parallel(loading) if loading else []


async def _get_content(context: ExecutionContext, step: str, attachment: Attachment) -> Download:
    run = context.run
    if attachment.path:
        read = partial(_read_from_workspace, context.workspace, attachment.path)
        stored = await run.step(step, partial(retry_on_outage, read))
    elif attachment.is_remote:
        fetch = partial(_download, run, step, context.catalog.fetch, attachment.url or "")
        stored = await run.step(step, fetch)
    else:
        return attachment.decode_inline()
    if "error" in stored:
        raise ValueError(stored["error"])
    return Download(base64.b64decode(stored["data"]), stored["media_type"])


async def _read_document(context: ExecutionContext, step: str, file: _File) -> str | None:
    """Return a document's text, or None if it is to be sent as it is. Raises ValueError."""
    name = file.name or ""
    journal = context.run.journal
    has_reader = choose_format(name, file.label, file.content) not in (None, "image")
    was_read = journal.is_loaded(step) and journal.get(step) is not None  # a replay has no plugins
    if not (has_reader or was_read or context.catalog.has_plugin_reader(name)):
        return None

    async def read() -> Json:
        text, extraction, _ = await context.catalog.read_file(name, file.label, file.content)
        if extraction.status == "none":
            return {"error": extraction.reason}
        return {"text": _add_note(text, extraction.reason)}

    stored = await context.run.step(step, read)
    if "error" in stored and not file.is_text:
        raise ValueError(f"it cannot be read. {stored['error']}")
    return None if "error" in stored else str(stored["text"])


def _add_note(text: str, reason: str | None) -> str:
    """Tell the model what is missing, so that it does not answer as if it had seen everything."""
    return f"{text}\n[Not all of this file was read. {reason}]" if reason else text


async def _download(run: Run, name: str, fetch: Fetch, url: str) -> Json:
    for number in range(1, MAX_TRIES + 1):
        await run.pause_if_draining()
        try:
            content, media_type, _ = await fetch(url)
        except ValueError as error:
            return {"error": str(error)}
        except DownloadFailed as failure:
            if not failure.retryable or number == MAX_TRIES:
                return {"error": str(failure)}
            await run.sleep(
                f"{name}/backoff/{number}", _BETWEEN_TRIES.pause_after(number), backoff=True
            )
        else:
            return {"data": base64.b64encode(content).decode(), "media_type": media_type}
    raise AssertionError("unreachable")


async def _read_from_workspace(workspace: Workspace, path: str) -> Json:
    """Read a workspace's file: as it is if providers take it so, or else as its text."""
    try:
        file, content = await workspace.read(path, MAX_BYTES)
        media_type = file.media_type
        if content is None:
            return {"error": f"{path!r} is larger than {MAX_BYTES} bytes"}
        if file.extraction.status != "none" and not _sniff_media_type(content):
            content = _add_note(
                await workspace.searched_text(path), file.extraction.reason
            ).encode()
            media_type = "text/plain"
    except (NotFound, ValueError) as error:
        return {"error": str(error)}
    return {"data": base64.b64encode(content).decode(), "media_type": media_type}


def _sniff_media_type(content: bytes) -> str | None:
    return next((t for start, t in _SIGNATURES.items() if re.match(start, content, re.S)), None)


def _identify(attachment: Attachment, download: Download) -> _File:
    """Find a file's name and type. Raises ValueError.

    The bytes know their type better than a label does, and providers refuse a wrong one.
    """
    content = download.content
    name = attachment.name or attachment.path
    if not content:
        raise ValueError("it is empty")
    if not name and attachment.is_remote:
        name = unquote(urlsplit(attachment.url or "").path.rpartition("/")[2])[:MAX_NAME_CHARS]
    sniffed = _sniff_media_type(content)
    labels = [attachment.media_type, download.media_type, mimetypes.guess_type(name or "")[0]]
    parameters = "".join(
        f";{label.partition(';')[2]}" for label in labels if label and ";" in label
    )
    labels = [label.partition(";")[0].strip().lower() for label in labels if label]
    label = next((each for each in labels if each and each != "application/octet-stream"), None)
    if not sniffed and label in _SIGNATURES.values():
        raise ValueError(f"it is said to be {label}, but its bytes are not")
    is_plain = not sniffed and (
        bool(_TEXT_TYPE.fullmatch(label or "")) or is_text(content, parameters)
    )
    if not (sniffed or label or is_plain or choose_format(name or "", None, content)):
        raise ValueError("its type cannot be told, so give its media_type")
    return _File(
        name, sniffed or label or "application/octet-stream", parameters, content, is_plain
    )


async def _convert(file: _File) -> Media | TextFile:
    if file.is_text:
        decoded = await in_thread(partial(decode_text, file.content, file.label))
        reason = GARBLED if is_garbled(file.content, decoded) else None
        return TextFile(file.name or "file", _add_note(decoded.normalize(), reason))
    name = file.name or f"file{mimetypes.guess_extension(file.media_type) or ''}"
    return Media(
        media_type=file.media_type, name=name, data=base64.b64encode(file.content).decode()
    )
