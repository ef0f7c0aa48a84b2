"""`sqlite` and `sqlite_write`: SQL on a copy of one of the workspace's files."""

import asyncio
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import Field

from perdure.config.resources import SqliteConfig
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import NotFound, Refusal, Stale, Unavailable
from perdure.core.models import StrictModel
from perdure.integrations.tools.built_in import build_action, parse_arguments
from perdure.integrations.tools.mirror import read_chunks
from perdure.integrations.tools.processes import spawning
from perdure.integrations.tools.processes.scratch import scratch_folder
from perdure.integrations.tools.processes.spawning import Confinement, Launch
from perdure.runtime.actions.action import (
    MAX_RESULT_BYTES,
    Action,
    ActionFailed,
    CallContext,
    NotSent,
    StaleChanges,
)
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.workspace.contents import Precondition
from perdure.runtime.workspace.names import FilePath

AT_ONCE = 4
COPY_SECONDS = 120
MEMORY_BYTES = 1 << 30
_SCRIPT = Path(__file__).with_name("sqlite_script.py")


class _SqlArguments(StrictModel):
    path: FilePath = Field(description="Of the database, in the workspace.")
    query: str = Field(description="One statement, with ? for each parameter.")
    parameters: list[str | int | float | None] = Field(default_factory=list)


class Sqlite:
    """The SQLite actions."""

    def __init__(self, config: SqliteConfig) -> None:
        self._config = config
        self._slots = asyncio.Semaphore(AT_ONCE)

    def build_actions(self) -> dict[str, Action]:
        config = self._config
        build = partial(build_action, config, timeout=config.seconds + COPY_SECONDS)
        reading = "Query a SQLite file, read-only. Its tables are listed in sqlite_schema."
        actions = {
            "sqlite": build(reading, _SqlArguments, partial(self._call, False), effect="read")
        }
        if config.writable:
            writing = "Change a SQLite file, which is made if need be."
            action = build(writing, _SqlArguments, partial(self._call, True), atomic=True)
            actions["sqlite_write"] = replace(action, is_exclusive=True)
        return actions

    async def _call(self, writes: bool, arguments: dict[str, Json], call: CallContext) -> Json:
        parsed = parse_arguments(_SqlArguments, arguments)
        try:
            async with self._slots, scratch_folder() as folder:
                sha256 = await self._copy(
                    call.action_context, parsed.path, folder / "work" / "db", writes
                )
                result = await self._run(folder, parsed, writes)
                if writes:
                    await _store(call.action_context, parsed.path, folder / "work" / "db", sha256)
        except Stale:
            raise StaleChanges from None
        except Refusal as refusal:
            raise ActionFailed(refusal.message) from None
        except Unavailable as error:
            raise NotSent(error.message) from None
        return result

    async def _copy(
        self, action_context: ActionContext, path: str, copy: Path, may_be_new: bool
    ) -> str | None:
        try:
            file, chunks = await action_context.workspace.stream(path)
        except NotFound:
            if may_be_new:
                return None
            raise
        if file.bytes > self._config.max_file_mb << 20:
            raise ActionFailed(f"{path!r} is larger than {self._config.max_file_mb} MB.")
        with copy.open("wb") as opened:
            async for chunk in chunks:
                opened.write(chunk)
        return file.sha256

    async def _run(self, folder: Path, parsed: _SqlArguments, writes: bool) -> Json:
        config = self._config
        rlimits = {"CORE": 0, "FSIZE": config.max_file_mb << 20}
        rlimits |= {"DATA": MEMORY_BYTES} if sys.platform == "linux" else {}
        command = Confinement([], rlimits).wrap([*spawning.PYTHON, str(_SCRIPT)])
        stdin = codec.encode(vars(parsed) | {"writes": writes, "max_rows": config.max_rows})
        launch = Launch(command, {}, folder, folder)
        finished = await spawning.run(launch, stdin, config.seconds, MAX_RESULT_BYTES)
        if finished.stopped:
            raise ActionFailed(f"The statement was stopped by its limit on {finished.stopped}.")
        if finished.status:
            raise ActionFailed(f"SQLite: {finished.stderr_tail}.")
        return codec.loads(bytes(finished.stdout))


async def _store(action_context: ActionContext, path: str, copy: Path, sha256: str | None) -> None:
    staged = await action_context.workspace.stage_file(
        path, read_chunks(copy), Precondition.of(sha256), action_context.source
    )

    async def commit(transaction: object) -> dict[str, Json]:
        try:
            return {"sha256": (await staged(transaction)).sha256}
        except Stale:
            raise StaleChanges from None
        except Refusal as refusal:
            raise ActionFailed(refusal.message) from None

    action_context.changes.append(commit)
