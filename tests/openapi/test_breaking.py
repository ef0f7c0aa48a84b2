"""The check that `.ci/run` makes of the OpenAPI document, tried on edits of the released one."""

import json

import pytest

from openapi.breaking import breaking_changes, main
from tests.rig import ROOT

RELEASED = (ROOT / "openapi/released.json").read_text()
GONE = object()
CREATE, LIST = "paths|/v1/executions|post", "paths|/v1/executions|get"
STREAM = f"{CREATE}|responses|200|content|text/event-stream"
LIMIT, STATUS = f"{LIST}|parameters|5", f"{LIST}|parameters|0|schema|anyOf|0"
REQUEST, LIMITS = "components|schemas|ExecutionRequest", "components|schemas|Limits"
EXECUTION, EVENT = "components|schemas|Execution", "components|schemas|Event"
TEXT, NULL = {"type": "string"}, {"type": "null"}


def framed(schema):
    data = TEXT | {"contentSchema": {"$ref": f"#/components/schemas/{schema}"}}
    return {"type": "object", "properties": {"id": TEXT, "data": data}}


def released_with(place, value):
    """`+` appends to a list."""
    parent = edited = json.loads(RELEASED)
    *path, last = (int(key) if key.isdigit() and len(key) < 3 else key for key in place.split("|"))
    for key in path:
        parent = parent[key]
    if value is GONE:
        del parent[last]
    elif last == "+":
        parent.append(value)
    else:
        parent[last] = value
    return edited


def changes_after(place, value):
    return breaking_changes(json.loads(RELEASED), released_with(place, value))


@pytest.mark.parametrize(
    ("place", "value", "told"),
    [
        (CREATE, GONE, "POST /v1/executions is gone"),
        (f"{CREATE}|responses|202", GONE, "202: is gone"),
        (STREAM, GONE, "no longer text/event-stream"),
        (f"{STREAM}|schema", framed("TextDelta"), "no longer gives type=field.done"),
        (f"{CREATE}|x-scopes", ["admin"], "no longer takes the scope run"),
        ("paths|/healthz|get|security", [{"key": []}], "GET /healthz security"),
        (LIMIT, GONE, "query limit: is gone"),
        (f"{LIMIT}|required", True, "query limit: is now required"),
        (f"{LIMIT}|schema|maximum", 999, "maximum was 1000, and is 999"),
        (f"{LIMIT}|schema|minimum", 2, "minimum was 1, and is 2"),
        (f"{LIMIT}|schema|default", 10, "default was 100, and is 10"),
        (f"{LIMIT}|schema|multipleOf", 2, "multipleOf was null"),
        (f"{LIMIT}|schema|type", "string", "no longer takes integer"),
        (f"{LIMIT}|schema|enum", [1, 100], "now takes only"),
        (f"{STATUS}|enum|0", GONE, "query status: 'queued' is gone"),
        (f"{REQUEST}|properties|input", GONE, "body.input: is gone"),
        (f"{REQUEST}|properties|input", TEXT, "body.input: no longer takes anything"),
        (f"{REQUEST}|required", ["model"], "body.model: is now required"),
        (f"{LIMITS}|properties|max_tokens|anyOf|1", GONE, "max_tokens: no longer takes null"),
        (f"{EXECUTION}|properties|text", GONE, "200.items[].text: is gone"),
        (f"{EXECUTION}|properties|id", {"anyOf": [TEXT, NULL]}, "202.id: may now be null"),
        (f"{EXECUTION}|required", [], "202.id: may now be absent"),
        (f"{EVENT}|oneOf|0", GONE, "no longer gives type=text.delta"),
        ("components|schemas|TextDelta|properties|delta", GONE, "200.delta: is gone"),
    ],
)
def test_what_breaks_a_client_is_named(place, value, told):
    assert [change for change in changes_after(place, value) if told in change]


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (f"{STREAM}|schema", framed("Event")),
        ("paths|/v1/new", {"get": {}}),
        (f"{LIST}|parameters|+", {"in": "query", "name": "new", "schema": TEXT}),
        (f"{LIMIT}|schema|maximum", 5000),
        (f"{LIMIT}|schema|minimum", GONE),
        (f"{LIMIT}|schema|type", "number"),
        (f"{LIMIT}|schema|description", "Reworded."),
        (f"{STATUS}|enum|+", "paused"),
        (f"{REQUEST}|properties|new", TEXT),
        (f"{LIMITS}|properties|max_tokens|anyOf|+", TEXT),
        (f"{EXECUTION}|properties|new", TEXT),
        (f"{EXECUTION}|properties|text", TEXT),
        (f"{EXECUTION}|properties|status|enum|+", "paused"),
        (f"{EVENT}|oneOf|+", {"type": "object", "properties": {"type": {"const": "new.event"}}}),
    ],
)
def test_what_only_adds_passes(place, value):
    assert changes_after(place, value) == []


def test_the_command_fails_on_a_breach(tmp_path):
    (old := tmp_path / "old").write_text(RELEASED)
    (new := tmp_path / "new").write_text(json.dumps(released_with(CREATE, GONE)))
    assert (main(old, old), main(old, new)) == (0, 1)
