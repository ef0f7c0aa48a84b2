"""From a tool's result to JSON and artifacts, and from a server's question to the inbox."""

import base64
import binascii
from collections.abc import Callable
from contextlib import suppress

from mcp import types

from perdure.resources.functions import as_json
from perdure.runtime.actions import artifacts
from perdure.runtime.actions.action import ActionFailed
from perdure.runtime.actions.desk import Desk
from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.schemas import check_schema
from perdure.runtime.durable.inbox import Details

MAX_ARTIFACTS = 20


async def result_of(result: types.CallToolResult, desk: Desk, safe: Callable[[str], str]) -> Json:
    """Structured content or lone text as it is, and anything else as `{content: [...]}`."""
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if result.is_error:
        raise ActionFailed(safe("\n".join(texts)) or "The tool failed, and did not say why.")
    structured = result.structured_content
    if len(texts) == len(result.content):
        return as_json(_parsed("\n".join(texts)) if structured is None else structured)
    blocks = [await _block(block, desk) for block in result.content]
    return as_json({"content": blocks} | ({} if structured is None else {"structured": structured}))


async def answer_to(
    params: types.ElicitRequestParams, desk: Desk, seconds: float
) -> types.ElicitResult:
    prompt, schema = params.message, None
    if isinstance(params, types.ElicitRequestURLParams):
        prompt = f"{prompt}\n{params.url}"
    else:
        schema = {"type": "object"}
        with suppress(ValueError):
            schema = check_schema(params.requested_schema | schema)
    call, details = desk.record, Details(prompt=prompt, response_schema=schema)
    details |= Details(action=call.action, arguments=call.arguments, redact=call.redact)
    item = await desk.ask("clarification", seconds, **details)
    if item.status != "answered":
        return types.ElicitResult(action="decline" if item.status == "denied" else "cancel")
    try:
        return types.ElicitResult(action="accept", content=item.value if schema else None)
    except ValueError:  # the protocol has no nested values
        return types.ElicitResult(action="cancel")


def _parsed(text: str) -> Json:
    """Many servers write JSON as text, and a flow needs its fields."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return codec.loads_untrusted(text)
    return text


async def _block(block: types.ContentBlock, desk: Desk) -> Json:
    shown = block.model_dump(
        mode="json", exclude_none=True, exclude={"meta", "annotations", "icons"}
    )
    shown |= shown.pop("resource", {})
    if (encoded := shown.pop("data", None) or shown.pop("blob", None)) is None:
        return shown
    if len(desk.artifacts) >= MAX_ARTIFACTS:
        return shown | {"omitted": f"Only the first {MAX_ARTIFACTS} files are kept."}
    try:
        content = base64.b64decode(encoded)
    except (binascii.Error, ValueError):
        return shown | {"omitted": "Its data is not base64."}
    artifact = await artifacts.keep(
        desk, content, shown.get("mime_type", "application/octet-stream")
    )
    return shown | {"artifact": artifact.path, "bytes": artifact.bytes}
