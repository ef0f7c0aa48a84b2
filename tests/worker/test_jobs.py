"""Jobs that cannot be done now, can never be done, or are no longer needed."""

import asyncio
from datetime import timedelta

import pytest

from perdure.db import migrate
from perdure.engine.queue import jobs as queue_jobs
from perdure.engine.queue.consumer import MAX_DELIVERIES
from tests.rig import assert_gapless, of_type, until
from tests.rig.flows import APPROVAL, charge, flow
from tests.rig.storage import sql
from tests.rig.world import calls, says
from tests.upgrades.test_dumps import DUMPS, load

NEWER = {
    "request field": ("executions", "plan", "id", '"request":{', '"request":{"novelty":1,'),
    "plan version": ("executions", "plan", "id", '{"version":1', '{"version":2'),
    "snapshot format": ("snapshots", "snapshot", "execution_id", '{"format":1', '{"format":2'),
}
JOB = "FROM pgqueuer WHERE id = (SELECT job_id FROM executions WHERE id = $1)"


def timers(url, id=""):
    listing = """SELECT id, attempts, execute_after - updated AS pause FROM pgqueuer
                 WHERE entrypoint = 'timer' AND status = 'queued'
                     AND position($1 IN convert_from(payload, 'UTF8')) > 0"""
    return sql(url, listing, id)


def rewrite(server, id, table, column, key, old, new):
    change = f"UPDATE {table} SET {column} = replace({column}, $2, $3) WHERE {key} = $1"
    assert sql(server.database, f"{change} AND strpos({column}, $2) > 0 RETURNING 1", id, old, new)


def await_postponements(server, id, times):
    """Give the pause after the last of them."""
    pause = f"SELECT execute_after - created {JOB} AND (headers ->> 'postponed')::int >= $2"
    return until(lambda: sql(server.database, pause, id, times))[0][0]


@pytest.mark.parametrize("novelty", NEWER)
def test_what_a_newer_release_stored_is_left_untouched_until_it_can_be_read(
    server, api, world, novelty
):
    *place, old, new = NEWER[novelty]
    id = api.run(flow=flow(APPROVAL, charge(5)))["id"]
    seen = api.read(f"/v1/executions/{id}")["last_event_id"]
    rewrite(server, id, *place, old, new)
    api.decide(id)
    assert await_postponements(server, id, 2) >= timedelta(
        seconds=2 * queue_jobs.FIRST_POSTPONEMENT
    )
    left = api.read(f"/v1/executions/{id}")
    assert (left["status"], left["last_event_id"], dict(world.acted)) == ("running", seen, {})
    assert server.log.count(f"{id} is left for a newer worker") == 1
    rewrite(server, id, *place, new, old)
    events = api.events(id)
    assert_gapless(events)
    assert (events[-1]["type"], len(world.acted["charge"])) == ("execution.completed", 1)
    assert len(of_type(events, "execution.resumed")) == 1


def test_a_journal_entry_of_a_newer_release_is_left_too(server, api, world):
    world.script(calls(("refund", {"amount": 1})), says("Done."))
    id = api.run(input="x", actions=["refund"])["id"]
    place = "steps", "value", "execution_id"
    rewrite(server, id, *place, '"kind":"approval"', '"kind":"novel"')
    api.decide(id)
    await_postponements(server, id, 1)
    rewrite(server, id, *place, '"kind":"novel"', '"kind":"approval"')
    assert (api.finish(id)["text"], len(world.acted["refund"])) == ("Done.", 1)


def test_an_unreadable_execution_that_never_began_stays_queued_and_can_be_cancelled(server, api):
    id = api.create(input="x", start_in=3600)
    rewrite(server, id, *NEWER["request field"])
    make_due(server, id, 0)
    await_postponements(server, id, 1)
    until(lambda: api.read(f"/v1/executions/{id}")["status"] == "queued")
    assert api.send_json(f"/v1/executions/{id}/cancel")["status"] == "cancelled"
    assert not of_type(api.events(id), "execution.started")


def test_a_delayed_turn_whose_plan_is_unreadable_outlasts_the_limit_on_deliveries(
    server, api, world
):
    *place, old, new = NEWER["request field"]
    id = api.create(input="x", session="later", start_in=3600)
    rewrite(server, id, *place, old, new)
    make_due(server, id, MAX_DELIVERIES)
    until(lambda: [t for t in timers(server.database, id) if t["attempts"] > MAX_DELIVERIES])
    assert api.read(f"/v1/executions/{id}")["status"] == "queued"
    rewrite(server, id, *place, new, old)
    world.script(says("Read at last."))
    make_due(server, id, MAX_DELIVERIES)
    assert api.finish(id)["text"] == "Read at last."


def make_due(server, id, attempts):
    [timer] = timers(server.database, id)
    due = "UPDATE pgqueuer SET execute_after = now(), attempts = $2 WHERE id = $1"
    sql(server.database, due, timer["id"], attempts)


def refuse(url, event):
    sql(
        url,
        """CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN RAISE data_exception; END'""",
    )
    sql(url, f"CREATE TRIGGER refuse BEFORE {event} EXECUTE FUNCTION refuse()")


def test_a_job_that_always_raises_backs_off_and_then_fails_its_execution(spawn):
    server = spawn().start()
    doomed, stubborn = (server.api.run(flow=flow({"sleep": 3600}))["id"] for _ in range(2))
    refuse(server.database, "INSERT ON mail")
    refuse(server.database, f"INSERT ON events FOR EACH ROW WHEN (NEW.execution_id = '{stubborn}')")

    def pause_after(id, attempts):
        found = until(lambda: [t for t in timers(server.database, id) if t["attempts"] == attempts])
        return found[0]["pause"]

    make_due(server, doomed, 7)
    make_due(server, stubborn, MAX_DELIVERIES - 1)
    assert pause_after(doomed, 8) == timedelta(seconds=128)
    assert pause_after(stubborn, MAX_DELIVERIES) == timedelta(hours=1)  # it cannot even be ended
    make_due(server, doomed, MAX_DELIVERIES - 1)
    assert server.api.finish(doomed)["error"]["code"] == "internal_error"
    assert not timers(server.database, doomed)


def test_a_run_that_can_never_be_claimed_fails(spawn):
    front = spawn(workers=0).start()
    id = front.api.create(input="x")
    refuse(front.database, "UPDATE ON executions FOR EACH ROW WHEN (NEW.claimed)")
    sql(front.database, "UPDATE pgqueuer SET attempts = $1", MAX_DELIVERIES - 1)
    spawn().start()
    assert front.api.finish(id)["error"]["code"] == "internal_error"


def test_an_answered_item_takes_its_timer_out_of_the_queue(server, api):
    timed = {"wait": {"kind": "approval", "prompt": "Go on?", "timeout": 3600}}
    id = api.run(flow=flow(timed, APPROVAL))["id"]
    assert len(timers(server.database, id)) == 1
    api.decide(id)
    assert (api.settle(id)["status"], timers(server.database, id)) == ("waiting", [])


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
def test_an_execution_that_ends_takes_only_its_own_timers_out_of_the_queue(server, api, ending):
    sleeps = {"for_each": [1, 2], "steps": [{"sleep": 3600}]}
    fails = {"when": "go", "steps": [{"set": {"n": "{{ 1 // 0 }}"}}]}
    id, other = (api.run(flow=flow(sleeps, also=[fails]))["id"] for _ in range(2))
    assert len(timers(server.database, id)) == 2
    if ending == "cancelled":
        api.send_json(f"/v1/executions/{id}/cancel")
    else:
        api.signal(id, "go")
    assert api.finish(id)["status"] == ending
    assert (len(timers(server.database, id)), len(timers(server.database, other))) == (0, 2)


def test_the_migration_removes_the_timers_that_a_release_left_behind(cluster):
    [dump] = [each for each in DUMPS if each.stem == "0009"]
    asyncio.run(load(dump, url := cluster.new_database(migrated=False)))
    [[ended]] = sql(url, "SELECT id FROM executions WHERE ended_at IS NOT NULL LIMIT 1")
    sql(
        url,
        """INSERT INTO pgqueuer (priority, status, entrypoint, payload)
           VALUES (1, 'queued', 'timer', $1)""",
        f'["{ended}","nap"]'.encode(),
    )
    before = timers(url)
    asyncio.run(migrate.upgrade(url))
    assert (timers(url, ended), len(timers(url))) == ([], len(before) - 1)
    assert timers(url)
