"""Which keys a schema declares at each place, so that others are dropped as they stream."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from perdure.runtime.core.codec import Json
from perdure.runtime.core.paths import Segments, extend
from perdure.runtime.core.schema_cost import resolve

_ALL_TYPES = frozenset({"object", "array", "string", "number", "integer", "boolean", "null"})
_COMPOSING = frozenset({"$ref", "allOf", "anyOf", "oneOf"})
_PYTHON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object"}


class Shape:
    """The schemas that may apply at one place. In doubt it keeps a key: validation decides."""

    def __init__(self, root: Json, schemas: Sequence[Json]) -> None:
        self._root = root
        seen: set[int] = set()
        self._schemas = [part for schema in schemas for part in self._flatten(schema, seen)]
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
            elif values := _listed(schema):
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
        values = [value for schema in self._schemas for value in _listed(schema)]
        return bool(values) and "" not in values

    @cached_property
    def keys(self) -> dict[str, list[Json]]:
        """The declared keys in order, each with its schemas."""
        keys: dict[str, list[Json]] = {}
        for schema in self._schemas:
            for key, child in schema.get("properties", {}).items():
                keys.setdefault(key, []).append(child)
        for key in self.required:
            keys.setdefault(key, [True])
        return keys

    @cached_property
    def required(self) -> list[str]:
        return [key for schema in self._schemas for key in schema.get("required", ())]

    def key(self, name: str) -> "Shape | None":
        """None if the key is not declared."""
        if name in self._children:
            return self._children[name]
        if name not in self.keys:
            return self._other_keys
        child = self._children[name] = Shape(self._root, self.keys[name])
        return child

    def item(self, index: int) -> "Shape":
        index = min(index, self._tuple_length)
        if index not in self._children:
            schemas = [_item_schema(schema, index) for schema in self._schemas]
            found = [schema for schema in schemas if schema is not None]
            self._children[index] = Shape(self._root, found or [True])
        return self._children[index]

    def declared(self, value: Json, path: str, extras: list[str]) -> Json:
        """The value without its undeclared keys, whose paths are added to `extras`."""
        if isinstance(value, list):
            return [self.item(i).declared(v, extend(path, i), extras) for i, v in enumerate(value)]
        if not isinstance(value, dict):
            return value
        kept = {}
        for key, member in value.items():
            if shape := self.key(key):
                kept[key] = shape.declared(member, extend(path, key), extras)
            else:
                extras.append(extend(path, key))
        return kept

    def at(self, segments: Segments) -> "Shape | None":
        shape: Shape | None = self
        for segment in segments:
            if shape:
                is_key = isinstance(segment, str)
                shape = shape.key(str(segment)) if is_key else shape.item(max(0, int(segment)))
        return shape

    @cached_property
    def _other_keys(self) -> "Shape | None":
        schemas: list[Json] = []
        for schema in self._schemas:
            if not schema.keys().isdisjoint({"patternProperties", "$dynamicRef"}):
                schemas.append(True)
            others = schema.get("additionalProperties", schema.get("unevaluatedProperties"))
            if others is None and _is_any_object(schema):
                others = True
            if others not in (None, False):
                schemas.append(others)
        if not schemas and not self.keys and "object" not in self.types:
            schemas.append(True)  # not an object at all, which validation will say
        return Shape(self._root, schemas) if schemas else None

    @cached_property
    def _tuple_length(self) -> int:
        return max((len(_leading_items(schema)) for schema in self._schemas), default=0)

    def _flatten(self, schema: Json, seen: set[int]) -> Iterator[dict[str, Json]]:
        if schema is True:
            yield {}
        if not isinstance(schema, dict) or id(schema) in seen:
            return
        seen.add(id(schema))
        yield schema
        parts = [part for word in ("allOf", "anyOf", "oneOf") for part in schema.get(word, ())]
        parts += [schema.get("then"), schema.get("else")]
        parts += schema.get("dependentSchemas", {}).values()
        if "$ref" in schema:
            target = resolve(self._root, schema["$ref"])
            parts.append(True if target is None else target)  # in doubt, it declares everything
        for part in parts:
            yield from self._flatten(part, seen)


def _listed(schema: dict[str, Json]) -> list[Json]:
    return list(schema.get("enum", [schema["const"]] if "const" in schema else []))


def _is_any_object(schema: dict[str, Json]) -> bool:
    if schema.get("properties") or _COMPOSING & schema.keys():
        return False
    return "object" in schema.get("type", "" if "required" in schema else "object")


def _leading_items(schema: dict[str, Json]) -> list[Json]:
    items = schema.get("prefixItems", schema.get("items"))
    return items if isinstance(items, list) else []


def _item_schema(schema: dict[str, Json], index: int) -> Json:
    if index < len(leading := _leading_items(schema)):
        return leading[index]
    items = schema.get("items")
    return schema.get("additionalItems") if isinstance(items, list) else items
