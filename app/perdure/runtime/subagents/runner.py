"""Running an agent with all that it may bring: its workspace, a goal, delegates and handoffs.

Journal entries, under the agent's prefix:

    turn/N/call/I/@agent/...    the delegate that the call ran
    handoff/K/...               the agent that the Kth handoff went to
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Failure, LimitExceeded, OutputInvalid, OutputTruncated
from perdure.core.messages import Media
from perdure.core.records import Outcome
from perdure.runtime.actions.action import ActionFailed
from perdure.runtime.actions.policy import Policy
from perdure.runtime.agent import attachments, prompt
from perdure.runtime.agent.guidance import GuidanceHook
from perdure.runtime.agent.hooks import AgentHook
from perdure.runtime.agent.loop import Agent, AgentRole
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.context import ExecutionContext, PromptContext
from perdure.runtime.durable.journal import SaveAttachments
from perdure.runtime.subagents.hooks import (
    CallsOnlyHook,
    DelegatesHook,
    HandedOff,
    HandoffsHook,
    name_of,
)
from perdure.runtime.subagents.pins import PinnedAgent, specialize
from perdure.runtime.tasks.spec import TaskSpec
from perdure.runtime.tasks.state import TaskScope
from perdure.runtime.tasks.task import run_task

MAX_DEPTH = 4
"""Of delegates within delegates."""
MAX_HANDOFFS = 10


@dataclass
class AgentRunner:
    """One use of one agent. `agents` has every one that it can reach, by reference."""

    agents: Mapping[str, PinnedAgent]
    depth: int = 0
    _agent: Agent | None = None

    async def run(self, context: ExecutionContext, spec: AgentSpec, role: AgentRole) -> Outcome:
        """Run the agent, and whichever it hands off to. Raises a Failure."""
        return await self.run_from(None, context, spec, role)

    async def run_from(
        self, target: str | None, context: ExecutionContext, spec: AgentSpec, role: AgentRole
    ) -> Outcome:
        """Run the agent, or begin as if it had handed off to `target`."""
        context = _enter_workspace(context, spec)
        current = spec
        if spec.attachments and not (isinstance(spec, PinnedAgent) and spec.pinned_effort):
            role = replace(role, attached=await _load_attachments(context, spec, role))
            current = spec.model_copy(update={"attachments": []})
        if not spec.handoffs:
            return await self._run_one(context, current, role)
        earlier_calls: list[Json] = []
        inner = context
        for number in range(1 if target else 0, MAX_HANDOFFS + 1):
            own_role = role
            if target:
                inner = _add_policies(context if number == 1 else inner, current.policy)
                current = self._take_over(spec, target)
                own_role = replace(role, prefix=f"{role.prefix}handoff/{number}/")
            hook = HandoffsHook(inner, current.handoffs, self.agents, earlier_calls)
            own_role = replace(own_role, hooks=[*role.hooks, hook])
            try:
                outcome = await self._run_one(_enter_workspace(inner, current), current, own_role)
                return outcome.model_copy(update={"answered_by": target and name_of(target)})
            except HandedOff as handoff:
                target = handoff.target
        raise LimitExceeded("max_handoffs", MAX_HANDOFFS)

    def retract_output(self, reason: str) -> None:
        """Take back what the agent has shown."""
        if self._agent:
            self._agent.retract_output(reason)

    def make_delegate_hooks(
        self, context: ExecutionContext, spec: AgentSpec, hooks: Sequence[AgentHook] = ()
    ) -> list[AgentHook]:
        """Return what offers the agent its delegates. The `hooks` then follow their calls too."""
        if not spec.delegates:
            return []
        delegate = partial(self._delegate, context, spec, hooks)
        return [DelegatesHook(context, spec.delegates, self.agents, delegate)]

    async def _run_one(
        self, context: ExecutionContext, spec: AgentSpec, role: AgentRole
    ) -> Outcome:
        if isinstance(spec, PinnedAgent) and spec.pinned_effort:
            return await self._run_task(context, spec, role)
        hooks = [*role.hooks, *self.make_delegate_hooks(context, spec, role.hooks)]
        if not self.depth:
            hooks.append(GuidanceHook(context))
        self._agent = Agent(context, spec, replace(role, hooks=hooks))
        return await self._agent.run()

    async def _run_task(
        self, context: ExecutionContext, spec: PinnedAgent, role: AgentRole
    ) -> Outcome:
        assert spec.pinned_effort
        scope = TaskScope(
            prefix=role.prefix,
            answer_step=role.step or f"{role.prefix}answer",
            is_answer=role.answer,
            hooks=[CallsOnlyHook(hook) for hook in role.hooks],
            make_worker_hooks=lambda hooks: self.make_delegate_hooks(context, spec, hooks),
        )
        with_goal = spec.model_copy(update={"goal": spec.goal or codec.as_text(spec.input)})
        outcome = await run_task(context, with_goal, spec.pinned_effort, scope)
        if outcome.error:
            raise Failure(outcome.error.message, code=outcome.error.code)
        return Outcome(text=outcome.text, data=outcome.data)

    async def _delegate(
        self,
        context: ExecutionContext,
        parent: AgentSpec,
        hooks: Sequence[AgentHook],
        reference: str,
        step: str,
        input: Json,
    ) -> Json:
        """Run a delegate for the call at that step. Raises ActionFailed if the parent can go on."""
        if self.depth >= MAX_DEPTH:
            raise ActionFailed(f"Delegates can be nested only {MAX_DEPTH} deep. Do this yourself.")
        spec = specialize(parent, self.agents[reference], AgentSpec(input=input))
        context = replace(_add_policies(context, parent.policy), prompt=PromptContext())
        role = AgentRole(f"{step}/@agent/", answer=False, hooks=list(map(CallsOnlyHook, hooks)))
        try:
            outcome = await AgentRunner(self.agents, self.depth + 1).run(context, spec, role)
        except Failure as failure:
            if not _is_the_delegates_own(failure):
                raise
            raise ActionFailed(f"{name_of(reference)} did not finish: {failure.message}") from None
        return spec.get_value(outcome)

    def _take_over(self, first: AgentSpec, target: str) -> PinnedAgent:
        """Give the target the first agent's conversation, and the output that it promised."""
        passed_on = {name: getattr(first, name) for name in ("input", "info", "history", "output")}
        asked = AgentSpec(**{name: value for name, value in passed_on.items() if value is not None})
        return specialize(first, self.agents[target], asked)


async def _load_attachments(
    context: ExecutionContext, spec: AgentSpec, role: AgentRole
) -> list[Media | attachments.TextFile]:
    """Read them where the first agent would, whichever is shown them. A session keeps them."""
    attached = await attachments.load(context, role.prefix, spec.attachments)

    async def keep() -> None:
        message = prompt.build_attachments_message(attached)
        context.run.journal.apply(SaveAttachments(codec.dumps(message)))

    if context.prompt.in_session and not role.prefix:
        await context.run.step("session/attachments", keep, is_local=True)
    return attached


def _enter_workspace(context: ExecutionContext, spec: AgentSpec) -> ExecutionContext:
    if isinstance(spec, TaskSpec) and spec.workspace:
        return replace(context, workspace=context.sessions.open_workspace(spec.workspace))
    return context


def _add_policies(context: ExecutionContext, policies: Sequence[Policy]) -> ExecutionContext:
    """Make every call in that context face these policies as well."""
    if not policies:
        return context
    actions = {
        name: replace(granted, policies=(*granted.policies, *policies))
        for name, granted in context.actions.items()
    }
    return replace(context, actions=actions)


def _is_the_delegates_own(failure: Failure) -> bool:
    """Tell whether the delegate failed at its job, as opposed to a provider or a shared budget."""
    if isinstance(failure, LimitExceeded):
        return failure.limit in ("max_turns", "max_handoffs")
    return (
        isinstance(failure, OutputInvalid | OutputTruncated) or failure.code == "task_not_accepted"
    )
