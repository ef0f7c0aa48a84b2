"""The keywords that name or count an object's keys without declaring them as fields.

A key that one of them looks at must reach validation, or a valid answer could not pass.
"""

from collections.abc import Iterator

from perdure.core.codec import Json

_DEPENDENCIES = ("dependentRequired", "dependentSchemas", "dependencies")
_FOR_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")


def find_conditions(schema: dict[str, Json]) -> Iterator[Json]:
    """Yield the schemas that test the same value, and say nothing of its type."""
    yield schema.get("if")
    yield schema.get("not")
    yield from get_members(schema, "dependencies").values()
    for value in get_listed_values(schema):  # an object or array is compared whole
        if isinstance(value, dict):
            yield {"properties": {key: {"const": member} for key, member in value.items()}}
        elif isinstance(value, list):
            yield {"prefixItems": [{"const": item} for item in value]}


def find_named_keys(schema: dict[str, Json]) -> Iterator[str]:
    """Yield every key that the schema's own keywords name."""
    names = [*get_members(schema, "properties"), *_as_list(schema.get("required"))]
    for keyword in _DEPENDENCIES:
        for key, needed in get_members(schema, keyword).items():
            names += [key, *_as_list(needed)]
    names += get_listed_values(get_members(schema, "propertyNames"))
    return (name for name in names if isinstance(name, str))


def needs_other_keys(schema: dict[str, Json]) -> bool:
    """Tell whether a schema counts on keys that it does not name."""
    if any(schema.get(keyword) is False for keyword in _FOR_OTHER_KEYS):
        return False
    names = get_members(schema, "propertyNames")
    least = schema.get("minProperties", 0)
    is_short = isinstance(least, int | float) and least > len(_as_list(schema.get("required")))
    return is_short or bool(names and not get_listed_values(names))


def tests_other_keys(condition: dict[str, Json]) -> bool:
    """Tell whether a condition's outcome may depend on keys that it does not name."""
    counting = ("minProperties", "maxProperties", "propertyNames", "patternProperties")
    return not condition.keys().isdisjoint((*counting, *_FOR_OTHER_KEYS, "$dynamicRef"))


def find_key_schemas(schema: dict[str, Json], key: str | None) -> list[Json]:
    """Return the schemas that may apply to a key, or with None, to any that is not named."""
    properties = get_members(schema, "properties")
    own = [properties[key]] if key in properties else [schema.get(w) for w in _FOR_OTHER_KEYS]
    return [*own, *get_members(schema, "patternProperties").values()]


def get_listed_values(schema: dict[str, Json]) -> list[Json]:
    """Return the values of the schema's `enum` or `const`."""
    return _as_list(schema.get("enum", [schema["const"]] if "const" in schema else []))


def get_members(schema: dict[str, Json], keyword: str) -> dict[str, Json]:
    """Return a keyword's object. A draft that does not know the keyword lets it hold anything."""
    value = schema.get(keyword)
    return value if isinstance(value, dict) else {}


def _as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []
