"""One commit of a git repository, as a tree.

Only that commit's trees are fetched at first, and blobs when they are asked for. Nothing is checked
out, so no link, hook, filter or submodule comes into play. The URL and the credentials reach git
through its environment.
"""

import base64
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from perdure.features.skills.sources.packages import MAX_BYTES, MAX_ENTRIES, SourceFailed, TreeEntry
from perdure.integrations.outbound.egress import Egress, EgressDenied
from perdure.integrations.outbound.http import Unreachable
from perdure.integrations.outbound.secrets import redact
from perdure.integrations.tools.processes import spawning
from perdure.integrations.tools.processes.scratch import scratch_folder
from perdure.integrations.tools.web.proxy import GuardedProxy

SECONDS = 120
LIMITS = spawning.ResourceLimits(processes=64, memory=1 << 30, disk=512 << 20)
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--filter=blob:none")
_OF_THE_HOST = ("HOME", "SSH_AUTH_SOCK", "http_proxy", "https_proxy", "HTTPS_PROXY", "no_proxy")
_FOR_TLS = ("GIT_SSL_CAINFO", "SSL_CERT_FILE", "SSL_CERT_DIR")
_SETTINGS = {
    "remote.origin.promisor": "true",
    "remote.origin.partialclonefilter": "blob:none",
    "fetch.negotiationAlgorithm": "noop",
    "core.hooksPath": os.devnull,
    "core.sshCommand": "ssh -o BatchMode=yes",
    "maintenance.auto": "false",
}


class Commit:
    """One fetched commit, as a Tree."""

    def __init__(self, url: str, folder: Path, env: Mapping[str, str], secrets: list[str]) -> None:
        self._url = url
        self._folder = folder
        self._env = env
        self._secrets = secrets
        self.name = url.rstrip("/").rpartition("/")[2].removesuffix(".git")
        self.commit: str | None = None
        self.entries: Mapping[str, TreeEntry] = {}
        self._sizes: dict[str, int] = {}

    async def fetch(self, ref: str) -> None:
        await self._run_git("init", "--quiet", "--bare", "--template=")
        await self._run_git(*_FETCH, "--depth=1", "origin", ref)
        self.commit = (await self._run_git("rev-parse", "FETCH_HEAD^{commit}")).decode().strip()
        lines = (await self._run_git("ls-tree", "-rz", self.commit)).split(b"\0")[:-1]
        if len(lines) > MAX_ENTRIES:
            raise SourceFailed(f"{self._url} has more than {MAX_ENTRIES} files.")
        self.entries = dict(map(_parse_entry, lines))

    async def read_sizes(self, paths: Sequence[str]) -> list[int]:
        ids = self._get_blob_ids(paths)
        if new := list(set(ids) - self._sizes.keys()):
            await self._run_git(*_FETCH, "--no-write-fetch-head", "--stdin", "origin", lines=new)
            sizes = await self._run_git("cat-file", "--batch-check=%(objectsize)", lines=new)
            self._sizes |= zip(new, map(int, sizes.split()), strict=True)
        return [self._sizes[id] for id in ids]

    async def read(self, paths: Sequence[str]) -> list[bytes]:
        sizes = await self.read_sizes(paths)
        contents = []
        at = 0
        batch = await self._run_git("cat-file", "--batch", lines=self._get_blob_ids(paths))
        for size in sizes:
            start = batch.index(b"\n", at) + 1
            contents.append(batch[start : start + size])
            at = start + size + 1
        return contents

    def _get_blob_ids(self, paths: Sequence[str]) -> list[str]:
        return [self.entries[path].digest or "" for path in paths]

    async def _run_git(self, *arguments: str, lines: Sequence[str] = ()) -> bytes:
        folder = self._folder
        stdin = "".join(f"{line}\n" for line in lines).encode()
        launch = spawning.Launch(["git", *arguments], self._env, folder / "work", folder, LIMITS)
        finished = await spawning.run(launch, stdin, SECONDS, MAX_BYTES + (1 << 20))
        if finished.stopped:
            raise SourceFailed(f"Reading {self._url} passed the limit on {finished.stopped}.")
        if finished.status:
            stderr = redact(finished.stderr.decode(errors="replace"), self._secrets)
            raise SourceFailed(f"git cannot read {self._url}: {' '.join(stderr.split())[:500]}")
        return bytes(finished.stdout)


@asynccontextmanager
async def fetch_commit(
    url: str, ref: str | None, credentials: str | None, egress: Egress | None = None
) -> AsyncIterator[Commit]:
    """Fetch a commit.

    Pass `egress` for a URL that is not the configuration's. Raises SourceFailed.
    """
    settings = _SETTINGS | {"remote.origin.url": url}
    secrets = []
    if credentials:
        secrets = [base64.b64encode(credentials.encode()).decode(), *credentials.split(":", 1)]
        settings["http.extraHeader"] = f"Authorization: Basic {secrets[0]}"
    if credentials or egress:  # either could be led to another host
        settings["http.followRedirects"] = "false"
    async with AsyncExitStack() as stack:
        if egress:
            try:
                await egress.resolve_allowed(url)
            except (EgressDenied, Unreachable) as error:
                code = "egress_denied" if isinstance(error, EgressDenied) else None
                raise SourceFailed(f"source: {error}", code=code) from None
            port = await stack.enter_async_context(GuardedProxy(egress).listen())
            settings["http.proxy"] = f"socks5h://127.0.0.1:{port}"
        folder = await stack.enter_async_context(scratch_folder())
        commit = Commit(url, folder, _build_environment(settings, is_guarded=bool(egress)), secrets)
        await commit.fetch(ref or "HEAD")
        yield commit


def _build_environment(settings: Mapping[str, str], *, is_guarded: bool) -> dict[str, str]:
    inherited = ("PATH", *_FOR_TLS, *(() if is_guarded else _OF_THE_HOST))
    env = {name: os.environ[name] for name in inherited if name in os.environ} | {
        "GIT_ALLOW_PROTOCOL": "https:http" if is_guarded else "https:http:ssh:file",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_COUNT": str(len(settings)),
    }
    for index, (key, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return env


def _parse_entry(line: bytes) -> tuple[str, TreeEntry]:
    about, _, path = line.partition(b"\t")
    mode, _, id = about.decode().split()
    entry = TreeEntry(mode.startswith("100"), mode == "100755", id)
    return path.decode(errors="surrogateescape"), entry
