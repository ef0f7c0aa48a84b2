"""Waiting for a provider that is down."""

from datetime import datetime

import pytest

from perdure.config.models import ModelConfig
from perdure.integrations.providers import health
from perdure.integrations.providers.counters import Counters
from perdure.integrations.providers.health import Health
from tests.rig import free_port, of_type, until
from tests.rig.storage import sql
from tests.rig.world import HANG_UP, Reply, answers, calls, pieces, refuses, says

QUOTA = answers({"error": {"message": "No credit.", "code": "insufficient_quota"}}, 429)


def configure(config, world):
    patient = world.model("patient", max_attempts=1, retry_for=600)
    config["models"] |= {
        "patient": patient,
        "brief": world.model(max_attempts=1, retry_for=2),
        "counted": world.model(max_attempts=2),
        "first": patient | {"fallback": ["second"]},
        "second": world.model("second", max_attempts=1),
        "mistyped": {"base_url": f"http://127.0.0.1:{free_port()}/v1", "model": "m"},
    }


def waits(api, id):
    return of_type(
        api.events(id, until=lambda seen: of_type(seen, "model.waiting")), "model.waiting"
    )


def test_by_default_a_run_waits_with_no_worker_and_says_so(api, server, world):
    world.always = lambda seen: refuses(503, "down for now")
    id = api.create(input="x")
    [waiting] = waits(api, id)
    assert (waiting["alias"], "down for now" in waiting["error"]["message"]) == ("main", True)
    parked = f"SELECT FROM executions WHERE id = '{id}' AND job_id IS NULL AND status = 'running'"
    until(lambda: sql(server.database, parked))
    world.always = lambda seen: says("ok")
    assert api.finish(id)["text"] == "ok"
    assert of_type(api.events(id, type="delta"), "model.waiting")
    token = api.send_json(f"/v1/executions/{id}/token")["token"]
    public = of_type(api.events(id, token=token), "model.waiting")[0]
    assert (public["until"], "error" in public) == (waiting["until"], False)


def test_a_long_retry_after_shows_on_the_stream_too(api, world):
    world.script(refuses(429, retry_after="3000"))
    [waiting] = waits(api, api.create(input="x"))
    pause = datetime.fromisoformat(waiting["until"]) - datetime.fromisoformat(waiting["at"])
    assert (pause.total_seconds() > 2999, waiting["gives_up_at"]) == (True, None)


def test_it_gives_up_after_retry_for(api, world):
    world.always = lambda seen: refuses(503)
    execution = api.run(input="x", model="brief")
    assert (execution["error"]["code"], "503" in execution["error"]["message"]) == (
        "model_failed",
        True,
    )
    last_try = of_type(events := api.events(execution["id"]), "model.finished")[-1]
    assert last_try["at"] >= of_type(events, "model.waiting")[0]["gives_up_at"]


@pytest.mark.parametrize(
    ("model", "replies"),
    [
        ("counted", [refuses(503)] * 2),
        ("main", [QUOTA]),
        ("patient", [refuses(429, retry_after="3000")]),
        ("patient", [Reply(pieces("half"))]),
        ("mistyped", []),
    ],
)
def test_what_waiting_cannot_mend_is_not_waited_for(api, world, model, replies):
    world.script(*replies)
    execution = api.run(input="x", model=model)
    assert (execution["error"]["code"], len(world.requests)) == ("model_failed", len(replies))
    assert not of_type(api.events(execution["id"]), "model.waiting")


def test_fallbacks_come_first_and_only_a_patient_alias_is_waited_for(api, world):
    world.script(refuses(503), refuses(503), says("ok"), QUOTA, says("from the second"))
    assert [api.run(input="x", model="first")["text"] for _ in "12"] == ["ok", "from the second"]
    asked = [seen.body["model"] for seen in world.requests]
    assert asked == ["patient", "second", "patient", "patient", "second"]


def test_a_cut_stream_does_not_end_the_wait_but_max_attempts_of_them_do(api, world):
    cut = Reply(pieces("half"))
    world.script(refuses(503), refuses(503), cut, says("ok"))
    assert api.run(input="x")["text"] == "ok"
    world.script(refuses(503), cut)
    assert api.run(input="x", model="patient")["error"]["code"] == "model_failed"


def test_a_fallback_with_a_bad_key_does_not_end_the_wait(api, world):
    world.script(refuses(503), refuses(401), says("ok"))
    assert api.run(input="x", model="first")["text"] == "ok"


def test_connections_that_are_closed_unanswered_cost_nothing(api, world):
    world.script(says("ok"), HANG_UP, HANG_UP, says("ok"))
    _, second = (api.run(input="x", limits={"max_tokens": 12_000}) for _ in range(2))
    assert second["usage"]["output_tokens"] == 5


def test_a_wait_outlasts_a_restart_and_a_server_that_answered_before_is_waited_for(spawn, world):
    config = world.config()
    config["models"]["main"] |= {"max_attempts": 1, "retry_for": 600}
    server = spawn(config).start()
    world.script(calls(("charge", {"amount": 1})))
    world.always = lambda seen: HANG_UP
    id = server.api.create(input="x", actions=["charge"])
    waits(server.api, id)
    server.crash_and_restart()
    tries = len(world.requests)
    until(lambda: len(world.requests) > tries)
    world.always = lambda seen: says("ok")
    assert (server.api.finish(id)["text"], len(world.acted["charge"])) == ("ok", 1)


async def test_waiting_runs_return_only_as_fast_as_the_provider_answers(monkeypatch):
    monkeypatch.setattr(health, "PROBE_SECONDS", 1000)
    state = Health("m", ModelConfig(), Counters())

    async def admitted():
        return sum([await state.admit_retry() for _ in range(500)])

    assert await admitted() == health.BURST
    assert await admitted() == 0
    for _ in range(4):
        await state.note_reply()
    assert await admitted() == 4 * health.RETRIES_PER_REPLY
