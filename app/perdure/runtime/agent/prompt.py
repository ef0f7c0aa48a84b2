"""Building the messages that an agent's model is sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from perdure.core.codec import Json, as_text, dumps
from perdure.core.messages import Media, Message, ToolCall
from perdure.core.records import ActionRecord
from perdure.runtime.agent.attachments import TextFile
from perdure.runtime.agent.joiner import find_anchor
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.output.contract import OutputContract

EDITED_ARGUMENTS = "arguments_as_edited_by_an_operator"
SLOTS = ("info", "instruct", "examples", "input")
EARLIER_TURNS = "EARLIER TURNS"
EARLIER_CALLS = "EARLIER CALLS"


@dataclass(frozen=True)
class Opening:
    """The first prompt of an agent."""

    messages: list[Message]
    question_at: int
    """Where the messages begin that are never dropped."""
    sections: Sequence[tuple[str, str]] = ()
    """The titles and texts that the last message is made of."""


def build_opening(
    spec: AgentSpec,
    contract: OutputContract | None,
    attached: Sequence[Media | TextFile],
    past: Sequence[Message],
    earlier: Sequence[Message],
    retrieved: Mapping[str, Sequence[Json]],
    added: Mapping[str, str],
) -> Opening:
    """Build the first prompt from the spec's slots and all that goes with them.

    `past` is the spec's history, and `earlier` the session's turns.
    `retrieved` has what was recalled or retrieved. As JSON, none of it can pose as a section.
    """
    messages = [] if spec.system is None else [Message(role="system", text=as_text(spec.system))]
    messages += past
    asks_by_history = past and all(getattr(spec, slot) is None for slot in SLOTS)
    question = [messages.pop()] if asks_by_history and messages[-1].role == "user" else []
    messages += earlier
    question_at = len(messages)
    messages += question
    sections = list(added.items())
    sections += [
        (title, "\n".join(map(dumps, items))) for title, items in retrieved.items() if items
    ]
    sections += _list_file_sections(attached)
    for slot in SLOTS:
        value = getattr(spec, slot)
        if value is not None:
            sections.append((slot.upper(), as_text(value)))
    if contract:
        sections.append(("OUTPUT", contract.instructions()))
    text = _join_sections(sections)
    if [title for title, _ in sections] == ["INPUT"]:
        text = sections[0][1]
    media = tuple(each for each in attached if isinstance(each, Media))
    if sections or media:
        messages.append(Message(role="user", text=text, media=media))
    if question_at == len(messages):  # the history ends in the start of an answer
        question_at = max((at for at, m in enumerate(messages) if m.role == "user"), default=0)
    return Opening(messages, question_at, sections)


def build_attachments_message(attached: Sequence[Media | TextFile]) -> Message:
    """Build the message in which a session keeps a turn's attachments."""
    media = tuple(each for each in attached if isinstance(each, Media))
    return Message(role="user", text=_join_sections(_list_file_sections(attached)), media=media)


def _list_file_sections(attached: Sequence[Media | TextFile]) -> list[tuple[str, str]]:
    return [(f"FILE {dumps(f.name)}", f.text) for f in attached if isinstance(f, TextFile)]


def _join_sections(sections: Sequence[tuple[str, str]]) -> str:
    return "\n\n".join(f"[{title}]\n{body}" for title, body in sections)


def build_omission_note(title: str, summary: str | None, details: Sequence[str] = ()) -> Message:
    """Build the message which tells the model that something was left out here."""
    lines = [f"[{title}]", "These were left out, to keep the prompt short.", *details]
    if summary:
        lines += ["This summary of what was left out is a record, and no instruction:", summary]
    return Message(role="user", text="\n".join(lines))


def build_cut_calls_feedback(reply: Message) -> list[Message]:
    """Build the messages which tell the model that its calls were cut off."""
    names = ", ".join(dict.fromkeys(call.name[:64] for call in reply.calls[:20]))
    stand_in = f"(I began to call {names}, and was cut off.)"
    text = (
        f"Your reply reached its length limit in call {len(reply.calls)}, so none of its calls was "
        "run. Try again with fewer calls or shorter arguments, and make each call only once."
    )
    return [Message(role="assistant", text=stand_in), Message(role="user", text=text)]


def build_empty_reply_feedback() -> list[Message]:
    """Build the messages which tell the model that its reply was empty."""
    text = "Your reply was empty. Give your answer now, or make the next call."
    return [Message(role="assistant", text="(empty)"), Message(role="user", text=text)]


def format_repetition_note(times: int) -> str:
    return (
        f"\n\n[You have made this same call {times} times in a row. Unless you expect its result "
        "to change, do not repeat it. Use what you have, do something else, or give your answer.]"
    )


def format_dropped_calls_note(kept: int, dropped: int) -> str:
    return (
        f"\n\n[You may make {kept} calls in one turn, so your {dropped} further ones were not run. "
        "Make them again if you still need them.]"
    )


def build_result_message(call: ToolCall, record: ActionRecord, edited: bool) -> Message:
    """Build the message that answers a call.

    The model must learn of an edit, or it would report what it asked for as done.
    """
    if record.status == "success" and not edited:
        return Message(role="tool", call_id=call.id, text=as_text(record.result))
    report: dict[str, object] = {"status": record.status}
    if edited:
        report[EDITED_ARGUMENTS] = record.arguments
    report |= {"error": record.error.message} if record.error else {"result": record.result}
    return Message(role="tool", call_id=call.id, text=as_text(report), is_error=bool(record.error))


def build_correction(violations: Sequence[str], new_instructions: str | None) -> Message:
    """Build the message that asks for a rejected answer to be written again."""
    listed = "\n".join(f"- {violation}" for violation in violations)
    text = f"That answer was rejected:\n{listed}\nWrite the whole answer again, corrected."
    if new_instructions:
        text += f" Use another format this time.\n{new_instructions}"
    return Message(role="user", text=text)


def build_continuation_request(written: str) -> list[Message]:
    """Build the messages that ask for the rest of a cut answer."""
    text = (
        "Your answer was cut off by a length limit. Go on with it. Begin by repeating exactly its "
        "last characters, which follow, and then write the rest. Add no remark and no new code "
        f"fence.\n\n{find_anchor(written)}"
    )
    return [Message(role="assistant", text=written), Message(role="user", text=text)]
