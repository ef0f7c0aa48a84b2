"""An agent's messages, in the parts that compaction keeps, shortens or drops."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pydantic import BaseModel, Field

from perdure.core import codec
from perdure.core.messages import Message, ToolCall
from perdure.runtime.actions.artifacts import READER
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
    """By a result's place in the segment: where it can be read whole."""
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
    lasting: list[Message] = field(default_factory=list)
    """They follow it, and stay when it goes."""
    redacted: dict[int, str] = field(default_factory=dict)
    """By place: what may be stored of a result that has values to hide."""
    notes: dict[int, str] = field(default_factory=dict)
    """By place: what is added to a result, however that is cut."""
    shortening: Shortening | None = None

    @cached_property
    def shown(self) -> list[Message]:
        shown = list(self.messages)
        if self.shortening:
            shown = [self._shorten(place, self.shortening) for place in range(len(shown))]
        for place, note in self.notes.items():
            shown[place] = shown[place].model_copy(update={"text": shown[place].text + note})
        return shown

    @property
    def cuttable(self) -> list[Message]:
        """Its results; or if it begins with an answer, which was rejected, that."""
        first = self.messages[0]
        if first.role == "assistant" and not first.calls and self.messages[-1].role == "user":
            return [first]
        return [message for message in self.messages if message.role == "tool"]

    @cached_property
    def tokens(self) -> int:
        return estimate_messages(self.shown)

    def results_over(self, tokens: int) -> dict[int, str]:
        """Give the storable text of each result that would be cut, by its place."""
        return {
            place: self.redacted.get(place, message.text)
            for place, message in enumerate(self.messages)
            if message.role == "tool" and _is_worth_cutting(message.text, tokens)
        }

    def list_calls(self) -> Iterator[str]:
        """Say in a line for each call what was asked and how it went."""
        calls = {call.id: call for message in self.messages for call in message.calls}
        artifacts = self.shortening.artifacts if self.shortening else {}
        for place, message in enumerate(self.messages):
            if call := calls.get(message.call_id or ""):
                arguments = cut_to_tokens(call.arguments, _LISTED_ARGUMENT_TOKENS)
                where = f", result in {codec.dumps(artifacts[place])}" if place in artifacts else ""
                yield f"{call.name} {arguments}: {'failed' if message.is_error else 'done'}{where}"

    def _shorten(self, place: int, shortening: Shortening) -> Message:
        message = self.messages[place]
        is_cuttable = message.role == "tool" or (place == 0 and self.cuttable[:1] == [message])
        if is_cuttable and _is_worth_cutting(message.text, shortening.tokens):
            start = cut_to_tokens(message.text, shortening.tokens)
            note = f"… cut from {len(message.text)} characters to fit the context window."
            if path := shortening.artifacts.get(place):
                offset = 0 if place in self.redacted else len(start)
                note += f" For more, call {READER} {codec.dumps({'path': path, 'offset': offset})}"
            return message.model_copy(update={"text": f"{start}\n[{note}]", "opaque": None})
        if message.role != "assistant" or shortening.keeps_calls:
            return message
        calls = tuple(_shorten_call(call, shortening.tokens) for call in message.calls)
        return message.model_copy(update={"calls": calls, "opaque": None})


class Conversation:
    """In order: system messages, earlier turns, the question, and this execution's own rounds."""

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
        self._lasting: list[Message] = []
        self._listed_tokens = 0

    def open(self, opening: prompt.Opening) -> None:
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

    def messages(self) -> list[Message]:
        messages = [*self._before_question(), *self.question]
        if self._has_dropped_rounds:
            messages.append(prompt.omission(prompt.EARLIER_CALLS, self.summary, self._listed()))
        messages += self._lasting
        for segment in self.rounds:
            messages += [*segment.shown, *segment.lasting]
        return messages

    def count_before_question(self) -> int:
        return len(self._before_question())

    def estimate_fixed(self) -> int:
        """Estimate the tokens that no compaction can take out."""
        lasting = [message for segment in self.rounds for message in segment.lasting]
        return estimate_messages([*self.system, *self.question, *self._lasting, *lasting])

    def apply(self, compaction: Compaction) -> None:
        self.turns = _shortened(self.turns, compaction.shortened)
        self.rounds = _shortened(self.rounds, compaction.shortened)
        self.has_artifacts |= any(each.artifacts for each in compaction.shortened.values())
        dropped = set(compaction.dropped)
        self._has_dropped_turns |= any(segment.name in dropped for segment in self.turns)
        for segment in self.rounds:
            if segment.name in dropped:
                self._has_dropped_rounds = True
                self._dropped_calls += segment.list_calls()
                self._lasting += segment.lasting
        self.turns = [segment for segment in self.turns if segment.name not in dropped]
        self.rounds = [segment for segment in self.rounds if segment.name not in dropped]
        self.summary = compaction.summary or self.summary
        self._listed_tokens = compaction.listed_tokens

    def _follows_omission(self) -> bool:
        """A session's note of what it left out is no turn, and goes with the one after it."""
        return self.turns[-1].messages[-1].text.startswith(f"[{prompt.EARLIER_TURNS}]")

    def _before_question(self) -> list[Message]:
        messages = list(self.system)
        if self._has_dropped_turns:
            summary = None if self._has_dropped_rounds else self.summary
            messages.append(prompt.omission(prompt.EARLIER_TURNS, summary))
        return messages + [message for segment in self.turns for message in segment.shown]

    def _listed(self) -> list[str]:
        """List the latest of the dropped calls, so that the model does not make them again."""
        lines: list[str] = []
        room = self._listed_tokens
        for line in reversed(self._dropped_calls):
            if (room := room - estimate_text(line) - 1) < 0:
                break
            lines.append(line)
        if not self._dropped_calls:
            return []
        heading = f"You had made {len(self._dropped_calls)} calls here, and need not repeat them."
        return [heading + (" The latest:" if lines else ""), *reversed(lines)]


def _shortened(segments: list[Segment], changes: Mapping[str, Shortening]) -> list[Segment]:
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
