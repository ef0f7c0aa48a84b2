"""Turning OpenAPI's `nullable: true` into standard JSON Schema."""

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.schemas.cost import resolve, walk_subschemas

_APPLICATORS = ("$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "not", "if", "then", "else")


def expand_nullable(schema: Json) -> Json:
    """Return a schema that admits null wherever this one says `nullable: true`."""
    encoded = codec.encode(schema)
    if b'"nullable":true' not in encoded:
        return schema
    root = codec.loads(encoded)
    parts = [part for _, part in walk_subschemas(root)]
    references = [
        (part, resolve(root, part["$ref"])) for part in parts if isinstance(part.get("$ref"), str)
    ]
    before = _map_pointers(root)
    moved = {id(part): _admit_null(part) for part in parts if part.get("nullable") is True}
    after = _map_pointers(root)
    for part, target in references:  # a target inside an applicator has moved with it
        if before.get(id(target)) != after.get(id(target)):
            moved.get(id(part), part)["$ref"] = after[id(target)]
    return root


def _admit_null(schema: dict[str, Json]) -> dict[str, Json]:
    """Change the schema in place, and return the branch that now holds its applicators."""
    del schema["nullable"]
    if types := schema.get("type"):
        types = types if isinstance(types, list) else [types]
        schema["type"] = types if "null" in types else [*types, "null"]
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if isinstance(values := schema.get("enum"), list) and None not in values:
        values.append(None)
    if branch := {keyword: schema.pop(keyword) for keyword in _APPLICATORS if keyword in schema}:
        schema["anyOf"] = [branch, {"type": "null"}]
    return branch


def _map_pointers(root: Json) -> dict[int, str]:
    return {id(part): pointer for pointer, part in walk_subschemas(root)}
