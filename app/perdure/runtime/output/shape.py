"""Which keys a schema declares at each path, so that others are dropped as they stream."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from perdure.core.codec import Json
from perdure.core.paths import Segments, extend
from perdure.core.schemas.cost import resolve
from perdure.runtime.output.conditions import (
    find_conditions,
    find_key_schemas,
    find_named_keys,
    get_listed_values,
    get_members,
    needs_other_keys,
    tests_other_keys,
)

_ALL_TYPES = frozenset({"object", "array", "string", "number", "integer", "boolean", "null"})
_COMPOSING = frozenset({"$ref", "allOf", "anyOf", "oneOf"})
_PYTHON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object"}


class Shape:
    """The schemas that may apply at one path. In doubt it keeps a key, and validation decides."""

    def __init__(
        self, root: Json, schemas: Sequence[Json], conditions: Sequence[Json] = ()
    ) -> None:
        """Gather the schemas. `conditions`, such as an `if`, keep keys and give no types."""
        self._root = root
        seen: set[int] = set()
        self._schemas = [part for schema in schemas for part in self._flatten(schema, seen)]
        self._conditions = self._gather_conditions(conditions, seen)
        self._children: dict[str | int, Shape] = {}

    @classmethod
    def of(cls, schema: Json) -> "Shape":
        return cls(schema, [schema])

    @cached_property
    def types(self) -> frozenset[str]:
        types: set[str] = set()
        for schema in self._schemas:
            if declared := schema.get("type"):
                types.update([declared] if isinstance(declared, str) else declared)
            elif values := get_listed_values(schema):
                types.update(
                    "null" if value is None else _PYTHON_TYPES.get(type(value), "array")
                    for value in values
                )
            elif "properties" in schema or "items" in schema:
                types.add("object" if "properties" in schema else "array")
            elif not _COMPOSING & schema.keys():
                return _ALL_TYPES
        return frozenset(types) or _ALL_TYPES

    @property
    def is_text(self) -> bool:
        return self.types - {"null"} == {"string"}

    @property
    def is_choice(self) -> bool:
        """Whether its values are listed, and the empty string is not among them."""
        values = [value for schema in self._schemas for value in get_listed_values(schema)]
        return bool(values) and "" not in values

    @cached_property
    def fields(self) -> dict[str, list[Json]]:
        """The declared keys in order, each with its schemas."""
        keys: dict[str, list[Json]] = {}
        for schema in self._schemas:
            for key, child in schema.get("properties", {}).items():
                keys.setdefault(key, []).append(child)
        for key in self.required:
            keys.setdefault(key, [True])
        return keys

    @cached_property
    def keys(self) -> dict[str, None]:
        """The fields, and then the keys that any other keyword names."""
        named = (key for part in self._all_parts for key in find_named_keys(part))
        return dict.fromkeys([*self.fields, *named])

    @cached_property
    def required(self) -> list[str]:
        return [key for schema in self._schemas for key in schema.get("required", ())]

    def key(self, name: str) -> "Shape | None":
        """Return the shape of a key's value, or None if the key is not declared."""
        if name in self._children:
            return self._children[name]
        if name not in self.keys:
            return self._other_keys
        schemas = self.fields.get(name) or self._other_schemas or [True]
        self._children[name] = Shape(self._root, schemas, self._find_key_conditions(name))
        return self._children[name]

    def item(self, index: int) -> "Shape":
        """Return the shape of an array's item."""
        index = min(index, self._tuple_length)
        if index not in self._children:
            schemas = [_item_schema(schema, index) for schema in self._schemas]
            found = [schema for schema in schemas if schema is not None]
            conditions = [
                each for part in self._all_parts for each in _find_item_conditions(part, index)
            ]
            self._children[index] = Shape(self._root, found or [True], conditions)
        return self._children[index]

    def drop_undeclared(self, value: Json, path: str, extras: list[str]) -> Json:
        """Return the value without its undeclared keys, whose paths are added to `extras`."""
        if isinstance(value, list):
            return [
                self.item(i).drop_undeclared(v, extend(path, i), extras)
                for i, v in enumerate(value)
            ]
        if not isinstance(value, dict):
            return value
        kept = {}
        for key, member in value.items():
            if shape := self.key(key):
                kept[key] = shape.drop_undeclared(member, extend(path, key), extras)
            else:
                extras.append(extend(path, key))
        return kept

    def at(self, segments: Segments) -> "Shape | None":
        """Return the shape at that path, or None if it is not declared."""
        shape: Shape | None = self
        for segment in segments:
            if shape:
                is_key = isinstance(segment, str)
                shape = shape.key(str(segment)) if is_key else shape.item(max(0, int(segment)))
        return shape

    @cached_property
    def _all_parts(self) -> list[dict[str, Json]]:
        return [*self._schemas, *self._conditions]

    def _find_key_conditions(self, name: str | None) -> list[Json]:
        return [each for part in self._all_parts for each in find_key_schemas(part, name)]

    @cached_property
    def _other_keys(self) -> "Shape | None":
        schemas = self._other_schemas
        return Shape(self._root, schemas, self._find_key_conditions(None)) if schemas else None

    @cached_property
    def _other_schemas(self) -> list[Json]:
        """The schemas of the keys that are not fields; none if those are dropped."""
        schemas: list[Json] = []
        for schema in self._schemas:
            if not schema.keys().isdisjoint({"patternProperties", "$dynamicRef"}):
                schemas.append(True)
            others = schema.get("additionalProperties", schema.get("unevaluatedProperties"))
            if others is None and _is_any_object(schema):
                others = True
            if others not in (None, False):
                schemas.append(others)
        if schemas:
            return schemas
        if not self.fields and "object" not in self.types:
            return [True]  # not an object at all, which validation will say
        is_needed = any(map(needs_other_keys, self._schemas))
        return [True] if is_needed or any(map(tests_other_keys, self._conditions)) else []

    @cached_property
    def _tuple_length(self) -> int:
        return max((len(_leading_items(schema)) for schema in self._all_parts), default=0)

    def _gather_conditions(self, given: Sequence[Json], seen: set[int]) -> list[dict[str, Json]]:
        found: list[dict[str, Json]] = []
        pending = [*given, *(each for part in self._schemas for each in find_conditions(part))]
        for condition in pending:  # which grows, as conditions have their own
            parts = list(self._flatten(condition, seen))
            found += parts
            pending += [each for part in parts for each in find_conditions(part)]
        return found

    def _flatten(self, schema: Json, seen: set[int]) -> Iterator[dict[str, Json]]:
        if schema is True:
            yield {}
        if not isinstance(schema, dict) or id(schema) in seen:
            return
        seen.add(id(schema))
        yield schema
        parts = [
            part for keyword in ("allOf", "anyOf", "oneOf") for part in schema.get(keyword, ())
        ]
        parts += [schema.get("then"), schema.get("else")]
        parts += get_members(schema, "dependentSchemas").values()
        if "$ref" in schema:
            target = resolve(self._root, schema["$ref"])
            parts.append(True if target is None else target)  # in doubt, it declares everything
        for part in parts:
            yield from self._flatten(part, seen)


def _is_any_object(schema: dict[str, Json]) -> bool:
    if schema.get("properties") or _COMPOSING & schema.keys():
        return False
    return "object" in schema.get("type", "" if "required" in schema else "object")


def _leading_items(schema: dict[str, Json]) -> list[Json]:
    items = schema.get("prefixItems", schema.get("items"))
    return items if isinstance(items, list) else []


def _find_item_conditions(schema: dict[str, Json], index: int) -> list[Json]:
    return [_item_schema(schema, index), schema.get("contains"), schema.get("unevaluatedItems")]


def _item_schema(schema: dict[str, Json], index: int) -> Json:
    leading = _leading_items(schema)
    if index < len(leading):
        return leading[index]
    items = schema.get("items")
    return schema.get("additionalItems") if isinstance(items, list) else items
