"""`browse`: a page as readable text."""

import asyncio
import re
import sys
from pathlib import Path
from typing import Literal

from pydantic import Field

from perdure.config.resources import BrowseConfig
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.models import StrictModel
from perdure.integrations.outbound.downloads import ServerBusy, download
from perdure.integrations.outbound.egress import Egress
from perdure.integrations.readers.readers import FileReaders
from perdure.integrations.tools.built_in import build_action, parse_arguments
from perdure.integrations.tools.pool import ResourcePool
from perdure.integrations.tools.processes import spawning
from perdure.integrations.tools.processes.spawning import Confinement, Launch
from perdure.integrations.tools.web.chromium import Chromium
from perdure.runtime.actions.action import (
    Action,
    ActionFailed,
    CallContext,
    NotSent,
    ResourceUnavailable,
)
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.agent.attachments import DownloadFailed
from perdure.runtime.context import Download
from perdure.runtime.workspace.contents import Unreadable
from perdure.runtime.workspace.formats import choose_media_type

THIN_CHARS = 400
"""A page with scripts and less text than this is taken to need them."""
AT_ONCE = 4
READ_SECONDS = 20
MEMORY_BYTES = 1 << 30
_SCRIPT = Path(__file__).with_name("article_script.py")
_HTML_START = re.compile(rb"\s*<(!doctype html|html)", re.I)


class _BrowseArguments(StrictModel):
    url: str = Field(max_length=8000)
    offset: int = Field(0, ge=0, description="To read on in a long page.")
    scripts: Literal["auto", "always", "never"] = Field("auto", description="Whether to run them.")


class Browse:
    """The `browse` action."""

    def __init__(
        self, config: BrowseConfig, egress: Egress, readers: FileReaders, pool: ResourcePool
    ) -> None:
        self._config = config
        self._egress = egress
        self._readers = readers
        self._pool = pool
        self._slots = asyncio.Semaphore(AT_ONCE)
        chromium = Chromium(config.chromium if isinstance(config.chromium, str) else None, egress)
        is_wanted = chromium.program if config.chromium is None else config.chromium
        self.chromium = chromium if is_wanted else None

    def build_action(self) -> Action:
        config = self._config
        description = "Read a web page or an online document as text."
        # Its pages are bounded already.
        traits = {"effect": "read", "timeout": config.timeout, "max_result_chars": None}
        return build_action(
            config, description, _BrowseArguments, self._visit, prepare=None, **traits
        )

    async def _visit(self, arguments: dict[str, Json], call: CallContext) -> Json:
        parsed = parse_arguments(_BrowseArguments, arguments)
        try:
            fetched = await download(self._egress, parsed.url)
        except ServerBusy as busy:
            raise NotSent(str(busy), retry_after=busy.retry_after) from None
        except DownloadFailed as failure:
            raise (NotSent if failure.retryable else ActionFailed)(str(failure)) from None
        url = fetched.url or parsed.url
        media_type = (fetched.media_type or "").lower()
        try:
            if "html" in media_type or _HTML_START.match(fetched.content):
                page = await self._read_page(url, fetched, parsed, call.action_context)
            else:
                page = await self._read_document(url, fetched.content, media_type)
        except Unreadable as error:
            raise ActionFailed(f"It has no text to read. {error}") from None
        end = parsed.offset + self._config.max_chars
        more = end if end < len(page["text"]) else None
        return (
            {"url": url} | page | {"text": page["text"][parsed.offset : end], "next_offset": more}
        )

    async def _read_page(
        self, url: str, fetched: Download, parsed: _BrowseArguments, action_context: ActionContext
    ) -> dict[str, Json]:
        html = fetched.content
        if parsed.scripts != "always":
            page = await self._extract_article(url, html, fetched.media_type or "")
            needs_scripts = len(page["text"]) < THIN_CHARS and b"<script" in html.lower()
            if parsed.scripts == "never" or not needs_scripts:
                return page
            if self.chromium is None:
                return page | {
                    "note": "It may need its scripts, and there is no browser to run them."
                }
        if self.chromium is None:
            raise ActionFailed("There is no browser to run scripts in.")
        try:
            await self._pool.prepare(self.chromium, action_context)
        except ResourceUnavailable as error:
            raise ActionFailed(str(error)) from None
        html, blocked = await self.chromium.render(url)
        return (
            await self._extract_article(url, html, "text/html")
            | {"rendered": True}
            | ({"blocked": blocked} if blocked else {})
        )

    async def _extract_article(self, url: str, html: bytes, media_type: str) -> dict[str, Json]:
        rlimits = {"CORE": 0} | ({"DATA": MEMORY_BYTES} if sys.platform == "linux" else {})
        script = [sys.executable, "-I", str(_SCRIPT), url, choose_media_type("", media_type)]
        command = Confinement([], rlimits).wrap(script)
        async with self._slots:
            finished = await spawning.run(Launch(command, {}), html, READ_SECONDS, 64 << 20)
        if finished.status:
            raise Unreadable(f"Its reader was stopped: {finished.stopped or finished.stderr_tail}.")
        return dict(codec.loads(bytes(finished.stdout)))

    async def _read_document(self, url: str, content: bytes, media_type: str) -> dict[str, Json]:
        name = url.partition("?")[0].rpartition("/")[2]
        text, extraction, _ = await self._readers.read(name, media_type, content)
        if extraction.status == "none":
            raise Unreadable(extraction.reason)
        return {"text": text} | ({"note": extraction.reason} if extraction.reason else {})
