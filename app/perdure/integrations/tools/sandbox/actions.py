"""`python`, `shell` and `node`."""

import asyncio
import shlex
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from pydantic import Field

from perdure.config.resources import Language, SandboxConfig
from perdure.core.codec import Json
from perdure.core.models import StrictModel
from perdure.core.threads import in_thread
from perdure.integrations.tools.built_in import build_action, parse_arguments
from perdure.integrations.tools.mirror import WorkspaceMirror
from perdure.integrations.tools.pool import ResourcePool
from perdure.integrations.tools.processes import spawning
from perdure.integrations.tools.processes.scratch import scratch_folder
from perdure.integrations.tools.sandbox.provider import SandboxJob, SandboxProvider
from perdure.integrations.tools.sandbox.sandbox import Sandbox
from perdure.runtime.actions.action import (
    Action,
    ActionFailed,
    CallContext,
    NotSent,
    OutcomeUnknown,
)
from perdure.runtime.workspace.names import Glob

QUEUE_SECONDS = 60
COPY_SECONDS = 120
_SPECIAL = set(";&|<>()$`\n")
SetUp = Callable[[SandboxProvider, Path], list[str]]
"""A function that puts what a run needs in its folder, and returns its command."""


class RunArguments(StrictModel):
    files: list[Glob] = Field(
        default=["**"], max_length=50, description="Which of the workspace's files it needs."
    )


class _CodeArguments(RunArguments):
    code: str


class _CommandArguments(RunArguments):
    command: str


class CodeActions:
    """The actions that run code in the sandbox."""

    def __init__(self, config: SandboxConfig, pool: ResourcePool) -> None:
        self._config = config
        self._pool = pool
        self.sandbox = Sandbox(config)
        self._slots = asyncio.Semaphore(config.limits.concurrency)

    def build_actions(self) -> dict[str, Action]:
        config = self._config
        shell = "a shell script"
        if config.commands is not None:
            shell = (
                f"one of these commands, with no pipes or redirection: {', '.join(config.commands)}"
            )
        what: dict[Language, str] = {
            "python": "Python code",
            "shell": shell,
            "node": "Node.js code",
        }
        note = (
            "The working folder holds the workspace's files, and those that change are stored "
            f"back. Nothing else lasts between calls. It has {config.limits.seconds:g} s"
            f"{'' if config.network else ' and no network'}. Print what you want to see."
        )
        return {
            language: build_action(
                config,
                f"Run {text}. {note}",
                _CommandArguments if language == "shell" else _CodeArguments,
                partial(self._run, language),
                effect="write",
                atomic=config.is_closed,
                timeout=config.limits.seconds + QUEUE_SECONDS + COPY_SECONDS,
                prepare=partial(self._pool.prepare, self.sandbox),
            )
            for language, text in what.items()
        }

    async def _run(self, language: Language, arguments: dict[str, Json], call: CallContext) -> Json:
        parsed = parse_arguments(
            _CommandArguments if language == "shell" else _CodeArguments, arguments
        )
        source = arguments["command" if language == "shell" else "code"]
        allowed = self.check_allowed(source) if language == "shell" else None
        script = source.encode(errors="replace")

        def set_up(provider: SandboxProvider, folder: Path) -> list[str]:
            return allowed or self._write_script(provider, language, folder, script)

        return await self.run(call, parsed.files, set_up, script if language == "node" else b"")

    async def run(self, call: CallContext, files: list[str], set_up: SetUp, stdin: bytes) -> Json:
        limits = self._config.limits
        action_context = call.action_context
        try:
            await asyncio.wait_for(self._slots.acquire(), QUEUE_SECONDS)
        except TimeoutError:
            raise NotSent("Every place in the sandbox is taken.") from None
        try:
            async with (
                self._pool.use(self.sandbox, action_context) as chosen,
                scratch_folder() as folder,
            ):
                mirror = WorkspaceMirror(action_context, folder / "work", limits.disk_mb << 20)
                await mirror.fill(files)
                command = await spawning.run_uncancelled(
                    in_thread(partial(set_up, chosen.provider, folder))
                )
                job = SandboxJob(command, folder, mirror.bytes + (limits.disk_mb << 20))
                launch = await spawning.run_uncancelled(
                    in_thread(partial(chosen.provider.build_launch, job))
                )
                finished = await spawning.run(launch, stdin, limits.seconds, limits.output_bytes)
                if finished.was_interrupted:
                    raise OutcomeUnknown("The run was stopped from outside, and stored no files.")
                await mirror.store_back()
        finally:
            self._slots.release()
        action_context.isolation = chosen.isolation
        return {
            "stdout": finished.stdout.decode(errors="replace"),
            "stderr": finished.stderr.decode(errors="replace"),
            "exit_code": finished.status,
            "isolation": chosen.isolation.model_dump(),
        } | ({"stopped_by_limit": finished.stopped} if finished.stopped else {})

    def _write_script(
        self, provider: SandboxProvider, language: Language, folder: Path, script: bytes
    ) -> list[str]:
        if language == "node":  # from its input, so that it finds modules in the working folder
            return [self._config.node, "-"]
        program = self._config.python if language == "python" else "sh"
        name = "main.py" if language == "python" else "main.sh"
        (folder / "tmp" / name).write_bytes(script)
        return [program, f"{provider.map_path(folder, 'tmp')}/{name}"]

    def check_allowed(self, command: str) -> list[str] | None:
        """Return a command's words if there is an allow-list.

        There is no shell then, so a command cannot be made to run another.
        """
        commands = self._config.commands
        if commands is None:
            return None
        words = split_plain_command(command)
        if not any(words[: len(start)] == start for start in map(shlex.split, commands)):
            raise build_not_allowed_error(commands)
        return words


def split_plain_command(command: str) -> list[str]:
    """Split a command into words. Return none if it needs a shell, as a pipe or a variable does."""
    try:
        words = shlex.split(command)
        unquoted = [word for word in shlex.split(command, posix=False) if word[0] not in "'\""]
    except ValueError as error:
        raise ActionFailed(f"The command cannot be read: {error}.") from None
    is_plain = _SPECIAL.isdisjoint("".join(unquoted)) and command.isprintable()
    return words if is_plain else []


def build_not_allowed_error(commands: Sequence[str]) -> ActionFailed:
    """Return the error for a command that is not among `commands`."""
    return ActionFailed(
        "That command is not allowed. Run one of these, on one line, with no pipes, "
        f"redirection or variables: {', '.join(commands)}."
    )
