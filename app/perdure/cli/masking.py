"""Keeping what `redact` hides out of the prompts that `--debug` prints."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import Message, ToolCall
from perdure.core.records import ActionRecord
from perdure.core.redaction import HIDDEN, MIN_ECHO, redact


class Mask:
    """The secrets of one request, from its execution's records as the journal has them."""

    def __init__(self, records: Sequence[ActionRecord], messages: Sequence[Message]) -> None:
        marked = {record.action: record for record in records if record.redact}
        calls = [call for message in messages for call in message.calls if call.name in marked]
        self._call_ids = {call.id for call in calls}
        # A record has the arguments as they were edited, and a call as the model wrote them.
        asked = [
            marked[c.name].model_copy(update={"arguments": _parse_arguments(c)}) for c in calls
        ]
        found: set[str] = set()
        for record in (*records, *asked):
            shown = redact(record)
            found.update(
                _list_hidden([record.arguments, record.result], [shown.arguments, shown.result])
            )
        self._secrets = sorted(filter(None, found), key=len, reverse=True)

    def apply(self, text: str, call_id: str | None = None) -> str:
        """Hide the secrets in a text.

        A short value is hidden only in its own call and result, as it could turn up anywhere.
        """
        for secret in self._secrets:
            if len(secret) >= MIN_ECHO or call_id in self._call_ids:
                text = HIDDEN.join(part.replace(secret, HIDDEN) for part in text.split(HIDDEN))
        return text


def _parse_arguments(call: ToolCall) -> Json:
    with suppress(ValueError):
        return codec.loads(call.arguments)
    return call.arguments


def _list_hidden(whole: Json, shown: Json) -> Iterator[str]:
    """Yield each value that is not shown, in every way that JSON may spell it."""
    if isinstance(whole, dict | list):
        for key in whole if isinstance(whole, dict) else range(len(whole)):
            yield from _list_hidden(whole[key], shown if shown == HIDDEN else shown[key])
    elif shown == HIDDEN and whole != HIDDEN:
        yield codec.as_text(whole)
        yield codec.dumps(whole).strip('"')
        yield json.dumps(whole).strip('"')
