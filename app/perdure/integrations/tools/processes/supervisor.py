"""A program that runs a command, and kills all that it started: `supervisor.py SETTINGS COMMAND`.

That happens when the command ends, when the supervisor is told to stop, when the server dies, and
when the command's processes together pass a limit. As a subreaper, it inherits even those that
tried to get away. SETTINGS is JSON, from `spawning.Launch`.
"""

import json
import os
import signal
import sys
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TICK_SECONDS = 0.1
TICKS_PER_WALK = 5
_PR_SET_CHILD_SUBREAPER = 36
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def main(settings: "dict[str, Any]", command: list[str]) -> int:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wake, alarm = os.pipe()
    os.set_blocking(alarm, False)
    signal.set_wakeup_fd(alarm)
    for number in (*_STOPS, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    environment = {name: os.environ[name] for name in settings["env"] if name in os.environ}
    child = start(command, environment)
    try:
        status = watch(settings, child, wake)
    finally:
        kill_all(child)
    if settings["afterwards"]:
        os.waitpid(start(settings["afterwards"], environment, quiet=True), 0)
    if settings["folder"] and os.getppid() != settings["parent"]:
        os.execv("/bin/sh", ["sh", "-c", 'chmod -R u+rwx "$0"; rm -rf "$0"', settings["folder"]])
    if status is None:  # no exit status of a command can be taken for this
        os.kill(os.getpid(), signal.SIGKILL)
    return status or 0


def start(command: list[str], environment: dict[str, str], *, quiet: bool = False) -> int:
    if child := os.fork():
        return child
    os.setsid()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    for descriptor in (1, 2) if quiet else ():
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        os.write(2, f"Cannot run {command[0]}: {error.strerror}.\n".encode(errors="replace"))
    os._exit(127)


def watch(settings: "dict[str, Any]", child: int, wake: int) -> int | None:
    """Return the command's exit status as a shell would, or None if told to stop."""
    import select

    ticks = 0
    next_tick = time.monotonic() + TICK_SECONDS
    while os.getppid() == settings["parent"]:
        if select.select([wake], [], [], TICK_SECONDS)[0] and set(os.read(wake, 999)) & set(_STOPS):
            return None
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == child:
                status = os.waitstatus_to_exitcode(reaped[1])
                return status if status >= 0 else 128 - status
        if settings["limits"] and time.monotonic() >= next_tick:
            ticks = ticks + 1
            next_tick = time.monotonic() + TICK_SECONDS
            if passed := find_passed_limit(settings, walk=ticks % TICKS_PER_WALK == 0):
                with open(os.path.join(settings["folder"], "stopped"), "w") as note:
                    note.write(passed)
                break
    return 128 + signal.SIGKILL


def find_passed_limit(settings: "dict[str, Any]", *, walk: bool) -> str | None:
    limits = settings["limits"]
    processes = list_descendants()
    if len(processes) > limits["processes"]:
        return "processes"
    if sum(map(measure_memory, processes)) > limits["memory"]:
        return "memory"
    return "disk" if walk and measure_folder(settings["folder"]) > limits["disk"] else None


def list_descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            parent = int(stat.read().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(name))
    found = children.pop(os.getpid(), [])
    for process in found:
        found += children.pop(process, [])
    return found


def measure_memory(process: int) -> int:
    """Return a process's share of the pages that it has, or if it hides that, all of them."""
    for file, field in (("smaps_rollup", b"Pss:"), ("status", b"VmRSS:")):
        with suppress(OSError, IndexError), open(f"/proc/{process}/{file}", "rb") as figures:
            return int(figures.read().split(b"\n" + field)[1].split()[0]) << 10
    return 0


def measure_folder(folder: str) -> int:
    size = 0
    folders = [folder]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    size += max(entry.stat(follow_symlinks=False).st_blocks * 512, 1024)
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
    return size


def kill_all(child: int) -> None:
    with suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for process in list_descendants():
                    for kill in (os.killpg, os.kill):  # a group at once, which no fork can outrun
                        with suppress(OSError):
                            kill(process, signal.SIGKILL)
                time.sleep(0.001)


if __name__ == "__main__":
    sys.exit(main(json.loads(sys.argv[1]), sys.argv[2:]))
