"""Running a page's scripts, in a new Chromium with an empty profile."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from perdure.integrations.outbound.egress import Egress
from perdure.integrations.tools.pool import OnProgress, Resource
from perdure.integrations.tools.processes import spawning
from perdure.integrations.tools.processes.scratch import scratch_folder
from perdure.integrations.tools.processes.spawning import (
    Launch,
    ProcessResult,
    ResourceLimits,
    with_basics,
)
from perdure.integrations.tools.web.proxy import GuardedProxy
from perdure.runtime.actions.action import ActionFailed, ResourceUnavailable

AT_ONCE = 2
SCRIPT_SECONDS = 5
LOAD_SECONDS = 15
MAX_DOM_BYTES = 16 << 20
LIMITS = ResourceLimits(processes=100, memory=2 << 30, disk=512 << 20)
_NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_NOWHERE = "http://0.0.0.0:1"
"""For the services that the browser would call by itself. It refuses this port."""
_FLAGS = (
    "--headless",
    "--dump-dom",
    f"--virtual-time-budget={SCRIPT_SECONDS * 1000}",
    f"--timeout={LOAD_SECONDS * 1000}",
    # Nothing may go around the proxy: not loopback, not a lookup, and not UDP.
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy",
    "--disable-quic",
    "--blink-settings=imagesEnabled=false",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-crash-reporter",
    "--disable-default-apps",
    "--disable-dev-shm-usage",
    "--disable-extensions",
    "--disable-features=NetworkTimeServiceQuerying,OptimizationHints,MediaRouter,Translate",
    "--disable-gpu",
    "--disable-sync",
    "--no-first-run",
    "--no-pings",
    f"--gaia-url={_NOWHERE}",
    f"--gcm-checkin-url={_NOWHERE}",
    f"--component-updater=url-source={_NOWHERE}",
)


class Chromium(Resource[str]):
    """The browser, as a resource that is probed once."""

    name = "chromium"

    def __init__(self, program: str | None, egress: Egress) -> None:
        self.program = next(filter(None, map(shutil.which, [program] if program else _NAMES)), None)
        self._egress = egress
        self._slots = asyncio.Semaphore(AT_ONCE)

    @asynccontextmanager
    async def open(self, progress: OnProgress) -> AsyncIterator[str]:
        remedy = "Install Chromium, or give its path as browse.chromium."
        if self.program is None:
            raise ResourceUnavailable("Chromium was not found.", remedy)
        finished, _ = await self._run("data:text/html,<script>document.write(6*7)</script>")
        if b"42" not in finished.stdout:
            raise ResourceUnavailable(f"Chromium does not run: {finished.stderr_tail}.", remedy)
        yield self.program

    def describe(self, handle: str) -> str:
        return f"{handle} runs scripts"

    async def render(self, url: str) -> tuple[bytes, list[str]]:
        """Return the page's HTML in UTF-8, and the addresses that the guard kept it from."""
        finished, blocked = await self._run(url)
        if finished.stopped:
            raise ActionFailed(f"The browser was stopped by its limit on {finished.stopped}.")
        if not finished.stdout.strip():
            kept = f" The egress guard kept it from {', '.join(blocked)}." if blocked else ""
            raise ActionFailed(f"The browser could not load the page.{kept}")
        return bytes(finished.stdout), blocked

    async def _run(self, url: str) -> tuple[ProcessResult, list[str]]:
        proxy = GuardedProxy(self._egress)
        async with self._slots, scratch_folder() as folder, proxy.listen() as port:
            command = [self.program or "", *_FLAGS, f"--proxy-server=socks5://127.0.0.1:{port}"]
            if os.geteuid() == 0:  # it will not start as root otherwise
                command.append("--no-sandbox")
            command += [f"--user-data-dir={folder / 'work'}", "--", url]
            env = with_basics(dict.fromkeys(("HOME", "TMPDIR"), str(folder / "tmp")))
            launch = Launch(command, env, folder, folder, LIMITS)
            finished = await spawning.run(launch, b"", 2 * LOAD_SECONDS, MAX_DOM_BYTES)
        return finished, sorted(proxy.blocked)
