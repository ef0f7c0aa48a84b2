"""An execution's questions as MCP's elicitations, and the answers that come back."""

from mcp import types

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.records import Execution, InboxItem
from perdure.features.inbox.service import InboxAnswer
from perdure.http.routing import AuthedRequest

_FIELD = "answer"
_FORM_TYPES = ("string", "number", "integer", "boolean")


async def find_question(request: AuthedRequest, execution: Execution) -> InboxItem | None:
    """Return a question that the execution waits for, and that a form of one field can answer."""
    for wait in execution.waiting_on:
        if wait.kind == "clarification" and wait.inbox_id:
            item = await request.services.inbox.get(request.caller, wait.inbox_id)
            if item.status == "pending" and _build_field(item.response_schema):
                return item
    return None


def build_elicitation(item: InboxItem) -> types.ElicitRequest:
    fields = {_FIELD: _build_field(item.response_schema)}
    form = {"type": "object", "properties": fields, "required": [_FIELD]}
    message, form = codec.without_surrogates([item.prompt or "The agent needs an answer.", form])
    params = types.ElicitRequestFormParams(message=message, requested_schema=form)
    return types.ElicitRequest(params=params)


async def pass_on_answer(request: AuthedRequest, id: str, result: types.ElicitResult) -> None:
    """Answer a question as its user did. One that was dismissed stays in the inbox."""
    inbox = request.services.inbox
    if (await inbox.get(request.caller, id)).kind != "clarification":
        raise Invalid("Only a question can be answered over MCP.", code="wrong_kind")
    if result.action == "accept":
        value = (result.content or {}).get(_FIELD)
        await inbox.resolve(request.caller, id, InboxAnswer("answered", value))
    elif result.action == "decline":
        await inbox.resolve(request.caller, id, InboxAnswer("denied", reason="The user declined."))


def _build_field(schema: Json) -> Json:
    """Return a form's field for an answer, or None if MCP's forms have none that fits."""
    match schema:
        case None:
            return {"type": "string"}
        case {"enum": list(choices)}:
            are_texts = all(isinstance(choice, str) for choice in choices)
            return {"type": "string", "enum": choices} if are_texts else None
        case {"type": str(kind)} if kind in _FORM_TYPES:
            return {"type": kind}
    return None
