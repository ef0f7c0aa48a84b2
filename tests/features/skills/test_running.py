import json
import socket
import subprocess
import sys

import asyncpg
import httpx2
import pytest

from perdure.config.resources import SandboxConfig
from perdure.features.skills.sources.archive import Archive
from perdure.features.skills.toolset import SkillEnvironment, SkillToolsetBuilder
from perdure.integrations.outbound.egress import Egress
from perdure.integrations.outbound.http import Outbound
from perdure.integrations.tools.mcp.guarded import GuardedTransport
from perdure.integrations.tools.pool import ResourcePool
from perdure.integrations.tools.sandbox.actions import CodeActions
from tests.features.skills.samples import document, found_in, tools_of, upload, zipped
from tests.rig import ROOT, free_port, of_type, until
from tests.rig.cast import Cast, done
from tests.rig.world import calls, says

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these sandboxes need Linux")
HELLO = "scripts/hello.sh"
MCP_SERVER = ROOT / "tests" / "rig" / "mcp_server.py"


def using(api, skill, **request):
    return api.run(**{"input": "x", "skills": [skill], "skills_mode": "required"} | request)


def test_a_script_is_offered_once_its_skill_is_read_and_runs_once_approved(api, world):
    run = {"script": "scripts/make.py", "args": ["$(A)", __file__], "stdin": "!"}
    world.script(calls(("read_skill", {"skill": "report"})), calls(("skill_report__run", run)))
    world.script(says("ok"))
    execution = api.run(input="x", skills=["report"])
    assert (execution["status"], tools_of(world.requests[0])) == ("waiting", ["read_skill"])
    api.decide(id := execution["id"])
    assert len(of_type(api.events(id), "skill.mounted")) == 1
    assert api.records(id)[-1]["result"]["stdout"] == "False\n"  # it cannot see this file
    assert api.get(f"/v1/workspaces/{id}/files/out.txt").text == "T$(A)!"


def test_auto_allow_spares_the_approval_and_not_the_policy(api, world):
    shell = ("skill_report__shell", {"command": 'cat "$SKILL_DIR/table.txt"'})
    hello, outside = (("skill_report__run", {"script": s}) for s in (HELLO, "../x.py"))
    world.script(calls(shell, hello, outside), says("ok"), calls(shell), says("ok"))
    records = api.records(using(api, "report", auto_allow=True)["id"])
    *ran, refused = sorted(records, key=lambda record: record["step"])
    assert [record["result"]["stdout"] for record in ran] == ["T", "hello\n"]
    assert refused["error"]["message"].startswith("Unknown script")
    with api.with_key("admin", tenant="strict") as strict:
        [record] = strict.records(using(strict, "report", auto_allow=True)["id"])
    assert record["status"] == "denied"


def test_an_approved_script_does_not_run_once_trust_is_withdrawn(api, world):
    upload(api, {"SKILL.md": document("risky"), "go.py": "print(1)"}, trusted=True)
    world.script(calls(("skill_risky__run", {"script": "go.py"})), says("ok"))
    id = using(api, "risky")["id"]
    api.delete("/v1/skills/risky/trust")
    api.decide(id)
    api.finish(id)
    assert "no longer trusted" in api.records(id)[0]["error"]["message"]


def test_a_fork_asks_again_before_it_starts_a_stdio_server(api, world):
    world.script(says("first"), says("second"))
    api.decide(id := using(api, "local")["id"])
    api.finish(id)
    fork = api.send_json(f"/v1/executions/{id}/fork?wait=60", from_step="turn/1")["id"]
    assert api.pending(fork)[0]["prompt"].endswith("python3 server.py")
    api.decide(fork)
    assert api.finish(fork)["text"] == "second"


def test_a_stdio_server_starts_only_once_approved_and_in_the_sandbox(api, world):
    exists = ("skill_local_rig__exists", {"paths": ["server.py", __file__]})
    world.script(calls(("refund", {"amount": 1})), calls(exists), says("ok"))
    id = using(api, "local", actions=["refund"])["id"]
    assert api.pending(id)[0]["prompt"].endswith("python3 server.py")
    assert not of_type(api.read(f"/v1/executions/{id}/events")["items"], "resource.starting")
    api.decide(id)
    api.settle(id)
    api.decide(id)  # the refund: a new worker has to start the server again
    assert api.finish(id)["status"] == "completed"
    record = api.records(id)[-1]
    assert ("[True, False]" in str(record["result"]), record["effect"]) == (True, "write")


def test_a_server_that_is_denied_is_left_out_and_the_model_is_told(api, world):
    world.script(says("ok"))
    denying = [{"verdict": "deny", "actions": "*__connect_*", "reason": "Not today"}]
    events = api.events(using(api, "local", auto_allow=True, policy=denying)["id"])
    assert "Not today" in of_type(events, "skill.mounted")[0]["left_out"][0]
    assert "Not today" in world.requests[0].text
    assert not of_type(events, "resource.starting")


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
def test_an_http_server_mounts_by_itself(api, world, transport, path):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port, token = free_port(), {"x-token": "open-sesame"}
    url = f"http://127.0.0.1:{port}/{path}"
    servers = {"web": {"url": url, "headers": token}, "odd": {"url": url.replace("//", "//a:b@")}}
    upload(api, {"SKILL.md": document("crm", f"mcp: {json.dumps(servers)}\n")}, trusted=True)
    world.script(calls(("skill_crm_web__whoami", {})), says("ok"))
    with subprocess.Popen([sys.executable, MCP_SERVER, transport, str(port)]) as process:
        try:
            until(is_listening)
            id = using(api, "crm")["id"]
        finally:
            process.kill()
    assert api.records(id)[-1]["result"]["pid"] == process.pid
    [left_out] = of_type(api.events(id), "skill.mounted")[0]["left_out"]
    assert "was not contacted" in left_out


async def test_every_mcp_request_goes_to_an_address_that_was_just_checked(world):
    answers = [["127.0.0.1"], ["127.0.0.2"]]

    async def resolve(host):
        return answers.pop(0)

    guard = GuardedTransport(Egress(["127.0.0.1/32"], Outbound(), resolve))
    url = f"{world.url.replace('127.0.0.1', 'mcp.test')}/act/mcp"
    async with httpx2.AsyncClient(transport=guard) as client:
        await client.post(url, json={})
        with pytest.raises(httpx2.ConnectError, match="not a public address"):
            await client.post(url, json={})
    assert [seen.headers["host"][:8] for seen in world.acted["mcp"]] == ["mcp.test"]


def test_in_a_task_only_a_cards_worker_can_run_a_skill(api, world):
    def work(scene):
        return done("made.up") if scene.results else ("skill_report__run", {"script": HELLO})

    cast = Cast(world, work=work, cite=lambda scene: {"citations": []})
    using(api, "report", goal="Greet.", strategy="flat", effort="low", auto_allow=True)
    assert "hello" in cast.scenes["work"][1].results[0]
    for stage in ("plan", "cite"):
        seen = cast.scenes[stage][0].seen
        assert ("BODY-report" in seen.text, tools_of(seen)) == (True, ["read_skill"])


async def test_without_a_sandbox_no_program_is_offered():
    more = "allowed-tools: Bash\nmcp: {local: {command: sh}}\n"
    skills, _ = await found_in(Archive(zipped({"SKILL.md": document("a", more), "x.py": ""})))
    workshop = SkillEnvironment(ResourcePool(), Egress([], Outbound()), code=None, compute=None)
    kit = SkillToolsetBuilder(workshop, skills["a"].skill, True, None, None).build(with_python=True)
    assert kit.actions == kit.connectors == {}
    assert ["a sandbox" in cause for cause in kit.left_out] == [True, True]


def test_a_missing_computation_is_left_to_the_models_code(api, world):
    world.script(says("ok"))
    using(api, "billing", actions=["refund"])
    assert tools_of(world.requests[0]) == ["refund", "compute"]
    assert "no action for npv" in world.requests[0].text


def test_in_a_task_a_script_may_run_again_and_what_it_wrote_is_no_source(api, world):
    script = [
        ("skill_report__shell", {"command": "echo All is $((6 * 7)). > audit.md"}),
        ("workspace_read", {"path": "audit.md"}),
        done(),
    ]
    cast = Cast(world, work=lambda scene: script[len(scene.results)])
    execution = using(api, "report", goal="Audit.", strategy="flat", effort="low", auto_allow=True)
    assert execution["error"]["code"] == "task_not_accepted"  # and it waited for nobody
    shown = cast.scenes["verify"][0].given["evidence"]
    assert [each["kind"] for each in shown if "All is 42" in each["text"]] == ["readback"]


async def test_auto_allow_leaves_a_stdio_server_the_sandboxs_own_approval():
    files = {"SKILL.md": document("a", "mcp: {local: {command: sh}}\n")}
    skills, _ = await found_in(Archive(zipped(files)))
    code = CodeActions(SandboxConfig(approval="always"), pool := ResourcePool())
    workshop = SkillEnvironment(pool, Egress([], Outbound()), code, compute=None)
    kit = SkillToolsetBuilder(workshop, skills["a"].skill, True, None, None).build(
        with_python=False
    )
    assert kit.connectors["skill_a__connect_local"].spec.approval == "always"
    assert kit.connectors["skill_a__connect_local"].spec.effect == "write"


def test_the_shell_runs_only_what_allowed_tools_lists(api, world):
    upload(api, {"SKILL.md": document("echoer", "allowed-tools: Bash(echo:*)\n")}, trusted=True)
    commands = ["echo hi", "ls", "echo hi; ls", "echo $(ls)"]
    world.script(calls(*(("skill_echoer__shell", {"command": c}) for c in commands)), says("ok"))
    records = api.records(using(api, "echoer", auto_allow=True)["id"])
    ran, *refused = sorted(records, key=lambda record: record["step"])
    assert ran["result"]["stdout"] == "hi\n"
    assert ["not allowed" in record["error"]["message"] for record in refused] == [True] * 3


def test_a_key_with_bounds_cannot_drop_a_required_skill(api):
    api.put("/v1/agents/careful", json={"skills": ["refunds"], "skills_mode": "required"})
    body = {"input": "x", "skills": [], "start_in": 9999}
    with api.with_key("run", agents=["careful", "clerk"]) as bounded:
        assert bounded.post("/v1/executions", json=body | {"agent": "careful"}).status_code == 403
        assert bounded.post("/v1/executions", json=body | {"agent": "clerk"}).status_code == 202


async def test_a_revision_that_was_stored_without_its_patterns_is_confined_too(api, server, world):
    upload(api, {"SKILL.md": document("older", "allowed-tools: Bash(echo:*)\n")}, trusted=True)
    connection = await asyncpg.connect(server.database)
    await connection.execute(
        "UPDATE skills SET body = (body::jsonb - 'shell_commands')::text WHERE name = 'older'"
    )
    await connection.close()
    world.script(calls(("skill_older__shell", {"command": "ls"})), says("ok"))
    [record] = api.records(using(api, "older", auto_allow=True)["id"])
    assert "not allowed" in record["error"]["message"]
