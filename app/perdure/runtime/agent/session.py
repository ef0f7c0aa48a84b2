"""The earlier turns of its session that an execution begins with.

session                 the turns as they are shown, after the stored summary if it uses one
session/summary/...     the replies that made a new summary, and that it was stored
session/summarized      what is shown in place of `session` after that; or null
"""

from collections.abc import Sequence
from functools import partial

from perdure.core import codec
from perdure.core.backoff import retry_on_outage
from perdure.core.codec import Json
from perdure.core.events import ContextCompacted
from perdure.core.messages import Message
from perdure.runtime.agent import history, prompt
from perdure.runtime.agent.compaction import compute_prompt_limit
from perdure.runtime.agent.compaction_plan import KEPT_TOKENS
from perdure.runtime.agent.conversation import Segment, Shortening
from perdure.runtime.agent.server_tools import list_deferred
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.agent.summary import compute_summary_tokens, find_summarizer
from perdure.runtime.context import ExecutionContext, SessionHistory
from perdure.runtime.models.model import ModelRequest, find_output_cap
from perdure.runtime.models.tokens import BYTES_PER_TOKEN, estimate_text

MAX_SUMMARIZED_CHARS = 2_000_000
"""Of a session that is first summarised late, only so much is read."""
MIN_LIMIT_TOKENS = 4000
HISTORY_SHARE = 0.7
"""Of the room in a prompt. The rest is for the execution's own calls."""


async def load_turns(
    context: ExecutionContext, session: str, chars: int, *, tell_model: bool
) -> list[Message]:
    """Return the latest turns, within so many characters."""
    run = context.run

    async def read() -> Json:
        past = await retry_on_outage(
            partial(context.sessions.turns, session, chars, since_summary=False)
        )
        visible = history.select_latest(list(past.turns.values()), chars, past.earlier_chars)
        visible = history.restore_attachments(visible, past)
        kept = sum(message.role == "user" for message in visible)
        if dropped := past.earlier_turns + len(past.turns) - kept:
            event = ContextCompacted(
                step="session", reason="max_history_chars", dropped_turns=dropped
            )
            run.journal.emit(event)
            if tell_model:
                visible.insert(0, prompt.build_omission_note(prompt.EARLIER_TURNS, None))
        return _dump_messages(visible)

    return _load_messages(await run.step("session", read))


async def load_turns_with_summary(
    context: ExecutionContext, spec: AgentSpec, session: str, chars: int
) -> list[Message]:
    """Return the summary and the turns since. When those are too many, the older ones join it."""
    run = context.run
    past: SessionHistory | None = None

    async def read_past() -> SessionHistory:
        nonlocal past
        max_chars = max(chars, MAX_SUMMARIZED_CHARS)
        past = past or await retry_on_outage(
            partial(context.sessions.turns, session, max_chars, since_summary=True)
        )
        return past

    async def read() -> Json:
        found = await read_past()
        latest = history.select_latest(list(found.turns.values()), chars)
        return _dump_messages(
            _prepend_summary(found.summary, history.restore_attachments(latest, found))
        )

    async def summarize() -> Json:
        visible = _dump_messages(await _summarize(context, spec, await read_past(), chars))
        return None if visible == plain else visible

    # A retry of an execution that fails over its summary has at least the plain turns.
    plain = await run.step("session", read)
    return _load_messages(await run.step("session/summarized", summarize) or plain)


async def _summarize(
    context: ExecutionContext, spec: AgentSpec, past: SessionHistory, chars: int
) -> list[Message]:
    turns = list(past.turns.values())
    summary = past.summary
    limit, room = _measure_room(context, spec, chars)
    by_chars = _count_to_summarize(list(map(history.count_chars, turns)), chars)
    by_tokens = _count_to_summarize(list(map(_estimate_when_cut, turns)), room) if room else 0
    number = min(max(by_chars, by_tokens), len(turns) - 1)  # the latest stays as it is
    if number > 0:
        summarizer = find_summarizer(context, spec)
        journal = context.run.journal
        assert summarizer
        messages = [message for turn in turns[:number] for message in turn]
        text = await summarizer.extend("session/summary", summary, messages, limit)
        summary = text

        async def save(transaction: object) -> Json:
            await context.sessions.save_summary(past, number, text, transaction)
            return {}

        await journal.transact("session/summary/saved", save, "note")
        event = ContextCompacted(
            step="session",
            reason="max_history_chars" if by_chars > by_tokens else "context_tokens",
            dropped_turns=number,
            summarized=True,
        )
        journal.emit(event)
    latest = history.select_latest(turns[max(number, 0) :], chars)
    return _prepend_summary(summary, history.restore_attachments(latest, past))


def _measure_room(context: ExecutionContext, spec: AgentSpec, chars: int) -> tuple[int, int | None]:
    """Return the tokens that a prompt may have, and its history's if the window is known."""
    alias = spec.model_for("executor")
    model = context.catalog.models(alias)[0] if alias else None
    limit = model.overflow_limit if model else None
    if model and (window := model.context_tokens):
        request = ModelRequest(
            [], options=spec.options, max_output_tokens=find_output_cap(spec.options)
        )
        limit = min(compute_prompt_limit(window, model, request), limit or window)
    if limit is None:
        return max(chars // BYTES_PER_TOKEN, MIN_LIMIT_TOKENS), None
    slots = [getattr(spec, slot) for slot in ("system", *prompt.SLOTS, "history", "output")]
    deferred = list_deferred(context.actions.values())
    tools = [each.pinned.as_tool(n) for n, each in context.actions.items() if n not in deferred]
    taken = estimate_text(codec.dumps([slots, tools])) + compute_summary_tokens(limit)
    return limit, max(int((limit - taken) * HISTORY_SHARE), 1)


def _estimate_when_cut(turn: history.TurnMessages) -> int:
    """Estimate a turn's tokens once its results are cut, which happens before any turn goes."""
    return Segment("", turn, shortening=Shortening(tokens=KEPT_TOKENS)).tokens


def _count_to_summarize(sizes: Sequence[int], room: int) -> int:
    """Count the oldest turns that go: none while all fit, and then enough to free half."""
    return history.count_to_drop(sizes, room // 2, 1) if sum(sizes) > room else 0


def _prepend_summary(summary: str | None, messages: list[Message]) -> list[Message]:
    return (
        [prompt.build_omission_note(prompt.EARLIER_TURNS, summary), *messages]
        if summary
        else messages
    )


def _dump_messages(messages: Sequence[Message]) -> Json:
    return [message.model_dump(exclude_defaults=True) for message in messages]


def _load_messages(stored: Json) -> list[Message]:
    return [Message.model_validate(message) for message in stored]
