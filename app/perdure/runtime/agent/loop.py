"""The agent loop: each turn gives action calls or the final answer.

Journal entries, under the agent's prefix:

    turn/N/reply/K      the turn's Kth reply; all but the last were rejected
    turn/N/reply/K/part/P   its Pth part, from the second on, if it is a long one
    turn/N/reply/K/compaction/...   what was taken out of its prompt
    turn/N/reply/K/guarded  its text as the output guards passed it
    turn/N/verdict/K    its data, or what was wrong with it
    turn/N/check/K/I    the call to the Ith action that validates it
    turn/N/call/I       the Ith action call of the last reply
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from perdure.core.codec import Json
from perdure.core.errors import (
    AttachmentFailed,
    LimitExceeded,
    ModelFailed,
    OutputInvalid,
    OutputTruncated,
)
from perdure.core.events import OutputRejected
from perdure.core.messages import Media, Message, ToolCall
from perdure.core.records import ActionRecord, Outcome
from perdure.core.redaction import redact
from perdure.runtime.actions.artifacts import READ_ARTIFACT_NAME
from perdure.runtime.actions.names import expand_wildcards
from perdure.runtime.agent import attachments, history, past_messages, prompt, sources
from perdure.runtime.agent.attachments import Attachment
from perdure.runtime.agent.caller_tools import CallerToolsHook
from perdure.runtime.agent.compaction import Compactor
from perdure.runtime.agent.continuation import continue_reply
from perdure.runtime.agent.conversation import Conversation, Segment
from perdure.runtime.agent.guarded_stream import GuardedStream, SilentStream
from perdure.runtime.agent.hooks import AgentHook, CallResult
from perdure.runtime.agent.recall import retrieve_passages
from perdure.runtime.agent.repeats import RepeatDetector
from perdure.runtime.agent.server_tools import ServerToolsHook
from perdure.runtime.agent.skills import SkillsHook
from perdure.runtime.agent.spec import AgentSpec, Stage
from perdure.runtime.agent.stream import AnswerStream
from perdure.runtime.agent.summary import find_summarizer
from perdure.runtime.agent.toolset import AgentToolset
from perdure.runtime.agent.validating import call_validators
from perdure.runtime.calls.approval import CallRefused, parse_arguments
from perdure.runtime.context import ExecutionContext
from perdure.runtime.models.ask import ModelCaller
from perdure.runtime.models.attempt import StreamSink
from perdure.runtime.models.model import ModelRequest, Reply, find_output_cap
from perdure.runtime.output.contract import OutputContract, Validator

MAX_UNUSABLE_REPLIES = 2
"""How often in one turn a model is asked again after an empty reply, or one with a cut call."""
MAX_TOOLS = 128
"""The most that every provider takes."""
_JOURNAL_PATHS = ("turn", "attachment", "history", "retrieval", "skills", "sources")


@dataclass(frozen=True)
class AgentRole:
    """An agent's part in its execution. By default it is all there is."""

    prefix: str = ""
    """Of its journal entries."""
    step: str | None = None
    """The one name under which all its turns stream. By default each has its own."""
    answer: bool = True
    stage: Stage = "executor"
    validators: Mapping[str, Validator] = field(default_factory=dict)
    hooks: Sequence[AgentHook] = ()
    default_window: int | None = None
    """In tokens, for a model whose own is not known."""
    attached: Sequence[Media | attachments.TextFile] = ()
    """Attachments that have been read for it, which come before its own."""
    is_silent: bool = False
    """If so, nothing that it writes is streamed, and its prompts are not kept."""
    caller: CallerToolsHook | None = None
    asked_schema: dict[str, Json] | None = None
    """To show the model in place of the output's, which may accept more than is asked for."""


class Agent:
    """One agent's loop of model replies and action calls."""

    def __init__(
        self, context: ExecutionContext, spec: AgentSpec, role: AgentRole | None = None
    ) -> None:
        role = role or AgentRole()
        self._context = context
        self._run = context.run
        self._spec = spec
        self._role = role
        models = context.catalog.models(spec.model_for(role.stage))
        self._model_caller = ModelCaller(context.run, context.budget, models, role.is_silent)
        self._hooks = [*role.hooks, *filter(None, [role.caller])]
        if spec.skills:
            may_act = role.stage == "executor" and spec.skills_may_act
            self._hooks.insert(0, SkillsHook(context, spec, role.prefix, may_act=may_act))
        actions = [context.actions[n] for n in expand_wildcards(spec.actions, context.actions)]
        if any(each.instructions or each.search_above is not None for each in actions):
            self._hooks.append(ServerToolsHook(actions))
        self._toolset = AgentToolset(context, spec.policy, self._hooks)
        for granted in actions:
            self._toolset.offer(granted)
        self._contract: OutputContract | None = None
        if spec.output and spec.output.is_data:
            validators = {**context.catalog.validators, **role.validators}
            self._contract = OutputContract(spec.output, validators)
            self._contract.schema = role.asked_schema or self._contract.schema
        self._retries_left = spec.output.max_retries if spec.output else 0
        self._conversation = Conversation()
        summarizer = find_summarizer(context, spec, role.stage)
        self._compactor = Compactor(
            context, self._conversation, self._build_request, summarizer, role.default_window
        )
        self._repeats = RepeatDetector()
        self._stream: AnswerStream | None = None
        self._key_id: str | None = None
        self._passages: list[Json] = []
        self._turns_taken = 0

    async def run(self) -> Outcome:
        """Take turns until the model gives an answer that is accepted. Raises a Failure."""
        await self._run.journal.load([self._role.prefix + name for name in _JOURNAL_PATHS])
        self._conversation.open(await self._build_opening())
        if self._role.caller and (rounds := self._role.caller.rounds):
            self._conversation.add(Segment("caller", self._fit_calls(rounds)))
        # A tool that is added later voids the provider's cache, and signed thinking with it.
        if 0 < len(self._toolset.tools) < MAX_TOOLS and self._model_caller.models[0].caches_prompts:
            self._offer_artifact_reader()
        return await self._take_turns()

    async def go_on(self, answer: Outcome, messages: Sequence[Message]) -> Outcome:
        """Set its latest answer aside, tell it why, and take further turns. Raises a Failure."""
        self._keep_answer(answer)
        self._conversation.add_permanent(list(messages))
        return await self._take_turns()

    def _keep_answer(self, answer: Outcome) -> None:
        said = Message(role="assistant", text=answer.text or "(empty)")
        self._conversation.add(Segment(f"{self._role.prefix}turn/{self._turns_taken}", [said]))

    async def _take_turns(self) -> Outcome:
        max_turns = self._spec.limits.max_turns
        for turn in range(self._turns_taken + 1, max_turns + 1):
            self._turns_taken = turn
            step = f"{self._role.prefix}turn/{turn}"
            for hook in self._hooks:
                self._conversation.add_permanent(await hook.before_turn(step))
            next_step = f"{self._role.prefix}turn/{turn + 1}"
            match await self._take_turn(step, follows_calls=turn > 1):
                case Outcome() as answer if turn < max_turns and self._is_wanted(next_step):
                    self.retract_output("guidance")
                    self._keep_answer(answer)
                case Outcome() as answer:
                    return await self._add_sources(answer) if self._passages else answer
                case Reply() as reply if self._list_callers_calls(reply):
                    return await self._hand_over(step, reply)
                case Reply() as reply if turn < max_turns:  # nobody would read the last results
                    await self._call_actions(step, reply)
        raise LimitExceeded("max_turns", max_turns)

    def retract_output(self, reason: str) -> None:
        """Take back what it has shown, because its answer is no longer wanted."""
        if self._stream:
            self._stream.discard(reason, inherited=True)

    def _is_wanted(self, step: str) -> bool:
        return any(hook.wants_turn(step) for hook in self._hooks)

    def _list_callers_calls(self, reply: Reply) -> list[ToolCall]:
        return [call for call in reply.message.calls if self._toolset.is_shown_only(call.name)]

    async def _hand_over(self, step: str, reply: Reply) -> Outcome:
        """Make the reply's calls to actions, and leave the others to the caller."""
        assert self._role.caller
        assert self._stream
        text = reply.message.text
        if self._contract:
            self._stream.discard("action_calls")
            text = ""
        elif isinstance(self._stream, GuardedStream):
            text = await self._stream.release(f"{step}/guarded", text)
        await self._call_actions(step, reply)
        return await self._role.caller.hand_over(self._list_callers_calls(reply), text)

    def _fit_calls(self, messages: Sequence[Message]) -> list[Message]:
        return list(messages) if self._toolset.tools else history.flatten_calls(messages)

    async def _add_sources(self, answer: Outcome) -> Outcome:
        found = sources.build_sources(self._passages, answer.text or "")
        quotes = [source.quote for source in found]
        if guards := self._context.guards:
            quotes = await guards.check("output", f"{self._role.prefix}sources/guarded", quotes)
        return answer.model_copy(update={"sources": sources.shorten_quotes(found, quotes)})

    def _open_stream(self, step: str) -> AnswerStream:
        role = self._role
        guards = self._context.guards
        step = role.step or step
        if guards and guards.spec.output:
            return GuardedStream(self._run, step, self._contract, role.answer, self._hooks, guards)
        kind = SilentStream if role.is_silent else AnswerStream
        return kind(self._run.journal, step, self._contract, role.answer, self._hooks)

    def _offer_artifact_reader(self) -> None:
        self._toolset.offer(self._context.actions[READ_ARTIFACT_NAME])

    async def _build_opening(self) -> prompt.Opening:
        context = self._context
        spec = self._spec
        prefix = self._role.prefix
        attached = [
            *self._role.attached,
            *await attachments.load(context, prefix, spec.attachments),
        ]
        passages = await retrieve_passages(context, f"{prefix}retrieval", spec)
        self._passages += passages
        added: dict[str, str] = {}
        for hook in self._hooks:
            added |= await hook.on_start(self._toolset)
        if self._role.caller:
            self._toolset.show(self._role.caller.tools)
        past = self._fit_calls(await past_messages.load_history(context, prefix, spec.history))
        earlier = self._fit_calls(context.prompt.history)
        retrieved = {"MEMORY": context.prompt.memories, "RETRIEVED": passages}
        return prompt.build_opening(spec, self._contract, attached, past, earlier, retrieved, added)

    async def _take_turn(self, step: str, *, follows_calls: bool) -> Outcome | Reply:
        contract = self._contract
        stream = self._open_stream(step)
        self._stream = stream
        unusable = 0
        for number in count(1):
            name = f"{step}/reply/{number}"
            reply = await self._get_whole_reply(name, stream)
            text = reply.message.text
            reasoning = reply.reasoning or None
            is_empty = not (contract or reply.message.calls or text.strip())
            if reply.cut or (is_empty and (follows_calls or unusable)):
                unusable += 1
                self._reject_reply(name, reply, stream, is_last=unusable > MAX_UNUSABLE_REPLIES)
                continue
            if reply.message.calls:
                if not self._list_callers_calls(reply):
                    stream.discard("action_calls")  # what it said on the way is not the answer
                return reply
            if isinstance(stream, GuardedStream):
                text = await stream.release(f"{name}/guarded", text)
                reasoning = None
            if not contract:
                return Outcome(text=text, reasoning=reasoning)
            judge = partial(self._judge, contract, stream, text)
            verdict = await self._run.step(f"{step}/verdict/{number}", judge, is_local=True)
            if not verdict["violations"] and self._spec.validating_actions:
                verdict = await self._judge_by_actions(f"{step}/check/{number}", stream, verdict)
            if not verdict["violations"]:
                return Outcome(text=text, data=verdict["data"], reasoning=reasoning)
            if not self._retries_left:
                raise OutputInvalid(f"The answer was rejected: {'; '.join(verdict['violations'])}")
            self._retries_left -= 1
            new_instructions = None
            if verdict["unread"] and contract.fall_back():
                new_instructions = contract.instructions()
            correction = prompt.build_correction(verdict["violations"], new_instructions)
            self._conversation.add(Segment(name, [reply.message, correction]))
        raise AssertionError("unreachable")

    def _reject_reply(
        self, name: str, reply: Reply, stream: AnswerStream, *, is_last: bool
    ) -> None:
        """Tell the model that its reply was empty, or that its calls were cut off."""
        if is_last and reply.cut:
            raise OutputTruncated("The model's limit on output tokens cut an action call short.")
        if is_last:
            raise ModelFailed("After its action calls, the model gave only empty replies.")
        stream.discard("action_calls" if reply.cut else "output_rejected")
        feedback = (
            prompt.build_cut_calls_feedback(reply.message)
            if reply.cut
            else prompt.build_empty_reply_feedback()
        )
        self._conversation.add(Segment(name, feedback))

    async def _get_whole_reply(self, name: str, stream: AnswerStream) -> Reply:
        """Get a reply that is whole, unless the model's own limit cut it in a call."""
        reply = await self._ask(name, stream, ())
        if self._spec.output and self._spec.output.long:
            reply = await continue_reply(self._ask, name, reply, stream)
        if reply.cut == "model" and not reply.message.calls:
            raise OutputTruncated("The model's limit on output tokens cut the answer short.")
        if reply.cut and reply.cut != "model":
            raise self._context.budget.build_limit_error(reply.cut)
        return reply

    async def _ask(self, name: str, sink: StreamSink, added: Sequence[Message]) -> Reply:
        self._compactor.begin(name, added)
        reply = await self._model_caller.ask(name, self._compactor, sink, self._key_id)
        self._key_id = reply.key_id  # a prompt's cache and its signed reasoning go with the key
        return reply

    def _build_request(self, added: Sequence[Message]) -> ModelRequest:
        """Make a request of the conversation as it stands, with these messages after it."""
        contract = self._contract
        options = self._spec.options
        conversation = self._conversation
        if conversation.has_artifacts:
            self._offer_artifact_reader()
        # In schema mode, a continuation would start a new document.
        schema = contract.schema if contract and contract.format == "json" and not added else None
        return ModelRequest(
            messages=(*conversation.build_messages(), *added),
            tools=tuple(self._toolset.tools),
            max_output_tokens=find_output_cap(options),
            options=options,
            schema=schema,
            shared_messages=conversation.count_before_question(),
            may_continue=bool(
                self._toolset.tools
                or conversation.turns
                or added
                or self._context.prompt.in_session
            ),
        )

    async def _judge(self, contract: OutputContract, stream: AnswerStream, text: str) -> Json:
        verdict = await contract.judge(stream.read(text))
        if not verdict.violations:
            if not verdict.parsed.streamed:
                stream.restate(text, verdict.parsed)
            return {"data": verdict.parsed.data, "violations": []}
        return await self._reject_answer(stream, verdict.violations, bool(verdict.parsed.problem))

    async def _judge_by_actions(self, step: str, stream: AnswerStream, verdict: Json) -> Json:
        actions = self._spec.validating_actions
        violations = await call_validators(self._context, step, actions, verdict["data"])
        if not violations:
            return verdict
        reject = partial(self._reject_answer, stream, violations, False)
        return await self._run.step(f"{step}/rejected", reject, is_local=True)

    async def _reject_answer(
        self, stream: AnswerStream, violations: list[str], is_unread: bool
    ) -> Json:
        will_retry = self._retries_left > 0
        self._run.journal.emit(
            OutputRejected(step=stream.step, violations=violations, will_retry=will_retry)
        )
        if will_retry:
            stream.discard("output_rejected", inherited=True)
        return {"violations": violations, "unread": is_unread}

    async def _call_actions(self, step: str, reply: Reply) -> None:
        calls = [call for call in reply.message.calls if not self._toolset.is_shown_only(call.name)]
        records = await self._run.parallel(
            [
                self._toolset.call_for_model(f"{step}/call/{i}", call)
                for i, call in enumerate(calls, 1)
            ]
        )
        self._passages += sources.find_passages(records)
        results = [
            CallResult(
                call,
                record,
                prompt.build_result_message(call, record, self._was_edited(call, record)),
            )
            for call, record in zip(calls, records, strict=True)
        ]
        segment = Segment(step, [reply.message, *(each.result for each in results)])
        for index, (call, record) in enumerate(zip(calls, records, strict=True), 1):
            if times := self._repeats.note(record):
                segment.notes[index] = prompt.format_repetition_note(times)
            if record.redact:
                segment.redacted[index] = prompt.build_result_message(
                    call, redact(record), False
                ).text
            if record.artifacts:
                self._offer_artifact_reader()
                segment.messages += await self._load_images(record)
        if self._role.caller:
            self._role.caller.note_round(reply.message, results)
        for hook in self._hooks:
            segment.permanent += await hook.after_turn(self._toolset, step, results)
        if reply.dropped_calls:
            note = prompt.format_dropped_calls_note(len(calls), reply.dropped_calls)
            segment.notes[len(calls)] = segment.notes.get(len(calls), "") + note
        self._conversation.add(segment)

    def _was_edited(self, call: ToolCall, record: ActionRecord) -> bool:
        granted = self._toolset.find(call.name)
        if not (granted and record.approved_by):
            return False
        with suppress(CallRefused):
            original = parse_arguments(call.arguments, granted, by_model=True)
            return record.tries > 0 and bool(record.arguments != original)
        return False

    async def _load_images(self, record: ActionRecord) -> list[Message]:
        """Load a result's images in messages of their own, since most providers take none in it."""
        messages: list[Message] = []
        granted = self._toolset.find(record.action)
        if not (granted and granted.pinned.show_images):
            return messages
        for number, artifact in enumerate(record.artifacts, 1):
            if not artifact.media_type.startswith("image/"):
                continue
            images = [Attachment(path=artifact.path)]
            prefix = f"{record.step}/{number}/"
            with suppress(AttachmentFailed):
                loaded = await attachments.load(self._context, prefix, images)
                messages += [
                    Message(role="user", text=artifact.path, media=(found,))
                    for found in loaded
                    if isinstance(found, Media)
                ]
        return messages
