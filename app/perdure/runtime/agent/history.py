"""A session's history: what each execution leaves as its turn, and what a later one is shown.

A turn is a question, the action calls with their results, and an answer, however it ended. So any
run of whole turns is a conversation that every provider accepts.
"""

import math
from collections.abc import Sequence
from itertools import groupby

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import Message, ToolCall
from perdure.core.records import ActionRecord, Outcome, Status
from perdure.runtime.agent import prompt
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.context import SessionHistory

MAX_RESULT_CHARS = 8000
NO_INPUT = "[No input.]"
NO_ANSWER = "[No answer.]"
UNCHECKED = "[This was not passed by the guards.]"
"""What a turn holds in place of a question or a result, until its guards have passed that."""
STILL_OPEN = "[This turn is still open. It waits for a person, and will go on by itself.]"
TurnMessages = list[Message]


def extract_subject(spec: AgentSpec) -> str:
    """Return the request's input as text, or failing that, whatever stands in for it."""
    candidates = [
        getattr(spec, "goal", None),
        spec.input,
        spec.instruct,
        spec.info,
        *(past.content for past in spec.history[-1:]),
    ]
    return next(
        (codec.as_text(candidate) for candidate in candidates if candidate not in (None, "")), ""
    )


def format_question(spec: AgentSpec, *, for_user: bool = False) -> str:
    """Return the question that a session keeps of a request.

    The other slots come anew with every request, and so are not kept. A user reads their turns,
    so no part of the agent's prompt stands in for what they said.
    """
    if for_user:
        hidden: dict[str, Json] = {"instruct": None, "info": None}
        hidden["history"] = [past for past in spec.history[-1:] if past.role == "user"]
        if spec.input not in (None, ""):
            hidden["goal"] = None
        spec = spec.model_copy(update=hidden)
    attached = [f"[Attached: {each.name or each.path or 'a file'}]" for each in spec.attachments]
    parts = [part for part in (extract_subject(spec), *attached) if part.strip()]
    return "\n".join(parts) or NO_INPUT


def format_answer(status: Status, outcome: Outcome) -> str:
    """Return the answer that a session keeps of an execution, however that ended."""
    text = outcome.text or ("" if outcome.data is None else codec.dumps(outcome.data))
    if outcome.tool_calls:
        calls = [f"{call.name} with {codec.as_text(call.arguments)}" for call in outcome.tool_calls]
        return f"{text}\n\n[Asked the caller to run {'; '.join(calls)}.]".lstrip()
    if status == "completed":
        return text if text.strip() else NO_ANSWER
    ending = "was cancelled" if status == "cancelled" else "failed"
    return f"{text}\n\n[This turn {ending} before it was finished.]".lstrip()


def build_turn(
    question: str, records: Sequence[ActionRecord], answer: str, rounds: Sequence[Message] = ()
) -> TurnMessages:
    """Build a session's turn from an execution's question, action calls and answer.

    `rounds` are those that it began with, after its caller had run tools.
    """
    turn = [Message(role="user", text=question), *(_cut(m, MAX_RESULT_CHARS) for m in rounds)]
    made = [record for record in records if record.effect]  # else there is no such action
    for _, group in groupby(made, key=lambda record: record.step.rpartition("/call/")[0]):
        exchanges = [(_as_call(record), record) for record in group]
        turn.append(Message(role="assistant", calls=tuple(call for call, _ in exchanges)))
        turn += [
            _cut(prompt.build_result_message(*each, False), MAX_RESULT_CHARS) for each in exchanges
        ]
    return [*turn, Message(role="assistant", text=answer)]


def count_chars(messages: Sequence[Message]) -> int:
    """Count the characters of the messages and their calls."""
    return sum(len(m.text) + sum(len(c.name + c.arguments) for c in m.calls) for m in messages)


def count_to_drop(sizes: Sequence[int], room: int, step: int, earlier_size: int = 0) -> int:
    """Count the oldest turns that must go for the rest to fit.

    Turns go in whole steps, counted from the conversation's start. So the next executions begin at
    the same turn without knowing of this one, and the provider's cache holds. `earlier_size` is
    that of the turns before these.
    """
    excess = earlier_size + sum(sizes) - room
    if excess <= 0:
        return 0
    step = max(step, 1)
    boundary = math.ceil(excess / step) * step
    for number, size in enumerate(sizes):
        is_last = number == len(sizes) - 1
        if earlier_size >= excess and (earlier_size + size > boundary or is_last):
            return number
        earlier_size += size
    return len(sizes)


def select_latest(
    turns: Sequence[TurnMessages], chars: int, earlier_chars: int = 0
) -> list[Message]:
    """Return the latest whole turns, within so many characters; or else a part of the last."""
    sizes = list(map(count_chars, turns))
    kept = turns[count_to_drop(sizes, chars, chars // 2, earlier_chars) :]
    if turns and not kept:
        return _shorten_turn(turns[-1], chars)
    return [message for turn in kept for message in turn]


def restore_attachments(messages: Sequence[Message], past: SessionHistory) -> list[Message]:
    """Put attachments back into the questions of these messages, which are the latest turns."""
    restored = list(messages)
    questions = [index for index, message in enumerate(messages) if message.role == "user"]
    for index, turn in zip(reversed(questions), reversed(past.turns), strict=False):
        if attached := past.attachments.get(turn):
            text = "\n\n".join(filter(None, [attached.text, messages[index].text]))
            restored[index] = Message(role="user", text=text, media=attached.media)
    return restored


def flatten_calls(messages: Sequence[Message]) -> list[Message]:
    """Turn calls and their results into prose, since some providers refuse them with no tools."""
    plain: list[Message] = []
    calls: dict[str | None, ToolCall] = {}
    call_lines: list[str] = []
    for message in messages:
        if message.calls:
            calls = {call.id: call for call in message.calls}
            call_lines += filter(None, [message.text])
        elif call := calls.get(message.call_id):
            call_lines.append(f"[Called {call.name} with {call.arguments}: {message.text}]")
        else:
            text = "\n".join([*call_lines, message.text])
            plain.append(Message(role=message.role, text=text, media=message.media))
            call_lines = []
    return [*plain, Message(role="user", text="\n".join(call_lines))] if call_lines else plain


def _as_call(record: ActionRecord) -> ToolCall:
    arguments = record.arguments if isinstance(record.arguments, dict) else {}
    # Nine letters and digits is the one form of id that every provider takes.
    return ToolCall(id=record.id[-9:], name=record.action, arguments=codec.dumps(arguments))


def _shorten_turn(turn: TurnMessages, chars: int) -> list[Message]:
    question, *exchanges, answer = turn
    for start, message in enumerate(exchanges):
        kept = [question, *exchanges[start:], answer]
        if message.calls and count_chars(kept) <= chars:
            return kept
    if chars < 2:
        return []
    question = _cut(question, max(chars // 2, chars - len(answer.text)))
    return [question, _cut(answer, chars - len(question.text))]


def _cut(message: Message, chars: int) -> Message:
    if len(message.text) <= chars:
        return message
    return message.model_copy(update={"text": message.text[: chars - 1] + "…"})
