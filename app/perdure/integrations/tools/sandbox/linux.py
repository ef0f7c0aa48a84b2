"""Linux's providers: bubblewrap, with new namespaces, and Landlock, within the host's own."""

import os
import shutil

from perdure.integrations.tools.processes.confine import FILTER_DESCRIPTOR
from perdure.integrations.tools.processes.spawning import Launch
from perdure.integrations.tools.sandbox import seccomp
from perdure.integrations.tools.sandbox.provider import (
    SandboxJob,
    SandboxProvider,
    chown_to_spare_user,
)

_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")


class Bubblewrap(SandboxProvider):
    """The provider that runs each job in namespaces of its own."""

    name = "bubblewrap"
    platform = "linux"
    has_own_root = True
    spare_processes = 2
    needs = "bwrap", "Install the package bubblewrap."
    remedy = "It needs user namespaces without privileges, and a python that any user can read."

    def build_launch(self, job: SandboxJob) -> Launch:
        network = self.config.network
        tmp = str(job.folder / "tmp")
        command = [shutil.which("bwrap") or "bwrap", "--unshare-all"]
        if network:
            command.append("--share-net")
        command += ["--die-with-parent", "--new-session", "--hostname", "sandbox"]
        command += ["--proc", "/proc", "--dev", "/dev", "--bind", tmp, "/dev/shm"]
        command += ["--bind", tmp, "/tmp", "--bind", str(job.folder / "work"), "/workspace"]
        for path in self.readable:
            command += ["--ro-bind", path, path]
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/workspace"]
        if filter := seccomp.compile_filter(has_namespaces=True, network=network):
            command += ["--seccomp", str(FILTER_DESCRIPTOR)]
        command += ["--", self.find(job.command[0]), *job.command[1:]]
        user = chown_to_spare_user(job.folder)
        return self.confine(job, command, user=user, filter=filter, hands_on_filter=True)


class Landlock(SandboxProvider):
    """The provider that restricts each job with Landlock and seccomp."""

    name = "landlock"
    platform = "linux"
    remedy = "It needs Linux 6.2 with Landlock on, libseccomp, and a python that any user can read."

    def build_launch(self, job: SandboxJob) -> Launch:
        network = self.config.network
        landlock = {
            "read": [*map(os.path.realpath, self.readable), "/sys/devices/system/cpu"],
            "write": [str(job.folder / "work"), str(job.folder / "tmp"), *_DEVICES],
            "network": network,
        }
        return self.confine(
            job,
            [self.find(job.command[0]), *job.command[1:]],
            user=chown_to_spare_user(job.folder),
            landlock=landlock,
            filter=seccomp.compile_filter(has_namespaces=False, network=network),
        )
