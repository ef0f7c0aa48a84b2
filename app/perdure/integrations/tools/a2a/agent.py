"""A remote agent as an action. A call sends one message, and follows the task that it starts."""

import asyncio
from contextlib import suppress
from importlib import import_module
from itertools import count

from pydantic import Field

from perdure.config.resources import A2aAgentConfig
from perdure.core.backoff import Backoff
from perdure.core.codec import Json
from perdure.core.models import StrictModel
from perdure.core.threads import in_thread
from perdure.integrations.outbound.http import Outbound
from perdure.integrations.tools.a2a.connection import Connection
from perdure.integrations.tools.built_in import build_action, parse_arguments
from perdure.runtime.actions.action import (
    Action,
    ActionFailed,
    CallContext,
    OutcomeUnknown,
    TransientFault,
)

CANCEL_SECONDS = 5
_BETWEEN_LOOKS = Backoff(first=0.1, longest=3)


class _MessageArguments(StrictModel):
    message: str = Field(min_length=1, description="All that the agent needs to know.")
    task_id: str | None = Field(None, description="To answer a task that asked for input.")
    context_id: str | None = Field(None, description="To go on with an earlier conversation.")


class RemoteAgent:
    """One entry of `a2a_agents`."""

    def __init__(self, config: A2aAgentConfig, outbound: Outbound) -> None:
        self._config = config
        self._outbound = outbound

    def build_action(self) -> Action:
        config = self._config
        traits: Json = {"kind": "a2a", "effect": config.effect, "timeout": config.timeout}
        return build_action(config, config.description, _MessageArguments, self._call, **traits)

    async def _call(self, arguments: dict[str, Json], call: CallContext, /) -> Json:
        asked = parse_arguments(_MessageArguments, arguments)
        results = await in_thread(lambda: import_module(f"{__package__}.results"))  # with the SDK
        connection = await Connection.open(self._config, self._outbound, call)
        message = {
            "messageId": call.idempotency_key,
            "role": "ROLE_USER",
            "parts": [{"text": asked.message}],
            "taskId": asked.task_id,
            "contextId": asked.context_id,
        }
        params = {
            "message": {name: value for name, value in message.items() if value},
            "configuration": {"returnImmediately": True, "historyLength": 0},
        }
        reply = await connection.call("SendMessage", params)
        if reply.get("message") is not None:
            return await results.read_message(reply["message"], call.action_context)
        task = results.check_task(reply.get("task"))
        try:
            for number in count(1):
                if task["status"]["state"] not in results.UNDER_WAY:
                    break
                await asyncio.sleep(_BETWEEN_LOOKS.pause_after(number))
                task = results.check_task(await _look(connection, task))
        except asyncio.CancelledError:
            if not call.action_context.is_handed_over:
                await _cancel(connection, task["id"])
            raise
        return await results.read_task(task, call.action_context)


async def _look(connection: Connection, task: Json) -> Json:
    """Return the task as it is now, or as it was while its server is away."""
    id = task["id"]
    try:
        return await connection.call("GetTask", {"id": id, "historyLength": 0})
    except TransientFault:
        return task
    except ActionFailed as failure:
        raise OutcomeUnknown(f"The task {id} began, and cannot be followed. {failure}") from None


async def _cancel(connection: Connection, id: str) -> None:
    """Ask the agent to stop a task that nobody waits for any more."""
    with suppress(ActionFailed, TransientFault, TimeoutError):
        async with asyncio.timeout(CANCEL_SECONDS):
            await connection.call("CancelTask", {"id": id})
