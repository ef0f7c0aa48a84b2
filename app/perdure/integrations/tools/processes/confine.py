"""A program that drops privileges and then executes a command: `confine.py SETTINGS COMMAND...`.

SETTINGS is the JSON of `spawning.Confinement`. If one cannot be applied, the command does not run.
Landlock is called directly, since its bindings do not know the rights that guard sockets.
"""

import ctypes
import json
import os
import resource
import struct
import sys
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FAILED = 126
FILTER_DESCRIPTOR = 9
_PR_SET_SECCOMP = 22
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_EXECUTE = 1
_WRITE_FILE = 2
_READ_FILE = 4
_READ_DIR = 8
_TRUNCATE = 1 << 14
_FILE_RIGHTS_BY_ABI = {3: 15, 5: 16, 9: 17}
"""How many there are. Before ABI 3, nothing keeps a file from being truncated."""
_TCP = 0b11
_SOCKETS_AND_SIGNALS = 0b11

libc = ctypes.CDLL(None, use_errno=True)


def main(settings: "dict[str, Any]", command: list[str]) -> None:
    environment = {name: os.environ[name] for name in settings["env"] if name in os.environ}
    ruleset = settings["landlock"] and make_ruleset(**settings["landlock"])
    if settings["user"]:
        os.setgroups([])
        os.setgid(settings["user"])
        os.setuid(settings["user"])
    set_limits(settings["rlimits"])
    if ruleset or settings["filter"]:
        check_result("no_new_privs", libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    if ruleset:
        check_result("Landlock", libc.syscall(_RESTRICT_SELF, ruleset, 0))
        os.close(ruleset)
    program = bytes.fromhex(settings["filter"])
    if program and settings["hands_on_filter"]:
        pass_filter_on(program)
    elif program:
        install_filter(program)
    import _signal  # type: ignore[import-not-found]

    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # which Python ignores
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execve(command[0], command, environment)
    except OSError as error:
        raise OSError(f"Cannot run {command[0]}: {error.strerror}") from None


def set_limits(limits: dict[str, int]) -> None:
    if "NPROC" in limits and sys.platform == "linux":
        limits["NPROC"] += count_own_tasks()  # the kernel counts all of a user's
    for name, value in limits.items():
        which = getattr(resource, f"RLIMIT_{name}")
        hard = resource.getrlimit(which)[1]
        if hard != resource.RLIM_INFINITY:
            value = min(value, hard)
        resource.setrlimit(which, (value, value))


def count_own_tasks() -> int:
    count = 0
    user = os.getuid()
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            found = os.stat(f"/proc/{name}/task")
            if found.st_uid == user:
                count += found.st_nlink - 2
    return count


def make_ruleset(read: list[str], write: list[str], network: bool) -> int:
    abi = libc.syscall(_CREATE_RULESET, None, 0, 1)
    if abi < min(_FILE_RIGHTS_BY_ABI):
        raise OSError("This kernel has no Landlock, or one older than Linux 6.2's")
    every = (1 << max(n for since, n in _FILE_RIGHTS_BY_ABI.items() if abi >= since)) - 1
    tcp = _TCP if abi >= 4 and not network else 0
    scopes = _SOCKETS_AND_SIGNALS if abi >= 6 else 0
    handled = struct.pack("=QQQ", every, tcp, scopes)
    ruleset = check_result("Landlock", libc.syscall(_CREATE_RULESET, handled, len(handled), 0))
    for paths, rights in ((read, _EXECUTE | _READ_FILE | _READ_DIR), (write, every)):
        for path in filter(os.path.exists, paths):
            of_a_file = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
            descriptor = os.open(path, getattr(os, "O_PATH", 0))
            rule = struct.pack(
                "=Qi", rights if os.path.isdir(path) else rights & of_a_file, descriptor
            )
            check_result(f"Landlock, for {path}", libc.syscall(_ADD_RULE, ruleset, 1, rule, 0))
            os.close(descriptor)
    return ruleset


def install_filter(program: bytes) -> None:
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    check_result("seccomp", libc.prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, header, 0, 0))


def pass_filter_on(program: bytes) -> None:
    """Leave the filter for bubblewrap, which installs it once it needs no call that it forbids."""
    reading, writing = os.pipe()
    os.write(writing, program)
    os.dup2(reading, FILTER_DESCRIPTOR)


def check_result(what: str, result: int) -> int:
    if result < 0:
        raise OSError(f"{what}: {os.strerror(ctypes.get_errno())}")
    return result


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]), sys.argv[2:])
    except (OSError, ValueError) as failure:
        sys.stderr.write(f"{failure}.\n")
        sys.exit(FAILED)
