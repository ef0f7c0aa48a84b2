"""A skill's scripts, shell and MCP servers, as actions."""

import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from pydantic import Field

from perdure.config.resources import CommandArgument, McpServerConfig
from perdure.core.codec import Json
from perdure.core.errors import describe_unknown
from perdure.core.models import StrictModel
from perdure.core.schemas.validation import schema_for_model
from perdure.core.threads import in_thread
from perdure.features.skills.servers import SkillServer, read_server_configs, shorten_name
from perdure.features.skills.sources.packages import MAX_BYTES
from perdure.integrations.outbound.egress import Egress
from perdure.integrations.tools.built_in import parse_arguments
from perdure.integrations.tools.pool import ResourcePool
from perdure.integrations.tools.processes import spawning
from perdure.integrations.tools.processes.scratch import scratch_folder
from perdure.integrations.tools.sandbox.actions import (
    CodeActions,
    RunArguments,
    build_not_allowed_error,
    split_plain_command,
)
from perdure.integrations.tools.sandbox.provider import SandboxJob, SandboxProvider
from perdure.runtime.actions.action import Action, ActionFailed, ActionSpec, CallContext, Invoke
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.skills.commands import is_allowed
from perdure.runtime.skills.skill import Skill, SkillToolset

MAX_TOOLS = 128
_SANDBOX_NOTE = (
    "The working folder holds the workspace's files, and those that change are stored back. "
    "The skill's own files are in $SKILL_DIR."
)


class _ScriptArguments(RunArguments):
    script: str = Field(description="Its path in the skill, such as `scripts/report.py`.")
    args: list[CommandArgument] = Field(default_factory=list, max_length=200)
    stdin: str = ""


class _ShellArguments(RunArguments):
    command: CommandArgument


@dataclass(frozen=True)
class SkillEnvironment:
    """What one tenant's skills may run on."""

    pool: ResourcePool
    egress: Egress
    code: CodeActions | None
    compute: Action | None


@dataclass(frozen=True)
class SkillToolsetBuilder:
    """The builder of one skill's actions."""

    environment: SkillEnvironment
    skill: Skill
    auto_allow: bool
    require_trust: Callable[[], Awaitable[object]]
    """Raises ResourceUnavailable."""
    contents: Callable[[], Awaitable[Mapping[str, bytes]]]
    """By digest."""

    def build(self, *, with_python: bool) -> SkillToolset:
        toolset = SkillToolset()
        skill = self.skill
        code = self.environment.code
        prefix = f"skill_{shorten_name(skill.card.name, 26)}"
        name = skill.card.name
        if with_python and self.environment.compute:
            toolset.actions["compute"] = self._with_trust_check(self.environment.compute)
        elif with_python and code:
            toolset.actions["python"] = self._with_approval(code.build_actions()["python"])
        if code and self._scripts:
            about = f"Run a script of the skill {name}."
            toolset.actions[f"{prefix}__run"] = self._build_sandbox_action(
                about, _ScriptArguments, self._run_script
            )
        if code and skill.wants_shell:
            about = f"Run a shell command for the skill {name}."
            if skill.shell_commands is not None:
                listed = ", ".join(skill.shell_commands)
                about += f" Only these run, with no pipes, redirection or variables: {listed}."
            toolset.actions[f"{prefix}__shell"] = self._build_sandbox_action(
                about, _ShellArguments, self._run_command
            )
        if not code and (self._scripts or skill.wants_shell):
            toolset.left_out.append("Its scripts and shell need a sandbox, and none is configured.")
        for server_name, config in read_server_configs(skill).items():
            if config.command and not code:
                toolset.left_out.append(f"Its MCP server {server_name} needs a sandbox.")
            else:
                self._add_server(toolset, prefix, shorten_name(server_name, 14), config)
        return toolset

    # Trust and approval

    def _with_trust_check(self, action: Action) -> Action:
        async def prepare(action_context: ActionContext) -> None:
            await self.require_trust()
            if action.prepare:
                await action.prepare(action_context)

        return replace(action, prepare=prepare)

    def _with_approval(self, action: Action) -> Action:
        if not self.auto_allow:
            action = replace(action, spec=action.spec.model_copy(update={"approval": "always"}))
        return self._with_trust_check(action)

    # Scripts and shell

    @property
    def _code(self) -> CodeActions:
        assert self.environment.code
        return self.environment.code

    @property
    def _scripts(self) -> dict[str, list[str]]:
        """The interpreter's command for each script, by path."""
        config = self.environment.code.sandbox.config if self.environment.code else None
        python = config.python if config else ""
        node = config.node if config else ""
        by_suffix = {".py": python, ".sh": "bash", ".js": node, ".mjs": node, ".cjs": node}
        scripts = {}
        for path, file in self.skill.files.items():
            suffix = PurePosixPath(path).suffix
            if suffix in by_suffix:
                scripts[path] = [by_suffix[suffix]]
            elif file.executable and path.startswith("scripts/"):
                scripts[path] = []
        return scripts

    def _build_sandbox_action(
        self, about: str, arguments: type[StrictModel], invoke: Invoke
    ) -> Action:
        """Build an action with the rules and the limits of the sandbox's own actions."""
        own = self._code.build_actions()["shell"]
        changes = {
            "description": f"{about} {_SANDBOX_NOTE}",
            "parameters": schema_for_model(arguments),
        }
        return self._with_approval(
            replace(own, spec=own.spec.model_copy(update=changes), invoke=invoke)
        )

    async def _run_script(self, arguments: dict[str, Json], call: CallContext) -> Json:
        parsed = parse_arguments(_ScriptArguments, arguments)
        scripts = self._scripts
        path = parsed.script.removeprefix("./")
        if path not in scripts:
            raise ActionFailed(describe_unknown("script", path, scripts))
        return await self._run(
            call,
            parsed,
            lambda skill_dir: [*scripts[path], f"{skill_dir}/{path}", *parsed.args],
            parsed.stdin,
        )

    async def _run_command(self, arguments: dict[str, Json], call: CallContext) -> Json:
        parsed = parse_arguments(_ShellArguments, arguments)
        command = self._code.check_allowed(parsed.command) or ["sh", "-c", parsed.command]
        patterns = self.skill.shell_commands
        if patterns is not None:
            command = split_plain_command(
                parsed.command
            )  # with no shell, it cannot run a second command
            if not is_allowed(command, patterns):
                raise build_not_allowed_error(patterns)
        return await self._run(call, parsed, lambda skill_dir: command, "")

    async def _run(
        self,
        call: CallContext,
        parsed: RunArguments,
        command: Callable[[str], Sequence[str]],
        stdin: str,
    ) -> Json:
        contents = await self.contents()

        def set_up(provider: SandboxProvider, folder: Path) -> list[str]:
            self._unpack(contents, folder / "tmp" / "skill")
            skill_dir = f"{provider.map_path(folder, 'tmp')}/skill"
            return _replace_surrogates(
                ["env", f"SKILL_DIR={skill_dir}", f"PYTHONPATH={skill_dir}", *command(skill_dir)]
            )

        return await self._code.run(call, parsed.files, set_up, stdin.encode(errors="replace"))

    def _unpack(self, contents: Mapping[str, bytes], folder: Path) -> None:
        for path, file in self.skill.files.items():
            content = contents[file.digest]
            if path.endswith(".sh") or (file.executable and content.startswith(b"#!")):
                content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
            target = folder / path
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
            target.chmod(0o700 if file.executable else 0o600)

    # MCP

    def _add_server(
        self, toolset: SkillToolset, prefix: str, name: str, config: McpServerConfig
    ) -> None:
        pool = self.environment.pool
        egress = self.environment.egress
        revision = self.skill.revision
        server = SkillServer(f"{prefix}_{name}", revision, config, pool, egress, self._confine)

        async def list_tools(arguments: dict[str, Json], call: CallContext) -> Json:
            async with pool.use(server, call.action_context) as connection:
                specs = list(server.list_specs(connection).items())
            return {tool: spec.written() for tool, spec in specs[:MAX_TOOLS]}

        about = f"the MCP server {name} of the skill {self.skill.card.name}"
        spec = ActionSpec(kind="built_in", description=f"Connect to {about}.", effect="read")
        if config.command:
            about = f"Start {about}, in the sandbox: {shlex.join([config.command, *config.args])}"
            shell = self._code.build_actions()["shell"].spec
            shared = ("effect", "atomic", "approval", "approval_timeout", "approvers")
            rules = {name: getattr(shell, name) for name in shared}
            spec = spec.model_copy(update=rules | {"description": about})
        action = Action(spec, list_tools, prepare=partial(pool.prepare, server))
        connector = f"{prefix}__connect_{name}"
        guard = self._with_approval if config.command else self._with_trust_check
        toolset.connectors[connector] = guard(action)
        toolset.tools[connector] = lambda tool: self._with_trust_check(server.build_action(tool))

    @asynccontextmanager
    async def _confine(self, config: McpServerConfig) -> AsyncIterator[spawning.Launch]:
        """Prepare an MCP server's launch in the sandbox.

        Its working folder is a copy of the skill. It does not see the workspace.
        """
        sandbox = self._code.sandbox
        contents = await self.contents()
        provider = (await self.environment.pool.get_shared(sandbox, "")).provider
        async with scratch_folder() as folder:

            def launch() -> spawning.Launch:
                self._unpack(contents, folder / "work")
                env = config.reveal_environment() | {"SKILL_DIR": provider.map_path(folder, "work")}
                command = ["env", "--", *map("=".join, env.items()), config.command or ""]
                disk = MAX_BYTES + (sandbox.config.limits.disk_mb << 20)
                return provider.build_launch(
                    SandboxJob(_replace_surrogates([*command, *config.args]), folder, disk)
                )

            yield await spawning.run_uncancelled(in_thread(launch))


def _replace_surrogates(command: Sequence[str]) -> list[str]:
    """Replace lone surrogates, which cannot be passed to a program."""
    return [word.encode(errors="replace").decode() for word in command]
