"""Refusing a schema whose references multiply: 2 KB of them can take minutes to check."""

from urllib.parse import unquote

from perdure.runtime.core.codec import Json

MAX_COST, MAX_DEPTH, MAX_OTHER_REFERENCES = 100_000, 150, 10
_HERE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_IN_ARRAYS = ("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")
_BELOW = (*_IN_ARRAYS, "additionalProperties", "unevaluatedProperties", "propertyNames")


def resolve(root: Json, reference: str) -> Json:
    """Follows a JSON pointer. None for any other reference."""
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


def check_cost(root: Json) -> None:
    """Raises ValueError."""
    costs: dict[int, int] = {}
    others = 0

    def cost(schema: Json, depth: int) -> int:
        """How many subschemas may apply along one path into a value. Recursion counts once."""
        nonlocal others
        if not isinstance(schema, dict) or id(schema) in costs:
            return costs.get(id(schema), 0)
        if depth > MAX_DEPTH:
            raise ValueError(f"its references and parts are more than {MAX_DEPTH} levels deep")
        costs[id(schema)] = 1
        here = _parts(schema, _HERE, ("dependentSchemas", "patternProperties"))
        for word in ("$ref", "$dynamicRef"):
            if isinstance(reference := schema.get(word), str):
                here.append(resolve(root, reference))
                others += here[-1] is None
        for defined in _parts(schema, (), ("$defs", "definitions")):
            cost(defined, depth + 1)
        below = [cost(part, depth + 1) for part in _parts(schema, _BELOW, ("properties",))]
        costs[id(schema)] = 1 + sum(cost(part, depth + 1) for part in here) + max(below, default=0)
        return costs[id(schema)]

    if cost(root, 0) > MAX_COST:
        raise ValueError(f"its references multiply to more than {MAX_COST} checks of one value")
    if others > MAX_OTHER_REFERENCES:
        raise ValueError(f"at most {MAX_OTHER_REFERENCES} references may be other than `#/...`")


def _parts(schema: dict[str, Json], words: tuple[str, ...], maps: tuple[str, ...]) -> list[Json]:
    parts: list[Json] = []
    for value in map(schema.get, words):
        parts += value if isinstance(value, list) else [value]
    for value in map(schema.get, maps):
        parts += value.values() if isinstance(value, dict) else ()
    return parts
