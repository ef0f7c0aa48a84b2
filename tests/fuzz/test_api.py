"""Schemathesis on every route of the OpenAPI document.

`PERDURE_FUZZ_EXAMPLES` asks for so many requests to each route, with new seeds.
"""

import json
import os

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from perdure.http.app import build_app
from tests.rig.processes import Process
from tests.rig.world import calls, says


def without_nested_steps(document):
    """Generating from a schema that refers to itself takes minutes. Flows' own tests nest them."""
    schemas = document["components"]["schemas"]
    inner = {"anyOf": [{"const": {"set": {"a": 1}}}, {"type": "object"}]}
    for name in [*(kind["$ref"].rpartition("/")[2] for kind in schemas["Step"]["oneOf"]), "Case"]:
        text = json.dumps(schemas[name])
        for nested in ("Step", "Flow", "Dag"):
            text = text.replace(f'{{"$ref": "#/components/schemas/{nested}"}}', json.dumps(inner))
        schemas[name] = json.loads(text)
    schemas["Step"]["anyOf"] = schemas["Step"].pop("oneOf")
    return document


EXAMPLES = int(os.environ.get("PERDURE_FUZZ_EXAMPLES", 0))
SCHEMA = schemathesis.openapi.from_dict(without_nested_steps(build_app().openapi()))
OPERATIONS = {each.ok().label: each.ok() for each in SCHEMA.get_all_operations()}
del OPERATIONS["GET /v1/inbox/stream"]  # it never ends
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
WAITING_FLOW = {"triggers": [{"when": "start", "steps": [{"wait": {"kind": "clarification"}}]}]}


@pytest.fixture(scope="module")
def target(cluster, outside):
    """A server with something of each kind in it. It has no worker, so no made-up URL is called."""
    config, database = outside.config(), cluster.new_database()
    server = Process(config, database, workers=0, PERDURE_SECRET_KEY="0123456789abcdef")
    worker = Process(config, database, command="worker").launch()
    try:
        with server.start().api.with_key("admin", tenant="fuzzed") as api:
            outside.reset()
            outside.script(says("ok"), calls(("refund", {"amount": 1})))
            api.put("/v1/agents/known", json={"system": "x"})
            api.put("/v1/flows/known", json=WAITING_FLOW)
            api.put("/v1/workspaces/known/files/known", content=b"text")
            record = api.send_json("/v1/workspaces/known/records", collection="c", content="x")
            ended = api.run(input="x", session="known")["id"]
            waiting = [api.run(input="x", actions=["refund"])["id"], api.run(flow="known")["id"]]
            known = {
                "executions": [ended, *waiting],
                "inbox": [api.pending(id)[0]["id"] for id in waiting],
                "records": [record["id"]],
            }
            worker.kill()
            yield server.url, api.headers["authorization"], known
    finally:
        worker.close()
        server.close()


def aim(case, data, known):
    """At things that exist, mostly, or all that would be tried is 404. And at nothing endless."""
    parts = case.operation.path.split("/")
    is_endless = parts[-1] in ("stream", "ag-ui", "ai-sdk")
    for name in case.path_parameters or ():
        kind = parts[parts.index(f"{{{name}}}") - 1]
        # A file comes back with the type that it was given, whether or not that was true.
        choices = ["put"] if (kind, case.method) == ("files", "PUT") else known.get(kind, ["known"])
        if data.draw(st.integers(0, 3)) < 3 and not (is_endless and kind == "agents"):
            case.path_parameters[name] = data.draw(st.sampled_from(choices[: is_endless or None]))
    if isinstance(case.query, dict):
        case.query.pop("wait", None)


@pytest.mark.parametrize("label", sorted(OPERATIONS, key=lambda label: label.startswith("DELETE")))
def test_no_request_gives_a_5xx_or_a_reply_that_is_not_described(target, label):
    url, authorization, known = target
    modes = GenerationMode if EXAMPLES else [GenerationMode.POSITIVE]

    @settings(max_examples=EXAMPLES or 4, derandomize=not EXAMPLES, phases=[Phase.generate])
    @given(st.one_of([OPERATIONS[label].as_strategy(mode) for mode in modes]), st.data())
    def try_it(case, data):
        aim(case, data, known)
        headers = {"authorization": authorization}
        case.call_and_validate(base_url=url, headers=headers, checks=CHECKS, timeout=30)

    try_it()
