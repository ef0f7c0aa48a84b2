"""Keeping a long conversation inside the model's window, without asking a model.

Old results and arguments shrink first, and then the oldest exchanges go. The ledger keeps them.
"""

from collections.abc import Sequence
from itertools import pairwise

from perdure.runtime.agent.aide import Aide
from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.messages import Message, ToolCall

KEPT_CHARS, LEAST_CHARS = 240, 60
GUIDED = "[GUIDANCE]\n"
"""How the messages begin that are never dropped."""
_CUT = " [… cut to save room. Make the call again to see the rest.]"


class Compactor(Aide):
    def __init__(self, room: int) -> None:
        """In bytes."""
        self._room = room

    def fit(self, messages: Sequence[Message]) -> Sequence[Message]:
        fitted, sizes = list(messages), list(map(_size, messages))
        # A session's calls have no author, and belong to the opening, which stays.
        rounds = [at for at, message in enumerate(fitted) if message.calls and message.author]
        if not rounds:
            return fitted
        for at in range(rounds[0], rounds[-1]):
            if sum(sizes) > self._room:
                fitted[at] = _shrunk(fitted[at], KEPT_CHARS)
                sizes[at] = _size(fitted[at])
        kept, left = fitted[: rounds[0]], self._room - sum(sizes[: rounds[0]])
        for start, end in pairwise([*rounds, None]):
            if sum(sizes[start:]) <= left:
                return kept + fitted[start:]
            if end is not None:
                guidance = list(filter(_is_guidance, fitted[start:end]))
                kept, left = kept + guidance, left - sum(map(_size, guidance))
        latest = fitted[rounds[-1] :]
        return kept + [_shrunk(each, max(KEPT_CHARS, left // len(latest))) for each in latest]


def abridged(value: Json, room: int) -> Json:
    """With its longest texts cut, until it takes no more than so many bytes."""
    most = room
    while len(codec.encode(value)) > room and most > LEAST_CHARS:
        most = max(LEAST_CHARS, most * 3 // 4)
        value = _cut(value, most)
    return value


def _cut(value: Json, most: int) -> Json:
    if isinstance(value, dict):
        return {key: _cut(child, most) for key, child in value.items()}
    if isinstance(value, list):
        return [_cut(child, most) for child in value]
    return f"{value[: most - 1]}…" if isinstance(value, str) and len(value) > most else value


def _is_guidance(message: Message) -> bool:
    return message.role == "user" and message.text.startswith(GUIDED)


def _size(message: Message) -> int:
    texts = [message.text, *(call.arguments for call in message.calls)]
    return sum(len(text.encode(errors="replace")) for text in texts)


def _shrunk(message: Message, most: int) -> Message:
    if message.role == "tool" and _size(message) > most:
        start = message.text.encode(errors="replace")[: most - len(_CUT) - 2]
        return message.model_copy(update={"text": start.decode(errors="ignore") + _CUT})
    if message.opaque:  # a provider checks its signature against what it wrote
        return message
    return message.model_copy(update={"calls": tuple(_brief(call, most) for call in message.calls)})


def _brief(call: ToolCall, most: int) -> ToolCall:
    if len(call.arguments) <= most or call.opaque:
        return call
    return call.model_copy(update={"arguments": codec.dumps({"cut": call.arguments[: most // 2]})})
