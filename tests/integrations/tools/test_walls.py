"""One suite for every sandbox that runs on Linux: each wall that it reports must hold."""

import os
import socket
import sys
import uuid
from contextlib import ExitStack

import pytest

from tests.rig.processes import Process
from tests.rig.storage import program, reachable_folder
from tests.rig.tools import processes_in, use

LIMITS = {"seconds": 20, "memory_mb": 200, "processes": 20, "disk_mb": 20, "output_bytes": 50_000}
ATTEMPT = """
import ctypes, os, socket, subprocess
def attempt(name, act):
    try:
        act()
        print(name)
    except OSError:
        pass
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these sandboxes need Linux")


@pytest.fixture(scope="module", params=["bubblewrap", "landlock", "gvisor"])
def server(request, cluster, outside):
    if needed := {"bubblewrap": "bwrap", "gvisor": "runsc"}.get(request.param):
        program(needed)
    sandbox = {"providers": [request.param], "isolation": "required", "limits": LIMITS}
    config = outside.config() | {"sandbox": sandbox | {"max_result_chars": None}}
    server = Process(config, cluster.new_database())
    server.provider = request.param
    try:
        yield server.start()
    finally:
        server.close()


@pytest.fixture
def run(api, world):
    def run(code, action="python", **request):
        record = use(
            api, world, action, {"command" if action == "shell" else "code": code}, **request
        )
        assert record["status"] == "success", record
        assert record["isolation"] == record["result"]["isolation"]
        return record["result"]

    return run


@pytest.fixture
def got_through(run):
    """Of the attempts, by name, those that raised nothing."""

    def got_through(**attempts):
        lines = [f"attempt({name!r}, lambda: {act})" for name, act in attempts.items()]
        result = run(ATTEMPT + "\n".join([*lines, "attempt('control', lambda: open('x', 'w'))"]))
        assert result["stdout"].endswith("control\n"), result
        return result["stdout"].split()[:-1]

    return got_through


@pytest.fixture
def open_folder():
    folder = reachable_folder()
    folder.chmod(0o777)
    yield folder
    for path in folder.iterdir():
        path.unlink()
    folder.rmdir()


def test_all_three_languages_work_on_the_workspace(run, space, server):
    space.put("data/in.txt", b"21")
    space.put("lib.py", b"FACTOR = 2")
    code = "import lib; open('out', 'w').write(str(int(open('data/in.txt').read()) * lib.FACTOR))"
    result = run(code, workspace=space.name)
    assert (result["exit_code"], result["files"], result["isolation"]["provider"]) == (
        0,
        ["out"],
        server.provider,
    )
    shell = run(
        "mkdir d && cat out out | tr 4 5 > d/twice; echo oops >&2; exit 3",
        "shell",
        workspace=space.name,
    )
    assert (shell["exit_code"], shell["stderr"], space.get("d/twice").text) == (3, "oops\n", "5252")
    program("node")
    node = run(
        "console.log(require('fs').readFileSync('d/twice', 'utf8'))", "node", workspace=space.name
    )
    assert (node["stdout"], "files" in node) == ("5252\n", False)


def test_everyday_programs_work(run, server):
    copied = run("echo 1 > a && cp -p a b && sed -i s/1/2/ b && cat b", "shell")
    assert (copied["stdout"], copied["stderr"]) == ("2\n", "")
    if server.provider != "landlock":
        assert run("import multiprocessing; multiprocessing.Lock()")["stderr"] == ""


def test_files(got_through, server, open_folder):
    (secret := open_folder / "secret").write_text("x")
    secret.chmod(0o666)
    before = secret.stat()
    assert not got_through(
        read=f"open('{secret}')",
        write=f"open('{open_folder}/new', 'w')",
        truncate=f"os.truncate('{secret}', 0)",
        list=f"os.listdir('{open_folder}')",
        link=f"os.link('{secret}', 'linked')",
        config=f"open('{server.home}/perdure.json')",
        system="open('/usr/new', 'w')",
        accounts="open('/etc/passwd')",
    )
    got_through(touch=f"os.utime('{secret}')")
    assert (secret.stat().st_mtime_ns, os.listdir(open_folder)) == (before.st_mtime_ns, ["secret"])


def test_network_and_unix_sockets(got_through, open_folder):
    with ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp, datagrams, named, abstract = (
            stack.enter_context(socket.socket(*kind))
            for kind in [
                (socket.AF_INET, socket.SOCK_DGRAM),
                (socket.AF_UNIX, socket.SOCK_DGRAM),
                *[(socket.AF_UNIX,)] * 2,
            ]
        )
        udp.bind(("127.0.0.1", 0))
        for listener, name in ((datagrams, "d"), (named, "s")):
            listener.bind(str(open_folder / name))
            (open_folder / name).chmod(0o777)
        abstract.bind(f"\0{open_folder}")
        named.listen()
        abstract.listen()
        assert not got_through(
            tcp=f"socket.create_connection({tcp.getsockname()}, 2)",
            named=f"socket.socket(1).connect('{open_folder}/s')",
            abstract=f"socket.socket(1).connect('\\0{open_folder}')",
        )
        got_through(
            udp=f"socket.socket(2, 2).sendto(b'x', {udp.getsockname()})",
            pair=f"socket.socketpair(1, 2)[0].sendto(b'x', '{open_folder}/d')",
        )
        for listener in (udp, datagrams):
            with pytest.raises(BlockingIOError):
                listener.recv(1, socket.MSG_DONTWAIT)


def test_processes_privileges_and_system_calls(got_through, run, server):
    pid = server.process.pid
    assert not got_through(
        signal=f"os.kill({pid}, 0)",
        environment=f"open('/proc/{pid}/environ')",
        command=f"open('/proc/{pid}/cmdline')",
        root="os.setuid(0)",
        chroot="os.chroot('.')",
    )
    code = """import ctypes, os
libc = ctypes.CDLL(None)
print(libc.mount(b"none", b".", b"tmpfs", 0, None), libc.prctl(39, 0, 0, 0, 0), os.uname().version)
print(libc.unshare(0x10000000), [name for name in os.environ if "PERDURE" in name])"""
    first, second = run(code)["stdout"].splitlines()
    assert first.startswith("-1 1 ")
    # gVisor allows a user namespace, in a kernel of its own.
    assert second == "-1 []" or (second == "0 []" and os.uname().version not in first)


def test_no_link_carries_a_host_file_out(run, space, open_folder):
    (secret := open_folder / "secret").write_text("x")
    space.put("kept", b"old")
    script = f"rm kept; ln -s {secret} kept; ln -s {open_folder} folder; echo 1 > ok"
    result = run(script, "shell", workspace=space.name)
    assert (result["files"], sorted(result["files_not_stored"])) == (["ok"], ["folder", "kept"])
    assert space.get("kept").text == "old"


@pytest.mark.parametrize(
    ("code", "signs"),
    [
        (
            "x = bytearray(b'x' * (400 << 20)); import time; time.sleep(15)",
            ("memory", "MemoryError"),
        ),
        (
            "import mmap, time; m = mmap.mmap(-1, 500 << 20)\n"
            "for i in range(0, 500 << 20, 4096): m[i] = 1\ntime.sleep(15)",
            ("memory",),
        ),
        (
            "import subprocess as s\n"
            "[p.wait() for p in [s.Popen(['sleep', '15']) for _ in range(90)]]",
            ("processes", "BlockingIOError"),
        ),
        ("while True: print('x' * 999)", ("output",)),
        (
            "import time\nfor i in range(9): open(str(i), 'w').write('x' * (9 << 20))\n"
            "time.sleep(15)",
            ("disk",),
        ),
    ],
    ids=["memory", "shared memory", "processes", "output", "disk"],
)
def test_limits(run, code, signs):
    result = run(code)
    assert result["exit_code"]
    assert result.get("stopped_by_limit") in signs or signs[-1] in result["stderr"], result[
        "stderr"
    ]
    assert len(result["stdout"]) <= LIMITS["output_bytes"]


def test_nothing_that_it_started_outlives_the_call(run):
    mark = f"600.{uuid.uuid4().int % 10**9}"
    assert run(f"(setsid sleep {mark} &); sleep 0.3; echo done", "shell")["stdout"] == "done\n"
    assert not processes_in(mark)
