"""Finding the arguments that a rule reads and that its action does not declare."""

import re
from collections.abc import Iterator

from perdure.core.codec import Json
from perdure.core.errors import describe_unknown

_KEY = r"""\.([A-Za-z_]\w*)|\[\s*["']([^"']*)["']\s*\]"""
_TEXT_OR_PATH = re.compile(rf""""[^"]*"|'[^']*'|(?<![\w.])arguments(?P<path>(?:{_KEY})+)""")
_OPEN_KEYWORDS = (
    "additionalProperties",
    "patternProperties",
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
    "if",
)
"""A schema with one of these may mean to have more properties than it lists."""


def find_unknown_arguments(rule: str, parameters: dict[str, Json]) -> Iterator[str]:
    """Yield a message for each argument that the rule reads and the schema lacks.

    Such a rule cannot be evaluated, or worse, takes its default for every call.
    """
    for found in _TEXT_OR_PATH.finditer(rule):
        schema: Json = parameters
        for dotted, quoted in re.findall(_KEY, found["path"] or ""):
            if not (isinstance(schema, dict) and schema.get("properties")):
                break
            name = dotted or quoted
            if name not in schema["properties"]:
                if not any(map(schema.get, _OPEN_KEYWORDS)):
                    yield describe_unknown("argument", name, schema["properties"])
                break
            schema = schema["properties"][name]
