"""From a tool's result to JSON and artifacts, and from a server's question to the inbox."""

import base64
import binascii
from collections.abc import Callable
from contextlib import suppress

from mcp import types

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.schemas.validation import check_schema
from perdure.integrations.tools.functions import as_json
from perdure.runtime.actions import artifacts
from perdure.runtime.actions.action import ActionFailed
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.durable.inbox import ItemDetails

MAX_ARTIFACTS = 20


async def convert_result(
    result: types.CallToolResult,
    action_context: ActionContext,
    redact_secrets: Callable[[str], str],
) -> Json:
    """Return structured content or lone text as it is, and anything else as `{content: [...]}`."""
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if result.is_error:
        raise ActionFailed(
            redact_secrets("\n".join(texts)) or "The tool failed, and did not say why."
        )
    structured = result.structured_content
    if len(texts) == len(result.content):
        return as_json(_parse_if_json("\n".join(texts)) if structured is None else structured)
    blocks = [await _convert_block(block, action_context) for block in result.content]
    return as_json({"content": blocks} | ({} if structured is None else {"structured": structured}))


async def ask_person(
    params: types.ElicitRequestParams, action_context: ActionContext, seconds: float
) -> types.ElicitResult:
    prompt = params.message
    schema = None
    if isinstance(params, types.ElicitRequestURLParams):
        prompt = f"{prompt}\n{params.url}"
    else:
        schema = {"type": "object"}
        with suppress(ValueError):
            schema = check_schema(params.requested_schema | schema)
    call = action_context.record
    details = ItemDetails(prompt=prompt, response_schema=schema)
    details |= ItemDetails(action=call.action, arguments=call.arguments, redact=call.redact)
    item = await action_context.ask("clarification", seconds, **details)
    if item.status != "answered":
        return types.ElicitResult(action="decline" if item.status == "denied" else "cancel")
    try:
        return types.ElicitResult(action="accept", content=item.value if schema else None)
    except ValueError:  # the protocol has no nested values
        return types.ElicitResult(action="cancel")


def _parse_if_json(text: str) -> Json:
    """Parse a text that is JSON. Many servers write JSON as text, and a flow needs its fields."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return codec.loads_untrusted(text)
    return text


async def _convert_block(block: types.ContentBlock, action_context: ActionContext) -> Json:
    shown = block.model_dump(
        mode="json", exclude_none=True, exclude={"meta", "annotations", "icons"}
    )
    shown |= shown.pop("resource", {})
    encoded = shown.pop("data", None) or shown.pop("blob", None)
    if encoded is None:
        return shown
    if len(action_context.artifacts) >= MAX_ARTIFACTS:
        return shown | {"omitted": f"Only the first {MAX_ARTIFACTS} files are kept."}
    try:
        content = base64.b64decode(encoded)
    except (binascii.Error, ValueError):
        return shown | {"omitted": "Its data is not base64."}
    artifact = await artifacts.stage_artifact(
        action_context, content, shown.get("mime_type", "application/octet-stream")
    )
    return shown | {"artifact": artifact.path, "bytes": artifact.bytes}
