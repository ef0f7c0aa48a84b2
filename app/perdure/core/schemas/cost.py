"""Walking a schema, and measuring how its references multiply: 2 KB can take minutes to check."""

from collections.abc import Iterator
from urllib.parse import quote, unquote

from perdure.core.codec import Json

MAX_COST = 100_000
MAX_DEPTH = 150
MAX_OTHER_REFERENCES = 10
_DATA = frozenset({"const", "enum", "default", "example", "examples"})
_MAPS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
_HERE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_IN_ARRAYS = ("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")
_BELOW = (*_IN_ARRAYS, "additionalProperties", "unevaluatedProperties", "propertyNames")


def resolve(root: Json, reference: str) -> Json:
    """Follow a JSON pointer. Return None for any other reference."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    target = root
    for token in unquote(reference).split("/")[1:]:
        key = token.replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
    return target


def walk_subschemas(schema: Json, pointer: str = "#") -> Iterator[tuple[str, dict[str, Json]]]:
    """Yield each subschema with its pointer, also under unknown keywords such as `components`."""
    if isinstance(schema, list):
        for index, part in enumerate(schema):
            yield from walk_subschemas(part, f"{pointer}/{index}")
    elif isinstance(schema, dict):
        yield pointer, schema
        for keyword, value in schema.items():
            if keyword in _MAPS and isinstance(value, dict):
                for name, part in value.items():
                    yield from walk_subschemas(part, f"{pointer}/{keyword}/{_escape(name)}")
            elif keyword not in _DATA:
                yield from walk_subschemas(value, f"{pointer}/{_escape(keyword)}")


def _escape(key: str) -> str:
    return quote(key.replace("~", "~0").replace("/", "~1"), safe="$", errors="replace")


def measure_cost(root: Json) -> int:
    """Return how many checks may apply to one value. Raises ValueError if they are too many."""
    costs: dict[int, int] = {}
    other_references = 0

    def cost(schema: Json, depth: int) -> int:
        """Count the subschemas that may apply along one path into a value.

        Recursion counts once.
        """
        nonlocal other_references
        if not isinstance(schema, dict) or id(schema) in costs:
            return costs.get(id(schema), 0)
        if depth > MAX_DEPTH:
            raise ValueError(f"its references and parts are more than {MAX_DEPTH} levels deep")
        costs[id(schema)] = 1
        here = _list_parts(schema, _HERE, ("dependentSchemas", "patternProperties"))
        for keyword in ("$ref", "$dynamicRef"):
            if isinstance(reference := schema.get(keyword), str):
                here.append(resolve(root, reference))
                if here[-1] is None:
                    other_references += 1
        for defined in _list_parts(schema, (), ("$defs", "definitions")):
            cost(defined, depth + 1)
        below = [cost(part, depth + 1) for part in _list_parts(schema, _BELOW, ("properties",))]
        own = 1 + _count_compared(schema)
        costs[id(schema)] = (
            own + sum(cost(part, depth + 1) for part in here) + max(below, default=0)
        )
        return costs[id(schema)]

    total = cost(root, 0)
    if total > MAX_COST:
        raise ValueError(f"its references multiply to more than {MAX_COST} checks of one value")
    if other_references > MAX_OTHER_REFERENCES:
        raise ValueError(f"at most {MAX_OTHER_REFERENCES} references may be other than `#/...`")
    return total


def _count_compared(schema: dict[str, Json]) -> int:
    """Count an `enum`'s values, unless all are strings.

    Any other is searched one value at a time.
    """
    values = schema.get("enum")
    if not isinstance(values, list) or all(isinstance(value, str | None) for value in values):
        return 0
    return min(len(values), MAX_COST // 2)


def _list_parts(
    schema: dict[str, Json], keywords: tuple[str, ...], maps: tuple[str, ...]
) -> list[Json]:
    parts: list[Json] = []
    for value in map(schema.get, keywords):
        parts += value if isinstance(value, list) else [value]
    for value in map(schema.get, maps):
        parts += value.values() if isinstance(value, dict) else ()
    return parts
