"""Servers that are defined over the API, and OAuth, against the SDK's own authorization server."""

import socket
import subprocess
import sys

import httpx
import pytest

from perdure.client import Client
from tests.rig import ROOT, free_port, until
from tests.rig.browser import PROGRAM, chromium, sign_in
from tests.rig.flows import flow, keep
from tests.rig.processes import KEY, Process
from tests.rig.storage import sql
from tests.rig.tools import replay_differences, start_sign_in, use
from tests.rig.workspaces import refusal
from tests.rig.world import Reply, answers, calls, says

PORT = free_port()
ISSUER = f"http://127.0.0.1:{PORT}"
URL = f"{ISSUER}/mcp"
ROBOT = {
    "grant": "client_credentials",
    "issuer": ISSUER,
    "client_id": "robot",
    "client_secret": "open-sesame",
}
UNLISTED = "127.0.0.2"
"""A loopback address that the guard does not allow. Only this module's own sockets are there."""


@pytest.fixture(scope="module")
def server(cluster, outside):
    remote = subprocess.Popen([sys.executable, ROOT / "tests/rig/mcp_oauth.py", str(PORT)])
    config = outside.config() | {"egress": {"allow": ["127.0.0.1"]}}
    config["mcp_servers"] = {"mail": {"url": URL, "oauth": True}}
    config["agents"] = {"clerk": {"actions": ["mail__*"]}}
    server = Process(config, cluster.new_database(), PERDURE_SECRET_KEY="a key of some length")
    server.env["PERDURE_PUBLIC_URL"] = server.url

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", PORT)) == 0

    try:
        server.start()
        until(is_up)
        yield server
    finally:
        server.close()
        remote.kill()
        remote.wait()


@pytest.fixture
def browser():
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=30) as browser:
        yield browser


def waiting(api, world, user, action="mail__whoami"):
    """Starts an execution that must wait for a sign-in, and gives its item."""
    world.always = lambda seen: (
        says("ok") if seen.body["messages"][-1]["role"] == "tool" else calls((action, {}))
    )
    id = api.create(input="x", actions=[action], user=user)
    assert api.settle(id)["status"] == "waiting"
    return api.pending(id)[0]


def consent(browser, item, person, finisher=None):
    asked = browser.get(start_sign_in(browser, item["url"]))
    return (finisher or browser).get(f"{asked.url}&person={person}")


def outcome(api, item):
    api.finish(item["execution_id"])
    return api.records(item["execution_id"])[-1]["result"]


def test_each_user_consents_once_and_the_wait_survives_a_crash(api, world, server, browser):
    first, second = (waiting(api, world, "ada") for _ in range(2))
    other = waiting(api, world, "bob")
    assert (first["kind"], first["for_user"]) == ("clarification", True)
    asked = browser.get(start_sign_in(browser, first["url"]))
    server.crash_and_restart()
    assert "You are signed in to mail" in browser.get(f"{asked.url}&person=Ada").text
    assert outcome(api, first) == outcome(api, second) == "Ada"
    assert browser.get(first["url"]).status_code == 404
    assert api.pending(other["execution_id"]) == [other]
    consent(browser, other, "Bob")
    assert outcome(api, other) == "Bob"
    assert replay_differences(api, other["execution_id"]) == []
    assert use(api, world, "mail__whoami", {}, user="ada")["result"] == "Ada"
    with api.with_key("admin", tenant="other") as stranger:
        stranger.send_json(
            f"/v1/executions/{waiting(stranger, world, 'ada')['execution_id']}/cancel"
        )
    assert "TOKEN-" not in str(sql(server.database, "SELECT * FROM oauth_values")) + server.log


def test_tokens_are_refreshed_asked_for_again_and_erased(api, world, server, browser):
    item = waiting(api, world, "cy")
    consent(browser, item, "Cy")
    outcome(api, item)
    for _ in range(2):  # the second needs the refresh token that the first was given
        browser.post(f"{ISSUER}/forget/access")
        assert use(api, world, "mail__whoami", {}, user="cy")["result"] == "Cy"

    def revoke_then_call(seen):
        for kind in ("access", "refresh"):
            browser.post(f"{ISSUER}/forget/{kind}")
        world.always = lambda seen: says("ok")
        return calls(("mail__whoami", {}))

    world.always = revoke_then_call
    id = api.create(input="x", actions=["mail__whoami"], user="cy")
    assert api.settle(id)["status"] == "waiting"
    [item] = api.pending(id)
    assert (item["kind"], item["action"]) == ("clarification", "mail__whoami")
    assert item["url"] not in api.get(f"/v1/executions/{id}/export").text
    consent(browser, item, "Cyrus")
    assert outcome(api, item) == "Cyrus"
    assert api.delete("/v1/users/cy").is_success
    assert not sql(server.database, "SELECT * FROM oauth_values WHERE user_id = 'cy'")
    waiting(api, world, "cy")


def test_only_who_may_answer_sees_the_link_and_only_its_browser_finishes(api, world, browser):
    item = waiting(api, world, "<dee>")
    path, id = f"/v1/inbox/{item['id']}", item["execution_id"]
    with api.with_key("read") as reader, api.as_user("<dee>", "clerk") as user:
        assert user.read(path)["url"] == item["url"]
        seen = [
            reader.read(path),
            reader.events(id, until=lambda got: got[-1]["type"].endswith("waiting")),
        ]
        assert item["url"] not in str(seen) + api.get(f"/v1/executions/{id}/export").text
    assert "&lt;dee&gt;" in browser.get(item["url"]).text
    with httpx.Client(follow_redirects=True, trust_env=False) as victim:
        assert consent(browser, item, "Victim", victim).status_code == 400
    assert api.pending(id) == [item]


def test_declining_fails_the_execution_and_a_retry_asks_again(api, world, browser):
    item = waiting(api, world, "eve")
    assert consent(browser, item, "").status_code == 403
    assert "declined to sign in" in api.settle(item["execution_id"])["error"]["message"]
    retried = api.send_json(f"/v1/executions/{item['execution_id']}/retry")["id"]
    assert api.settle(retried)["status"] == "waiting"
    consent(browser, again := api.pending(retried)[0], "Eve")
    assert outcome(api, again) == "Eve"


def test_a_flow_waits_for_a_sign_in_too(api, browser):
    id = api.create(flow=flow({"action": "mail__whoami", "arguments": {}}, keep("who")), user="gus")
    assert api.settle(id)["status"] == "waiting"
    assert api.get(f"/v1/executions/{id}/snapshot").status_code < 500
    consent(browser, api.pending(id)[0], "Gus")
    assert api.finish(id)["data"] == {"who": "Gus"}
    assert replay_differences(api, id) == []


def test_a_server_is_refused_if_nobody_could_sign_in_to_it(spawn, world):
    server = spawn(world.config() | {"mcp_servers": {"mail": {"url": URL, "oauth": True}}}).launch()
    until(lambda: not server.is_running)
    assert "mcp_servers.mail.oauth: signing in needs PERDURE_PUBLIC_URL" in server.log
    assert "Traceback" not in server.log


@pytest.mark.skipif(not PROGRAM, reason="needs Chromium")
def test_a_person_signs_in_from_the_console(api, world, server):
    item = waiting(api, world, None)
    with chromium() as browser:
        page = browser.new_page()
        sign_in(page, f"{server.url}/console/#/executions/{item['execution_id']}", KEY)
        with page.context.expect_page() as opened:
            page.get_by_role("link", name="Open 127.0.0.1").click()
        opened.value.get_by_role("link", name="Continue to").click()
        opened.value.get_by_role("link", name="Allow").click()
        opened.value.get_by_text("You are signed in").wait_for()
        page.get_by_text("Answered by a sign-in").first.wait_for()
    assert outcome(api, item) == "browser"


def test_a_stored_server_gets_tokens_for_its_client_and_follows_changes(
    api, world, server, browser
):
    with Client(server.url, KEY) as client:
        stored = client.define.mcp_server("bot", URL, oauth=ROBOT, effect="read")
        assert (stored.revision, stored.definition) == (1, {"effect": "read"})
        assert client.define.mcp_server("bot", URL, oauth=ROBOT, effect="read").revision == 1
        for _ in range(2):
            assert use(api, world, "bot__whoami", {})["result"] == "robot"
            browser.post(f"{ISSUER}/forget/access")
        client.define.mcp_server("bot", URL, oauth=ROBOT | {"client_secret": "wrong-secret"})
    error = api.settle(api.create(input="x", actions=["bot__*"]))["error"]
    assert "invalid_client" in error["message"]
    assert "open-sesame" not in str(sql(server.database, "SELECT body FROM definitions"))
    assert [each["name"] for each in api.read("/v1/mcp-servers")["items"]] == ["bot", "mail"]
    assert "bot__*" in [each["name"] for each in api.read("/v1/actions")["items"]]
    with api.with_key("admin", tenant="other") as stranger:
        response = stranger.post("/v1/executions", json={"input": "x", "actions": ["bot__*"]})
        assert refusal(response) == (422, "unknown_action")


def test_retiring_a_server_stops_its_calls_and_deletes_its_tokens(api, world, server, browser):
    api.put("/v1/mcp-servers/own", json={"url": URL, "oauth": True, "approval": "always"})
    item = waiting(api, world, "fay", "own__whoami")
    consent(browser, item, "Fay")
    id = item["execution_id"]
    until(lambda: [each for each in api.pending(id) if each["kind"] == "approval"])
    assert api.delete("/v1/mcp-servers/own").is_success
    assert not sql(server.database, "SELECT * FROM oauth_values WHERE server = 'own'")
    api.decide(id)
    api.finish(id)
    assert api.records(id)[0]["error"]["code"] == "action_removed"


@pytest.mark.parametrize(
    ("name", "body", "refused"),
    [
        ("a", {"url": f"http://{UNLISTED}:{PORT}/mcp"}, (422, "egress_denied")),
        (
            "a",
            {"url": URL, "oauth": {"issuer": f"http://{UNLISTED}:{PORT}"}},
            (422, "egress_denied"),
        ),
        ("a", {"url": URL, "command": "true"}, (422, "invalid_request")),
        ("a", {"url": URL, "oauth": {"client_id": "x"}}, (422, "invalid_request")),
        ("a__b", {"url": URL}, (422, "invalid_request")),
        ("mail", {"url": URL}, (409, "defined_in_configuration")),
    ],
)
def test_a_bad_definition_is_refused(api, name, body, refused):
    assert refusal(api.put(f"/v1/mcp-servers/{name}", json=body)) == refused


def test_a_server_and_an_action_cannot_hide_each_other(api):
    assert api.put("/v1/actions/x__y", json={"kind": "client"}).is_success
    assert refusal(api.put("/v1/mcp-servers/x", json={"url": URL})) == (409, "name_taken")
    assert api.put("/v1/mcp-servers/z", json={"url": URL}).is_success
    assert refusal(api.put("/v1/actions/z__y", json={"kind": "client"})) == (409, "name_taken")


def test_the_addresses_that_a_server_names_for_oauth_face_the_guard(api, world, browser):
    with socket.create_server((UNLISTED, 0)) as unlisted:
        issuer = f"http://{UNLISTED}:{unlisted.getsockname()[1]}"
        metadata = {"resource": f"{world.url}/mcp", "authorization_servers": [issuer]}
        world.always = lambda seen: Reply([], 401) if seen.body else answers(metadata)
        api.put("/v1/mcp-servers/odd", json={"url": f"{world.url}/mcp", "oauth": True})
        id = api.create(input="x", actions=["odd__*"])
        api.settle(id)
        assert "egress.allow does not list it" in browser.get(api.pending(id)[0]["url"]).text
        unlisted.setblocking(False)
        with pytest.raises(BlockingIOError):
            unlisted.accept()
