import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

from tests.rig import assert_gapless, free_port, of_type, text_of, until
from tests.rig.processes import KEY, Api, read_events
from tests.rig.storage import program, reachable_folder
from tests.rig.world import Reply, calls, chunk, end, pieces, refuses, says

WORDS = "".join(f"w{i:03d}" for i in range(60))


def configure(config, world):
    return {"PERDURE_KEEP_ALIVE_SECONDS": 0.2}


def test_a_stream_resumes_exactly_from_every_event(api, world):
    world.script(says({"a": [1, 2, {"b": "c"}]}, pause=0.01))
    id = api.create(input="x", output={"fields": {"a": "any"}})
    events = api.events(id)
    assert_gapless(events)
    for after in range(1, len(events)):
        assert api.events(id, after=after) == events[after:]
    assert api.get(f"/v1/executions/{id}/stream?after={len(events)}").status_code == 204
    first = api.read(f"/v1/executions/{id}/events", limit=3)
    rest = api.read(f"/v1/executions/{id}/events", cursor=first["next_cursor"])
    assert first["items"] + rest["items"] == events


def test_create_can_stream_and_a_disconnect_cancels_nothing(api, world):
    world.script(says(WORDS, pause=0.01))
    headers = {"accept": "text/event-stream", "idempotency-key": "streamed"}
    request = {"json": {"input": "x"}, "headers": headers, "params": {"type": "delta"}}
    with api.stream("POST", "/v1/executions", **request) as response:
        first = next(read_events(response))
    assert first["type"] == "text.delta"
    assert text_of([first, *api.events(first["execution_id"], after=first["id"])]) == WORDS
    with api.stream("POST", "/v1/executions", **request) as response:
        assert text_of(read_events(response)) == WORDS


def test_views_filter_the_log_and_keep_its_ids(api, world):
    world.script(calls(("lookup", {"key": "a"})), says({"n": "one"}))
    id = api.create(input="x", actions=["lookup"], output={"fields": {"n": "str"}})
    everything, delta, instant = (api.events(id, type=view) for view in ("all", "delta", "instant"))
    assert {event["type"] for event in delta} == {"text.delta", "execution.completed"}
    assert {event["type"].partition(".")[0] for event in instant} == {
        "strategy",
        "execution",
        "action",
        "field",
    }
    assert all(event == everything[event["id"] - 1] for event in delta + instant)
    assert of_type(everything, "model.finished")


def test_fields_arrive_while_the_model_still_writes(api, world):
    gate, document = world.gate(), json.dumps({"rows": [f"row {i}" for i in range(3000)]})
    world.script(Reply([*pieces(document[:-30], 64), gate, *pieces(document[-30:]), *end()]))
    id = api.create(input="x", output={"fields": {"rows": ["str"]}})
    last = api.events(id, type="instant", until=lambda seen: seen[-1].get("value") == "row 2990")[
        -1
    ]
    assert (last["wildcard_path"], last["segments"]) == ("rows[*]", ["rows", 2990])
    gate.set()
    assert len(api.finish(id)["data"]["rows"]) == 3000


def test_what_a_model_says_before_its_calls_is_withdrawn(api, world):
    world.script(
        Reply([*pieces("Let me look."), *calls(("lookup", {"key": "a"})).frames]), says("Found.")
    )
    events = api.events(api.create(input="x", actions=["lookup"]))
    assert text_of(events) == events[-1]["execution"]["text"] == "Found."


def test_open_streams_hold_no_database_connection(api, world):
    gate, connected = world.gate(), []
    world.script(Reply([*pieces("start "), gate, *pieces("end"), *end()]))
    id = api.create(input="x")

    def read(_):
        with api.stream("GET", f"/v1/executions/{id}/stream") as response:
            connected.append(response)
            return text_of(read_events(response))

    with ThreadPoolExecutor(50) as pool:
        texts = pool.map(read, range(50))
        until(lambda: len(connected) == 50)
        assert api.read(f"/v1/executions/{id}")["ended_at"] is None
        gate.set()
        assert set(texts) == {"start end"}


def test_a_browser_token_shows_only_public_events(api, server, world):
    thought = chunk(reasoning_content="private thought")
    world.script(
        calls(("refund", {"amount": 987654})),
        Reply([thought, *pieces('{"reply": "Done"}'), *end()]),
    )
    output = {"fields": {"reply": "str"}}
    id = api.run(
        input="private prompt", metadata={"a": "private"}, actions=["refund"], output=output
    )["id"]
    api.decide(id)
    token = api.send_json(f"/v1/executions/{id}/token")["token"]
    with Api(server.url, None) as browser:
        events = browser.events(id, token=token)
        assert browser.get(f"/v1/executions/{id}", params={"token": token}).status_code == 401
        assert browser.get("/v1/executions/ex_0/stream", params={"token": token}).status_code == 401
    assert events[-1]["execution"]["data"] == {"reply": "Done"}
    assert of_type(events, "action.finished")[0]["record"]["action"] == "refund"
    for secret in ("private", "987654}", '"amount"', "inbox"):
        assert secret not in json.dumps(events)
    assert token not in server.log


def test_a_browser_is_not_shown_why_a_provider_failed(api, server, world):
    world.script(refuses(400, "private prompt"))
    id = api.run(input="x")["id"]
    with Api(server.url, None) as browser:
        events = browser.events(id, token=api.send_json(f"/v1/executions/{id}/token")["token"])
    assert events[-1]["execution"]["error"] == {"code": "model_failed"}


def test_a_token_expires_and_dies_with_its_key(api, server, world):
    world.script(says("ok"))
    key = api.send_json("/v1/keys", name="shop", scopes=["run"])
    with Api(server.url, key["key"]) as backend, Api(server.url, None) as browser:
        id = backend.run(input="x")["id"]
        brief = backend.send_json(f"/v1/executions/{id}/token", expires_in=0.01)["token"]
        lasting = backend.send_json(f"/v1/executions/{id}/token")["token"]
        until(lambda: browser.get(f"/v1/executions/{id}/stream?token={brief}").status_code == 401)
        assert browser.events(id, token=lasting)
        assert api.delete(f"/v1/keys/{key['id']}").is_success
        assert browser.get(f"/v1/executions/{id}/stream?token={lasting}").status_code == 401
        assert backend.get(f"/v1/executions/{id}").status_code == 401


def test_keep_alives_carry_a_quiet_stream_through_nginx(api, server, world):
    """nginx buffers by default, and here hangs up on a backend that is silent for two seconds."""
    home, port = reachable_folder(), free_port()
    temporary = "".join(
        f"{kind}_temp_path {home};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (home / "nginx.conf").write_text(
        f"daemon off; pid {home}/pid; events {{}} http {{ access_log off; {temporary}"
        f"server {{ listen 127.0.0.1:{port}; location / {{"
        f"proxy_pass {server.url}; proxy_read_timeout 2s; }} }} }}"
    )
    gate = world.gate()
    world.script(Reply([*pieces("a"), gate, *pieces("b"), *end()]))
    id = api.create(input="x")
    nginx = [program("nginx"), "-e", home / "log", "-c", home / "nginx.conf"]
    with subprocess.Popen(nginx) as proxy, Api(f"http://127.0.0.1:{port}", KEY) as client:
        try:
            until(lambda: (home / "pid").exists())
            body = b""
            with client.stream("GET", f"/v1/executions/{id}/stream") as response:
                for block in response.iter_bytes():
                    body += block
                    if body.count(b": keep-alive") >= 15:
                        gate.set()
            assert b"execution.completed" in body
        finally:
            proxy.terminate()
