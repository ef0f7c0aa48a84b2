"""Keeping an agent's prompt inside its model's window.

`compaction_plan.py` decides what goes. Journal entries, under the reply that the prompt is for:

    NAME/compaction/K/artifacts     that the results which it cuts were stored
    NAME/compaction/K/summary/...   the replies that made its summary
    NAME/compaction/K               what it changed
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from perdure.core.backoff import retry_on_outage
from perdure.core.codec import Json
from perdure.core.errors import Refusal
from perdure.core.events import ContextCompacted
from perdure.core.messages import Message
from perdure.runtime.actions.artifacts import get_artifact_folder
from perdure.runtime.agent.compaction_plan import CompactionPlan, CompactionTarget
from perdure.runtime.agent.conversation import (
    Compaction,
    Conversation,
)
from perdure.runtime.agent.summary import Summarizer
from perdure.runtime.context import ExecutionContext
from perdure.runtime.models import tokens
from perdure.runtime.models.attempt import AttemptFault
from perdure.runtime.models.model import Model, ModelRequest
from perdure.runtime.workspace.contents import Precondition


class Compactor:
    """The `FittedPrompt` of one agent."""

    def __init__(
        self,
        context: ExecutionContext,
        conversation: Conversation,
        make_request: Callable[[Sequence[Message]], ModelRequest],
        summarizer: Summarizer | None,
        default_window: int | None,
    ) -> None:
        self._context = context
        self._journal = context.run.journal
        self._conversation = conversation
        self._make_request = make_request
        self._summarizer = summarizer
        self._default_window = default_window
        self._limits: dict[str, int] = {}
        self._reply_name = ""
        self._number = 0
        self._added: Sequence[Message] = ()

    def begin(self, reply_name: str, added: Sequence[Message]) -> None:
        """Turn to the prompt of that reply, and repeat what an earlier worker did to it."""
        self._reply_name = reply_name
        self._number = 0
        self._added = added
        while (entry := self._journal.get(self._next_name())) is not None:
            self._apply(Compaction.model_validate(entry))

    async def fit(self, model: Model) -> ModelRequest:
        request = self._build_request()
        limit = self._find_limit(model, request)
        if limit is None or tokens.estimate_request(request) <= limit:
            return request
        await self._compact(request, CompactionTarget(limit))
        return self._build_request()

    async def shorten(self, model: Model, overflow: AttemptFault) -> bool:
        """Compact the prompt after an overflow, and tell whether it is now shorter.

        There is only this one try, so without the provider's figures little is kept.
        """
        share = overflow.share_that_fits
        limit = int(overflow.prompt_tokens * (0.75 * share if share else 0.6))
        self._limits[model.alias] = limit
        model.note_overflow(limit)
        request = self._build_request()
        if tokens.estimate_request(request) >= overflow.prompt_tokens:
            kept_share = 0.5 if share else 0.25
            await self._compact(request, CompactionTarget(limit, "overflow", kept_share))
        return tokens.estimate_request(self._build_request()) < overflow.prompt_tokens

    def describe_largest_part(self) -> str:
        conversation = self._conversation
        estimate = tokens.estimate_messages
        parts = {
            "the system prompt": estimate(conversation.system),
            "the actions' descriptions": tokens.estimate_tools(self._build_request().tools),
            "the earlier turns": sum(segment.tokens for segment in conversation.turns),
            "the action calls and their results": sum(s.tokens for s in conversation.rounds),
            "the answer so far": estimate(self._added),
        }
        for title, text in conversation.sections:
            kind, _, name = title.partition(" ")
            parts[f"the {kind.lower()} {name[:200]}".strip()] = tokens.estimate_text(text)
        for media in (media for message in conversation.question for media in message.media):
            parts[f"the attachment {media.name[:200]!r}"] = tokens.estimate_media(media)
        question_tokens = sum(
            tokens.estimate_text(message.text) for message in conversation.question
        )
        parts["the question"] = question_tokens - sum(
            tokens.estimate_text(text) for _, text in conversation.sections
        )
        largest = max(parts, key=parts.__getitem__)
        return f"The largest part of the prompt is {largest}, at about {parts[largest]} tokens."

    def _build_request(self) -> ModelRequest:
        return self._make_request(self._added)

    def _next_name(self) -> str:
        return f"{self._reply_name}/compaction/{self._number + 1}"

    def _find_limit(self, model: Model, request: ModelRequest) -> int | None:
        window = model.context_tokens or self._default_window
        limits = [
            window and compute_prompt_limit(window, model, request),
            self._limits.get(model.alias),
        ]
        return min(filter(None, limits), default=None)

    def _apply(self, compaction: Compaction) -> None:
        self._conversation.apply(compaction)
        self._limits |= compaction.limits
        self._number += 1

    async def _compact(self, request: ModelRequest, target: CompactionTarget) -> None:
        conversation = self._conversation
        name = self._next_name()
        plan = CompactionPlan(conversation, get_artifact_folder(self._journal.execution_id), target)
        plan.make(request, self._added, summarizes=self._summarizer is not None)
        compaction = plan.compaction
        if not (compaction.shortened or compaction.dropped):
            return
        await self._context.run.pause_if_draining()
        compaction.limits = dict(self._limits)
        try:
            await self._store_artifacts(f"{name}/artifacts", plan.files)
        except Refusal:  # the prompt must fit all the same
            plan.files.clear()
            for shortening in compaction.shortened.values():
                shortening.artifacts.clear()
        if self._summarizer and plan.dropped:
            messages = [message for segment in plan.dropped for message in segment.messages]
            compaction.summary = await self._summarizer.extend(
                f"{name}/summary", conversation.summary, messages, target.limit
            )
        turns = min(len(plan.dropped), len(conversation.turns))
        event = ContextCompacted(
            step=self._reply_name.rpartition("/reply/")[0],
            reason=target.reason,
            cut_results=plan.cut_results,
            artifacts=list(plan.files),
            dropped_turns=turns,
            dropped_calls=sum(len(each.messages[0].calls) for each in plan.dropped[turns:]),
            summarized=compaction.summary is not None,
        )
        self._journal.record(name, compaction)
        self._journal.emit(event)
        self._apply(compaction)

    async def _store_artifacts(self, name: str, files: Mapping[str, bytes]) -> None:
        if not files or self._journal.get(name) is not None:
            return
        workspace = self._context.workspace
        owner = {"execution": self._journal.execution_id}
        staged = [
            await retry_on_outage(
                partial(workspace.stage_file, path, content, Precondition(), owner, owner)
            )
            for path, content in files.items()
        ]

        async def commit(transaction: object) -> Json:
            for store in staged:
                await store(transaction)
            return {}

        async with workspace.lock_writes():
            await self._journal.transact(name, commit, "note")


def compute_prompt_limit(window: int, model: Model, request: ModelRequest) -> int:
    """Return the tokens that a prompt may have, so that its reply fits in the window too."""
    max_output = window // 2 if request.max_output_tokens else window // 4
    return window - min(model.wanted_output_tokens(request), max_output)
