"""Offering an agent other agents as tools. Such a call faces policy like any action's."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import Message
from perdure.core.records import ActionRecord
from perdure.runtime.actions.action import Action, ActionSpec, GrantedAction
from perdure.runtime.actions.artifacts import READ_ARTIFACT_NAME
from perdure.runtime.agent.hooks import AgentHook, CallResult, Toolset
from perdure.runtime.context import ExecutionContext
from perdure.runtime.subagents.pins import PinnedAgent

TRANSFER = "transfer_to_"
_DELEGATE_PARAMETERS = {
    "type": "object",
    "properties": {
        "input": {
            "type": "string",
            "description": "The whole job. The agent sees nothing else of this conversation.",
        }
    },
    "required": ["input"],
}


class HandedOff(Exception):
    """Ends an agent's loop, because another agent takes the conversation over."""

    def __init__(self, target: str) -> None:
        self.target = target


def name_of(reference: str) -> str:
    """Return the name in `name` or `name@revision`."""
    return reference.partition("@")[0]


def make_tool_name(reference: str, prefix: str = "") -> str:
    """Return the name of the tool for an agent, in the characters that every provider takes."""
    return (prefix + name_of(reference).replace(".", "_"))[:64]


class DelegatesHook(AgentHook):
    def __init__(
        self,
        context: ExecutionContext,
        references: Sequence[str],
        agents: Mapping[str, PinnedAgent],
        delegate: Callable[[str, str, Json], Awaitable[Json]],
    ) -> None:
        self._context = context
        self._references = references
        self._agents = agents
        self._delegate = delegate

    async def on_start(self, toolset: Toolset) -> Mapping[str, str]:
        for reference in self._references:
            description = self._agents[reference].description or f"Ask {name_of(reference)}."
            spec = _make_spec(description, _DELEGATE_PARAMETERS)
            action = Action(spec, None, run_inline=partial(self._run, reference))
            toolset.offer(_grant(self._context, make_tool_name(reference), action))
        return {}

    async def _run(self, reference: str, step: str, arguments: dict[str, Json]) -> Json:
        return await self._delegate(reference, step, arguments["input"])


class HandoffsHook(AgentHook):
    """Offers the handoffs, and passes the calls made so far on to whichever agent takes over."""

    def __init__(
        self,
        context: ExecutionContext,
        references: Sequence[str],
        agents: Mapping[str, PinnedAgent],
        earlier_calls: list[Json],
    ) -> None:
        self._context = context
        self._targets = {make_tool_name(each, TRANSFER): each for each in references}
        self._agents = agents
        self._earlier_calls = earlier_calls

    async def on_start(self, toolset: Toolset) -> Mapping[str, str]:
        for tool, reference in self._targets.items():
            about = self._agents[reference].description
            description = f"Hand the conversation over to {name_of(reference)}. {about}".strip()
            spec = _make_spec(description, {"type": "object", "properties": {}})
            action = Action(spec, None, run_inline=partial(_transfer, reference))
            toolset.offer(_grant(self._context, tool, action))
        if not self._earlier_calls:
            return {}
        told = "This request was handed over to you. These calls have been made for it already:"
        return {"HANDOFF": "\n".join([told, *map(codec.dumps, self._earlier_calls)])}

    async def after_turn(
        self, toolset: Toolset, step: str, results: Sequence[CallResult]
    ) -> list[Message]:
        self._earlier_calls += [
            {"action": r.record.action, "arguments": r.record.arguments, "result": r.result.text}
            for r in results
        ]
        for result in results:
            if result.record.action in self._targets and result.record.status == "success":
                raise HandedOff(self._targets[result.record.action])
        return []


class CallsOnlyHook(AgentHook):
    """Lets a parent's hook follow the calls of an agent within it, and nothing else."""

    def __init__(self, hook: AgentHook) -> None:
        self._hook = hook

    def wrap_action(self, action: GrantedAction) -> GrantedAction:
        return self._hook.wrap_action(action)

    async def before_call(self, action: GrantedAction) -> None:
        await self._hook.before_call(action)

    def after_call(self, record: ActionRecord) -> None:
        self._hook.after_call(record)


async def _transfer(reference: str, step: str, arguments: dict[str, Json]) -> Json:
    return f"Transferred to {name_of(reference)}."


def _make_spec(description: str, parameters: Json) -> ActionSpec:
    # The tool itself changes nothing. Each call of the agent behind it has its own effect.
    return ActionSpec(kind="agent", description=description, parameters=parameters, effect="read")


def _grant(context: ExecutionContext, name: str, action: Action) -> GrantedAction:
    """Give a tool the policies and hooks that all of the execution's actions face."""
    return replace(
        context.actions[READ_ARTIFACT_NAME], name=name, pinned=action.spec, current=action
    )
