"""What an A2A client's message asks for: a new execution, or an answer to an inbox item."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from a2a.types import Message, Part
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf.json_format import MessageToDict

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.models import StrictModel, read_as
from perdure.core.records import InboxItem
from perdure.features.inbox.service import InboxAnswer
from perdure.runtime.agent.attachments import Attachment

_DECISION = re.compile(r"`?(approve|deny) +(\w+)`?[\s.,:]*(.*)", re.I | re.S)


@dataclass(frozen=True)
class Said:
    """A message's parts, by kind."""

    texts: list[str]
    data: list[Json]
    attachments: list[Attachment]

    @classmethod
    def read(cls, message: Message, written: Json) -> "Said":
        """Read a message. Its data is taken as it was written, which keeps integers whole."""
        pairs = list(zip(message.parts, written["parts"], strict=True))
        if any(part.WhichOneof("content") is None for part in message.parts):
            raise InvalidParamsError("message.parts: each needs text, data, raw or url.")
        return cls(
            texts=[part.text for part, _ in pairs if part.HasField("text")],
            data=[own["data"] for part, own in pairs if part.HasField("data")],
            attachments=[
                _as_attachment(part)
                for part, _ in pairs
                if part.WhichOneof("content") in ("raw", "url")
            ],
        )

    @property
    def value(self) -> Json:
        """Its data, if that is all it says, and otherwise its text and data as one text."""
        if len(self.data) == 1 and not self.texts:
            return self.data[0]
        return "\n\n".join([*self.texts, *map(codec.dumps, self.data)])


def names_an_item(said: Said, items: Sequence[InboxItem]) -> bool:
    """Tell whether the message says which inbox item it answers."""
    return _find_named_answer(said, items) is not None


def choose_item(said: Said, items: Sequence[InboxItem]) -> InboxItem:
    """Return the item that a message answers.

    A decision names its item, so that a late or repeated one cannot approve the next.
    """
    if said.attachments:
        raise InvalidParamsError("message.parts: an answer to a question takes no file.")
    named = _find_named_answer(said, items)
    if named is not None:
        item = next((item for item in items if item.id == named["inbox_id"]), None)
        if item is None:
            raise InvalidParamsError("inbox_id: the task has no such item.")
        return item
    item = next((item for item in items if item.status == "pending"), None)
    if item is None:
        raise InvalidParamsError("The task waits for an operator, and takes no answer from you.")
    if item.kind == "approval":
        raise InvalidParamsError(f"Reply `approve {item.id}` or `deny {item.id}`.")
    return item


def read_answer(said: Said, items: Sequence[InboxItem]) -> InboxAnswer:
    """Return what a message says to the item that it answers."""
    named = _find_named_answer(said, items)
    return InboxAnswer("answered", said.value) if named is None else _read_named_answer(named)


class _NamedAnswer(StrictModel):
    inbox_id: str
    approved: bool | None = None
    arguments: dict[str, Json] | None = None
    reason: str | None = None
    value: Json = None


def _find_named_answer(said: Said, items: Sequence[InboxItem]) -> Json:
    decision = _DECISION.fullmatch("\n".join(said.texts).strip())
    if decision and decision[2] in {item.id for item in items}:
        is_approved = decision[1].lower() == "approve"
        return {"inbox_id": decision[2], "approved": is_approved, "reason": decision[3] or None}
    return next((each for each in said.data if isinstance(each, dict) and "inbox_id" in each), None)


def _read_named_answer(named: Json) -> InboxAnswer:
    answer = read_as(_NamedAnswer, named)
    if answer.approved is None:
        return InboxAnswer("answered", answer.value)
    if answer.approved:
        return InboxAnswer("approved", answer.arguments, answer.reason)
    return InboxAnswer("denied", reason=answer.reason)


def _as_attachment(part: Part) -> Attachment:
    written = MessageToDict(part)
    fields = {"url": part.url} if part.HasField("url") else {"data": written["raw"]}
    fields |= {"name": part.filename} if part.filename else {}
    fields |= {"media_type": part.media_type} if part.media_type else {}
    try:
        return read_as(Attachment, fields)
    except Invalid as error:
        raise ContentTypeNotSupportedError(f"message.parts: {error.message}") from None
