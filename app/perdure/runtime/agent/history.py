"""A session's history: what each execution leaves as its turn, and what a later one is shown.

A turn is a question, the action calls with their results, and an answer, however it ended. So any
run of whole turns is a conversation that every provider accepts.
"""

import math
from collections.abc import Sequence
from itertools import groupby

from perdure.core import codec
from perdure.core.messages import Message, ToolCall
from perdure.core.records import ActionRecord, Outcome, Status
from perdure.runtime.agent import prompt
from perdure.runtime.agent.spec import AgentSpec

MAX_RESULT_CHARS = 8000
TurnMessages = list[Message]


def subject_of(spec: AgentSpec) -> str:
    """The input, or failing that, whatever stands in for it."""
    asked = [
        getattr(spec, "goal", None),
        spec.input,
        spec.instruct,
        spec.info,
        *(past.content for past in spec.history[-1:]),
    ]
    return next((codec.as_text(said) for said in asked if said not in (None, "")), "")


def question_of(spec: AgentSpec) -> str:
    """The other slots are said anew with every request, and so are not kept."""
    attached = [f"[Attached: {each.name or each.path or 'a file'}]" for each in spec.attachments]
    parts = [part for part in (subject_of(spec), *attached) if part.strip()]
    return "\n".join(parts) or "[No input.]"


def answer_of(status: Status, outcome: Outcome) -> str:
    text = outcome.text or ("" if outcome.data is None else codec.dumps(outcome.data))
    if status == "completed":
        return text if text.strip() else "[No answer.]"
    ending = "was cancelled" if status == "cancelled" else "failed"
    return f"{text}\n\n[This turn {ending} before it was finished.]".lstrip()


def turn_of(question: str, records: Sequence[ActionRecord], answer: str) -> TurnMessages:
    turn = [Message(role="user", text=question)]
    made = [record for record in records if record.effect]  # else there is no such action
    for _, group in groupby(made, key=lambda record: record.step.rpartition("/call/")[0]):
        exchanges = [(_as_call(record), record) for record in group]
        turn.append(Message(role="assistant", calls=tuple(call for call, _ in exchanges)))
        turn += [_cut(prompt.action_result(*each, False), MAX_RESULT_CHARS) for each in exchanges]
    return [*turn, Message(role="assistant", text=answer)]


def size_of(messages: Sequence[Message]) -> int:
    return sum(len(m.text) + sum(len(c.name + c.arguments) for c in m.calls) for m in messages)


def count_to_drop(sizes: Sequence[int], room: int, step: int, gone: int = 0) -> int:
    """Say how many of the oldest turns must go for the rest to fit. `gone` came before them.

    Turns go in whole steps, counted from the conversation's start. So the next executions begin at
    the same turn without knowing of this one, and the provider's cache holds.
    """
    if (excess := gone + sum(sizes) - room) <= 0:
        return 0
    step = max(step, 1)
    boundary = math.ceil(excess / step) * step
    for number, size in enumerate(sizes):
        is_last = number == len(sizes) - 1
        if gone >= excess and (gone + size > boundary or is_last):
            return number
        gone += size
    return len(sizes)


def window(turns: Sequence[TurnMessages], chars: int, earlier_chars: int = 0) -> list[Message]:
    """Give the latest whole turns, within so many characters; or else a part of the last."""
    sizes = list(map(size_of, turns))
    kept = turns[count_to_drop(sizes, chars, chars // 2, earlier_chars) :]
    if turns and not kept:
        return _shortened(turns[-1], chars)
    return [message for turn in kept for message in turn]


def without_calls(messages: Sequence[Message]) -> list[Message]:
    """For a request with no actions, in which some providers refuse calls. They become prose."""
    plain: list[Message] = []
    calls: dict[str | None, ToolCall] = {}
    told: list[str] = []
    for message in messages:
        if message.calls:
            calls = {call.id: call for call in message.calls}
        elif call := calls.get(message.call_id):
            told.append(f"[Called {call.name} with {call.arguments}: {message.text}]")
        else:
            plain.append(Message(role=message.role, text="\n".join([*told, message.text])))
            told = []
    return plain


def _as_call(record: ActionRecord) -> ToolCall:
    arguments = record.arguments if isinstance(record.arguments, dict) else {}
    # Nine letters and digits is the one form of id that every provider takes.
    return ToolCall(id=record.id[-9:], name=record.action, arguments=codec.dumps(arguments))


def _shortened(turn: TurnMessages, chars: int) -> list[Message]:
    question, *exchanges, answer = turn
    for start, message in enumerate(exchanges):
        if message.calls and size_of(kept := [question, *exchanges[start:], answer]) <= chars:
            return kept
    if chars < 2:
        return []
    question = _cut(question, max(chars // 2, chars - len(answer.text)))
    return [question, _cut(answer, chars - len(question.text))]


def _cut(message: Message, chars: int) -> Message:
    if len(message.text) <= chars:
        return message
    return message.model_copy(update={"text": message.text[: chars - 1] + "…"})
