"""A schema in the small dialect that OpenAI's and Anthropic's schema modes enforce.

What the dialect cannot say is left out. The prompt still has it, and validation still checks it.
"""

import re

from perdure.core.codec import Json

_KEPT = ("type", "enum", "const", "description", "required")
_ESCAPED = re.compile(r'["\\\x00-\x1f]')
_UNSUPPORTED = frozenset({"allOf", "prefixItems", "patternProperties", "$dynamicRef"})


class _Inexpressible(Exception):
    pass


def close_schema(schema: dict[str, Json], *, all_required: bool) -> dict[str, Json] | None:
    """Return a closed schema, or None if that would rule out a valid answer or be recursive."""
    if schema.get("type") != "object" or has_root_union(schema):
        return None
    try:
        return _Closer(schema, all_required).close(schema, ())
    except (_Inexpressible, RecursionError):
        return None


def has_root_union(schema: dict[str, Json]) -> bool:
    return not schema.keys().isdisjoint(("anyOf", "oneOf", "allOf"))


def count_loose_fields(schema: dict[str, Json]) -> tuple[int, int]:
    """Count a closed schema's optional fields, and its fields that have a union of types."""
    optional = 0
    unions = 0
    parts = [schema]
    for part in parts:
        members = part.get("properties", {})
        optional += len(members.keys() - set(part.get("required", ())))
        unions += "anyOf" in part or isinstance(part.get("type"), list)
        parts += [*members.values(), *part.get("anyOf", ()), *filter(None, [part.get("items")])]
    return optional, unions


def _has_refused_literal(schema: dict[str, Json]) -> bool:
    """Tell whether a name or a value needs an escape, which OpenAI's strict mode refuses."""
    literals = [*schema.get("enum", ()), schema.get("const"), *schema.get("properties", ())]
    return any(isinstance(each, str) and _ESCAPED.search(each) for each in literals)


class _Closer:
    MAX_PARTS = 5000
    """Counted with references written out in place."""

    def __init__(self, root: dict[str, Json], all_required: bool) -> None:
        self._root = root
        self._all_required = all_required
        self._parts = 0

    def close(self, schema: Json, within: tuple[str, ...]) -> dict[str, Json]:
        self._parts += 1
        if not isinstance(schema, dict) or _UNSUPPORTED & schema.keys():
            raise _Inexpressible
        if self._parts > self.MAX_PARTS:
            raise _Inexpressible
        if reference := schema.get("$ref"):
            return self.close(self._resolve_reference(reference, within), (*within, reference))
        if self._all_required and _has_refused_literal(schema):
            raise _Inexpressible
        result = {word: schema[word] for word in _KEPT if word in schema}
        if branches := schema.get("anyOf") or schema.get("oneOf"):
            result["anyOf"] = [self.close(branch, within) for branch in branches]
        elif result.keys().isdisjoint({"type", "enum", "const"}):
            raise _Inexpressible
        if "array" in schema.get("type", ()):
            result["items"] = self.close(schema.get("items"), within)
        if "object" in schema.get("type", ()):
            result |= self._close_members(schema, within)
        if "enum" in result and isinstance(types := result.get("type"), list):
            # Anthropic checks each value against the list of types as a whole, and refuses it.
            del result["type"]
            if None in result["enum"] and types == ["string", "null"]:
                words = [word for word in result.pop("enum") if word is not None]
                result["anyOf"] = [{"type": "string", "enum": words}, {"type": "null"}]
        return result

    def _close_members(self, schema: dict[str, Json], within: tuple[str, ...]) -> dict[str, Json]:
        properties = schema.get("properties")
        required = set(schema.get("required", ()))
        if not properties or schema.get("additionalProperties", False) is not False:
            raise _Inexpressible
        if required - properties.keys() or (self._all_required and properties.keys() - required):
            raise _Inexpressible
        members = {key: self.close(member, within) for key, member in properties.items()}
        return {"properties": members, "additionalProperties": False}

    def _resolve_reference(self, reference: str, within: tuple[str, ...]) -> Json:
        section, _, name = reference.removeprefix("#/").partition("/")
        if reference in within or section not in ("$defs", "definitions"):
            raise _Inexpressible
        return self._root.get(section, {}).get(name)
