"""gVisor, whose own kernel answers the code's system calls. Its root holds only what is mounted."""

import json
import os
from pathlib import Path

from perdure.core.codec import Json
from perdure.integrations.tools.processes.spawning import Launch, with_basics
from perdure.integrations.tools.sandbox.provider import (
    SandboxJob,
    SandboxProvider,
    chown_to_spare_user,
)


class Gvisor(SandboxProvider):
    """The provider that runs each job under `runsc`."""

    name = "gvisor"
    platform = "linux"
    has_own_root = True
    needs = "runsc", "Install gVisor, which Debian packages as runsc."
    remedy = "It needs root, and leave to use ptrace."
    spare_processes = 32
    spare_memory = 128

    def build_launch(self, job: SandboxJob) -> Launch:
        folder = job.folder
        user = chown_to_spare_user(job.folder)
        (folder / "root").mkdir()
        (folder / "root").chmod(0o755)
        (folder / "config.json").write_text(json.dumps(self._build_specification(job, user or 0)))
        command = ["runsc", f"--root={folder / 'state'}", "--ignore-cgroups"]
        command += [f"--network={'host' if self.config.network else 'none'}"]
        if user is None:
            command.append("--rootless")
        command += ["run", "--bundle", str(folder), folder.name]
        return Launch(
            command, with_basics({"TMPDIR": str(folder)}), folder, folder, self.compute_limits(job)
        )

    def _build_specification(self, job: SandboxJob, user: int) -> Json:
        limits = self.config.limits
        rlimits = {"FSIZE": limits.disk_mb << 20, "NOFILE": 1024, "NPROC": limits.processes}
        mounts: list[Json] = [{"destination": "/proc", "type": "proc", "source": "proc"}]
        mounts += [
            _build_bind_mount(job.folder / "work", "/workspace", "rw"),
            _build_bind_mount(job.folder / "tmp", "/tmp", "rw"),
            _build_bind_mount(job.folder / "tmp", "/dev/shm", "rw"),
        ]
        mounts += [
            _build_bind_mount(Path(os.path.realpath(path)), path, "ro") for path in self.readable
        ]
        process = {
            "args": [self.find(job.command[0]), *job.command[1:]],
            "env": [
                f"{name}={value}" for name, value in self.build_environment(job.folder).items()
            ],
            "cwd": "/workspace",
            "user": {"uid": user, "gid": user},
            "capabilities": {},
            "noNewPrivileges": True,
            "rlimits": [{"type": f"RLIMIT_{n}", "hard": v, "soft": v} for n, v in rlimits.items()],
        }
        namespaces = ["pid", "ipc", "uts", "mount"]
        if not self.config.network:
            namespaces.append("network")
        return {
            "ociVersion": "1.0.0",
            "hostname": "sandbox",
            "root": {"path": "root", "readonly": True},
            "process": process,
            "mounts": mounts,
            "linux": {"namespaces": [{"type": each} for each in namespaces]},
        }


def _build_bind_mount(source: Path, destination: str, access: str) -> Json:
    options = ["rbind", access, "nosuid"]
    return {"destination": destination, "type": "bind", "source": str(source), "options": options}
