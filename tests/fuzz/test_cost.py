"""No request costs far more time or memory than its size warrants, whether or not it is refused."""

import itertools
import json
import os
import random
import sys
import time

import pytest

from tests.fuzz import cost
from tests.rig.processes import Process

SECONDS = float(os.environ.get("PERDURE_FUZZ_SECONDS", 0))
ROUNDS = 8
NODE = {"$ref": "#/$defs/node"}
SCHEMA = {
    "type": "object",
    "properties": {"code": {"type": "string", "pattern": "^\\p{L}{1,9}$"}, "tree": NODE},
    "$defs": {"node": {"anyOf": [{"enum": [1, "a"]}, {"properties": {"left": NODE}}]}},
    "allOf": [{"required": ["code"]}],
}
STEPS = [
    {"id": "a", "action": "lookup", "arguments": {"key": "{{ input.a | upper }}"}},
    {"if": "{{ value and (1 + 2) }}", "then": [{"set": {"k": ["{{ steps.a }}"]}}]},
    {"batch": {"one": [{"agent": {"input": "x", "output": {"fields": {"n": "int"}}}}]}},
    {"wait": {"kind": "clarification", "response_schema": SCHEMA}},
]
TASKS = [{"id": "a", "set": {"k": 1}}, {"id": "b", "depends_on": ["a"], "publish": "{{ deps.a }}"}]
REQUESTS = {
    "prompt": {
        "input": {"a": [1, "b"]},
        "history": [{"role": "user", "content": "x"}],
        "attachments": [{"url": "data:text/plain;base64,eHh4", "name": "a.txt"}],
        "actions": ["lookup"],
        "policy": [{"verdict": "ask", "actions": ["lo*"], "when": "{{ arguments.key }}"}],
        "options": {"stop": ["x"]},
        "metadata": {"a": "b"},
    },
    "schema": {"input": "x", "output": {"schema": SCHEMA, "ensure": ["code"]}},
    "fields": {"input": "x", "output": {"fields": {"a": "x|y?: z", "b": [{"c": "int"}]}}},
    "flow": {"flow": {"triggers": [{"when": {"any": ["go"]}, "steps": STEPS}]}},
    "dag": {"dag": {"tasks": TASKS, "outputs": {"out": "b"}}},
    "task": {"goal": "x", "success_criteria": ["y"], "deliverables": ["a/b.md"]},
}


@pytest.fixture(scope="module")
def idle_server(cluster, outside):
    """It has no worker, so all that it spends is for the requests."""
    server = Process(outside.config(), cluster.new_database(), workers=0)
    try:
        yield server.start()
    finally:
        server.close()


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_costs_no_more_than_its_size_warrants(idle_server, name):
    api = idle_server.api
    assert api.post("/v1/executions", json=REQUESTS[name]).status_code == 202
    deadline = time.monotonic() + 3 * SECONDS
    for seed in itertools.count(int(time.time()) << 32) if SECONDS else range(ROUNDS):
        rng = random.Random(seed)
        size = rng.choice([20_000, 200_000, 2_000_000] if SECONDS else [20_000, 200_000])
        body = json.dumps(cost.grow_value(REQUESTS[name], rng, size))
        try:
            with cost.check_process(idle_server.process.pid, len(body)):
                assert api.post("/v1/executions", content=body).status_code < 500
        except BaseException as error:
            error.add_note(f"Seed {seed} gave {body:.1000}")
            raise
        if SECONDS and time.monotonic() > deadline:
            break


def test_memory_that_grows_with_the_square_of_the_input_is_noticed():
    text = "x" * 20_000
    cost.check_function(lambda: list(text), len(text))
    with pytest.raises(AssertionError, match="20000 bytes took"):
        cost.check_function(lambda: [text[n:] for n in range(len(text))], len(text))
