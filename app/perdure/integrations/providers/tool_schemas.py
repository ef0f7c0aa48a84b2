"""A tool's parameters in the form that every provider accepts.

A provider refuses a whole request over one schema that it dislikes. What is left out here is still
enforced, because calls are checked against the original.
"""

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.schemas.cost import resolve, walk_subschemas
from perdure.core.schemas.nullable import expand_nullable

_UNIONS = ("allOf", "oneOf", "anyOf")
_REFUSED_AT_ROOT = frozenset({*_UNIONS, "$ref", "enum", "const", "not"})
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", *_UNIONS)
_NAME_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_MOVED = "root_forms"
MAX_BRANCHES = 200
"""That are merged into the root. References can make very many of a small schema."""


def fit_parameters(schema: dict[str, Json], *, root_unions: bool) -> dict[str, Json]:
    """Return a plain object schema with `properties`, in which every array says what it holds."""
    schema = expand_nullable(schema)
    if not root_unions and not _REFUSED_AT_ROOT.isdisjoint(schema):
        schema = _with_references_moved(schema)
        schema = _Flattener(schema).flatten(schema, ())
    if schema.get("type") != "object" or "properties" not in schema:
        schema = schema | {"type": "object", "properties": schema.get("properties", {})}
    fitted: dict[str, Json] = _with_items(schema)
    return fitted


def _with_references_moved(schema: dict[str, Json]) -> dict[str, Json]:
    """Keep the root's unions under `$defs` too, if anything refers into them."""
    moved: dict[str, Json] = codec.loads(codec.encode(schema))
    into_unions = tuple(f"#/{word}/" for word in _UNIONS)
    parts = [p for _, p in walk_subschemas(moved) if str(p.get("$ref")).startswith(into_unions)]
    for part in parts:
        part["$ref"] = f"#/$defs/{_MOVED}{part['$ref'][1:]}"
    if parts:
        unions = {word: moved[word] for word in _UNIONS if word in moved}
        moved["$defs"] = moved.get("$defs", {}) | {_MOVED: unions}
    return moved


class _Flattener:
    """A merger of a root's unions, and the target of its `$ref`, into one object."""

    def __init__(self, root: dict[str, Json]) -> None:
        self._root = root
        self._branches = 0

    def flatten(self, schema: Json, within: tuple[str, ...]) -> dict[str, Json]:
        self._branches += 1
        if not isinstance(schema, dict) or self._branches > MAX_BRANCHES:
            return {}
        flat = {word: value for word, value in schema.items() if word not in _REFUSED_AT_ROOT}
        reference = schema.get("$ref")
        if isinstance(reference, str) and reference not in within:
            target = self.flatten(resolve(self._root, reference), (*within, reference))
            flat = _conjoin(flat, target)
        for branch in schema.get("allOf", ()):
            flat = _conjoin(flat, self.flatten(branch, within))
        for word in ("oneOf", "anyOf"):
            if branches := [self.flatten(branch, within) for branch in schema.get(word, ())]:
                flat = _conjoin(flat, _disjoin(branches))
        return flat


def _conjoin(base: dict[str, Json], part: dict[str, Json]) -> dict[str, Json]:
    """Add the properties, requirements and description of a part that must also hold."""
    properties = dict(base.get("properties", {}))
    for name, member in part.get("properties", {}).items():
        known = properties.get(name)
        both = isinstance(known, dict) and isinstance(member, dict)
        properties[name] = member | known if both else member
    joined = base | {"properties": properties}
    if required := list(dict.fromkeys([*base.get("required", ()), *part.get("required", ())])):
        joined["required"] = required
    if description := " ".join(filter(None, [base.get("description"), part.get("description")])):
        joined["description"] = description
    return joined


def _disjoin(branches: list[dict[str, Json]]) -> dict[str, Json]:
    """Return an object that admits each branch, and say in words what they require."""
    forms: dict[str, dict[str, Json]] = {}
    for branch in branches:
        for name, member in branch.get("properties", {}).items():
            forms.setdefault(name, {})[codec.dumps(member)] = member
    properties = {
        name: next(iter(members.values())) if len(members) == 1 else {"anyOf": [*members.values()]}
        for name, members in forms.items()
    }
    requirements = [branch.get("required", []) for branch in branches]
    always = set(requirements[0]).intersection(*requirements)
    joined = {"properties": properties, "required": [n for n in requirements[0] if n in always]}
    if any(set(names) - always for names in requirements):
        choices = "; or ".join(map(_describe, branches))
        joined["description"] = f"Give the arguments of one of these forms: {choices}."
    return joined


def _describe(branch: dict[str, Json]) -> str:
    properties = branch.get("properties", {})
    named = []
    for name in branch.get("required", ()):
        member = properties.get(name)
        is_fixed = isinstance(member, dict) and "const" in member
        named.append(f"{name}={codec.dumps(member['const'])}" if is_fixed else name)
    return ", ".join(named) or "none"


def _with_items(schema: Json) -> Json:
    """Give every array its `items`, without which OpenAI and Gemini refuse it."""
    if isinstance(schema, list):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    fitted = dict(schema)
    for word in schema.keys() & _HOLD_SCHEMAS:
        fitted[word] = _with_items(schema[word])
    for word in schema.keys() & _NAME_SCHEMAS:
        fitted[word] = {name: _with_items(member) for name, member in schema[word].items()}
    if "array" in schema.get("type", ()):
        fitted.setdefault("items", {})
    return fitted
