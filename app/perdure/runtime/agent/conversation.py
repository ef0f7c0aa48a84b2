"""An agent's messages, in the parts that compaction keeps, shortens or drops."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pydantic import BaseModel, Field

from perdure.core import codec
from perdure.core.messages import Message, ToolCall
from perdure.runtime.actions.artifacts import READ_ARTIFACT_NAME
from perdure.runtime.agent import prompt
from perdure.runtime.models.tokens import cut_to_tokens, estimate_messages, estimate_text

POINTER_TOKENS = 90
"""What it takes to say where the rest of a result is."""
_LISTED_ARGUMENT_TOKENS = 40


class Shortening(BaseModel):
    """How a segment was shortened. A stored format, which holds none of its text."""

    tokens: int
    """That each result, and each call's arguments, may keep."""
    artifacts: dict[int, str] = Field(default_factory=dict)
    """By a result's index in the segment: where it can be read whole."""
    keeps_calls: bool = False
    """If so, the calls and their signed reasoning stay as the model wrote them."""


class Compaction(BaseModel):
    """One change to a conversation. A stored format."""

    shortened: dict[str, Shortening] = Field(default_factory=dict)
    dropped: list[str] = Field(default_factory=list)
    summary: str | None = None
    listed_tokens: int = 0
    """How much may be said of the calls that were dropped."""
    limits: dict[str, int] = Field(default_factory=dict)
    """By alias: the most tokens to send since its provider refused more."""


@dataclass
class Segment:
    """Messages that stay or go together: an earlier turn, or a reply and what answered it."""

    name: str
    messages: list[Message]
    permanent: list[Message] = field(default_factory=list)
    """Messages that follow it, and stay when it is dropped."""
    redacted: dict[int, str] = field(default_factory=dict)
    """By index: what may be stored of a result that has values to hide."""
    notes: dict[int, str] = field(default_factory=dict)
    """By index: what is added to a result, however that is cut."""
    shortening: Shortening | None = None

    @cached_property
    def visible(self) -> list[Message]:
        """Its messages as the model sees them: shortened, and with their notes."""
        visible = list(self.messages)
        if self.shortening:
            visible = [self._shorten(index, self.shortening) for index in range(len(visible))]
        for index, note in self.notes.items():
            visible[index] = visible[index].model_copy(update={"text": visible[index].text + note})
        return visible

    @property
    def cuttable(self) -> list[Message]:
        """The messages that may be cut: its results, or the rejected answer that it begins with."""
        first = self.messages[0]
        if first.role == "assistant" and not first.calls and self.messages[-1].role == "user":
            return [first]
        return [message for message in self.messages if message.role == "tool"]

    @cached_property
    def tokens(self) -> int:
        return estimate_messages(self.visible)

    def find_results_over(self, tokens: int) -> dict[int, str]:
        """Return the storable text of each result that would be cut, by its index."""
        return {
            index: self.redacted.get(index, message.text)
            for index, message in enumerate(self.messages)
            if message.role == "tool" and _is_worth_cutting(message.text, tokens)
        }

    def list_calls(self) -> Iterator[str]:
        """Yield a line for each call, with what was asked and how it went."""
        calls = {call.id: call for message in self.messages for call in message.calls}
        artifacts = self.shortening.artifacts if self.shortening else {}
        for index, message in enumerate(self.messages):
            if call := calls.get(message.call_id or ""):
                arguments = cut_to_tokens(call.arguments, _LISTED_ARGUMENT_TOKENS)
                where = f", result in {codec.dumps(artifacts[index])}" if index in artifacts else ""
                status = "failed" if message.is_error else "done"
                yield f"{call.name} {arguments}: {status}{where}"

    def _shorten(self, index: int, shortening: Shortening) -> Message:
        message = self.messages[index]
        is_cuttable = message.role == "tool" or (index == 0 and self.cuttable[:1] == [message])
        if is_cuttable and _is_worth_cutting(message.text, shortening.tokens):
            start = cut_to_tokens(message.text, shortening.tokens)
            note = f"… cut from {len(message.text)} characters to fit the context window."
            if path := shortening.artifacts.get(index):
                offset = 0 if index in self.redacted else len(start)
                arguments = codec.dumps({"path": path, "offset": offset})
                note += f" For more, call {READ_ARTIFACT_NAME} {arguments}"
            return message.model_copy(update={"text": f"{start}\n[{note}]", "opaque": None})
        if message.role != "assistant" or shortening.keeps_calls:
            return message
        calls = tuple(_shorten_call(call, shortening.tokens) for call in message.calls)
        return message.model_copy(update={"calls": calls, "opaque": None})


class Conversation:
    """All that an agent's prompt is made of.

    In order: system messages, earlier turns, the question, and this execution's own rounds.
    """

    def __init__(self) -> None:
        self.system: list[Message] = []
        self.turns: list[Segment] = []
        self.question: list[Message] = []
        self.rounds: list[Segment] = []
        self.sections: Sequence[tuple[str, str]] = ()
        self.summary: str | None = None
        self.has_artifacts = False
        self._has_dropped_turns = False
        self._has_dropped_rounds = False
        self._dropped_calls: list[str] = []
        self._permanent: list[Message] = []
        self._listed_tokens = 0

    def open(self, opening: prompt.Opening) -> None:
        """Begin with the first prompt, split into its parts."""
        self.question = opening.messages[opening.question_at :]
        self.sections = opening.sections
        for message in opening.messages[: opening.question_at]:
            if message.role == "system":
                self.system.append(message)
            elif not self.turns or (message.role == "user" and not self._follows_omission()):
                self.turns.append(Segment(f"earlier/{len(self.turns) + 1}", [message]))
            else:
                self.turns[-1].messages.append(message)

    def add(self, segment: Segment) -> None:
        self.rounds.append(segment)

    def add_permanent(self, messages: Sequence[Message]) -> None:
        """Add messages at the end, which no compaction drops."""
        (self.rounds[-1].permanent if self.rounds else self._permanent).extend(messages)

    def build_messages(self) -> list[Message]:
        """Return the messages to send, with a note wherever some were dropped."""
        messages = [*self._build_before_question(), *self.question]
        if self._has_dropped_rounds:
            messages.append(
                prompt.build_omission_note(
                    prompt.EARLIER_CALLS, self.summary, self._list_dropped_calls()
                )
            )
        messages += self._permanent
        for segment in self.rounds:
            messages += [*segment.visible, *segment.permanent]
        return messages

    def count_before_question(self) -> int:
        return len(self._build_before_question())

    def estimate_fixed(self) -> int:
        """Estimate the tokens that no compaction can take out."""
        permanent = [message for segment in self.rounds for message in segment.permanent]
        return estimate_messages([*self.system, *self.question, *self._permanent, *permanent])

    def apply(self, compaction: Compaction) -> None:
        self.turns = _apply_shortenings(self.turns, compaction.shortened)
        self.rounds = _apply_shortenings(self.rounds, compaction.shortened)
        self.has_artifacts |= any(each.artifacts for each in compaction.shortened.values())
        dropped = set(compaction.dropped)
        self._has_dropped_turns |= any(segment.name in dropped for segment in self.turns)
        for segment in self.rounds:
            if segment.name in dropped:
                self._has_dropped_rounds = True
                self._dropped_calls += segment.list_calls()
                self._permanent += segment.permanent
        self.turns = [segment for segment in self.turns if segment.name not in dropped]
        self.rounds = [segment for segment in self.rounds if segment.name not in dropped]
        self.summary = compaction.summary or self.summary
        self._listed_tokens = compaction.listed_tokens

    def _follows_omission(self) -> bool:
        """Tell whether the latest message is the note of omitted turns.

        A session's note of what it left out is no turn, and goes with the one after it.
        """
        return self.turns[-1].messages[-1].text.startswith(f"[{prompt.EARLIER_TURNS}]")

    def _build_before_question(self) -> list[Message]:
        messages = list(self.system)
        if self._has_dropped_turns:
            summary = None if self._has_dropped_rounds else self.summary
            messages.append(prompt.build_omission_note(prompt.EARLIER_TURNS, summary))
        return messages + [message for segment in self.turns for message in segment.visible]

    def _list_dropped_calls(self) -> list[str]:
        """List the latest of the dropped calls, so that the model does not make them again."""
        lines: list[str] = []
        room = self._listed_tokens
        for line in reversed(self._dropped_calls):
            room -= estimate_text(line) + 1
            if room < 0:
                break
            lines.append(line)
        if not self._dropped_calls:
            return []
        heading = f"You had made {len(self._dropped_calls)} calls here, and need not repeat them."
        return [heading + (" The latest:" if lines else ""), *reversed(lines)]


def _apply_shortenings(segments: list[Segment], changes: Mapping[str, Shortening]) -> list[Segment]:
    return [
        replace(segment, shortening=changes[segment.name]) if segment.name in changes else segment
        for segment in segments
    ]


def _is_worth_cutting(text: str, tokens: int) -> bool:
    return estimate_text(text) > tokens + POINTER_TOKENS


def _shorten_call(call: ToolCall, tokens: int) -> ToolCall:
    if not _is_worth_cutting(call.arguments, tokens):
        return call
    arguments = codec.dumps({"cut": cut_to_tokens(call.arguments, tokens)})
    return ToolCall(id=call.id, name=call.name, arguments=arguments)
