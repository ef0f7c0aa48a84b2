"""One process, killed or stopped at the worst moments."""

from concurrent.futures import ThreadPoolExecutor

from tests.rig import ROOT, assert_gapless, of_type, text_of, until
from tests.rig.storage import sql, stalled
from tests.rig.world import Reply, calls, pieces, says

WORDS = "".join(f"w{i:03d}" for i in range(60))


def test_a_kill_mid_answer_repeats_no_action_and_garbles_no_stream(spawn, world):
    world.script(
        calls(("charge", {"amount": 5})), Reply([*pieces(WORDS[:80]), world.gate()]), says(WORDS)
    )
    server = spawn().start()
    id = server.api.create(input="x", actions=["charge"])
    first = server.api.events(id, until=lambda seen: len(text_of(seen)) == 80)
    server.crash_and_restart()
    events = first + server.api.events(id, after=first[-1]["id"])
    assert_gapless(events)
    assert text_of(events) == events[-1]["execution"]["text"] == WORDS
    assert (len(world.acted["charge"]), events[-1]["execution"]["usage"]["model_requests"]) == (
        1,
        3,
    )


def test_a_write_cut_off_by_a_kill_goes_to_a_person_and_a_read_is_retried(spawn, world):
    world.hold("charge"), world.hold("lookup")
    world.script(calls(("charge", {"amount": 5}), ("lookup", {"key": "a"})), says("Done."))
    server = spawn().start()
    id = server.api.create(input="x", actions=["charge", "lookup"])
    until(lambda: world.acted["charge"] and world.acted["lookup"])
    world.held.clear()
    server.crash_and_restart()
    [wait] = server.api.settle(id)["waiting_on"]
    value = {"outcome": "done", "result": "receipt-7"}
    server.api.send_json(f"/v1/inbox/{wait['inbox_id']}/answer", value=value)
    assert server.api.settle(id)["status"] == "completed"
    assert (len(world.acted["charge"]), len(world.acted["lookup"])) == (1, 2)
    assert "receipt-7" in world.requests[1].text


def test_cancel_works_while_the_worker_is_dead(spawn, world):
    world.hold("charge")
    world.script(calls(("charge", {"amount": 5})))
    front, worker = spawn(workers=0).start(), spawn(command="worker").start()
    id = front.api.create(input="x", actions=["charge"])
    until(lambda: world.acted["charge"])
    worker.kill()
    assert front.api.send_json(f"/v1/executions/{id}/cancel")["status"] == "cancelled"
    assert [item["kind"] for item in front.api.pending(id)] == ["decision"]


def test_a_changed_configuration_can_only_tighten_a_waiting_execution(spawn, world):
    world.script(calls(("refund", {"amount": 1})), calls(("charge", {"amount": 2})))
    server = spawn().start()
    execution = server.api.run(input="x", actions=["refund", "charge"])
    config = world.config()
    del config["actions"]["refund"]
    config["actions"]["charge"]["approval"] = "always"
    server.configure(config)
    server.crash_and_restart()
    server.api.send_json(f"/v1/inbox/{execution['waiting_on'][0]['inbox_id']}/approve")
    assert server.api.settle(execution["id"])["waiting_on"][0]["step"] == "turn/2/call/1"
    assert server.api.records(execution["id"])[0]["error"]["code"] == "action_removed"
    assert dict(world.acted) == {}


def test_sigterm_lets_a_write_finish_starts_nothing_and_hands_over(spawn, world):
    gate = world.hold("charge")
    world.script(calls(("charge", {"amount": 5})), says("Done."))
    # With a lease this long, only a hand-over can move the execution.
    server = spawn(PERDURE_LEASE_SECONDS=600).start()
    id = server.api.create(input="x", actions=["charge"])
    until(lambda: world.acted["charge"])
    server.process.terminate()
    until(lambda: "Draining" in server.log)
    gate.set()
    assert (server.process.wait(30), len(world.requests)) == (0, 1)
    assert (server.start().api.finish(id)["text"], len(world.acted["charge"])) == ("Done.", 1)


def test_sigterm_hands_over_an_execution_that_was_being_stored(spawn, world):
    world.always = lambda seen: says("Done.")
    server = spawn(PERDURE_LEASE_SECONDS=600).start()
    server.api.run(input="x")  # so its worker is taking jobs
    with ThreadPoolExecutor() as pool, stalled(server.database, "executions") as is_stalled:
        pool.submit(server.api.create, input="x")
        until(is_stalled)
        server.process.terminate()
        until(lambda: "Draining" in server.log)
    assert (server.process.wait(30), len(world.requests)) == (0, 1)
    [[id]] = sql(server.database, "SELECT id FROM executions WHERE ended_at IS NULL")
    assert server.start().api.finish(id)["text"] == "Done."


def test_sigterm_exits_by_its_deadline_whatever_hangs(spawn, world):
    world.hold("charge")
    world.script(calls(("charge", {"amount": 5})))
    server = spawn(PERDURE_LEASE_SECONDS=600, PERDURE_DRAIN_SECONDS=0.2).start()
    id = server.api.create(input="x", actions=["charge"])
    until(lambda: world.acted["charge"])
    assert server.stop() == 0
    assert [wait["kind"] for wait in server.start().api.settle(id)["waiting_on"]] == ["decision"]
    assert (
        len(of_type(server.api.read(f"/v1/executions/{id}/events")["items"], "inbox.opened")) == 1
    )


def test_an_execution_that_kills_workers_fails_and_its_neighbour_does_not(spawn, world):
    gate, config = world.gate(), world.config() | {"plugins": ["tests.rig.plugin"]}
    world.always = lambda seen: (
        calls(("explode", {})) if "killer" in seen.text else Reply([gate, *says("spared").frames])
    )
    options = {"PYTHONPATH": ROOT, "PERDURE_LEASE_SECONDS": 1}
    front, worker = (
        spawn(config, workers=0, **options).start(),
        spawn(config, command="worker", **options),
    )
    killer = front.api.create(
        input="killer", actions=["explode"], limits={"max_model_requests": 99}
    )
    neighbour = front.api.create(input="neighbour")
    worker.launch()

    def killer_has_ended():
        if not worker.is_running:
            worker.launch()
        if sql(spawn.database, "SELECT FROM executions WHERE id = $1 AND strikes >= 2", neighbour):
            gate.set()
        return front.api.read(f"/v1/executions/{killer}")["error"]

    assert until(killer_has_ended, 120)["code"] == "kills_workers"
    gate.set()
    assert front.api.finish(neighbour)["text"] == "spared"


def test_an_execution_whose_job_vanished_is_queued_again(spawn, world):
    world.script(says("found"))
    front = spawn(workers=0).start()
    id = front.api.create(input="x")
    sql(spawn.database, "DELETE FROM pgqueuer")
    spawn(command="worker").start()
    assert front.api.finish(id)["text"] == "found"


def test_sigterm_answers_those_who_wait_with_their_execution(spawn, world):
    server = spawn(PERDURE_DRAIN_SECONDS=3).start()
    world.script(Reply([world.gate()]))
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(server.api.post, "/v1/executions?wait=60", json={"input": "x"})
        until(lambda: world.requests)
        server.stop()
    assert (asking.result().status_code, asking.result().json()["status"]) == (202, "running")


def test_executions_that_are_stored_together_do_not_overfill_the_worker_nearby(spawn, world):
    gate, server = world.gate(), spawn(PERDURE_WORKER_CAPACITY=2).start()
    world.always = lambda seen: Reply([gate, *says("ok").frames])
    with ThreadPoolExecutor(8) as pool, stalled(server.database, "executions") as is_stalled:
        creating = [pool.submit(server.api.create, input="x")]
        until(is_stalled)
        creating += [pool.submit(server.api.create, input="x") for _ in range(7)]
        assert server.api.read("/v1/executions")["items"] == []
    assert len(sql(server.database, "SELECT FROM executions WHERE claimed")) <= 2
    gate.set()
    assert {server.api.finish(each.result())["text"] for each in creating} == {"ok"}
