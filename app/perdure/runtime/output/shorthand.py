"""The `fields` shorthand, as JSON Schema."""

from perdure.core.codec import Json
from perdure.core.errors import describe_unknown
from perdure.core.paths import extend

TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "any": None}
_NEAR_TYPES = {"string", "integer", "number", "boolean"}
_DESCRIPTION = "$description"


def to_schema(fields: Json, *, for_checking: bool, path: str = "") -> dict[str, Json]:
    """Translate the shorthand. Raises ValueError.

    Only the schema `for_checking` has the pattern that refuses blank text: it is noise in a
    prompt, and some providers' schema modes reject it.
    """
    if isinstance(fields, str):
        return _translate_leaf(fields, for_checking, path)
    if isinstance(fields, list) and len(fields) == 1:
        item = to_schema(fields[0], for_checking=for_checking, path=f"{path}[*]")
        return {"type": "array", "items": item}
    if isinstance(fields, dict) and fields:
        return _translate_object(fields, for_checking, path)
    raise ValueError(
        f'{path or "fields"}: write a type such as "str", a list of one item, or named fields'
    )


def _translate_object(fields: dict[str, Json], for_checking: bool, path: str) -> dict[str, Json]:
    properties = {}
    required = []
    described = {}
    for key, field in fields.items():
        if key == _DESCRIPTION and isinstance(field, str):
            described["description"] = field
            continue
        name = key.removesuffix("?")
        if name != key and isinstance(field, str) and not _is_optional(field):
            kind, colon, description = field.partition(":")
            field = f"{kind.strip()}?{colon}{description}"
        schema = to_schema(field, for_checking=for_checking, path=extend(path, name))
        if name == key and not _is_optional(field):
            required.append(name)
        elif not isinstance(field, str):
            schema["type"] = [schema["type"], "null"]
        properties[name] = schema
    return {"type": "object", "properties": properties, "required": required} | described


def _is_optional(field: Json) -> bool:
    if not isinstance(field, str):
        return False
    kind = field.partition(":")[0].strip()
    return kind.endswith("?") or "null" in map(str.strip, kind.split("|"))


def _translate_leaf(field: str, for_checking: bool, path: str) -> dict[str, Json]:
    kind, _, description = field.partition(":")
    optional = _is_optional(field)
    words = list(dict.fromkeys(word.strip() for word in kind.strip().rstrip("?").split("|")))
    words = [word for word in words if word != "null"] or words
    if not TYPES.keys().isdisjoint(words) and (near := sorted(_NEAR_TYPES.intersection(words))):
        raise ValueError(f"{path or 'fields'}: {describe_unknown('type', near[0], TYPES)}")
    schema: dict[str, Json] = {}
    if words == ["dict"]:
        schema["type"] = ["object", "null"] if optional else "object"
    elif all(word in TYPES for word in words):
        if "any" not in words:
            types = [TYPES[word] for word in words]
            if optional:
                types.append("null")
            schema["type"] = types if len(types) > 1 else types[0]
        if words == ["str"] and not optional:
            schema |= {"pattern": r"\S"} if for_checking else {"minLength": 1}
    elif len(words) > 1 and all(words):
        schema["type"] = ["string", "null"] if optional else "string"
        schema["enum"] = [*words, None] if optional else words
    else:
        raise ValueError(f"{path or 'fields'}: {describe_unknown('type', kind.strip(), TYPES)}")
    if description.strip():
        schema["description"] = description.strip()
    return schema
