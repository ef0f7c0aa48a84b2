"""Prompt slots, as messages."""

from collections.abc import Mapping, Sequence

from perdure.runtime.agent.attachments import TextFile
from perdure.runtime.agent.seam import anchor_of
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.core.codec import Json, as_text, dumps
from perdure.runtime.core.messages import Media, Message, ToolCall
from perdure.runtime.core.records import ActionRecord
from perdure.runtime.output.contract import Contract

SLOTS = ("info", "instruct", "examples", "input")


def opening(
    spec: AgentSpec,
    contract: Contract | None,
    attached: Sequence[Media | TextFile],
    earlier: Sequence[Message],
    drawn: Mapping[str, Sequence[Json]],
    added: Mapping[str, str],
) -> list[Message]:
    """`drawn` has what was recalled or retrieved. As JSON, none of it can pose as a section."""
    messages = [] if spec.system is None else [Message(role="system", text=as_text(spec.system))]
    messages += [Message(role=past.role, text=as_text(past.content)) for past in spec.history]
    asks_by_history = spec.history and all(getattr(spec, slot) is None for slot in SLOTS)
    question = [messages.pop()] if asks_by_history and messages[-1].role == "user" else []
    messages += [*earlier, *question]
    sections = list(added.items())
    sections += [(title, "\n".join(map(dumps, items))) for title, items in drawn.items() if items]
    sections += [(f"FILE {dumps(f.name)}", f.text) for f in attached if isinstance(f, TextFile)]
    sections += [(s.upper(), as_text(v)) for s in SLOTS if (v := getattr(spec, s)) is not None]
    if contract:
        sections.append(("OUTPUT", contract.instructions()))
    text = "\n\n".join(f"[{title}]\n{body}" for title, body in sections)
    if [title for title, _ in sections] == ["INPUT"]:
        text = sections[0][1]
    media = tuple(each for each in attached if isinstance(each, Media))
    if sections or media:
        messages.append(Message(role="user", text=text, media=media))
    return messages


def action_result(call: ToolCall, record: ActionRecord, edited: bool) -> Message:
    """The model must learn of an edit, or it would report what it asked for as done."""
    if record.status == "success" and not edited:
        return Message(role="tool", call_id=call.id, text=as_text(record.result))
    report: dict[str, object] = {"status": record.status}
    if edited:
        report["arguments_as_edited_by_an_operator"] = record.arguments
    report |= {"error": record.error.message} if record.error else {"result": record.result}
    return Message(role="tool", call_id=call.id, text=as_text(report), is_error=bool(record.error))


def correction(violations: Sequence[str], new_instructions: str | None) -> Message:
    listed = "\n".join(f"- {violation}" for violation in violations)
    text = f"That answer was rejected:\n{listed}\nWrite the whole answer again, corrected."
    if new_instructions:
        text += f" Use another format this time.\n{new_instructions}"
    return Message(role="user", text=text)


def going_on(written: str) -> list[Message]:
    text = (
        "Your answer was cut off by a length limit. Go on with it. Begin by repeating exactly its "
        "last characters, which follow, and then write the rest. Add no remark and no new code "
        f"fence.\n\n{anchor_of(written)}"
    )
    return [Message(role="assistant", text=written), Message(role="user", text=text)]
