"""An API process and a worker, with everything turned on, around one refund."""

import json
import signal
from pathlib import Path
from types import SimpleNamespace

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.rig import free_port, until
from tests.rig.processes import KEY, Api, Process
from tests.rig.world import SECRET, calls, says

TRACE, CALLER = "ab" * 16, "cd" * 8
PRIVATE = "PRIVATE"


@pytest.fixture(scope="module")
def story(cluster, outside, collector):
    config, database, port = outside.config(), cluster.new_database(), free_port()
    config["models"]["main"]["price"] = {"input": 1e5, "output": 1e5}
    config["agents"] = {"clerk": {"system": PRIVATE, "actions": ["refund", "whereabouts"]}}
    config["plugins"] = ["watcher"]
    env = {
        "PYTHONPATH": Path(__file__).parent,
        "PERDURE_LOG_FORMAT": "json",
        "PERDURE_LEASE_SECONDS": 10,
        "PERDURE_OTLP_TRACES_URL": collector.url,
        "OTEL_BSP_SCHEDULE_DELAY": 20,
        "no_proxy": "127.0.0.1",
    }
    front = Process(config, database, workers=0, **env)
    worker = Process(config, database, command="worker", PERDURE_METRICS_PORT=port, **env)
    try:
        with Api(f"http://127.0.0.1:{port}", KEY) as probe:
            yield _play(front, worker, probe, outside)
    finally:
        front.close()
        worker.close()
        outside.reset()


def _play(front, worker, probe, world):
    world.reset()
    asked = ("refund", {"amount": 5, "note": PRIVATE}), ("whereabouts", {}), (PRIVATE, {})
    world.script(calls(*asked), says(PRIVATE))
    worker.launch()
    front.start()
    until(lambda: "worker is ready" in worker.log)
    worker.process.send_signal(signal.SIGSTOP)  # so that there is a queue to see
    api, headers = front.api, {"traceparent": f"00-{TRACE}-{CALLER}-01"}
    body = {"agent": "clerk", "input": PRIVATE}
    id = api.post("/v1/executions", json=body, headers=headers).json()["id"]
    queued = scrape(api)
    worker.process.send_signal(signal.SIGCONT)
    assert api.settle(id)["status"] == "waiting"
    waiting = scrape(api)
    api.decide(id)
    assert api.finish(id)["status"] == "completed"
    refund = world.acted["refund"][0]
    return SimpleNamespace(
        id=id,
        front=front,
        worker=worker,
        probe=probe,
        queued=queued,
        waiting=waiting,
        refund=refund,
    )


def scrape(api):
    response = api.get("/metrics")
    assert response.is_success, response.text
    return {
        (sample.name.removeprefix("perdure_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }


def test_gauges_show_the_queue_and_the_inbox(story):
    queued, waiting = story.queued, story.waiting
    assert (queued["executions_open", "queued"], waiting["executions_open", "waiting"]) == (1, 1)
    assert queued["queue_age_seconds",] > waiting["queue_age_seconds",] == 0
    assert waiting["inbox_pending", "approval"] == 1
    assert waiting["inbox_age_seconds", "approval"] > queued["inbox_age_seconds", "approval"] == 0


def test_a_worker_counts_its_work_once_despite_the_replay(story):
    counted = until(
        lambda: ("executions_ended_total", "clerk", "completed") in (m := scrape(story.probe)) and m
    )
    assert counted["executions_started_total",] == 1
    assert counted["model_first_token_seconds_count", "main"] == 2
    assert counted["model_tokens_total", "main", "input"] == 20
    assert counted["model_cost_usd_total", "main"] == pytest.approx(3)
    assert counted["action_calls_total", "refund", "success"] == 1
    assert scrape(story.front.api)["executions_started_total",] == 0


def test_metrics_need_their_scope_in_the_default_tenant(story):
    api = story.front.api
    for scope, tenant, status in [
        ("metrics", "default", 200),
        ("read", "default", 403),
        ("admin", "other", 403),
    ]:
        with api.with_key(scope, tenant=tenant) as client:
            assert client.get("/metrics").status_code == status
    with Api(story.probe.base_url, None) as nobody:
        assert (nobody.get("/metrics").status_code, nobody.get("/readyz").status_code) == (401, 200)


def test_the_callers_trace_reaches_the_worker_and_its_actions(story, collector):
    until(lambda: any(span.name == "invoke_agent clerk" for span in collector.spans))
    *children, root = [span for span in collector.spans if span.trace_id.hex() == TRACE]
    assert root.parent_span_id.hex() == CALLER
    assert {span.parent_span_id for span in children} == {root.span_id}
    assert sorted(span.name for span in children) == [
        *["chat main"] * 2,
        "execute_tool",
        "execute_tool refund",
        "execute_tool whereabouts",
        "wait approval",
    ]
    headers = {span.name: f"00-{TRACE}-{span.span_id.hex()}-01" for span in children}
    assert story.refund.headers["traceparent"] == headers["execute_tool refund"]
    results = {record["action"]: record["result"] for record in story.front.api.records(story.id)}
    assert results["whereabouts"] == headers["execute_tool whereabouts"]
    attributes = {each.key: each.value for each in children[0].attributes}
    assert attributes["gen_ai.usage.input_tokens"].int_value == 10
    assert attributes["gen_ai.request.model"] == attributes["gen_ai.response.model"]
    assert attributes["perdure.model_alias"].string_value == "main"


def test_logs_are_json_and_name_the_execution_for_actions_and_hooks_too(story):
    until(lambda: all(s in story.worker.log for s in ("saw execution.completed", "SystemExit")))
    lines = map(json.loads, story.worker.log.splitlines())
    said = [line["message"] for line in lines if line.get("execution_id") == story.id]
    assert {"execution.started", "execution.waiting", "execution.completed", "acting"} < set(said)
    assert [message for message in said if message.startswith("saw")] == [
        "saw inbox.opened",
        "saw inbox.resolved",
        "saw execution.completed",
    ]


def test_no_prompt_payload_or_key_is_told(story, collector):
    until(lambda: b"invoke_agent clerk" in collector.raw and "SystemExit" in story.worker.log)
    told = story.worker.log + story.front.log + story.probe.get("/metrics").text
    for secret in (PRIVATE, KEY, SECRET):
        assert secret not in told + collector.raw.decode(errors="replace")


def test_stopping_is_told_to_an_open_chat_and_waits_for_no_hung_hook(story, outside):
    """Last, and here, because it needs processes to stop."""
    outside.script(calls(("refund", {"amount": 5})))
    http, url = openai.DefaultHttpxClient(trust_env=False), f"{story.front.url}/v1"
    with openai.OpenAI(base_url=url, api_key=KEY, http_client=http) as gpt:
        messages = [{"role": "user", "content": "hi"}]
        stream = gpt.chat.completions.create(model="clerk", messages=messages, stream=True)
        until(lambda: not outside.replies)
        story.front.process.terminate()
        with pytest.raises(openai.APIError, match="stopping"):
            list(stream)
    assert story.worker.stop() == 0
