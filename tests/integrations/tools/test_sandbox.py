import json
import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from perdure.config.resources import SandboxConfig
from perdure.integrations.tools.sandbox import seccomp
from perdure.integrations.tools.sandbox.docker import Docker
from perdure.integrations.tools.sandbox.provider import SandboxJob
from perdure.integrations.tools.sandbox.sandbox import Sandbox
from perdure.integrations.tools.sandbox.seatbelt import Seatbelt
from perdure.runtime.actions.action import ResourceUnavailable
from tests.rig import until
from tests.rig.storage import program, reachable_folder
from tests.rig.tools import begin, processes_in, use
from tests.rig.workspaces import Space, refusal
from tests.rig.world import calls

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these sandboxes need Linux")


def configure(config, world):
    config["sandbox"] = {
        "commands": ["echo", "ls -l", "sleep"],
        "limits": {"seconds": 2, "disk_mb": 1},
    }
    config["compute"] = {"seconds": 1, "memory_mb": 20}


@pytest.fixture
def tmp():
    folder = reachable_folder()
    yield folder
    folder.rmdir()


async def chosen(**config):
    async with Sandbox(SandboxConfig(**config)).open(lambda message: None) as found:
        return found.isolation


@pytest.fixture
def docker(tmp_path, monkeypatch):
    """A stand-in for its client, which has no image and notes how it is called."""
    script = f"""#!/bin/sh
        echo "$*" >> {tmp_path}/log
        [ "$1" = pull ] && echo "a1: Pull complete"
        [ "$1" = info ] && echo "[name=$DOCKER_CONTEXT]"
        [ "$1" != image ]"""
    (tmp_path / "docker").write_text(script)
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return lambda: [line.split()[0] for line in (tmp_path / "log").read_text().splitlines()]


async def test_providers_are_tried_in_order_and_the_host_only_if_it_is_listed():
    assert (await chosen(providers=["seatbelt", "landlock", "bubblewrap"])).provider == "landlock"
    with pytest.raises(ResourceUnavailable, match="seatbelt: It does not exist on linux"):
        await chosen(providers=["seatbelt"])
    host = await chosen(providers=["trusted_local"])
    assert not any([host.files, host.network, host.unix_sockets, host.processes, host.privileges])
    with pytest.raises(ResourceUnavailable, match="does not isolate files"):
        await chosen(providers=["trusted_local"], isolation="required")


def test_a_virtual_environment_may_lie_beside_the_configuration_and_link_through_a_link(
    spawn, world
):
    """uv's do: they name their Python by its minor version."""
    program("bwrap")
    sandbox = {"providers": ["bubblewrap"], "python": ".venv/bin/python"}
    server = spawn(world.config() | {"sandbox": sandbox})
    for folder in ("bin", "lib/python3"):
        (server.home / ".venv" / folder).mkdir(parents=True)
    (server.home / "current").symlink_to("/usr")
    (python := server.home / ".venv/bin/python").symlink_to(server.home / "current/bin/python3")
    record = use(server.start().api, world, "python", {"code": "import sys; print(sys.executable)"})
    assert (record["error"], record["result"]["stdout"]) == (None, f"{python}\n")


async def test_a_provider_is_judged_by_what_the_probe_saw(monkeypatch):
    """Without its filter, bubblewrap on the host's network leaves abstract sockets open."""
    program("bwrap")
    monkeypatch.setattr(seccomp, "compile_filter", lambda **_: "")
    assert not (await chosen(providers=["bubblewrap"])).syscalls
    with pytest.raises(ResourceUnavailable, match="does not isolate syscalls"):
        await chosen(providers=["bubblewrap"], isolation="required")
    with pytest.raises(ResourceUnavailable, match="allow_unix_sockets"):
        await chosen(providers=["bubblewrap"], network=True)
    assert not (
        await chosen(providers=["bubblewrap"], network=True, allow_unix_sockets=True)
    ).unix_sockets
    with pytest.raises(ResourceUnavailable, match="does not isolate network"):
        await chosen(providers=["landlock"])


@pytest.mark.parametrize(
    ("pull", "expected"), [("if_missing", ["image", "pull"]), ("always", ["pull"])]
)
async def test_docker_pulls_by_its_policy_and_shows_progress(docker, pull, expected):
    progress = []
    await Docker(SandboxConfig(docker={"pull": pull})).prepare(progress.append)
    assert (docker()[1:], progress) == (expected, ["a1: Pull complete"])


async def test_docker_is_refused_without_its_image_or_without_a_probes_proof(docker):
    with pytest.raises(ResourceUnavailable, match="docker pull python"):
        await chosen(providers=["docker"], docker={"pull": "never"})
    with pytest.raises(ResourceUnavailable, match="No sandbox works"):
        await chosen(providers=["docker"])
    assert docker()[-2:] == ["run", "rm"]


async def test_a_rootless_engine_runs_the_job_as_its_own_user(docker, monkeypatch, tmp_path):
    provider = Docker(SandboxConfig())
    monkeypatch.setenv("DOCKER_CONTEXT", "rootless")
    await provider.prepare(lambda _: None)
    assert "--user=0:0" in provider.build_launch(SandboxJob(["sh"], tmp_path, 1)).command
    monkeypatch.setenv("DOCKER_CONTEXT", "userns")
    with pytest.raises(ResourceUnavailable, match="without userns-remap"):
        await provider.prepare(lambda _: None)


def test_the_command_lines_of_docker_and_seatbelt(tmp_path):
    config = SandboxConfig(env={"TOKEN": "hush-hush"})
    job = SandboxJob(["python3", "--privileged"], tmp_path, 1)
    command = Docker(config).build_launch(job).command
    walls = {"--network=none", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"}
    assert walls | {"--pids-limit=64", "--memory=512m", "--pull=never"} <= set(command)
    assert command[-3:] == ["--entrypoint=python3", "python:3.13-slim", "--privileged"]
    assert "--user=0:0" not in command
    assert "hush-hush" not in str(command)
    command = Seatbelt(config).build_launch(job).command
    profile = command[command.index("-p") + 1]
    assert ("(deny default)" in profile, "network" in profile, str(tmp_path) in profile) == (
        True,
        False,
        False,
    )
    assert f"WORK={tmp_path}/work" in command


def test_a_missing_sandbox_fails_the_call_with_a_remedy_and_an_unconfigured_one_is_unknown(
    spawn, world
):
    api = (
        spawn(world.config() | {"sandbox": {"providers": ["landlock"], "python": "/no/python"}})
        .start()
        .api
    )
    record = use(api, world, "shell", {"command": "true"})
    assert (record["error"]["code"], record["tries"]) == ("resource_unavailable", 0)
    events = [e for e in api.events(record["execution"]["id"]) if e["type"].startswith("resource.")]
    assert [e["type"][9:] for e in events] == ["starting", "progress", "failed"]
    assert ("/no/python" in events[-1]["error"]["message"], "landlock" in events[-1]["remedy"]) == (
        True,
        True,
    )
    assert (
        refusal(api.post("/v1/executions", json={"input": "x", "actions": ["compute"]}))[0] == 422
    )


@pytest.mark.parametrize(
    "command",
    [
        "ls",
        "rm x",
        "echo a; id",
        "echo a | sh",
        "echo $(id)",
        "echo a\nid",
        "./echo",
        "X=1 echo",
        "echo 'a",
    ],
)
def test_an_allow_list_leaves_no_way_to_another_command(api, world, command):
    assert use(api, world, "shell", {"command": command})["status"] == "error"


def test_what_is_quoted_is_only_text(api, world):
    assert (
        use(api, world, "shell", {"command": "echo '$(id); *' b"})["result"]["stdout"]
        == "$(id); * b\n"
    )


def test_a_command_that_the_system_cannot_start_fails_as_in_a_shell(api, world):
    result = use(api, world, "shell", {"command": "echo " + "a" * 140_000})["result"]
    assert (result["exit_code"], "too long" in result["stderr"]) == (126, True)


def test_a_run_that_times_out_keeps_what_it_had_done(space, world):
    code = "print('begun'); open('a', 'w').close()\nwhile True: pass"
    result = use(space.api, world, "python", {"code": code}, workspace=space.name)["result"]
    assert (result["stdout"], result["stopped_by_limit"], result["files"]) == (
        "begun\n",
        "time",
        ["a"],
    )


def test_a_large_workspace_is_laid_out_in_part(space, world):
    space.put("big.bin", bytes(2 << 20))
    space.put("a.txt", b"")
    asked = {"code": "import os; print(os.listdir())"}
    assert (
        "`files`"
        in use(space.api, world, "python", asked, workspace=space.name)["error"]["message"]
    )
    result = use(space.api, world, "python", asked | {"files": ["*.txt"]}, workspace=space.name)[
        "result"
    ]
    assert result["stdout"] == "['a.txt']\n"


def test_neither_a_write_made_meanwhile_nor_a_deleted_file_is_lost(space, world):
    for path in ("shared", "gone"):
        space.put(path, b"old")
    code = (
        "import os; os.remove('gone'); open('shared', 'w').write('code'); os.system('sleep 1.2345')"
    )
    id = begin(space.api, world, "python", {"code": code}, workspace=space.name)
    until(lambda: processes_in("1.2345"))
    space.put("shared", b"person")
    space.api.finish(id)
    [record] = space.api.records(id)
    assert sorted(record["result"]["files_not_stored"]) == ["gone", "shared"]
    paths = ["shared", "gone", record["artifacts"][0]["path"]]
    assert [space.get(path).text for path in paths] == ["person", "old", "code"]


@pytest.mark.parametrize("network", [False, True])
def test_after_a_crash_walled_code_runs_again_and_other_code_goes_to_a_person(
    spawn, world, tmp, network
):
    server = spawn(world.config() | {"sandbox": {"network": network}}, TMPDIR=tmp).start()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        reach = f"import socket; socket.create_connection({listener.getsockname()}, 2)"
        assert use(server.api, world, "python", {"code": reach})["result"]["exit_code"] == (
            not network
        )
    id = begin(
        server.api, world, "shell", {"command": "echo once >> log; sleep 1.5432"}, workspace="w"
    )
    until(lambda: processes_in("1.5432"))
    server.kill()
    until(lambda: not processes_in(str(tmp)) and not any(tmp.iterdir()))
    (left := tmp / "perdure-run-left").mkdir()
    os.utime(left, (time.time() - 60,) * 2)
    api = server.start().api
    assert api.settle(id)["status"] == ("waiting" if network else "completed")
    assert network or Space(api, "w").get("log").text == "once\n"
    until(lambda: not any(tmp.iterdir()))


def test_a_run_that_is_stopped_along_with_the_server_is_no_result(spawn, world):
    server = spawn(world.config() | {"sandbox": True}).start()
    command = "echo begun >> log; sleep 1.4321; echo done >> log"
    id = begin(server.api, world, "shell", {"command": command}, workspace="w")
    until(lambda: processes_in("1.4321"))
    pid = server.process.pid
    supervisor = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
    server.process.terminate()
    os.kill(supervisor, signal.SIGTERM)
    server.process.wait()
    api = server.start().api
    assert (api.finish(id)["status"], Space(api, "w").get("log").text) == (
        "completed",
        "begun\ndone\n",
    )


def test_200_executions_cancelled_mid_call_leave_nothing(spawn, world, tmp):
    sandbox = {"limits": {"concurrency": 20, "seconds": 600}}
    server = spawn(
        world.config() | {"sandbox": sandbox}, TMPDIR=tmp, PERDURE_LEASE_SECONDS=20
    ).start()
    world.always = lambda seen: calls(
        ("shell", {"command": "setsid sleep 600 & touch up; sleep 600"})
    )

    def cancel_mid_call(number):
        id = server.api.create(input="x", actions=["shell"])
        server.api.events(id, until=lambda events: events[-1]["type"] == "action.started")
        time.sleep(number % 10 / 10)  # so that they are caught at every stage
        running = any(Path(folder, "work", "up").exists() for folder in tmp.iterdir())
        assert server.api.send_json(f"/v1/executions/{id}/cancel")["status"] == "cancelled"
        return running

    with ThreadPoolExecutor(10) as pool:
        assert any(list(pool.map(cancel_mid_call, range(200))))
    until(lambda: not any(tmp.iterdir()))
    children = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text()
    assert (children, set(processes_in(str(tmp))) - {server.process.pid}) == ("", set())
    assert not [
        pid
        for pid in processes_in("sleep\0" + "600")
        if "sandbox" in Path(f"/proc/{pid}/environ").read_text()
    ]
    assert server.api.read("/v1/inbox")["items"] == []
    assert " ERROR " not in server.log


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("print('hi'); {'n': sum(range(5))}", {"value": {"n": 10}, "stdout": "hi\n"}),
        ("1 / 0", "ZeroDivisionError"),
        ("open('/etc/passwd').read()", "Error"),
        ("import socket", "Error"),
        ("while True: pass", "time"),
        ("import time; time.sleep(5)", "time limit"),
        ("x = 'a' * 10**9", "Memory"),
        ("['a' * 10**6] * 100", "larger than"),
        ("10**10000", {"value": "<int: too long or too deeply nested to show>", "stdout": ""}),
    ],
)
def test_compute_needs_no_sandbox_and_has_no_world(api, world, code, expected):
    record = use(api, world, "compute", {"code": code})
    assert record["result"] == expected or expected in record["error"]["message"], json.dumps(
        record
    )
