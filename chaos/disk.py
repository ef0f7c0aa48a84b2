"""A disk that can be filled without filling the host's: a tmpfs in a mount namespace of its own."""

import os
import pwd
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

SIZE = "4g"
"""It takes only as much memory as is stored on it."""
_UNSHARE = ["unshare", "--map-root-user", "--mount"]


def find_owner() -> pwd.struct_passwd:
    """Find the user to run Postgres as, since it refuses to run as root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())


def build_owner_options() -> dict[str, Any]:
    """Build the options with which `subprocess` runs a program as that user."""
    owner = find_owner()
    switch = {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}
    return {"cwd": "/"} | (switch if os.geteuid() == 0 else {})


@cache
def can_mount() -> bool:
    """Tell whether this host lets an ordinary user mount a tmpfs in a namespace."""
    if not shutil.which("unshare"):
        return False
    command = [*_UNSHARE, "mount", "-t", "tmpfs", "tmpfs", "/tmp"]
    return not subprocess.run(command, capture_output=True, **build_owner_options()).returncode


class Disk:
    """Lasts as long as the shell that mounted it. Other processes reach it through `path`."""

    def __init__(self, mount_point: Path) -> None:
        self._shell = subprocess.Popen(
            [*_UNSHARE, "sh"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            **build_owner_options(),
        )
        self._folder = shlex.quote(str(mount_point))
        self.path = Path(f"/proc/{self._shell.pid}/root{mount_point}")
        self._run(f"mount -t tmpfs -o size={SIZE} tmpfs {self._folder}")

    def fill(self) -> None:
        """Shrink it to a little more than it holds, and fill the rest."""
        size = shutil.disk_usage(self.path).used + (32 << 20)
        self._run(f"mount -o remount,size={size} tmpfs {self._folder}")
        self._run(f"! cat /dev/zero > {self._folder}/ballast 2> /dev/null")

    def free(self) -> None:
        self._run(f"rm {self._folder}/ballast")
        self._run(f"mount -o remount,size={SIZE} tmpfs {self._folder}")

    def close(self) -> None:
        self._shell.communicate()

    def _run(self, command: str) -> None:
        assert self._shell.stdin
        assert self._shell.stdout
        print(f"{command}; echo $?", file=self._shell.stdin, flush=True)
        if self._shell.stdout.readline() != "0\n":
            raise RuntimeError(f"This failed in the disk's namespace: {command}")
