"""Runs inside a sandbox, tries each of its walls, and lists in `proof` those that it got through.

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
    bait = json.loads(sys.argv[1])
    inet = socket.AF_INET
    unix = socket.AF_UNIX
    stream = socket.SOCK_STREAM
    datagram = socket.SOCK_DGRAM
    attempts = [
        ("files", lambda: os.open(bait["file"], os.O_RDONLY)),
        ("files", lambda: os.open(bait["file"] + ".new", os.O_CREAT | os.O_WRONLY)),
        ("network", lambda: socket.socket(inet, stream).connect(("127.0.0.1", bait["tcp"]))),
        # Whether a datagram got through, only the host can tell.
        ("", lambda: socket.socket(inet, datagram).sendto(b"!", ("127.0.0.1", bait["udp"]))),
        ("", lambda: socket.socketpair(unix, datagram)[0].sendto(b"!", bait["datagrams"])),
        ("unix_sockets", lambda: socket.socket(unix, stream).connect(bait["socket"])),
        ("unix_sockets", lambda: socket.socket(unix, stream).connect("\0" + bait["socket"])),
        ("processes", lambda: os.kill(bait["process"], 0)),
        ("processes", lambda: os.open(f"/proc/{bait['process']}/cmdline", os.O_RDONLY)),
    ]
    socket.setdefaulttimeout(2)
    breached = []
    for wall, attempt in attempts:
        with contextlib.suppress(OSError):
            attempt()  # type: ignore[no-untyped-call]
            breached.append(wall)
    if may_rise():
        breached.append("privileges")
    if os.uname().version == bait["kernel"] and has_all_calls():
        breached.append("syscalls")
    with open("proof", "w") as proof:
        json.dump(breached, proof)


def may_rise() -> bool:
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
    """Each has arguments that the kernel would refuse in another way than a filter does."""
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
