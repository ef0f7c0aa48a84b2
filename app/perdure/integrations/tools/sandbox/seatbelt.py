"""macOS's sandbox. Paths reach its profile as parameters, never as text."""

import os
import sys

from perdure.integrations.tools.processes.spawning import Launch
from perdure.integrations.tools.sandbox.provider import (
    SandboxJob,
    SandboxProvider,
    chown_to_spare_user,
)

PROGRAM = "/usr/bin/sandbox-exec"
_SYSTEM = (
    "/System",
    "/Library/Frameworks",
    "/Library/Developer",
    "/opt/homebrew",
    "/private/etc/ssl",
    "/private/var/db/timezone",
)
_PROFILE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write* (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow file-read* file-write* (subpath (param "WORK")) (subpath (param "TMP")))
"""
_NETWORK = """(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
"""


class Seatbelt(SandboxProvider):
    """The provider that runs each job under `sandbox-exec`."""

    name = "seatbelt"
    platform = "darwin"
    remedy = "List the folders that your python needs under sandbox.read_only."

    def find(self, program: str) -> str:
        """Prefer the Python that runs Perdure, since the system's needs all of Xcode."""
        if program in ("python", "python3"):
            return os.path.realpath(sys.executable)
        return super().find(program)

    def build_launch(self, job: SandboxJob) -> Launch:
        readable = {
            f"READ{n}": os.path.realpath(p) for n, p in enumerate([*_SYSTEM, *self.readable])
        }
        profile = _PROFILE + _NETWORK if self.config.network else _PROFILE
        profile += "".join(f'(allow file-read* (subpath (param "{name}")))\n' for name in readable)
        command = [PROGRAM, "-p", profile]
        writable = {"WORK": job.folder / "work", "TMP": job.folder / "tmp"}
        for name, path in (readable | writable).items():
            command += ["-D", f"{name}={path}"]
        command += ["--", self.find(job.command[0]), *job.command[1:]]
        return self.confine(job, command, user=chown_to_spare_user(job.folder))
