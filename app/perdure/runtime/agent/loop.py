"""The agent loop: each turn gives action calls or the final answer.

Journal entries, under the agent's prefix:

    turn/N/reply/K      the turn's Kth reply; all but the last were rejected
    turn/N/reply/K/part/P   its Pth part, from the second on, if it is a long one
    turn/N/reply/K/compaction/...   what was taken out of its prompt
    turn/N/verdict/K    its data, or what was wrong with it
    turn/N/call/I       the Ith action call of the last reply
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Protocol

from perdure.runtime.actions.action import Granted
from perdure.runtime.actions.arguments import read_arguments
from perdure.runtime.actions.artifacts import READER
from perdure.runtime.actions.call import call_action
from perdure.runtime.actions.desk import Home
from perdure.runtime.actions.discovery import expanded
from perdure.runtime.agent import attachments, history, prompt
from perdure.runtime.agent.aide import Aide, Exchange
from perdure.runtime.agent.attachments import Attachment
from perdure.runtime.agent.backdrop import Backdrop, retrieved
from perdure.runtime.agent.compaction import Compactor
from perdure.runtime.agent.continuation import continued
from perdure.runtime.agent.conversation import Conversation, Segment
from perdure.runtime.agent.repeats import Repeats
from perdure.runtime.agent.skilled import Skilled, Standing
from perdure.runtime.agent.spec import AgentSpec, Stage
from perdure.runtime.agent.stream import AnswerStream, Watcher
from perdure.runtime.agent.summary import Summarizer
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import (
    AttachmentFailed,
    LimitExceeded,
    ModelFailed,
    OutputInvalid,
    OutputTruncated,
)
from perdure.runtime.core.events import OutputRejected
from perdure.runtime.core.messages import Media, Message, Tool, ToolCall
from perdure.runtime.core.records import ActionRecord, Outcome
from perdure.runtime.core.redaction import redacted
from perdure.runtime.durable.run import Run
from perdure.runtime.models.ask import Asker
from perdure.runtime.models.attempt import Audience
from perdure.runtime.models.budget import Budget
from perdure.runtime.models.model import Model, ModelRequest, Reply, output_cap
from perdure.runtime.output.contract import Contract, Validator
from perdure.runtime.skills.skill import Skills

MAX_UNUSABLE_REPLIES = 2
"""How often in one turn a model is asked again after an empty reply, or one with a cut call."""
MAX_TOOLS = 128
"""The most that every provider takes."""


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

    def summarizer(self, spec: AgentSpec, stage: Stage = "executor") -> Summarizer | None:
        """Give what writes that agent's running summary, if it keeps one."""
        if not (spec.compaction and spec.compaction.summarize):
            return None
        models = self.installation.models(spec.compaction.model or spec.model_for(stage))
        return Summarizer(Asker(self.run, self.budget, models))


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
    default_window: int | None = None
    """In tokens, for a model whose own is not known."""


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
        self._conversation = Conversation()
        summarizer = context.summarizer(spec, self._role.stage)
        self._compactor = Compactor(
            context.home, self._conversation, self._request, summarizer, self._role.default_window
        )
        self._repeats = Repeats()
        self._key_id: str | None = None

    async def run(self) -> Outcome:
        self._conversation.open(await self._opening())
        # A tool that is added later voids the provider's cache, and signed thinking with it.
        if 0 < len(self._tools) < MAX_TOOLS and self._asker.models[0].caches_prompts:
            self.offer(self._context.actions[READER])
        max_turns = self._spec.limits.max_turns
        for turn in range(1, max_turns + 1):
            step = f"{self._role.prefix}turn/{turn}"
            match await self._take_turn(step, follows_calls=turn > 1):
                case Outcome() as answer:
                    return answer
                case Reply() as asking if turn < max_turns:  # nobody would read the last results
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

    async def _opening(self) -> prompt.Opening:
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

    async def _take_turn(self, step: str, *, follows_calls: bool) -> Outcome | Reply:
        contract, role = self._contract, self._role
        stream = self._stream = AnswerStream(
            self._run.journal, role.step or step, contract, role.answer, role.watcher
        )
        unusable = 0
        for number in count(1):
            name = f"{step}/reply/{number}"
            reply = await self._whole_reply(name, stream)
            text, reasoning = reply.message.text, reply.reasoning or None
            is_empty = not (contract or reply.message.calls or text.strip())
            if reply.cut or (is_empty and (follows_calls or unusable)):
                unusable += 1
                self._set_aside(name, reply, stream, is_last=unusable > MAX_UNUSABLE_REPLIES)
                continue
            if reply.message.calls:
                stream.discard("action_calls")  # what it said on the way is not the answer
                return reply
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
            correction = prompt.correction(verdict["violations"], anew)
            self._conversation.add(Segment(name, [reply.message, correction]))
        raise AssertionError("unreachable")

    def _set_aside(self, name: str, reply: Reply, stream: AnswerStream, *, is_last: bool) -> None:
        """Tell the model that its reply was empty, or that its calls were cut off."""
        if is_last and reply.cut:
            raise OutputTruncated("The model's limit on output tokens cut an action call short.")
        if is_last:
            raise ModelFailed("After its action calls, the model gave only empty replies.")
        stream.discard("action_calls" if reply.cut else "output_rejected")
        told = prompt.after_cut_calls(reply.message) if reply.cut else prompt.after_empty_reply()
        self._conversation.add(Segment(name, told))

    async def _whole_reply(self, name: str, stream: AnswerStream) -> Reply:
        """Get a reply that is whole, unless the model's own limit cut it in a call."""
        reply = await self._ask(name, stream, ())
        if self._spec.output and self._spec.output.long:
            reply = await continued(self._ask, name, reply, stream)
        if reply.cut == "model" and not reply.message.calls:
            raise OutputTruncated("The model's limit on output tokens cut the answer short.")
        if reply.cut and reply.cut != "model":
            raise self._context.budget.exceeded(reply.cut)
        return reply

    async def _ask(self, name: str, audience: Audience, added: Sequence[Message]) -> Reply:
        self._compactor.begin(name, added)
        reply = await self._asker.ask(name, self._compactor, audience, self._key_id)
        self._key_id = reply.key_id  # a prompt's cache and its signed reasoning go with the key
        return reply

    def _request(self, added: Sequence[Message]) -> ModelRequest:
        """Make a request of the conversation as it stands, with these messages after it."""
        contract, options, conversation = self._contract, self._spec.options, self._conversation
        if conversation.has_artifacts:
            self.offer(self._context.actions[READER])
        # In schema mode, a continuation would start a new document.
        schema = contract.schema if contract and contract.format == "json" and not added else None
        return ModelRequest(
            messages=(*conversation.messages(), *added),
            tools=tuple(self._tools),
            max_output_tokens=output_cap(options),
            options=options,
            schema=schema,
            shared_messages=conversation.count_before_question(),
            may_continue=bool(
                self._tools or conversation.turns or added or self._context.backdrop.in_session
            ),
        )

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

    async def _call_actions(self, step: str, reply: Reply) -> None:
        calls = reply.message.calls
        records = await self._run.parallel(
            [self._call(f"{step}/call/{i}", call) for i, call in enumerate(calls, 1)]
        )
        exchanges = [
            Exchange(
                call, record, prompt.action_result(call, record, self._was_edited(call, record))
            )
            for call, record in zip(calls, records, strict=True)
        ]
        segment = Segment(step, [reply.message, *(exchange.result for exchange in exchanges)])
        for place, (call, record) in enumerate(zip(calls, records, strict=True), 1):
            if times := self._repeats.note(record):
                segment.notes[place] = prompt.repetition_note(times)
            if record.redact:
                segment.redacted[place] = prompt.action_result(call, redacted(record), False).text
            if record.artifacts:
                self.offer(self._context.actions[READER])
                segment.messages += await self._load_images(record)
        for aide in self._aides:
            segment.lasting += await aide.after_calls(self, step, exchanges)
        if reply.dropped_calls:
            note = prompt.dropped_calls_note(len(calls), reply.dropped_calls)
            segment.notes[len(calls)] = segment.notes.get(len(calls), "") + note
        self._conversation.add(segment)

    def _was_edited(self, call: ToolCall, record: ActionRecord) -> bool:
        granted = self._actions.get(call.name)
        if not (granted and record.approved_by):
            return False
        with suppress(ValueError):
            asked = read_arguments(call.arguments, granted.pinned.parameters)
            return record.tries > 0 and bool(record.arguments != asked)
        return False

    async def _call(self, step: str, call: ToolCall) -> ActionRecord:
        if self._role.before_call and call.name in self._actions:
            await self._role.before_call(self._actions[call.name])
        record = await call_action(
            self._context.home, step, self._actions, call.name, call.arguments, for_model=True
        )
        if self._role.after_call:
            self._role.after_call(record)
        return record

    async def _load_images(self, record: ActionRecord) -> list[Message]:
        """Give a result's images in messages of their own, since most providers take none in it."""
        messages: list[Message] = []
        if not self._actions[record.action].pinned.show_images:
            return messages
        home, fetch = self._context.home, self._context.installation.fetch
        for number, artifact in enumerate(record.artifacts, 1):
            if not artifact.media_type.startswith("image/"):
                continue
            images, prefix = [Attachment(path=artifact.path)], f"{record.step}/{number}/"
            with suppress(AttachmentFailed):
                loaded = await attachments.load(home.run, prefix, images, fetch, home.workspace)
                messages += [
                    Message(role="user", text=artifact.path, media=(found,))
                    for found in loaded
                    if isinstance(found, Media)
                ]
        return messages
