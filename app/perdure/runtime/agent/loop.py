"""The agent loop: each turn gives action calls or the final answer.

Journal entries, under the agent's prefix:

    turn/N/reply/K      the turn's Kth reply; all but the last were rejected
    turn/N/reply/K/part/P   its Pth part, from the second on, if it is a long one
    turn/N/verdict/K    its data, or what was wrong with it
    turn/N/call/I       the Ith action call of the last reply
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import count
from typing import Protocol

from perdure.runtime.actions.action import Granted
from perdure.runtime.actions.artifacts import READER
from perdure.runtime.actions.call import call_action
from perdure.runtime.actions.desk import Home
from perdure.runtime.actions.discovery import expanded
from perdure.runtime.agent import attachments, history, prompt
from perdure.runtime.agent.aide import Aide, Exchange
from perdure.runtime.agent.attachments import Attachment
from perdure.runtime.agent.backdrop import Backdrop, retrieved
from perdure.runtime.agent.continuation import continued
from perdure.runtime.agent.skilled import Skilled, Standing
from perdure.runtime.agent.spec import AgentSpec, Stage
from perdure.runtime.agent.stream import AnswerStream, Watcher
from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import (
    AttachmentFailed,
    LimitExceeded,
    OutputInvalid,
    OutputTruncated,
)
from perdure.runtime.core.events import OutputRejected
from perdure.runtime.core.messages import Media, Message, Tool, ToolCall
from perdure.runtime.core.records import ActionRecord, Outcome
from perdure.runtime.durable.run import Run
from perdure.runtime.models.ask import Asker
from perdure.runtime.models.budget import Budget
from perdure.runtime.models.model import Model, ModelRequest, Reply, output_cap
from perdure.runtime.output.contract import Contract, Validator
from perdure.runtime.skills.skill import Skills


class Installation(Protocol):
    """What is read live and never pinned."""

    @property
    def validators(self) -> Mapping[str, Validator]: ...

    def models(self, alias: str | None) -> Sequence[Model]:
        """The model, then its fallbacks. Raises ModelFailed if the alias is gone."""

    async def fetch(self, url: str) -> attachments.Download:
        """Raises DownloadFailed."""


@dataclass(frozen=True)
class Context:
    """What all of an execution's steps share."""

    home: Home
    budget: Budget
    installation: Installation
    actions: Mapping[str, Granted]
    skills: Skills
    backdrop: Backdrop = field(default_factory=Backdrop)

    @property
    def run(self) -> Run:
        return self.home.run


@dataclass(frozen=True)
class Role:
    """An agent's part in its execution. By default it is all there is."""

    prefix: str = ""
    """Of its journal entries."""
    step: str | None = None
    """The one name under which all its turns stream. By default each has its own."""
    answer: bool = True
    stage: Stage = "executor"
    validators: Mapping[str, Validator] = field(default_factory=dict)
    watcher: Watcher | None = None
    before_call: Callable[[Granted], Awaitable[None]] | None = None
    after_call: Callable[[ActionRecord], None] | None = None
    aides: Sequence[Aide] = ()


class Agent:
    def __init__(self, context: Context, spec: AgentSpec, role: Role | None = None) -> None:
        self._context, self._spec, self._role = context, spec, role or Role()
        self._run, installation, output = context.run, context.installation, spec.output
        models = installation.models(spec.model_for(self._role.stage))
        self._asker = Asker(context.run, context.budget, models)
        self._stream: AnswerStream | None = None
        self._actions: dict[str, Granted] = {}
        self._tools: list[Tool] = []
        for name in expanded(spec.actions, context.actions):
            self.offer(context.actions[name])
        self._aides = [*([self._skilled()] if spec.skills else []), *self._role.aides]
        self._contract: Contract | None = None
        if output and output.is_data:
            self._contract = Contract(output, {**installation.validators, **self._role.validators})
        self._retries_left = output.max_retries if output else 0
        self._messages: list[Message] = []

    async def run(self) -> Outcome:
        self._messages = await self._opening()
        max_turns = self._spec.limits.max_turns
        for turn in range(1, max_turns + 1):
            step = f"{self._role.prefix}turn/{turn}"
            match await self._take_turn(step):
                case Outcome() as answer:
                    return answer
                case Message() as asking if turn < max_turns:  # nobody would read the last results
                    await self._call_actions(step, asking)
        raise LimitExceeded("max_turns", max_turns)

    def withdraw(self, reason: str) -> None:
        """Take back what it has shown: its answer is no longer wanted."""
        if self._stream:
            self._stream.discard(reason, inherited=True)

    def offer(self, granted: Granted) -> None:
        if granted.name not in self._actions:
            policies = (*granted.policies, *self._spec.policy)
            self._actions[granted.name] = replace(granted, policies=policies)
            self._tools.append(granted.pinned.as_tool(granted.name))

    def find(self, action: str) -> Granted | None:
        return self._actions.get(action)

    def _skilled(self) -> Aide:
        context, role = self._context, self._role
        may_act = role.stage == "executor" and self._spec.skills_may_act
        standing = Standing(role.prefix, may_act, context.actions[READER], role.before_call)
        return Skilled(context.home, context.skills, self._spec, standing)

    async def _opening(self) -> list[Message]:
        run, spec, prefix, backdrop = (
            self._run,
            self._spec,
            self._role.prefix,
            self._context.backdrop,
        )
        fetch, workspace = self._context.installation.fetch, self._context.home.workspace
        attached = await attachments.load(run, prefix, spec.attachments, fetch, workspace)
        passages = await retrieved(run, f"{prefix}retrieval", spec, workspace)
        added: dict[str, str] = {}
        for aide in self._aides:
            added |= await aide.opening(self)
        earlier = backdrop.history if self._tools else history.without_calls(backdrop.history)
        drawn = {"MEMORY": backdrop.memories, "RETRIEVED": passages}
        return prompt.opening(spec, self._contract, attached, earlier, drawn, added)

    async def _take_turn(self, step: str) -> Outcome | Message:
        contract, role = self._contract, self._role
        stream = self._stream = AnswerStream(
            self._run.journal, role.step or step, contract, role.answer, role.watcher
        )
        for number in count(1):
            reply = await self._ask(f"{step}/reply/{number}", stream)
            text, reasoning = reply.message.text, reply.reasoning or None
            if reply.message.calls:
                stream.discard("action_calls")  # what it said on the way is not the answer
                return reply.message
            if not contract:
                return Outcome(text=text, reasoning=reasoning)
            judge = partial(self._judge, contract, stream, text)
            verdict = await self._run.step(f"{step}/verdict/{number}", judge)
            if not verdict["violations"]:
                return Outcome(text=text, data=verdict["data"], reasoning=reasoning)
            if not self._retries_left:
                raise OutputInvalid(f"The answer was rejected: {'; '.join(verdict['violations'])}")
            self._retries_left -= 1
            anew = contract.instructions() if verdict["unread"] and contract.fall_back() else None
            self._messages += [reply.message, prompt.correction(verdict["violations"], anew)]
        raise AssertionError("unreachable")

    async def _ask(self, name: str, stream: AnswerStream) -> Reply:
        contract, options = self._contract, self._spec.options
        messages: Sequence[Message] = self._messages
        request = ModelRequest(
            messages=tuple(reduce(lambda kept, aide: aide.fit(kept), self._aides, messages)),
            tools=tuple(self._tools),
            max_output_tokens=output_cap(options),
            options=options,
            schema=contract.schema if contract and contract.format == "json" else None,
        )
        reply = await self._asker.ask(name, request, stream)
        if self._spec.output and self._spec.output.long:
            reply = await continued(self._asker, name, request, reply, stream)
        if reply.cut == "model":
            what = "an action call" if reply.message.calls else "the answer"
            raise OutputTruncated(f"The model's limit on output tokens cut {what} short.")
        if reply.cut:
            raise self._context.budget.exceeded(reply.cut)
        return reply

    async def _judge(self, contract: Contract, stream: AnswerStream, text: str) -> Json:
        verdict = await contract.judge(stream.read(text))
        if not verdict.violations:
            if not verdict.reading.streamed:
                stream.restate(text, verdict.reading)
            return {"data": verdict.reading.data, "violations": []}
        will_retry = self._retries_left > 0
        self._run.journal.emit(
            OutputRejected(step=stream.step, violations=verdict.violations, will_retry=will_retry)
        )
        if will_retry:
            stream.discard("output_rejected", inherited=True)
        return {"violations": verdict.violations, "unread": bool(verdict.reading.problem)}

    async def _call_actions(self, step: str, asking: Message) -> None:
        records = await self._run.parallel(
            [self._call(f"{step}/call/{i}", call) for i, call in enumerate(asking.calls, 1)]
        )
        exchanges = [
            Exchange(call, record, prompt.action_result(call, record, _was_edited(call, record)))
            for call, record in zip(asking.calls, records, strict=True)
        ]
        self._messages += [asking, *(exchange.result for exchange in exchanges)]
        for record in records:
            if record.artifacts:
                self.offer(self._context.actions[READER])
                await self._show_images(record)
        for aide in self._aides:
            self._messages += await aide.after_calls(self, step, exchanges)

    async def _call(self, step: str, call: ToolCall) -> ActionRecord:
        if self._role.before_call and call.name in self._actions:
            await self._role.before_call(self._actions[call.name])
        record = await call_action(
            self._context.home, step, self._actions, call.name, call.arguments, for_model=True
        )
        if self._role.after_call:
            self._role.after_call(record)
        return record

    async def _show_images(self, record: ActionRecord) -> None:
        """In a message of their own, since most providers take none in a result."""
        if not self._actions[record.action].pinned.show_images:
            return
        home, fetch = self._context.home, self._context.installation.fetch
        for number, artifact in enumerate(record.artifacts, 1):
            if not artifact.media_type.startswith("image/"):
                continue
            images, prefix = [Attachment(path=artifact.path)], f"{record.step}/{number}/"
            with suppress(AttachmentFailed):
                for found in await attachments.load(
                    home.run, prefix, images, fetch, home.workspace
                ):
                    if isinstance(found, Media):
                        self._messages.append(
                            Message(role="user", text=artifact.path, media=(found,))
                        )


def _was_edited(call: ToolCall, record: ActionRecord) -> bool:
    with suppress(ValueError):
        return record.tries > 0 and record.arguments != codec.loads(call.arguments or "{}")
    return False
