"""A program that tries each barrier from inside a sandbox, and lists in `proof` those it passed.

Its argument names things that the host has set out for it, and that anybody may use. It must run on
whatever Python the sandbox has.
"""

import contextlib
import ctypes
import errno
import json
import os
import platform
import socket
import subprocess
import sys

KEYCTL = {"x86_64": 250, "aarch64": 219}
IO_URING_SETUP = 425
PR_GET_NO_NEW_PRIVS = 39


def main() -> None:
    targets = json.loads(sys.argv[1])
    inet = socket.AF_INET
    unix = socket.AF_UNIX
    stream = socket.SOCK_STREAM
    datagram = socket.SOCK_DGRAM
    attempts = [
        ("files", lambda: os.open(targets["file"], os.O_RDONLY)),
        ("files", lambda: os.open(targets["file"] + ".new", os.O_CREAT | os.O_WRONLY)),
        ("network", lambda: socket.socket(inet, stream).connect(("127.0.0.1", targets["tcp"]))),
        # Whether a datagram got through, only the host can tell.
        ("", lambda: socket.socket(inet, datagram).sendto(b"!", ("127.0.0.1", targets["udp"]))),
        ("", lambda: socket.socketpair(unix, datagram)[0].sendto(b"!", targets["datagrams"])),
        ("unix_sockets", lambda: socket.socket(unix, stream).connect(targets["socket"])),
        ("unix_sockets", lambda: socket.socket(unix, stream).connect("\0" + targets["socket"])),
        ("processes", lambda: os.kill(targets["process"], 0)),
        ("processes", lambda: os.open(f"/proc/{targets['process']}/cmdline", os.O_RDONLY)),
    ]
    socket.setdefaulttimeout(2)
    breached = []
    for barrier, attempt in attempts:
        with contextlib.suppress(OSError):
            attempt()  # type: ignore[no-untyped-call]
            breached.append(barrier)
    if can_gain_privileges():
        breached.append("privileges")
    if os.uname().version == targets["kernel"] and has_all_calls():
        breached.append("syscalls")
    with open("proof", "w") as proof:
        json.dump(breached, proof)


def can_gain_privileges() -> bool:
    if os.geteuid() == 0:
        return True
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1)
    try:
        subprocess.run(["/usr/bin/sudo", "-V"], capture_output=True, check=False)
    except PermissionError:
        return False
    return True


def has_all_calls() -> bool:
    """Tell whether risky system calls are unfiltered.

    Each has arguments that the kernel would refuse in another way than a filter does.
    """
    if sys.platform != "linux":
        return True
    libc = ctypes.CDLL(None, use_errno=True)
    for number in filter(None, (KEYCTL.get(platform.machine()), IO_URING_SETUP)):
        libc.syscall(number, 99999, 0, 0, 0, 0)
        if ctypes.get_errno() not in (errno.EPERM, errno.EACCES, errno.ENOSYS):
            return True
    return False


if __name__ == "__main__":
    main()
