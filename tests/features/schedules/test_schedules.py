from collections import Counter
from datetime import datetime

import pytest

from perdure.features.schedules.cron import find_next_firing
from tests.rig import until
from tests.rig.flows import flow, keep
from tests.rig.processes import Process
from tests.rig.storage import sql
from tests.rig.workspaces import refusal

NOTHING = {"flow": "nothing"}
YEARLY, EVERY_SECOND = "@yearly", "* * * * * *"


def configure(config, world):
    config["flows"] = {"nothing": flow(keep("done", True)), "other": flow(keep("done", True))}


def put(api, name, cron=YEARLY, request=NOTHING, **more):
    return api.put(f"/v1/schedules/{name}", json={"cron": cron, "request": request, **more})


def fired(api, name):
    listed = api.read("/v1/executions", limit=1000)["items"]
    return [e["metadata"]["scheduled_for"] for e in listed if e["metadata"].get("schedule") == name]


def fall_due(server, api, name, since):
    """As if the workers had been down since then. Gives the schedule once one has looked at it."""
    change = f"UPDATE schedules SET next_at = {since}, wake_at = now() WHERE name = $1"
    [[was]] = sql(server.database, f"{change} RETURNING wake_at", name)
    put(api, "waker")
    is_due = "SELECT 1 FROM schedules WHERE name = $1 AND next_at <= $2"
    until(lambda: not sql(server.database, is_due, name, was))
    return api.read(f"/v1/schedules/{name}")


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("0 9 * * *", "2026-03-28T08:00Z", "2026-03-29T07:00Z"),  # the same time on the wall
        ("30 2 * * *", "2026-03-28T12:00Z", "2026-03-29T01:00Z"),  # skipped, so as the clock jumps
        ("30 2 * * *", "2026-10-24T12:00Z", "2026-10-25T00:30Z"),  # repeated, so the first time
        ("30 2 * * *", "2026-10-25T00:30Z", "2026-10-26T01:30Z"),  # and only then
        ("30 2 * * *", "2026-10-25T01:10Z", "2026-10-26T01:30Z"),  # seen from the second pass
        ("30 * * * *", "2026-10-25T00:30Z", "2026-10-25T01:30Z"),  # an interval keeps its pace
    ],
)
def test_daylight_saving(cron, after, expected):
    found = find_next_firing(cron, "Europe/Berlin", datetime.fromisoformat(after))
    assert found == datetime.fromisoformat(expected)


def test_each_firing_happens_once_however_many_workers_there_are(server, api, world):
    config = world.config()
    configure(config, world)
    second = Process(config, server.database, command="worker").start()
    try:
        assert put(api, "often", EVERY_SECOND).is_success
        until(lambda: len(fired(api, "often")) >= 3)
        paused = api.send_json("/v1/schedules/often/pause")
    finally:
        second.close()
    assert (paused["paused"], paused["next_at"], paused["last_error"]) == (True, None, None)
    assert set(Counter(fired(api, "often")).values()) == {1}
    assert api.finish(paused["last_execution_id"])["data"] == {"done": True}
    assert put(api, "often").json()["paused"]
    assert api.send_json("/v1/schedules/often/resume")["next_at"].endswith("-01-01T00:00:00Z")
    assert api.delete("/v1/schedules/often").is_success
    assert refusal(api.get("/v1/schedules/often")) == (404, "not_found")
    actions = {entry["action"] for entry in api.read("/v1/audit", subject="often")["items"]}
    assert actions == {f"schedule.{verb}" for verb in ("put", "paused", "resumed", "deleted")}


def test_downtime_gives_one_firing_even_if_its_worker_dies_before_noting_it(server, api):
    upcoming = put(api, "missed", timezone="Asia/Tokyo").json()["next_at"]
    assert upcoming.endswith("-12-31T15:00:00Z")
    first, again = (fall_due(server, api, "missed", "'2020-01-01Z'") for _ in range(2))
    assert fired(api, "missed") == ["2020-01-01T00:00:00Z"]
    assert (again["next_at"], again["last_execution_id"]) == (upcoming, first["last_execution_id"])


def test_missed_firings_can_be_skipped(server, api):
    put(api, "skipping", missed="skip")
    assert fall_due(server, api, "skipping", "'2020-01-01Z'")["last_error"]["code"] == "missed"
    assert fired(api, "skipping") == []
    assert fall_due(server, api, "skipping", "now()")["last_error"] is None
    assert len(fired(api, "skipping")) == 1


def test_a_refused_firing_shows_and_the_schedule_goes_on(server, api):
    api.put("/v1/flows/brief", json=flow(keep("done", True)))
    upcoming = put(api, "refused", request={"flow": "brief"}).json()["next_at"]
    api.delete("/v1/flows/brief")
    schedule = fall_due(server, api, "refused", "now()")
    assert (schedule["last_error"]["code"], schedule["next_at"]) == ("retired_flow", upcoming)


def test_a_throttled_firing_is_tried_again(server, api):
    api.put("/v1/tenants/slow/limits", json={"max_queued": 1})
    with api.with_key("admin", tenant="slow") as slow:
        ahead = slow.create(**NOTHING, start_in=3600)
        put(slow, "patient")
        sql(
            server.database,
            "UPDATE schedules SET next_at = now(), wake_at = now() WHERE tenant = 'slow'",
        )
        put(api, "waker")
        error = until(lambda: slow.read("/v1/schedules/patient")["last_error"])
        assert error["code"] == "queue_full"
        slow.send_json(f"/v1/executions/{ahead}/cancel")
        until(lambda: fired(slow, "patient"))


@pytest.mark.parametrize("death", ["revoked_at", "expires_at"])
def test_it_has_its_keys_bounds_and_stops_with_that_key(server, api, death):
    put(api, "admins")
    with api.with_key("run", "read", flows=["nothing"]) as bounded:
        assert refusal(put(bounded, death, request={"flow": "other"})) == (403, "out_of_bounds")
        assert refusal(put(bounded, "admins")) == (403, "out_of_bounds")
        key = put(bounded, death).json()["key_id"]
        assert [each["name"] for each in bounded.read("/v1/schedules")["items"]] == [death]
    id = fall_due(server, api, death, "now()")["last_execution_id"]
    assert sql(server.database, "SELECT key_id FROM executions WHERE id = $1", id)[0][0] == key
    sql(server.database, f"UPDATE api_keys SET {death} = now() WHERE id = $1", key)
    stopped = fall_due(server, api, death, "now()")
    assert (stopped["paused"], stopped["last_error"]["code"]) == (True, "key_dead")
    assert len(fired(api, death)) == 1
    assert api.send_json(f"/v1/schedules/{death}/resume")["key_id"] != key


def test_it_stops_when_the_admin_key_is_replaced(server, api):
    put(api, "former")
    sql(server.database, "UPDATE schedules SET key_id = 'key_earlier' WHERE name = 'former'")
    assert fall_due(server, api, "former", "now()")["last_error"]["code"] == "key_dead"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"cron": "61 * * * *"}, "cron: Bad minute"),
        ({"cron": "daily"}, "cron: Wrong number of fields"),
        ({"cron": "0 0 30 2 *"}, "cron: Bad day-of-month"),
        ({"timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'?"),
        ({"request": {"flow": "nothnig"}}, "Did you mean 'nothing'?"),
        ({"request": NOTHING | {"start_at": "2030-01-01T00:00:00Z"}}, "Use start_in"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_cause(api, bad, cause):
    response = put(api, "bad", **bad)
    assert (response.status_code, cause in response.json()["detail"]) == (422, True), response.text
