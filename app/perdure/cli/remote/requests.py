"""A model request as text for a terminal."""

import json
from collections.abc import Iterator
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from perdure.cli.terminal import preview

if TYPE_CHECKING:
    from perdure.client.records import ModelRequest


def format_request(request: "ModelRequest", before: "ModelRequest | None") -> str:
    """Lay a request out, leaving out what it shares with the one before."""
    heading = f"Request {request.number}: {request.step}, attempt {request.attempt}"
    lines = [f"{heading}, to {request.alias} ({request.model})"]
    for name in ("options", "tools", "output_schema"):
        value = getattr(request, name)
        if value:
            is_same = before is not None and getattr(before, name) == value
            lines.append(f"  {name}: {'as before' if is_same else preview(value, None)}")
    pairs = zip(request.messages, before.messages if before else (), strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if shared:
        lines.append(f"  messages 1 to {shared}: as before")
    for message in request.messages[shared:]:
        lines.append(f"  {message['role']}:")
        # Indented, so that a message's text cannot pass for a line of ours.
        lines += (f"    {line}" for part in _list_parts(message) for line in part.split("\n"))
    return "\n".join([*lines, ""])


def _list_parts(message: dict[str, Any]) -> Iterator[str]:
    if message["content"]:
        yield message["content"]
    for media in message["media"]:
        yield f"<{media['media_type']} {json.dumps(media['name'])}, {media['bytes']} bytes>"
    for call in message["tool_calls"]:
        yield f"{call['name']}({call['arguments']})"
