"""The actions that one agent has been given, and calling them through its hooks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from perdure.core.codec import Json
from perdure.core.messages import Tool, ToolCall
from perdure.core.records import ActionRecord
from perdure.runtime.actions.action import GrantedAction
from perdure.runtime.actions.policy import Policy
from perdure.runtime.agent.hooks import AgentHook
from perdure.runtime.calls.call import call_action
from perdure.runtime.context import ExecutionContext


class AgentToolset:
    """The `Toolset` of one agent."""

    def __init__(
        self, context: ExecutionContext, policies: Sequence[Policy], hooks: Sequence[AgentHook]
    ) -> None:
        self._context = context
        self._policies = policies
        self._hooks = hooks
        self._actions: dict[str, GrantedAction] = {}
        self._shown: set[str] = set()
        self.tools: list[Tool] = []
        """As the model is shown them."""

    def offer(self, granted: GrantedAction, *, is_exempt: bool = False) -> None:
        if granted.name not in self._actions and granted.name not in self._shown:
            self._actions[granted.name] = granted if is_exempt else self._restrict(granted)
            self.tools.append(granted.pinned.as_tool(granted.name))

    def set_hidden(self, action: str, is_hidden: bool) -> None:
        if is_hidden:
            self.tools = [tool for tool in self.tools if tool.name != action]
        elif all(tool.name != action for tool in self.tools):
            self.tools.append(self._actions[action].pinned.as_tool(action))

    def show(self, tools: Sequence[Tool]) -> None:
        """Show the model tools that are no actions, unless an action has the name."""
        new = [tool for tool in tools if tool.name not in self._actions]
        self._shown.update(tool.name for tool in new)
        self.tools += new

    def is_shown_only(self, name: str) -> bool:
        return name in self._shown

    def find(self, action: str) -> GrantedAction | None:
        return self._actions.get(action)

    async def call(self, step: str, granted: GrantedAction, arguments: Json = None) -> ActionRecord:
        actions = {granted.name: self._restrict(granted)}
        return await self._call(step, actions, granted.name, arguments or {}, for_model=False)

    def redescribe(self, tool: Tool) -> None:
        self.tools = [tool if each.name == tool.name else each for each in self.tools]

    async def call_for_model(self, step: str, call: ToolCall) -> ActionRecord:
        """Make a call that the model asked for, which may name no action that it has."""
        return await self._call(step, self._actions, call.name, call.arguments, for_model=True)

    def _restrict(self, granted: GrantedAction) -> GrantedAction:
        granted = replace(granted, policies=(*granted.policies, *self._policies))
        for hook in self._hooks:
            granted = hook.wrap_action(granted)
        return granted

    async def _call(
        self,
        step: str,
        actions: Mapping[str, GrantedAction],
        name: str,
        arguments: Json,
        *,
        for_model: bool,
    ) -> ActionRecord:
        if name in actions:
            for hook in self._hooks:
                await hook.before_call(actions[name])
        record = await call_action(
            self._context, step, actions, name, arguments, for_model=for_model
        )
        for hook in self._hooks:
            hook.after_call(record)
        return record
