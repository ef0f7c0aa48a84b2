"""Actions that answer 429 or 503, and say when to come back."""

from datetime import datetime

import pytest

from tests.rig import of_type, until
from tests.rig.storage import sql
from tests.rig.tools import begin, use
from tests.rig.world import refuses

KEY = {"key": "a"}


def seconds_between_tries(api, id):
    """By the tries' deadlines, each of which is its start plus the same time-out."""
    started = of_type(api.events(id), "action.started")
    first, second = (datetime.fromisoformat(event["record"]["deadline"]) for event in started)
    return (second - first).total_seconds()


@pytest.mark.parametrize(("action", "status"), [("lookup", 429), ("upsert", 429), ("lookup", 503)])
def test_what_is_safe_to_repeat_is_tried_again_no_sooner_than_asked(api, world, action, status):
    world.results[action].append(refuses(status, retry_after="1"))
    record = use(api, world, action, KEY)
    assert (record["status"], record["tries"]) == ("success", 2)
    assert seconds_between_tries(api, record["execution"]["id"]) >= 1
    assert {seen.headers["idempotency-key"] for seen in world.acted[action]} == {record["id"]}


def test_a_long_pause_holds_no_worker_and_outlasts_a_restart(spawn, world):
    world.results["lookup"].append(refuses(429, retry_after="6"))
    server = spawn().start()
    id = begin(server.api, world, "lookup", KEY)
    parked = f"SELECT FROM executions WHERE id = '{id}' AND job_id IS NULL AND status = 'running'"
    until(lambda: sql(spawn.database, parked))
    server.crash_and_restart()
    assert server.api.finish(id)["text"] == "ok"
    assert seconds_between_tries(server.api, id) >= 6
    assert len(world.acted["lookup"]) == 2


@pytest.mark.parametrize(
    ("action", "statuses", "ending"),
    [
        ("lookup", [429, 429, 429], ("error", "action_failed")),
        ("upsert", [429, 429, 429], ("error", "action_failed")),
        ("upsert", [503, 429, 429], ("unknown", "outcome_unknown")),
    ],
)
def test_tries_run_out_and_a_429_leaves_no_doubt_of_its_own(api, world, action, statuses, ending):
    world.results[action].extend(map(refuses, statuses))
    record = use(api, world, action, KEY)
    assert (record["status"], record["error"]["code"], record["tries"]) == (*ending, 3)


def test_a_wait_past_the_bound_fails_at_once_and_the_model_is_told(api, world):
    world.results["lookup"].append(refuses(429, retry_after="301"))
    record = use(api, world, "lookup", KEY)
    assert (record["status"], record["tries"]) == ("error", 1)
    assert "a wait of 301 s" in world.requests[-1].text


def test_a_write_is_not_tried_again_whatever_retry_after_says(api, world):
    world.results["charge"].extend([refuses(429, retry_after="1"), refuses(503, retry_after="1")])
    record = use(api, world, "charge", {"amount": 5})
    assert (record["error"]["code"], record["tries"]) == ("action_failed", 1)
    waiting = api.settle(begin(api, world, "charge", {"amount": 5}))
    assert [wait["kind"] for wait in waiting["waiting_on"]] == ["decision"]
    assert len(world.acted["charge"]) == 2
