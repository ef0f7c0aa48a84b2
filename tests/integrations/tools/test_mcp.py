import os
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.rig import ROOT, free_port, until
from tests.rig.tools import asked, begin, npm_server, processes_in, use
from tests.rig.workspaces import Space, refusal
from tests.rig.world import calls, says

SCRIPT = str(ROOT / "tests" / "rig" / "mcp_server.py")
PORTS = {"streamable-http": free_port(), "sse": free_port()}
TOKEN, MARK = {"x-token": "open-sesame"}, uuid.uuid4().hex
RIG = {"command": sys.executable, "args": [SCRIPT, "stdio"], "env": {"TOKEN": "open-sesame"}}
TOOLS = {"files.draw": {"show_images": True}, "book": {"redact": ["arguments.guest"]}}


def configure(config, world):
    config["mcpServers"] = {
        "time": {
            "command": str(Path(sys.executable).with_name("mcp-server-time")),
            "effect": "read",
        },
        "files": {
            "command": "node",
            "args": [npm_server("filesystem"), Path(SCRIPT).parent.as_posix()],
        },
        "everything": {
            "type": "stdio",
            "command": "node",
            "args": [npm_server("everything"), "stdio"],
            "autoApprove": [],
            "disabledTools": ["get-env"],
        },
        "rig": RIG | {"timeout": 2, "tools": TOOLS},
        "own": RIG | {"scope": "execution", "env": {"MARK": MARK}},
        "web": {
            "type": "streamableHttp",
            "url": f"http://127.0.0.1:{PORTS['streamable-http']}/mcp",
            "headers": TOKEN,
        },
        "old": {"url": f"http://127.0.0.1:{PORTS['sse']}/sse", "headers": TOKEN},
        "locked": {"url": f"http://127.0.0.1:{PORTS['streamable-http']}/mcp?key=hush-hush"},
        "missing": {"command": "no-such-program"},
        "off": {"command": "no-such-program", "disabled": True},
    }


def listen(transport):
    process = subprocess.Popen([sys.executable, SCRIPT, transport, str(PORTS[transport])])

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", PORTS[transport])) == 0

    until(is_up)
    return process


@pytest.fixture(scope="module")
def remote():
    processes = {transport: listen(transport) for transport in PORTS}
    yield processes
    for process in processes.values():
        process.kill()
        process.wait()


def test_three_real_servers_answer(api, world):
    time = use(api, world, "time__get_current_time", {"timezone": "Asia/Tokyo"})
    assert (time["effect"], time["result"]["datetime"][-6:]) == ("read", "+09:00")
    assert world.requests[0].body["tools"][0]["function"]["parameters"]["required"] == ["timezone"]
    text = use(api, world, "files__read_text_file", {"path": SCRIPT, "head": 1})
    assert "official SDK" in text["result"]["content"]
    weather = use(api, world, "everything__get-structured-content", {"location": "Chicago"})
    assert isinstance(weather["result"]["temperature"], int | float)


def test_images_and_resources_become_artifacts_or_stay_text(api, world):
    record = use(api, world, "everything__get-tiny-image", {})
    [image] = record["artifacts"]
    assert image["path"] in [block.get("artifact") for block in record["result"]["content"]]
    assert Space(api, record["execution"]["workspace"]).get(image["path"]).content[:4] == b"\x89PNG"
    assert "data:image" not in world.requests[1].text
    text = use(api, world, "everything__get-resource-reference", {"resourceType": "Text"})
    assert any(block["type"] == "resource" and block["text"] for block in text["result"]["content"])


def test_a_star_offers_every_page_of_tools_under_names_that_providers_accept(api, world):
    world.script(says("ok"))
    api.run(input="x", actions=["rig__*"])
    names = [tool["function"]["name"] for tool in world.requests[0].body["tools"]]
    assert len(names) == 7
    use(api, world, next(name for name in names if "files_draw" in name), {}, actions=["rig__*"])
    assert "data:image/png" in world.requests[-1].text


def test_a_tool_is_a_write_and_its_process_gets_only_what_it_was_given(api, world):
    record = use(api, world, "rig__whoami", {})
    assert record["effect"] == "write"
    assert set(record["result"]["env"]) - {"LC_CTYPE"} == {"PATH", "HOME", "TOKEN"}
    assert use(api, world, "rig__refuse", {})["error"]["message"].endswith("No, [redacted]")


@pytest.mark.parametrize(("name", "transport"), [("web", "streamable-http"), ("old", "sse")])
def test_a_remote_server_gets_its_headers_and_is_found_again_after_a_restart(
    api, world, remote, name, transport
):
    for _ in range(2):
        assert use(api, world, f"{name}__whoami", {})["result"]["pid"] == remote[transport].pid
        remote[transport].kill()
        remote[transport].wait()
        remote[transport] = listen(transport)


@pytest.mark.parametrize(("name", "cause"), [("missing", "no-such-program"), ("locked", "401")])
def test_a_server_that_does_not_start_fails_the_execution_with_a_remedy(
    api, server, remote, name, cause
):
    events = api.events(api.create(input="x", actions=[f"{name}__any"]), type="instant")
    [failed] = [event for event in events if event["type"] == "resource.failed"]
    assert cause in failed["error"]["message"]
    assert f"mcp_servers.{name}" in failed["remedy"]
    assert events[-1]["execution"]["error"]["code"] == "resource_unavailable"
    assert "hush-hush" not in str(events) + server.log


@pytest.mark.parametrize(
    "name", ["time__get_curent_time", "everything__get-env", "off__any", "time"]
)
def test_an_unknown_tool_is_refused_at_once(api, name):
    response = api.post("/v1/executions", json={"input": "x", "actions": [name]})
    assert refusal(response) == (422, "unknown_action")


def test_a_server_that_dies_is_reported_and_started_again(api, world):
    first = use(api, world, "rig__whoami", {})["result"]["pid"]
    id = begin(api, world, "rig__die", {})
    assert api.settle(id)["waiting_on"][0]["kind"] == "decision"
    assert "a last word" in api.pending(id)[0]["prompt"]
    second = use(api, world, "rig__whoami", {})["result"]["pid"]
    os.kill(second, signal.SIGKILL)  # while it is idle, so that no call is in doubt
    until(lambda: not Path(f"/proc/{second}").exists())
    assert len({first, second, use(api, world, "rig__whoami", {})["result"]["pid"]}) == 3


def test_a_server_is_shared_within_a_tenant_or_is_an_executions_own(api, world):
    with api.with_key("admin", tenant="other") as other:
        shared = [
            use(each, world, "rig__whoami", {})["result"]["pid"] for each in (api, api, other)
        ]
    assert shared[0] == shared[1] != shared[2]
    assert len({use(api, world, "own__whoami", {})["result"]["pid"] for _ in range(2)}) == 2
    until(
        lambda: len(processes_in(MARK)) == 2
    )  # the supervisor and the server that listed the tools
    id = begin(api, world, "own__linger", {})
    until(lambda: len(processes_in(MARK)) == 5)
    api.send_json(f"/v1/executions/{id}/cancel")
    until(lambda: len(processes_in(MARK)) == 2)


def test_a_question_goes_to_the_inbox_and_stops_the_clock(api, world):
    id = begin(api, world, "rig__book", {})
    item = asked(api, id)
    assert (item["kind"], item["prompt"]) == ("clarification", "How many?")
    assert api.read(f"/v1/executions/{id}", wait=2.5)["status"] == "running"  # past its time-out
    assert api.post(f"/v1/inbox/{item['id']}/answer", json={"value": {}}).status_code == 422
    api.decide(id, "answer", value={"seats": 2})
    api.finish(id)
    assert api.records(id)[0]["result"] == "accept {'seats': 2}"


def test_a_question_that_echoes_a_marked_value_shows_it_only_to_who_may_answer(api, world):
    id = begin(api, world, "rig__book", {"guest": " with Zelda"})
    assert asked(api, id)["prompt"] == "How many with Zelda?"
    api.decide(id, "deny")
    assert "Zelda" not in str([api.events(id), api.read("/v1/inbox", execution_id=id)])


def test_an_older_server_can_ask_too(api, world):
    id = begin(api, world, "everything__trigger-elicitation-request", {})
    asked(api, id)
    api.decide(id, "deny")
    api.finish(id)
    assert "decline" in str(api.records(id)[0]["result"])


def test_a_crash_leaves_no_process_and_withdraws_the_question(spawn, world):
    mark = uuid.uuid4().hex
    server = spawn(world.config() | {"mcp_servers": {"rig": RIG | {"env": {"MARK": mark}}}}).start()
    begin(server.api, world, "rig__linger", {})
    until(lambda: len(processes_in(mark)) == 3)
    id = begin(server.api, world, "rig__book", {})
    asked(server.api, id)
    server.kill()
    until(lambda: not processes_in(mark))
    server.start()
    assert server.api.settle(id)["status"] == "waiting"
    assert [item["kind"] for item in server.api.pending(id)] == ["decision"]


def test_a_tool_is_given_the_callers_traceparent(api, world):
    world.script(calls(("rig__whence", {})), says("ok"))
    headers = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    body = {"input": "x", "actions": ["rig__whence"]}
    id = api.post("/v1/executions?wait=60", json=body, headers=headers).json()["id"]
    assert headers["traceparent"] in str(api.records(id)[0]["result"])
