"""Fitting the OpenAPI document to what client generators assume with their default settings."""

import json
import re
from collections.abc import Iterator
from typing import Any

_Node = dict[str, Any]
_REFERENCE = re.compile(r'"#/components/schemas/([^"]+)"')


def fit_to_generators(document: _Node) -> None:
    """Change how the document says things, and nothing of what it says."""
    schemas = document["components"]["schemas"]
    for name, schema in schemas.items():
        if name.endswith("-Input"):  # a class is named after its title, which its twin has too
            schema["title"] = name.replace("-", "")
    operations = [each for path in document["paths"].values() for each in path.values()]
    bodies = [operation["requestBody"] for operation in operations if "requestBody" in operation]
    responses = [each for operation in operations for each in operation["responses"].values()]
    for message in (*bodies, *responses):
        if "content" in message:
            message["content"] = _order_content(message["content"])
    for name in _list_referred(bodies, schemas):
        for field in _list_fields(schemas[name]):
            _hide_default(field)


def _order_content(content: _Node) -> _Node:
    """Put first the media type that a generator can read, since it takes only the first."""
    if "*/*" in content:
        content = {"application/octet-stream": content["*/*"]} | content
    return dict(sorted(content.items(), key=lambda entry: entry[0] == "text/event-stream"))


def _list_referred(start: object, schemas: _Node) -> set[str]:
    """List the schemas that this refers to, directly or through others."""
    found: set[str] = set()
    unread = [start]
    while unread:
        names = set(_REFERENCE.findall(json.dumps(unread.pop()))) - found
        found |= names
        unread += [schemas[name] for name in names]
    return found


def _list_fields(schema: _Node) -> Iterator[_Node]:
    """Yield the fields that may be left out and have a default."""
    for name, field in schema.get("properties", {}).items():
        if "default" in field and name not in schema.get("required", ()):
            yield field


def _hide_default(field: _Node) -> None:
    """Give a request's default as `x-default`.

    With `default`, openapi-typescript requires the field and openapi-python-client always sends
    it. That would override a stored agent's value, and exceed a key's bounds.
    """
    field["x-default"] = field.pop("default")
