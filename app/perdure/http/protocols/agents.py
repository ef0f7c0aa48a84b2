"""What the protocols share: the agents that a key may start, and a conversation as a request."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.models import InputModel, read_as
from perdure.core.records import Execution
from perdure.features.definitions.service import Definition
from perdure.http.routing import AuthedRequest
from perdure.runtime.request import ExecutionRequest

_PAGE = 500


class CamelCase(InputModel):
    """A request body whose fields are written in camelCase."""

    model_config = ConfigDict(alias_generator=to_camel)


@dataclass(frozen=True)
class ConversationMessage:
    """One message, whichever protocol brought it."""

    role: str
    text: str
    attachments: Sequence[Json] = field(default=())


async def list_startable_agents(request: AuthedRequest) -> list[Definition]:
    agents = request.services.agents
    caller = request.caller
    page = await agents.search(caller.tenant, "", _PAGE)
    found = page
    while len(page) == _PAGE:
        page = await agents.search(caller.tenant, page[-1].name, _PAGE)
        found = found + page
    if caller.bounds.limits_starts:
        return [agent for agent in found if agent.name in (caller.bounds.agents or ())]
    return found


def as_request(
    agent: str, conversation: Sequence[ConversationMessage], **others: Json
) -> ExecutionRequest:
    """Build a request with only the fields that say something, since a bounded key may set few."""
    if not conversation or conversation[-1].role != "user":
        raise Invalid("messages: the last one must be the user's.")
    history = [
        {"role": "system" if message.role == "developer" else message.role, "content": message.text}
        for message in conversation[:-1]
        if message.text
    ]
    attachments = [each for message in conversation for each in message.attachments]
    fields = {"history": history, "attachments": attachments} | others
    given = {name: value for name, value in fields.items() if value}
    return read_as(ExecutionRequest, {"agent": agent, "input": conversation[-1].text} | given)


def format_answer(execution: Execution) -> str:
    """Return the answer as text.

    Declared output goes as the JSON that was checked, not as the model wrote it.
    """
    if execution.data is None or (execution.data_is_private and execution.text):
        return execution.text or ""
    return codec.dumps(execution.data)


def explain_no_answer(execution: Execution) -> tuple[str, str]:
    """Return a code and a message for an execution that has not completed."""
    if execution.error:
        return execution.error.code, execution.error.message
    if execution.status == "cancelled":
        return "execution_cancelled", f"The execution {execution.id} was cancelled."
    if execution.status == "waiting":
        waits = (f"{w.kind} {w.inbox_id or w.signal or ''}".strip() for w in execution.waiting_on)
        return "execution_waiting", f"The execution {execution.id} waits for: {', '.join(waits)}."
    return "execution_running", f"The execution {execution.id} is still {execution.status}."
