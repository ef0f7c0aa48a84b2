"""Keeping a long conversation inside the model's window, without asking a model.

Old results and arguments shrink first, and then the oldest exchanges go. The ledger keeps them.
"""

from collections.abc import Sequence

from perdure.runtime.agent.aide import Aide
from perdure.runtime.core import codec
from perdure.runtime.core.messages import Message, ToolCall

KEPT_CHARS = 240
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
        opening, latest = sum(sizes[: rounds[0]]), fitted[rounds[-1] :]
        first = next((at for at in rounds if opening + sum(sizes[at:]) <= self._room), None)
        if first is not None:
            return fitted[: rounds[0]] + fitted[first:]
        share = max(KEPT_CHARS, (self._room - opening) // len(latest))
        return fitted[: rounds[0]] + [_shrunk(message, share) for message in latest]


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
