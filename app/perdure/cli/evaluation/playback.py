"""Answering a run's calls, approvals, questions and waits for signals from its case."""

from collections import deque
from dataclasses import replace

from perdure.cli.evaluation.cases import CallResponse, Denial, EvalCase
from perdure.core.codec import Json
from perdure.core.records import InboxItem
from perdure.features.inbox.service import InboxAnswer
from perdure.runtime.actions.action import Action, ActionFailed, ActionSpec, CallContext
from perdure.runtime.actions.artifacts import READ_ARTIFACT_NAME
from perdure.runtime.context import Interceptor
from perdure.runtime.plan import Plan
from perdure.runtime.skills.reading import READ_SKILL
from perdure.runtime.subagents.hooks import TRANSFER, make_tool_name


def is_real(name: str, spec: ActionSpec) -> bool:
    """Tell whether an action stays within its run, and so is called even if there are responses."""
    return spec.atomic or spec.kind in ("workspace", "question", "agent") or name == READ_SKILL


def list_real_actions(plan: Plan) -> set[str]:
    """List the actions that need no response, with those that agents are offered unasked."""
    real = {name for name, spec in plan.actions.items() if is_real(name, spec)}
    for agent in (plan.request, *plan.agents.values()):
        real.update(map(make_tool_name, agent.delegates))
        real.update(make_tool_name(reference, TRANSFER) for reference in agent.handoffs)
    return real | {READ_SKILL, READ_ARTIFACT_NAME}


class Playback:
    """What one run of a case has left to answer with."""

    def __init__(self, case: EvalCase) -> None:
        self.case = case
        self.unanswered: list[str] = []
        """The actions that were called, though the case has no response for them."""
        self._unused = list(case.responses or ())
        self.signals = deque(case.signals)
        self._answers = list(case.answers)
        self._decisions = {action: list(each) for action, each in case.approvals.items()}

    def respond(self, action: str, arguments: Json) -> Json:
        """Return the result for a call. Raises ActionFailed."""
        response = self._choose_response(action, arguments)
        if response is None:
            self.unanswered.append(action)
            raise ActionFailed("There is no response for this call.")
        self._unused = [each for each in self._unused if each is not response]
        if response.error is not None:
            raise ActionFailed(response.error)
        return response.result

    def answer(self, item: InboxItem) -> InboxAnswer | None:
        """Return what to say to an inbox item, if the case says."""
        if item.kind == "approval":
            return self._decide(item.action or "*")
        if item.kind == "call" and item.action and self.case.responses is not None:
            try:
                return InboxAnswer("answered", self.respond(item.action, item.arguments))
            except ActionFailed as failure:
                return InboxAnswer("denied", reason=str(failure))
        return InboxAnswer("answered", self._answers.pop(0)) if self._answers else None

    def _decide(self, action: str) -> InboxAnswer | None:
        left = self._decisions.get(action, self._decisions.get("*"))
        if left is None:
            return None
        decision = left.pop(0) if len(left) > 1 else left[0]
        if isinstance(decision, Denial):
            return InboxAnswer("denied", reason=decision.deny)
        return InboxAnswer("approved" if decision == "approve" else "denied")

    def _choose_response(self, action: str, arguments: Json) -> CallResponse | None:
        """Prefer one with these arguments, and then the next. A model rewords its arguments."""
        unused = [each for each in self._unused if each.action == action]
        own = [each for each in self.case.responses or () if each.action == action]
        same = (each for each in unused + own[::-1] if each.arguments == arguments)
        return next(same, None) or next(iter(unused), None)


class PlaybackInterceptor(Interceptor):
    """Keeps a run from calling anything outside, if its case has responses."""

    def __init__(self) -> None:
        self.playbacks: dict[str, Playback] = {}
        """By their executions' ids."""

    def wrap_action(self, action: Action) -> Action:
        invoke = action.invoke
        if invoke is None:
            return action

        async def respond(arguments: dict[str, Json], call: CallContext, /) -> Json:
            playback = self.playbacks.get(call.execution_id)
            name = call.action_context.record.action
            if playback is None or playback.case.responses is None or is_real(name, action.spec):
                return await invoke(arguments, call)
            return playback.respond(name, arguments)

        return replace(action, invoke=respond)
