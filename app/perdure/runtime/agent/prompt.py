"""Prompt slots, as messages."""

from collections.abc import Sequence

from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.core.codec import as_text
from perdure.runtime.core.messages import Message, ToolCall
from perdure.runtime.core.records import ActionRecord
from perdure.runtime.output.contract import Contract

SLOTS = ("info", "instruct", "examples", "input")


def opening(spec: AgentSpec, contract: Contract | None) -> list[Message]:
    messages = [] if spec.system is None else [Message(role="system", text=as_text(spec.system))]
    messages += [Message(role=past.role, text=as_text(past.content)) for past in spec.history]
    sections = {slot: as_text(v) for slot in SLOTS if (v := getattr(spec, slot)) is not None}
    if contract:
        sections["output"] = contract.instructions()
    if list(sections) == ["input"]:
        messages.append(Message(role="user", text=sections["input"]))
    elif sections:
        text = "\n\n".join(f"[{title.upper()}]\n{body}" for title, body in sections.items())
        messages.append(Message(role="user", text=text))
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


def correction(violations: Sequence[str]) -> Message:
    listed = "\n".join(f"- {violation}" for violation in violations)
    text = f"That answer was rejected:\n{listed}\nWrite the whole answer again, corrected."
    return Message(role="user", text=text)
