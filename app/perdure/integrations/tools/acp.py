"""Handing a job to a coding agent, over the Agent Client Protocol.

Each job gets a process of its own, in a copy of the workspace. The SDK is imported on first use.
"""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from perdure.config.resources import AcpAgentConfig
from perdure.core.codec import Json
from perdure.core.events import ResourceProgress
from perdure.core.models import StrictModel
from perdure.core.threads import in_thread
from perdure.integrations.outbound.secrets import redact
from perdure.integrations.tools.built_in import build_action, parse_arguments
from perdure.integrations.tools.mirror import WorkspaceMirror
from perdure.integrations.tools.pool import OnProgress, Resource, ResourcePool
from perdure.integrations.tools.processes.scratch import scratch_folder
from perdure.integrations.tools.processes.spawning import Launch, spawn, with_basics
from perdure.integrations.tools.secrets import list_program_secrets
from perdure.runtime.actions.action import (
    MAX_RESULT_BYTES,
    Action,
    ActionFailed,
    CallContext,
    OutcomeUnknown,
    ResourceUnavailable,
)
from perdure.runtime.actions.context import ActionContext

START_SECONDS = 120
MAX_WORKSPACE_BYTES = 1 << 30
MAX_STEPS = 500


class _TaskArguments(StrictModel):
    task: str


class _Client:
    """The client that the agent calls. It has no files and no terminal: the agent has its own."""

    def __init__(self, name: str, action_context: ActionContext | None, seconds: float) -> None:
        self._name = name
        self._action_context = action_context
        self._seconds = seconds
        self.text = ""
        self.steps: dict[str, dict[str, Json]] = {}

    async def session_update(self, session_id: str, update: Any, **_: object) -> None:
        if (
            update.session_update == "agent_message_chunk"
            and len(self.text) < MAX_RESULT_BYTES // 8
        ):
            self.text += getattr(update.content, "text", "")
        elif update.session_update in ("tool_call", "tool_call_update"):
            self._note_step(update)

    async def request_permission(
        self, session_id: str, tool_call: Any, options: Any, **_: object
    ) -> Any:
        """Ask a person.

        An approval counts once. It never grants what the agent would then not ask again.
        """
        from acp.schema import AllowedOutcome, DeniedOutcome, RequestPermissionResponse

        assert self._action_context
        step = self._note_step(tool_call)
        action = self._action_context.record.action
        prompt = f"{action} asks for permission: {step.get('title', 'a tool call')}"
        details = step | tool_call.model_dump(mode="json", exclude_none=True)
        # Any detail may echo what is to be hidden.
        hidden = ["arguments"] if self._action_context.record.redact else []
        item = await self._action_context.ask(
            "approval", self._seconds, prompt=prompt, arguments=details, redact=hidden
        )
        wanted = "allow_once" if item.status == "approved" else "reject_once"
        chosen = next((option.option_id for option in options if option.kind == wanted), None)
        outcome = DeniedOutcome() if chosen is None else AllowedOutcome(option_id=chosen)
        return RequestPermissionResponse(outcome=outcome)

    def _note_step(self, call: Any) -> dict[str, Json]:
        fields = call.model_dump(mode="json", include={"title", "kind", "status", "raw_input"})
        is_new = call.tool_call_id not in self.steps
        step = self.steps.get(call.tool_call_id, {}) | {
            k: v for k, v in fields.items() if v is not None
        }
        if not is_new or len(self.steps) < MAX_STEPS:
            self.steps[call.tool_call_id] = step
            if is_new and self._action_context and not self._action_context.record.redact:
                self._action_context.emit(
                    ResourceProgress(resource=self._name, message=step.get("title", ""))
                )
        return step


class AcpAgent(Resource[str]):
    """A coding agent.

    As a resource, it is only the knowledge that the agent starts, and what it calls itself.
    """

    def __init__(self, name: str, config: AcpAgentConfig, folder: Path, pool: ResourcePool) -> None:
        self.name = f"acp:{name}"
        self._config = config
        self._pool = pool
        self._remedy = f"Check acp_agents.{name}: its command and env, and that it is signed in."
        found = shutil.which(folder / config.command) if "/" in config.command else None
        self._command = [str(found or config.command), *config.args]

    def build_action(self) -> Action:
        config = self._config
        prepare = partial(self._pool.prepare, self)
        return build_action(
            config,
            config.description,
            _TaskArguments,
            self._call,
            kind="acp",
            timeout=config.timeout,
            prepare=prepare,
        )

    @asynccontextmanager
    async def open(self, progress: OnProgress) -> AsyncIterator[str]:
        await in_thread(partial(__import__, "acp"))
        try:
            async with (
                scratch_folder() as folder,
                self._open_session(folder, _Client(self.name, None, 0)) as (_, _, title),
            ):
                pass
        except ActionFailed as error:
            raise ResourceUnavailable(str(error), self._remedy) from None
        yield title

    def describe(self, handle: str) -> str:
        return handle

    async def _call(self, arguments: dict[str, Json], call: CallContext) -> Json:
        from acp.schema import TextContentBlock

        task = parse_arguments(_TaskArguments, arguments).task.encode(errors="replace").decode()
        client = _Client(self.name, call.action_context, self._config.question_timeout)
        async with scratch_folder() as folder:
            mirror = WorkspaceMirror(call.action_context, folder / "work", MAX_WORKSPACE_BYTES)
            await mirror.fill()
            async with self._open_session(folder, client) as (agent, session, _):
                answer = await agent.prompt(
                    session_id=session, prompt=[TextContentBlock(text=task)]
                )
            await mirror.store_back()
        steps = [
            {k: v for k, v in step.items() if k != "raw_input"} for step in client.steps.values()
        ]
        return {"text": client.text, "stop_reason": answer.stop_reason, "steps": steps}

    @asynccontextmanager
    async def _open_session(self, folder: Path, client: Any) -> AsyncIterator[tuple[Any, str, str]]:
        """Start the agent, and yield it, a session's id, and the agent's name."""
        from acp import PROTOCOL_VERSION, connect_to_agent

        env = self._config.reveal_environment()
        stderr_tail = bytearray()
        is_up = False
        listening = None
        offered = ""
        try:
            async with spawn(
                Launch(self._command, with_basics(env), folder / "work", folder)
            ) as child:
                listening = asyncio.create_task(_keep_tail(child.stderr, stderr_tail))
                agent = connect_to_agent(client, child.stdin, child.stdout)
                try:
                    async with asyncio.timeout(START_SECONDS):
                        greeting = await agent.initialize(protocol_version=PROTOCOL_VERSION)
                        offered = ", ".join(each.id for each in greeting.auth_methods or ())
                        await self._sign_in(agent, greeting)
                        session = await agent.new_session(cwd=str(folder / "work"), mcp_servers=[])
                    is_up = True
                    yield agent, session.session_id, getattr(greeting.agent_info, "name", "ready")
                finally:
                    await agent.close()
        except Exception as error:
            if listening:
                await asyncio.wait([listening], timeout=1)
            detail = " ".join(stderr_tail.decode(errors="replace").strip().splitlines()[-3:])
            cause = f"{str(error) or type(error).__name__}. {detail}"
            secrets = list_program_secrets(self._config.args, env.values())
            cause = redact(cause, secrets).strip()[:1000]
            if offered and not (is_up or self._config.auth_method):
                cause += f" If it needs to sign in, set auth_method to one of: {offered}."
            if is_up:
                raise OutcomeUnknown(f"The agent broke off: {cause}") from None
            raise ActionFailed(f"The agent did not start: {cause}") from None

    async def _sign_in(self, agent: Any, greeting: Any) -> None:
        """Check the version, and sign in only as configured, since that may replace a login."""
        from acp import PROTOCOL_VERSION

        if greeting.protocol_version != PROTOCOL_VERSION:
            raise ValueError(f"it speaks version {greeting.protocol_version} of the protocol")
        if method := self._config.auth_method:
            await agent.authenticate(method_id=method)


async def _keep_tail(stream: asyncio.StreamReader | None, end: bytearray) -> None:
    while stream and (chunk := await stream.read(1 << 16)):
        end[:] = (end + chunk)[-2000:]
