import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.rig import until
from tests.rig.storage import sql
from tests.rig.world import answers, calls, refuses, says

SECRETS = {"PERDURE_SECRET_KEY": "0123456789abcdef0123"}


def configure(config, world):
    config["egress"] = {"allow": ["127.0.0.1"]}
    config["agents"] = {"told": {"webhook": {"url": f"{world.url}/act/hook"}}}
    return SECRETS


@pytest.fixture
def hook(world):
    return {"url": f"{world.url}/act/hook"}


def settled(api, id):
    def all_settled():
        found = api.read("/v1/webhooks/deliveries", execution_id=id)["items"]
        return all(each["status"] != "pending" for each in found) and found

    return until(all_settled)


def test_the_last_event_is_sent_signed_with_the_tenants_secret(api, world):
    world.script(says("naïve\0"))
    id = api.run(agent="told", input="x")["id"]
    [delivery] = settled(api, id)
    [seen] = world.acted["hook"]
    event = Webhook(api.read("/v1/webhooks/secret")["secret"]).verify(seen.raw, seen.headers)
    about = {"agent": "told", "session": None, "user": None, "metadata": {}}
    assert event == api.events(id)[-1] | about
    assert (delivery["id"], delivery["status"]) == (seen.headers["webhook-id"], "delivered")
    with api.with_key("admin", tenant="other") as other:
        with pytest.raises(WebhookVerificationError):
            Webhook(other.read("/v1/webhooks/secret")["secret"]).verify(seen.raw, seen.headers)
        assert other.read("/v1/webhooks/deliveries")["items"] == []
        assert other.post(f"/v1/webhooks/deliveries/{delivery['id']}/redeliver").status_code == 404


def test_inbox_items_waits_and_cancels_are_announced_if_asked_for(api, world, hook):
    world.script(calls(("refund", {"amount": 1})))
    events = ["inbox.opened", "execution.waiting", "inbox.resolved", "execution.cancelled"]
    id = api.run(input="x", actions=["refund"], webhook=hook | {"events": events})["id"]
    api.send_json(f"/v1/executions/{id}/cancel")
    settled(api, id)
    sent = sorted(world.arguments("hook"), key=lambda event: event["id"])
    assert [event["type"] for event in sent] == events
    assert sent[0]["item"]["arguments"] == {"amount": 1}


def test_a_failure_is_logged_and_tried_again_under_the_same_id(api, world, hook):
    world.results["hook"].append(refuses(503))
    world.script(says("ok"))
    [delivery] = settled(api, api.run(input="x", webhook=hook)["id"])
    assert [(a["status"], a["error"]) for a in delivery["attempts"]] == [
        (503, "It answered 503."),
        (200, None),
    ]
    assert [seen.headers["webhook-id"] for seen in world.acted["hook"]] == [delivery["id"]] * 2


def test_retries_run_out_and_a_redelivery_starts_them_over(api, server, world, hook):
    world.results["hook"].extend([refuses(429, retry_after="3600"), refuses(500)])
    world.script(says("ok"))
    id = api.run(input="x", webhook=hook)["id"]
    waits_long = "SELECT FROM deliveries WHERE execution_id = $1 AND due_at > now() + '59 min'"
    until(lambda: sql(server.database, waits_long, id))
    at_the_last = "UPDATE deliveries SET failures = 10, due_at = now() WHERE execution_id = $1"
    sql(server.database, at_the_last, id)
    [failed] = settled(api, id)
    assert (failed["status"], failed["next_attempt_at"]) == ("failed", None)
    assert api.read("/v1/webhooks/deliveries", status="failed")["items"][0] == failed
    api.send_json(f"/v1/webhooks/deliveries/{failed['id']}/redeliver")
    [delivered] = settled(api, id)
    assert [attempt["status"] for attempt in delivered["attempts"]] == [429, 500, 200]
    assert api.read(f"/v1/webhooks/deliveries/{failed['id']}") == delivered


def test_a_receiver_that_is_gone_is_left_alone_and_no_redirect_is_followed(api, world, hook):
    moved = answers({}, 307, location=f"{world.url}/act/elsewhere")
    world.results["hook"].extend([moved, refuses(410)])
    world.script(says("ok"))
    [delivery] = settled(api, api.run(input="x", webhook=hook)["id"])
    assert (delivery["status"], len(delivery["attempts"])) == ("failed", 2)
    assert not world.acted["elsewhere"]


def test_after_a_rotation_both_secrets_sign_until_the_overlap_ends(api, world, hook):
    def verifiers(*secrets):
        world.script(says("ok"))
        settled(api, api.run(input="x", webhook=hook)["id"])
        seen, found = world.acted["hook"][-1], []
        for secret in secrets:
            try:
                found.append(bool(Webhook(secret).verify(seen.raw, seen.headers)))
            except WebhookVerificationError:
                found.append(False)
        return found

    first = api.read("/v1/webhooks/secret")["secret"]
    second = api.send_json("/v1/webhooks/secret/rotate")["secret"]
    assert verifiers(first, second) == [True, True]
    third = api.send_json("/v1/webhooks/secret/rotate", overlap=0)["secret"]
    assert verifiers(first, second, third) == [False, False, True]


def test_a_flows_export_does_not_hold_its_webhook(api, world, hook):
    steps = [{"agent": {"agent": "told", "input": "x"}}, {"wait": {"kind": "approval"}}]
    world.script(says("ok"))
    id = api.run(flow={"triggers": [{"when": "start", "steps": steps}]}, webhook=hook)["id"]
    assert "/act/hook" not in api.get(f"/v1/executions/{id}/snapshot/export").text
    api.decide(id)
    assert [delivery["event_type"] for delivery in settled(api, id)] == ["execution.completed"]


def test_a_key_with_bounds_may_not_choose_a_webhook(api, hook):
    with api.with_key("run", agents=["told"]) as bounded:
        response = bounded.post("/v1/executions", json={"agent": "told", "webhook": hook})
    assert response.json()["code"] == "out_of_bounds"


def test_a_delivery_outlives_a_kill_and_is_guarded_when_it_is_sent(spawn, world, hook):
    config = world.config() | {"egress": {"allow": ["127.0.0.1"]}}
    server = spawn(config, **SECRETS).start()
    world.hold("hook")
    world.script(says("ok"))
    id = server.api.run(input="x", webhook=hook)["id"]
    until(lambda: world.acted["hook"])
    server.configure(world.config())
    server.crash_and_restart()
    path = f"/v1/webhooks/deliveries?execution_id={id}"
    attempts = until(lambda: server.api.get(path).json()["items"][0]["attempts"])
    assert "egress.allow" in attempts[0]["error"]
    assert len(world.acted["hook"]) == 1
    refused = server.api.post("/v1/executions", json={"input": "x", "webhook": hook})
    assert (refused.status_code, refused.json()["code"]) == (422, "egress_denied")


def test_an_agent_whose_webhook_could_never_be_delivered_is_refused(spawn, world, hook):
    api = spawn(world.config()).start().api
    elsewhere = {"url": "https://shop.example.com/hook"}
    for webhook, code in [(hook, "egress_denied"), (elsewhere, "no_secret_key")]:
        refused = api.put("/v1/agents/told", json={"webhook": webhook})
        assert (refused.status_code, refused.json().get("code")) == (422, code)
    assert api.get("/v1/agents/told").status_code == 404
