"""Working out what a schema asks of a value's members, through references and unions.

Each answer is a schema again. In doubt it admits more than the original does, and never less.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from perdure.core.codec import Json
from perdure.core.schemas import validation
from perdure.core.schemas.cost import resolve

H = TypeVar("H", bound=Hashable)
Keywords = dict[str, Json]
_APPLICATORS = frozenset({"$ref", "allOf", "anyOf", "oneOf", "if"})
_LISTED_TYPES: dict[str, type] = {"string": str, "null": type(None), "object": dict, "array": list}


class Subschemas:
    """Queries on one schema.

    Answers are cached, since the items of a long list all ask the same questions.
    """

    def __init__(self, root: Json) -> None:
        self._root = root
        self._cache: dict[tuple[int, Hashable], tuple[Json, Json]] = {}

    def admits(self, schema: Json, type: str) -> bool:
        """Tell whether a `string`, `null`, `object` or `array` may fit."""
        return self._project(schema, _admits, type) is not False

    def declares(self, schema: Json, key: str) -> bool:
        """Tell whether any branch lists the key under `properties`."""
        return any(key in part.get("properties", ()) for part in self._list_parts(schema))

    def find_member_schemas(self, schema: Json, value: dict[str, Json]) -> dict[str, Json]:
        """Return each member's schema, by the branches that the object may be meant for."""
        meant = (id(part) for part in self._list_parts(schema) if self._may_be_meant(part, value))
        narrowed = self._project(schema, _keep_if_among, frozenset(meant))
        return {key: self._project(narrowed, _get_member_schema, key) for key in value}

    def find_item_schemas(self, schema: Json, length: int) -> list[Json]:
        """Return the schema of each item of an array."""
        leading = max((len(_leading_items(part)) for part in self._list_parts(schema)), default=0)
        return [
            self._project(schema, _get_item_schema, min(index, leading)) for index in range(length)
        ]

    def _may_be_meant(self, keywords: Keywords, value: dict[str, Json]) -> bool:
        """Rule out a branch by its type, a missing key, or a tag such as `kind`."""
        if not _admits(keywords, "object") or not value.keys() >= {*keywords.get("required", ())}:
            return False
        properties = keywords.get("properties", {})
        return all(
            self._project(properties[key], _may_list, member) is not False
            for key, member in value.items()
            if isinstance(member, str | int) and self._lists_values(properties.get(key))
        )

    def _lists_values(self, schema: Json) -> bool:
        return any("const" in part or "enum" in part for part in self._list_parts(schema))

    def _list_parts(self, schema: Json) -> list[Keywords]:
        """Return every schema that may apply at this place."""
        key = (id(schema), "parts")
        if key not in self._cache:
            parts: list[Keywords] = []
            self._map(schema, parts.append)
            self._cache[key] = parts, schema
        found: list[Keywords] = self._cache[key][0]
        return found

    def _project(self, schema: Json, convert: Callable[[Keywords, H], Json], detail: H) -> Json:
        """Do as `_map` does, and cache the result.

        The schema is kept, so that its id is never reused.
        """
        key = (id(schema), (convert, detail))
        if key not in self._cache:
            self._cache[key] = self._map(schema, lambda part: convert(part, detail)), schema
        return self._cache[key][0]

    def _map(self, schema: Json, convert: Callable[[Keywords], Json]) -> Json:
        """Convert every schema that applies at this place, and combine the results as it does."""
        done: dict[int, Json] = {}

        def visit(part: Json) -> Json:
            if not isinstance(part, dict):
                return part is not False
            if id(part) not in done:
                done[id(part)] = True  # for a reference that leads back here
                done[id(part)] = _combine(
                    "allOf", [convert(part), *self._visit_applicators(part, visit)]
                )
            return done[id(part)]

        return visit(schema)

    def _visit_applicators(self, keywords: Keywords, visit: Callable[[Json], Json]) -> list[Json]:
        parts = [visit(part) for part in keywords.get("allOf", ())]
        if "$ref" in keywords:
            parts.append(visit(resolve(self._root, keywords["$ref"])))
        unions = [keywords[keyword] for keyword in ("anyOf", "oneOf") if keyword in keywords]
        if "if" in keywords:
            unions.append([keywords.get("then"), keywords.get("else")])
        return parts + [_combine("anyOf", map(visit, branches)) for branches in unions]


def _combine(keyword: str, parts: Iterable[Json]) -> Json:
    """Return the `allOf` or `anyOf` of the parts, without those that add nothing."""
    neutral = keyword == "allOf"
    kept = list({id(part): part for part in parts if part is not neutral}.values())
    if any(isinstance(part, bool) for part in kept):
        return not neutral
    if len(kept) > 1:
        return {keyword: kept}
    return kept[0] if kept else neutral


def _list_values(keywords: Keywords) -> list[Json] | None:
    return [keywords["const"]] if "const" in keywords else keywords.get("enum")


def _admits(keywords: Keywords, type: str) -> bool:
    types = keywords.get("type", type)
    values = _list_values(keywords)
    if type not in (types if isinstance(types, list) else [types]):
        return False
    return values is None or any(isinstance(value, _LISTED_TYPES[type]) for value in values)


def _may_list(keywords: Keywords, value: str | int) -> bool:
    """Tell whether the value may fit the `const` or `enum`, as it is or once it is read."""
    values = _list_values(keywords)
    if values is None or value in values:
        return True
    return isinstance(value, str) and not _admits(keywords, "string")


def _keep_if_among(keywords: Keywords, ids: frozenset[int]) -> Json:
    if id(keywords) not in ids:
        return False
    return {keyword: value for keyword, value in keywords.items() if keyword not in _APPLICATORS}


def _get_member_schema(keywords: Keywords, key: str) -> Json:
    parts = [
        schema
        for pattern, schema in keywords.get("patternProperties", {}).items()
        if validation.fits({"pattern": pattern}, key)
    ]
    if key in keywords.get("properties", ()):
        parts.append(keywords["properties"][key])
    return _combine("allOf", parts) if parts else keywords.get("additionalProperties", True)


def _get_item_schema(keywords: Keywords, index: int) -> Json:
    if not _admits(keywords, "array"):
        return False
    leading = _leading_items(keywords)
    if index < len(leading):
        return leading[index]
    items = keywords.get("items", True)
    return keywords.get("additionalItems", True) if isinstance(items, list) else items


def _leading_items(keywords: Keywords) -> list[Json]:
    """Return a tuple's schemas, which drafts before 2020-12 list under `items`."""
    items = keywords.get("prefixItems", keywords.get("items"))
    return items if isinstance(items, list) else []
