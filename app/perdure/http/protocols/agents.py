"""What every door shares: the agents that a key may start, and a conversation as a request."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.models import Received, read_as
from perdure.core.records import Execution
from perdure.features.definitions.service import Definition
from perdure.http.routing import AuthedRequest
from perdure.runtime.request import ExecutionRequest

_PAGE = 500


class CamelCase(Received):
    model_config = ConfigDict(alias_generator=to_camel)


@dataclass(frozen=True)
class ConversationMessage:
    """One message, whichever protocol brought it."""

    role: str
    text: str
    attachments: Sequence[Json] = field(default=())


async def startable(call: AuthedRequest) -> list[Definition]:
    agents = call.services.agents
    caller = call.caller
    found = page = await agents.search(caller.tenant, "", _PAGE)
    while len(page) == _PAGE:
        page = await agents.search(caller.tenant, page[-1].name, _PAGE)
        found = found + page
    if caller.bounds.apply:
        return [agent for agent in found if agent.name in (caller.bounds.agents or ())]
    return found


def as_request(
    agent: str, conversation: Sequence[ConversationMessage], **others: Json
) -> ExecutionRequest:
    """Sets only the fields that say something, since a key with bounds may set few."""
    if not conversation or conversation[-1].role != "user":
        raise Invalid("messages: the last one must be the user's.")
    history = [
        {"role": "system" if said.role == "developer" else said.role, "content": said.text}
        for said in conversation[:-1]
        if said.text
    ]
    attachments = [each for said in conversation for each in said.attachments]
    fields = {"history": history, "attachments": attachments} | others
    given = {name: value for name, value in fields.items() if value}
    return read_as(ExecutionRequest, {"agent": agent, "input": conversation[-1].text} | given)


def answer_of(execution: Execution) -> str:
    """Declared output goes as the JSON that was checked, not as the model wrote it."""
    if execution.data is None or (execution.data_is_private and execution.text):
        return execution.text or ""
    return codec.dumps(execution.data)


def why_no_answer(execution: Execution) -> tuple[str, str]:
    """A code and a message, for one that has not completed."""
    if execution.error:
        return execution.error.code, execution.error.message
    if execution.status == "cancelled":
        return "execution_cancelled", f"The execution {execution.id} was cancelled."
    if execution.status == "waiting":
        waits = (f"{w.kind} {w.inbox_id or w.signal or ''}".strip() for w in execution.waiting_on)
        return "execution_waiting", f"The execution {execution.id} waits for: {', '.join(waits)}."
    return "execution_running", f"The execution {execution.id} is still {execution.status}."
