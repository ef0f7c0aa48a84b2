"""The limits that `docs/operating/limits.md` states, where no other test meets them."""

import json
from contextlib import ExitStack

import pytest

from tests.rig import assert_gapless, of_type
from tests.rig.flows import flow
from tests.rig.processes import read_events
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


def test_a_page_ends_early_when_it_is_large_and_loses_nothing(api):
    request = {
        "input": "x",
        "start_in": 600,
        "session": "large",
        "metadata": {"a": "x" * 3_000_000},
    }
    made = [api.create(**request) for _ in range(8)]
    pages = [api.read("/v1/executions", session="large")]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(api.read("/v1/executions", session="large", cursor=cursor))
    assert [len(page["items"]) for page in pages] == [3, 3, 2]
    assert [each["id"] for page in pages for each in page["items"]] == made[::-1]


def test_readers_that_stall_are_dropped_so_that_another_gets_its_large_events(api, server):
    id = api.run(input="x" * 6_000_000, flow=flow({"publish": "{{ input }}"}, result=1))["id"]
    path = f"/v1/executions/{id}/stream"
    with ExitStack() as held:
        stalled = [held.enter_context(api.stream("GET", path)) for _ in range(4)]
        [published] = of_type(api.events(id), "flow.published")
        assert len(published["value"]) == 6_000_000
        cut_short = list(read_events(stalled[0]))
    assert not of_type(cut_short, "flow.published")
    resumed = api.events(id, after=cut_short[-1]["id"])
    assert_gapless(cut_short + resumed)
