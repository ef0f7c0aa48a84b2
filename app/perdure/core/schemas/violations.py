"""Saying where and how a value breaks a schema, at a cost that stays near the value's size.

The library decides validity quickly. But to explain a union it explains every branch, which for a
recursive one takes exponential time. So here it is given only views of the schema, in which a part
that has a union or a reference merely passes or fails. This module then opens such a part itself,
and goes on only into the branch that the value was meant for.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import jsonschema_rs
from jsonschema_rs import ValidationError

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.paths import Segments, format_path
from perdure.core.schemas.cost import resolve, walk_subschemas

MAX_VIOLATIONS = 10
MAX_REASONS = 5
MAX_ERRORS = 50_000
"""The library builds all errors at once. Where it might build more, it is asked for the first."""
MIN_WORK = 4 << 20
WORK_PER_BYTE = 4
"""The bytes that may be looked at in all: so many for each of the value's, or else MIN_WORK."""
WORK_PER_VIEW = 1000
"""The least that one look at the value counts for."""
_ROOT = "urn:perdure:schema"
_UNIONS = ("anyOf", "oneOf")
_CLOSED = frozenset({*_UNIONS, "$ref", "$dynamicRef", "$recursiveRef"})
_NOT_IN_VIEWS = frozenset({"$defs", "definitions", "$id", "id", "$schema", "$anchor"})
_UNEVALUATED = frozenset({"unevaluatedProperties", "unevaluatedItems"})
_UNEXPLAINED = "does not fit the schema"
Formats = dict[str, Callable[[str], bool]] | None


@dataclass(frozen=True)
class _Failure:
    path: Segments
    value: Json
    kind: str
    """The library's name for the keyword; or `part` or `union` for what is still to be opened."""
    message: str = _UNEXPLAINED
    part: Json = None
    """For a `part`, its schema, and for a `union`, its branches."""


class Explainer:
    """The views of one schema, compiled together."""

    def __init__(self, schema: Json, formats: Formats, cost: int) -> None:
        """Compile the views. `cost` is how many checks may apply to one value."""
        self.root = schema
        parts = list(walk_subschemas(schema))
        self._pointers = {id(part): pointer for pointer, part in parts}
        self._parts = dict(parts)
        max_required = max(len(_get_list(part, "required")) for _, part in parts)
        self.errors_per_value = cost + max_required
        opened = [schema, *(part for _, part in parts if not _CLOSED.isdisjoint(part))]
        opened += [each for part in opened for each in self._list_targets(part)]
        views = {self._pointers[id(part)]: part for part in opened if isinstance(part, dict)}
        properties = {pointer: self._build_view(part) for pointer, part in views.items()}
        dialect = {"$schema": schema["$schema"]} if "$schema" in schema else {}
        self._validator = jsonschema_rs.validator_for(
            dialect | {"properties": properties},
            registry=jsonschema_rs.Registry([(_ROOT, schema)]),
            formats=formats,
            offline=True,
            validate_formats=True,
        )

    def explain(self, value: Json) -> list[str]:
        """Return the first violations of a value that is known not to fit."""
        search = _Search(self, len(codec.encode(value)))
        found = search.find_causes(_Failure((), value, "part", part=self.root))
        return list(islice(dict.fromkeys(islice(found, 100)), MAX_VIOLATIONS))

    def check(self, failure: _Failure, *, only_first: bool) -> Iterator[_Failure]:
        """Yield what is wrong with a value by a part's own keywords, and the parts that fail it."""
        instance = {self._pointers[id(failure.part)]: failure.value}
        errors: Iterator[ValidationError] = iter(())
        if not only_first:
            errors = self._validator.iter_errors(instance)
        else:
            try:
                self._validator.validate(instance)
            except ValidationError as error:
                errors = iter([error])
        for each in errors:
            yield self._as_failure(each, failure)

    def _as_failure(self, error: ValidationError, within: _Failure) -> _Failure:
        value = within.value
        path = within.path
        for segment in error.instance_path[1:]:
            key = int(segment) if isinstance(value, list) else str(segment)
            value = value[key]
            path = (*path, key)
        negated = getattr(error.kind, "schema", None)
        if not (isinstance(negated, dict) and negated.get("title") == _ROOT):
            return _Failure(path, value, error.kind.name, describe(error))
        pointer, _, keyword = negated["description"].partition(" ")
        part = self._parts[pointer]
        if keyword in _UNIONS:
            return _Failure(path, value, "union", part=part[keyword])
        target = self._resolve_target(part) if keyword else part
        return _Failure(path, value, "part" if isinstance(target, dict) else "", part=target)

    def _resolve_target(self, part: dict[str, Json]) -> Json:
        target = resolve(self.root, part.get("$ref", ""))
        return target if id(target) in self._pointers else None

    def _list_targets(self, part: dict[str, Json]) -> list[Json]:
        return [
            self._resolve_target(part),
            *(each for keyword in _UNIONS for each in _get_list(part, keyword)),
        ]

    def _build_view(self, part: dict[str, Json]) -> dict[str, Json]:
        """Copy a part, with its unions, its reference and such parts below it closed."""
        pointer = self._pointers[id(part)]
        view = self._copy_keywords(part)
        closed = []
        if (target := self._resolve_target(part)) is not None:
            closed.append(_close(f"{pointer} $ref", {"$ref": _ROOT + self._pointers[id(target)]}))
        for keyword in (keyword for keyword in _UNIONS if keyword in part):
            branches = [
                {"$ref": f"{_ROOT}{pointer}/{keyword}/{n}"} for n in range(len(part[keyword]))
            ]
            closed.append(_close(f"{pointer} {keyword}", {keyword: branches}))
        return view | ({"allOf": [*view.get("allOf", ()), *closed]} if closed else {})

    def _copy(self, node: Json) -> Json:
        if isinstance(node, list):
            return [self._copy(each) for each in node]
        if not isinstance(node, dict):
            return node
        pointer = self._pointers.get(id(node))
        if pointer is None:  # a map of names, or data
            return {key: self._copy(each) for key, each in node.items()}
        if _CLOSED.isdisjoint(node):
            return self._copy_keywords(node)
        return _close(pointer, {"$ref": _ROOT + pointer})

    def _copy_keywords(self, part: dict[str, Json]) -> dict[str, Json]:
        hidden = _CLOSED | _NOT_IN_VIEWS
        # A closed part does not say what it evaluated, so these would blame too much.
        if not part.keys().isdisjoint((*_CLOSED, "allOf", "if", "dependentSchemas")):
            hidden |= _UNEVALUATED
        return {
            keyword: self._copy(value) for keyword, value in part.items() if keyword not in hidden
        }


class _Search:
    """A walk through the failures of one value, which ends once it has cost enough."""

    def __init__(self, explainer: Explainer, size: int) -> None:
        self._explainer = explainer
        self._bytes_left = max(MIN_WORK, WORK_PER_BYTE * size)

    def find_causes(self, failure: _Failure) -> Iterator[str]:
        """Yield the messages that a failure comes down to."""
        pending = [failure]
        while pending:
            failure = pending.pop()
            if failure.kind == "part":
                pending += reversed(self._open(failure))
            elif failure.kind != "union":
                yield _prefix_path(failure.path, failure.message)
            else:
                branches = [self._open_near(failure, branch) for branch in failure.part]
                candidates = [each for each in branches if not _is_ruled_out(each, failure)]
                if len(candidates) == 1 and candidates[0]:
                    pending += reversed(candidates[0])
                else:
                    yield _prefix_path(failure.path, self._describe_union(failure, branches))

    def _open(self, failure: _Failure) -> list[_Failure]:
        """Open a part that the value is known to fail."""
        return self._check(failure) or [_Failure(failure.path, failure.value, "")]

    def _check(self, failure: _Failure) -> list[_Failure]:
        if isinstance(failure.part, bool):
            return [] if failure.part else [_Failure(failure.path, failure.value, "type")]
        if self._bytes_left <= 0:
            return [_Failure(failure.path, failure.value, "")]
        encoded = codec.encode(failure.value)
        self._bytes_left -= WORK_PER_VIEW + len(encoded)
        max_errors = codec.count_values(encoded)[0] * self._explainer.errors_per_value
        found = self._explainer.check(failure, only_first=max_errors > MAX_ERRORS)
        return list(islice(found, 10 * MAX_VIOLATIONS))

    def _open_near(self, union: _Failure, branch: Json) -> list[_Failure]:
        """Open a branch as far as the value's own members, where its tag would be."""
        pending = self._check(_Failure(union.path, union.value, "part", part=branch))[::-1]
        opened = []
        while pending:
            failure = pending.pop()
            is_member = len(failure.path) == len(union.path) + 1
            may_be_tag = is_member and not isinstance(failure.value, dict | list)
            if failure.kind == "part" and (failure.path == union.path or may_be_tag):
                pending += reversed(self._open(failure))
            else:
                opened.append(failure)
        return opened

    def _describe_union(self, union: _Failure, branches: list[list[_Failure]]) -> str:
        if sum(not branch for branch in branches) > 1:
            return "fits more than one of the alternatives, and may fit only one"
        reasons: dict[str, None] = {}
        for failure in (branch[0] for branch in branches if branch):
            while failure.kind == "part":
                failure = self._open(failure)[0]
            message = (
                "fits none of its alternatives" if failure.kind == "union" else failure.message
            )
            reasons[_prefix_path(failure.path[len(union.path) :], message)] = None
            if len(reasons) == MAX_REASONS:
                break
        return f"fits none of the alternatives: {'; or '.join(reasons)}"


def describe(error: ValidationError) -> str:
    """Return the library's message for an error, in at most a few lines."""
    is_blank = isinstance(error.instance, str) and not error.instance.strip()
    if is_blank and error.schema_path[-1:] == ["pattern"]:
        return "must not be blank"
    message = error.message
    return f"{message[:100]} … {message[-200:]}" if len(message) > 300 else message


def _close(name: str, schema: dict[str, Json]) -> dict[str, Json]:
    """Return a schema that admits the same, and whose one error holds only the name."""
    return {"not": {"title": _ROOT, "description": name, "not": schema}}


def _is_ruled_out(branch: list[_Failure], union: _Failure) -> bool:
    """Tell whether the value has another type than the branch, or another tag such as `kind`."""
    depths = ((each.kind, len(each.path) - len(union.path)) for each in branch)
    return any(found in (("type", 0), ("const", 1)) for found in depths)


def _get_list(part: dict[str, Json], keyword: str) -> list[Json]:
    value = part.get(keyword)
    return value if isinstance(value, list) else []


def _prefix_path(path: Segments, message: str) -> str:
    return f"{format_path(path)}: {message}" if path else message
