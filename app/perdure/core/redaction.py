"""Hiding marked values, and their echoes, in what is shown of an action call."""

from collections.abc import Sequence
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.paths import ANY_INDEX, Segments, parse_path

R = TypeVar("R", bound=BaseModel)

HIDDEN = "[redacted]"
MIN_ECHO = 4
"""A shorter value is hidden only at its path, since it would turn up everywhere."""
_ROOTS = {
    "arguments": "arguments",
    "original_arguments": "arguments",
    "result": "result",
    "value": "result",
    "url": "url",
}
"""Fields of records and inbox items, and what paths call them."""
_TOOL_WRITTEN_FIELDS = ("prompt", "response_schema")
_TRUNCATED_KEYS = {"truncated", "start"}
"""The keys of what stands in for a result that is too large."""


def _check_path(path: str) -> str:
    if parse_path(path)[0] not in ("arguments", "result"):
        raise ValueError(f"{path!r} must begin with `arguments` or `result`")
    return path


RedactPath = Annotated[str, AfterValidator(_check_path)]


def redact(record: R) -> R:
    """Copy an action record or an inbox item, without what its `redact` paths mark."""
    fields = vars(record)
    if not fields["redact"]:
        return record
    patterns = [parse_path(path) for path in fields["redact"]]
    secrets: set[str] = set()
    changes = {
        name: _hide(fields[name], [p[1:] for p in patterns if p[0] == root], secrets)
        for name, root in _ROOTS.items()
        if fields.get(name) is not None and not (name == "value" and fields["kind"] != "call")
    }
    if fields.get("late_result") or (fields.get("kind") == "decision" and fields["value"]):
        for name in ("late_result", "value"):  # each holds a result under that key
            changes[name] = _hide(fields[name], [p for p in patterns if p[0] == "result"], secrets)
    echoes = sorted((s for s in secrets if len(s) >= MIN_ECHO), key=len, reverse=True)
    changes = scrub(changes, echoes)
    for name in _TOOL_WRITTEN_FIELDS if fields.get("kind") == "clarification" else ["prompt"]:
        if fields.get(name):
            changes[name] = scrub(fields[name], echoes)
    if error := fields.get("error"):
        changes["error"] = error.model_copy(update={"message": scrub(error.message, echoes)})
    return record.model_copy(update=changes)


def _hide(value: Json, patterns: Sequence[Segments], secrets: set[str]) -> Json:
    if not patterns or value is None:
        return value
    # Text where a path goes on is JSON that was not parsed, and may hold the value anywhere.
    if () in patterns or isinstance(value, str):
        _collect(value, secrets)
        return HIDDEN
    if isinstance(value, dict) and value.keys() == _TRUNCATED_KEYS:
        return value | {"start": HIDDEN}
    if isinstance(value, dict):
        return {
            key: _hide(child, [p[1:] for p in patterns if p[0] == key], secrets)
            for key, child in value.items()
        }
    if isinstance(value, list):
        return [
            _hide(child, [p[1:] for p in patterns if p[0] in (index, ANY_INDEX)], secrets)
            for index, child in enumerate(value)
        ]
    return value


def _collect(value: Json, secrets: set[str]) -> None:
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            _collect(child, secrets)
    elif not isinstance(value, bool | None) and value != HIDDEN and len(secrets) < 200:
        secrets.update((codec.as_text(value), codec.dumps(value).strip('"')))


def scrub(value: Json, secrets: Sequence[str], *, with_keys: bool = False) -> Json:
    """Hide these texts wherever the value holds them."""
    if isinstance(value, dict):
        return {
            scrub(key, secrets) if with_keys else key: scrub(child, secrets, with_keys=with_keys)
            for key, child in value.items()
        }
    if isinstance(value, list):
        return [scrub(child, secrets, with_keys=with_keys) for child in value]
    if not isinstance(value, str):
        return HIDDEN if codec.dumps(value) in secrets else value
    for secret in secrets:
        value = value.replace(secret, HIDDEN)
    return value
