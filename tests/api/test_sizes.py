"""The limits that `docs/limits.md` states, where no other test meets them."""

import json

import pytest

from tests.rig.world import Reply


def post(api, body):
    response = api.post("/v1/executions", content=json.dumps(body))
    return response.status_code, response.json()


@pytest.mark.parametrize(("depth", "status"), [(99, 202), (101, 400)])
def test_json_may_be_a_hundred_levels_deep(api, depth, status):
    nested = json.loads("[" * depth + "]" * depth)
    assert post(api, {"input": nested, "start_in": 600})[0] == status


def test_a_schema_may_have_a_mebibyte(api):
    def with_schema(size):
        schema = {"type": "object", "description": "x" * size}
        return post(api, {"input": "x", "start_in": 600, "output": {"schema": schema}})

    assert with_schema(1_000_000)[0] == 202
    status, problem = with_schema(1 << 20)
    assert (status, "larger than 1048576 bytes" in problem["detail"]) == (422, True)


def test_a_reply_that_never_ends_is_cut_off_and_not_asked_for_again(api, world):
    world.script(Reply([b":" + b" " * (1 << 20) + b"\n"] * 257))
    execution = api.run(input="x")
    assert "larger than 268435456 bytes" in execution["error"]["message"]
    assert len(world.requests) == 1
