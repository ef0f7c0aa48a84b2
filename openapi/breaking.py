"""Finds what in one OpenAPI document would break a client of another.

    python -m openapi.breaking openapi/released.json openapi/openapi.json

Whatever could be sent must still be accepted, and whatever could be read must still be given.
Clients are told to ignore what they do not know, so a response may gain fields, enum values and
kinds of event. A change to a keyword that is not understood here counts as breaking.
`excused.txt` lists the changes that only correct the document.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

METHODS = ("get", "put", "post", "delete", "patch", "head")
FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
PROSE = ("title", "description", "examples", "example", "deprecated", "discriminator")
STRUCTURE = ("type", "enum", "const", "properties", "required", "items", "additionalProperties")


def breaking_changes(old: Json, new: Json) -> list[str]:
    requests, responses = _Comparison(old, new, is_sent=True), _Comparison(old, new, is_sent=False)
    found: list[str] = []
    for path, operations in old["paths"].items():
        for method in (method for method in METHODS if method in operations):
            before, after = operations[method], new["paths"].get(path, {}).get(method)
            changes = (
                [*_request(before, after, requests), *_responses(before, after, responses)]
                if after
                else ["is gone"]
            )
            found += [f"{method.upper()} {path} {change}" for change in changes]
    return found


def _request(old: Json, new: Json, comparison: "_Comparison") -> Iterator[str]:
    before, after = ({(p["in"], p["name"]): p for p in o.get("parameters", [])} for o in (old, new))
    for key in sorted(before.keys() | after.keys()):
        place = " ".join(key)
        if key not in after:
            yield f"{place}: is gone"
        elif after[key].get("required") and not before.get(key, {}).get("required"):
            yield f"{place}: is now required"
        elif key in before:
            yield from comparison.of(before[key]["schema"], after[key]["schema"], place)
    body, new_body = old.get("requestBody", {}), new.get("requestBody", {})
    if new_body.get("required") and not body.get("required"):
        yield "body: is now required"
    yield from _content(body, new_body, comparison, "body")
    ways, new_ways = old.get("security") or [{}], new.get("security") or [{}]
    if {} not in new_ways and any(way not in new_ways for way in ways):
        yield "security: takes other credentials"
    for scope in old.get("x-scopes", []):  # any one of them lets a key in
        if scope not in new.get("x-scopes", [scope]):
            yield f"security: no longer takes the scope {scope}"


def _responses(old: Json, new: Json, comparison: "_Comparison") -> Iterator[str]:
    for status, response in old["responses"].items():
        if status in new["responses"]:
            yield from _content(response, new["responses"][status], comparison, status)
        elif status.startswith("2"):
            yield f"{status}: is gone"


def _content(old: Json, new: Json, comparison: "_Comparison", place: str) -> Iterator[str]:
    for kind, media in old.get("content", {}).items():
        if (new_media := new.get("content", {}).get(kind)) is None:
            yield f"{place}: is no longer {kind}"
        else:
            yield from comparison.of_bodies(kind, media, new_media, place)


class _Comparison:
    """Of schemas in one direction: for what a client sends, or for what it is given."""

    def __init__(self, old: Json, new: Json, *, is_sent: bool) -> None:
        self._old, self._new, self._is_sent = old, new, is_sent
        self._known: dict[tuple[str, str], list[str]] = {}

    def of_bodies(self, kind: str, old: Json, new: Json, place: str) -> list[str]:
        before, after = (m.get("itemSchema") or m.get("schema") or {} for m in (old, new))
        if kind == "text/event-stream":
            before, after = _unframed(before, self._old), _unframed(after, self._new)
        return self.of(before, after, place)

    def of(self, old: Json, new: Json, place: str) -> list[str]:
        key = json.dumps(old), json.dumps(new)
        if key not in self._known:
            self._known[key] = []  # which is what a schema that holds itself finds there
            self._known[key] = list(self._unions(_forms(old, self._old), _forms(new, self._new)))
        return [place + change for change in self._known[key]]

    def _unions(self, old: list[Json], new: list[Json]) -> Iterator[str]:
        """Each form that one side may produce needs a form that the other side takes."""
        tags = {_tag(form) for form in old}
        if not self._is_sent:
            for tag in sorted(tags - {_tag(form) for form in new} - {""}):
                yield f": no longer gives {tag}"
            new = [form for form in new if _tag(form) in tags or not _tag(form) or tags == {""}]
        for form in old if self._is_sent else new:
            pairs = [(form, n) for n in new] if self._is_sent else [(o, form) for o in old]
            alike = [pair for pair in pairs if self._types_fit(*pair)]
            alike = [pair for pair in alike if _tag(pair[0]) == _tag(pair[1])] or alike
            if alike:
                yield from min((list(self._changes(*pair)) for pair in alike), key=len)
            else:
                verb = "no longer takes" if self._is_sent else "may now be"
                yield f": {verb} {form.get('type', 'anything')}"

    def _types_fit(self, old: Json, new: Json) -> bool:
        given, taken = (form.get("type") for form in ((old, new) if self._is_sent else (new, old)))
        return taken in (None, given) or (given, taken) == ("integer", "number")

    def _changes(self, old: Json, new: Json) -> Iterator[str]:
        yield from self._fields(old, new)
        yield from self._values(old, new)
        if "items" in old or "items" in new:
            yield from self.of(old.get("items", {}), new.get("items", {}), "[]")
        rest, new_rest = (form.get("additionalProperties", True) for form in (old, new))
        if self._is_sent and new_rest is False and rest is not False:
            yield ": no longer takes other fields"
        elif False not in (rest, new_rest) and (rest, new_rest) != (True, True):
            yield from self.of(
                {} if rest is True else rest, {} if new_rest is True else new_rest, ".*"
            )

    def _fields(self, old: Json, new: Json) -> Iterator[str]:
        for name, schema in old.get("properties", {}).items():
            if name in new.get("properties", {}):
                yield from self.of(schema, new["properties"][name], f".{name}")
            else:
                yield f".{name}: is gone"
        before, after = set(old.get("required", ())), set(new.get("required", ()))
        if self._is_sent:
            yield from (f".{name}: is now required" for name in sorted(after - before))
        else:
            still_there = new.get("properties", {}).keys()
            yield from (
                f".{name}: may now be absent" for name in sorted(before - after & still_there)
            )

    def _values(self, old: Json, new: Json) -> Iterator[str]:
        before, after = _choices(old), _choices(new)
        if after is not None and before is not None:
            yield from (f": {value!r} is gone" for value in before if value not in after)
        elif after is not None and self._is_sent:
            yield f": now takes only {after}"
        for keyword in sorted((old.keys() | new.keys()) - {*PROSE, *STRUCTURE}):
            was, now = old.get(keyword), new.get(keyword)
            given, taken = (was, now) if self._is_sent else (now, was)
            if was != now and not self._is_harmless(keyword, given, taken):
                yield f": {keyword} was {json.dumps(was)}, and is {json.dumps(now)}"

    def _is_harmless(self, keyword: str, given: Any, taken: Any) -> bool:
        if keyword == "default":
            return not self._is_sent or given is None
        if taken is None or given is None:
            return taken is None
        return (keyword in FLOORS and given > taken) or (keyword in CEILINGS and given < taken)


def _forms(schema: Json, document: Json) -> list[Json]:
    """With references followed, and unions spread out."""
    if "$ref" in schema:
        target = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        return _forms(target | {k: v for k, v in schema.items() if k != "$ref"}, document)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        shared = {k: v for k, v in schema.items() if k not in ("anyOf", "oneOf")}
        return [form for member in members for form in _forms(shared | member, document)]
    if "x-default" in schema:  # a default that generated clients must not send
        schema = {"default" if key == "x-default" else key: v for key, v in schema.items()}
    if isinstance(schema.get("type"), list):
        return [schema | {"type": each} for each in schema["type"]]
    return [schema]


def _unframed(schema: Json, document: Json) -> Json:
    """A stream is described by its events, or by the SSE frames whose `data` they are."""
    data = _forms(schema, document)[0].get("properties", {}).get("data", {})
    events: Json = data.get("contentSchema", schema)
    return events


def _choices(schema: Json) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _tag(form: Json) -> str:
    """What tells this kind of object from the others in its union, as `type` does for events."""
    fields = form.get("properties", {})
    return next((f"{name}={f['const']}" for name, f in fields.items() if "const" in f), "")


def main(old: str, new: str) -> int:
    changes = breaking_changes(*(json.loads(Path(name).read_bytes()) for name in (old, new)))
    excused = Path(__file__).with_name("excused.txt").read_text().splitlines()
    changes = [change for change in changes if change not in excused]
    print("\n".join(changes) or "Nothing breaks.")
    return 1 if changes else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
