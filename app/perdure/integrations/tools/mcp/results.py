"""From a tool's result to JSON and artifacts."""

import base64
import binascii
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice

from mcp import types

from perdure.core import codec
from perdure.core.codec import Json
from perdure.integrations.tools.functions import as_json
from perdure.runtime.actions import artifacts
from perdure.runtime.actions.action import ActionFailed
from perdure.runtime.actions.context import ActionContext

MAX_ARTIFACTS = 20
TEXT_KEY = "_text"
"""Holds the text beside structured content, whose own fields stay where flows read them."""
_MIN_REPEAT = 16
"""Shorter base64 could be in a text by chance."""


async def convert_result(
    result: types.CallToolResult,
    action_context: ActionContext,
    redact_secrets: Callable[[str], str],
) -> Json:
    """Return structured content or lone text as it is, and anything else as `{content: [...]}`."""
    structured = result.structured_content
    if result.is_error:
        raise ActionFailed(redact_secrets(_explain_failure(result)))
    if all(isinstance(block, types.TextContent) for block in result.content):
        text = "\n".join(_list_new_texts(result))
        if structured is None:
            return as_json(_parse_if_json(text))
        if not text:
            return as_json(structured)
        if isinstance(structured, dict) and TEXT_KEY not in structured:
            return as_json({TEXT_KEY: text} | structured)
    stand_ins: dict[str, str] = {}
    blocks = [await _convert_block(block, action_context, stand_ins) for block in result.content]
    converted = {"content": blocks} | ({} if structured is None else {"structured": structured})
    return as_json(_replace_repeats(converted, stand_ins))


def _explain_failure(result: types.CallToolResult) -> str:
    lines = _list_new_texts(result)
    if result.structured_content is not None:
        lines.append(codec.as_text(result.structured_content))
    return "\n".join(lines) or "The tool failed, and did not say why."


def _list_new_texts(result: types.CallToolResult) -> list[str]:
    """List the texts that do not merely repeat the structured content."""
    parts = [getattr(block, "resource", block) for block in result.content]
    texts: list[str] = [part.text for part in parts if hasattr(part, "text")]
    structured = result.structured_content
    if structured is None:
        return texts
    known = [structured]
    if isinstance(structured, dict) and len(structured) == 1:  # as SDKs wrap what is no object
        known += structured.values()
    if isinstance(known[-1], list):  # whose items they write one to a block
        known += known[-1]
    repeats = {each if isinstance(each, str) else _write_canonically(each) for each in known}
    return [
        text
        for text in texts
        if text not in repeats and _write_canonically(_parse_if_json(text)) not in repeats
    ]


def _write_canonically(value: Json) -> str:
    return json.dumps(value, sort_keys=True)


def _parse_if_json(text: str) -> Json:
    """Parse a text that is JSON. Many servers write JSON as text, and a flow needs its fields."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return codec.loads_untrusted(text)
    return text


async def _convert_block(
    block: types.ContentBlock, action_context: ActionContext, stand_ins: dict[str, str]
) -> Json:
    """Convert a block. If it is binary, note in `stand_ins` what replaces its base64."""
    shown = block.model_dump(
        mode="json", exclude_none=True, exclude={"meta", "annotations", "icons"}
    )
    shown |= shown.pop("resource", {})
    shown.pop("meta", None)
    encoded = shown.pop("data", None) or shown.pop("blob", None)
    if encoded is None:
        return shown
    stand_ins.setdefault(encoded, "[omitted]")
    if len(action_context.artifacts) >= MAX_ARTIFACTS:
        return shown | {"omitted": f"Only the first {MAX_ARTIFACTS} files are kept."}
    try:
        content = base64.b64decode(encoded)
    except (binascii.Error, ValueError):
        return shown | {"omitted": "Its data is not base64."}
    artifact = await artifacts.stage_artifact(
        action_context, content, shown.get("mime_type", "application/octet-stream")
    )
    stand_ins[encoded] = artifact.path
    return shown | {"artifact": artifact.path, "bytes": artifact.bytes}


def _replace_repeats(value: Json, stand_ins: Mapping[str, str]) -> Json:
    """Replace the base64 of binary blocks wherever the rest of the result repeats it."""
    if isinstance(value, dict):
        return {key: _replace_repeats(child, stand_ins) for key, child in value.items()}
    if isinstance(value, list):
        return [_replace_repeats(child, stand_ins) for child in value]
    if not isinstance(value, str) or len(value) < _MIN_REPEAT:
        return value
    if value in stand_ins:
        return stand_ins[value]
    for encoded, stand_in in islice(stand_ins.items(), MAX_ARTIFACTS):
        if len(encoded) >= _MIN_REPEAT:
            value = value.replace(encoded, stand_in)
    return value
