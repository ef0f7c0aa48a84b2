"""From a server's question to the inbox, and back."""

from contextlib import suppress

from mcp import types

from perdure.core.codec import Json
from perdure.core.schemas.validation import check_schema
from perdure.runtime.actions.action import SignInRequired
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.durable.inbox import ItemDetails, describe_link


async def ask_person(
    params: types.ElicitRequestParams, action_context: ActionContext, seconds: float
) -> types.ElicitResult:
    """Put a form or a link in the inbox, and wait for the answer."""
    defaults = None
    if isinstance(params, types.ElicitRequestURLParams):
        details = describe_link(params.message, params.url)
    else:
        schema, defaults = _read_form(params.requested_schema)
        details = ItemDetails(prompt=params.message, response_schema=schema)
    call = action_context.record
    details |= ItemDetails(action=call.action, arguments=call.arguments, redact=call.redact)
    item = await action_context.ask("clarification", seconds, **details)
    if item.status != "answered":
        return types.ElicitResult(action="decline" if item.status == "denied" else "cancel")
    try:
        content = None if defaults is None else defaults | item.value
        return types.ElicitResult(action="accept", content=content)
    except ValueError:  # the protocol has no nested values
        return types.ElicitResult(action="cancel")


def read_sign_in(error: types.ErrorData, seconds: float) -> SignInRequired | None:
    """Read the first link that a refusal asks a person to open. The next try names any other."""
    with suppress(ValueError):
        for link in types.ElicitationRequiredErrorData.model_validate(error.data).elicitations:
            return SignInRequired(link.message, link.url, seconds)
    return None


def _read_form(requested: dict[str, Json]) -> tuple[dict[str, Json], dict[str, Json]]:
    """Return a form's schema and its defaults. A field with a default need not be filled in."""
    try:
        schema = check_schema(requested | {"type": "object"})
    except ValueError:
        return {"type": "object"}, {}
    defaults = {
        name: field["default"]
        for name, field in schema.get("properties", {}).items()
        if isinstance(field, dict) and field.get("default") is not None
    }
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if name not in defaults]
    return schema, defaults
