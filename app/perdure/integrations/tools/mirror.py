"""A workspace's files in a folder, and what changed there stored back.

Only regular files travel, in either direction, and they are looked at only once no process is left
that could swap one for a link. A deletion is not carried back: it would take every version with it.
"""

import hashlib
import os
import stat
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from perdure.core.backoff import retry_on_outage
from perdure.core.codec import Json
from perdure.core.errors import NotFound, Refusal, Unavailable
from perdure.core.threads import in_thread
from perdure.runtime.actions import artifacts
from perdure.runtime.actions.action import ActionFailed, NotSent
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.durable.journal import StagedChange
from perdure.runtime.workspace.contents import ARTIFACTS, Precondition, WorkspaceFile
from perdure.runtime.workspace.names import check_path

MAX_FILES = 10_000
MAX_CHANGED = 500
MAX_LISTED = 50
_UNKEPT_FOLDERS = {".git", "__pycache__", "node_modules", ".venv", ARTIFACTS}


class WorkspaceMirror:
    """A copy of a workspace in a folder, for one call."""

    def __init__(self, action_context: ActionContext, folder: Path, most_bytes: int) -> None:
        self._action_context = action_context
        self._folder = folder
        self._most_bytes = most_bytes
        self._copied: dict[str, str] = {}
        self._left_out: dict[str, str] = {}
        self.bytes = 0

    async def fill(self, globs: Sequence[str] = ("**",)) -> None:
        """Copy the files that match into the folder. Raises ActionFailed or NotSent."""
        try:
            for path in await self._choose_paths(globs):
                with suppress(NotFound):
                    await self._copy(path)
        except Unavailable as error:
            raise NotSent(error.message) from None
        except OSError as error:
            raise ActionFailed(f"The workspace cannot be laid out: {error.strerror}.") from None

    async def store_back(self) -> None:
        """Stage the changed files, to commit with the call's record.

        Its result gains `files`, and `files_not_stored` if need be.
        """
        action_context = self._action_context
        staged: dict[str, StagedChange[WorkspaceFile]] = {}
        for path, name in (await in_thread(self._find_changed)).items():
            guard = Precondition.of(self._copied.get(path))
            try:
                staged[path] = await retry_on_outage(partial(self._stage, path, name, guard))
            except Refusal as refusal:
                await self._keep_as_artifact(path, name, refusal)

        async def commit(transaction: object) -> dict[str, Json]:
            stored = []
            left_out = dict(self._left_out)
            for path, store in staged.items():
                try:
                    stored.append((await store(transaction)).path)
                except Refusal as refusal:
                    left_out[path] = refusal.message
            report = {
                "files": stored,
                "files_not_stored": dict(list(left_out.items())[:MAX_LISTED]),
            }
            return {name: listed for name, listed in report.items() if listed}

        if staged or self._left_out:
            action_context.changes.append(commit)

    async def _choose_paths(self, globs: Sequence[str]) -> list[str]:
        own = artifacts.get_artifact_folder(self._action_context.execution_id)
        sizes: dict[str, int] = {}
        for glob in globs:
            after = ""
            while page := await self._action_context.workspace.glob(glob, after, 1000):
                after = page[-1].path
                for file in page:
                    if file.path.startswith(own) or not file.path.startswith(f"{ARTIFACTS}/"):
                        sizes[file.path] = file.bytes
                if len(sizes) > MAX_FILES or sum(sizes.values()) > self._most_bytes:
                    raise ActionFailed(
                        f"The workspace has more than {MAX_FILES} files or {self._most_bytes} "
                        "bytes, too much to lay out. Choose some with `files`."
                    )
                if len(page) < 1000:
                    break
        return list(sizes)

    async def _copy(self, path: str) -> None:
        file, chunks = await self._action_context.workspace.stream(path)
        target = self._folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as copy:
            async for chunk in chunks:
                copy.write(chunk)
        target.chmod(0o755)  # the workspace keeps no modes, and any file may be a script
        self._copied[path] = file.sha256
        self.bytes = self.bytes + file.bytes

    def _find_changed(self) -> dict[str, Path]:
        changed: dict[str, Path] = {}
        seen: set[str] = set()
        room = self._most_bytes + self.bytes
        for name, found in self._list_entries():
            shown = os.fsencode(name.relative_to(self._folder)).decode(errors="replace")
            try:
                path = check_path(str(name.relative_to(self._folder)))
                seen.add(path)
                if not stat.S_ISREG(found.st_mode) or found.st_nlink > 1:
                    raise ValueError("it is a link, or not a regular file")
                room -= found.st_size
                if room < 0 or len(changed) == MAX_CHANGED:
                    raise ValueError(
                        f"one call stores {MAX_CHANGED} files, and {self._most_bytes} bytes"
                    )
                name.chmod(0o600)
                with name.open("rb") as content:
                    sha256 = hashlib.file_digest(content, "sha256").hexdigest()
                if sha256 != self._copied.get(path):
                    changed[path] = name
            except (ValueError, OSError) as error:
                self._left_out[shown] = (
                    str(error) if isinstance(error, ValueError) else "it is unreadable"
                )
        for path in self._copied.keys() - seen:
            if _UNKEPT_FOLDERS.isdisjoint(path.split("/")[:-1]):
                self._left_out[path] = "it was deleted here, and stays in the workspace"
        return changed

    def _list_entries(self) -> list[tuple[Path, os.stat_result]]:
        if self._folder.is_symlink():
            return []
        entries = []
        folders = [self._folder]
        while folders:
            with suppress(OSError):
                folder = folders.pop()
                folder.chmod(0o700)
                for name in sorted(folder.iterdir()):
                    found = name.lstat()
                    if not stat.S_ISDIR(found.st_mode):
                        entries.append((name, found))
                    elif name.name not in _UNKEPT_FOLDERS:
                        folders.append(name)
        return entries

    async def _stage(
        self, path: str, name: Path, guard: Precondition
    ) -> StagedChange[WorkspaceFile]:
        return await self._action_context.workspace.stage_file(
            path, read_chunks(name), guard, self._action_context.source
        )

    async def _keep_as_artifact(self, path: str, name: Path, refusal: Refusal) -> None:
        """Keep a version where it overwrites nothing, since another write got there first."""
        artifact = await artifacts.stage_artifact(
            self._action_context, name.read_bytes(), "application/octet-stream"
        )
        self._left_out[path] = f"{refusal.message} This version is kept as {artifact.path}."


async def read_chunks(name: Path) -> AsyncIterator[bytes]:
    with name.open("rb") as content:
        while chunk := content.read(1 << 19):
            yield chunk
