"""What every provider is given, and what several of them share."""

import os
import random
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from perdure.config.resources import SandboxConfig
from perdure.integrations.tools.pool import OnProgress
from perdure.integrations.tools.processes.spawning import Confinement, Launch, ResourceLimits
from perdure.runtime.actions.action import ResourceUnavailable

PATH = "/usr/local/bin:/usr/bin:/bin"
SPARE_USERS = range(60578, 61184)
"""Ids that no distribution hands out. Under root, each run gets one."""
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_SETTINGS = ("alternatives", "ld.so.cache", "localtime", "fonts", "mime.types", "ssl/openssl.cnf")
_NETWORK_SETTINGS = (
    "resolv.conf",
    "hosts",
    "nsswitch.conf",
    "ssl/certs",
    "pki/tls/certs",
    "pki/ca-trust",
)


@dataclass(frozen=True)
class SandboxJob:
    """A command to run in a sandbox, and its folder."""

    command: Sequence[str]
    """As it is run inside."""
    folder: Path
    disk: int
    """How many bytes the folder may grow to."""


class SandboxProvider:
    """A way of isolating a job. This base isolates nothing: it is `trusted_local`."""

    name = "trusted_local"
    platform: str | None = None
    needs: tuple[str, str] | None = None
    """A program on the host, and how to get it."""
    remedy = "See that the configured python runs."
    has_own_root = False
    """If so, the workspace is at /workspace inside, and its temporary folder at /tmp."""
    spare_processes = 0
    spare_memory = 0
    """What the provider itself takes. The memory is in MB."""

    def __init__(self, config: SandboxConfig) -> None:
        self.config = config

    async def prepare(self, progress: OnProgress) -> None:
        """Check that the provider can be used here. Raises ResourceUnavailable."""
        if self.platform not in (None, sys.platform):
            raise ResourceUnavailable(f"It does not exist on {sys.platform}.", "")
        if self.needs and not shutil.which(self.needs[0]):
            raise ResourceUnavailable(f"{self.needs[0]} is not on the PATH.", self.needs[1])

    def build_launch(self, job: SandboxJob) -> Launch:
        return self.confine(job, [self.find(job.command[0]), *job.command[1:]])

    def find(self, program: str) -> str:
        """Return a program's path.

        The system's own comes first, since a sandbox may be unable to reach any other.
        """
        if "/" in program:
            return program
        return shutil.which(program, path=PATH) or shutil.which(program) or program

    def map_path(self, folder: Path, name: str) -> str:
        """Return where a job sees its `work` or its `tmp` folder."""
        if self.has_own_root:
            return {"work": "/workspace", "tmp": "/tmp"}[name]
        return str(folder / name)

    def build_environment(self, folder: Path) -> dict[str, str]:
        tmp = self.map_path(folder, "tmp")
        work = self.map_path(folder, "work")
        own = {"PATH": self.path, "HOME": tmp, "TMPDIR": tmp, "USER": "sandbox", "LANG": "C.UTF-8"}
        own |= {"PYTHONPATH": work, "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        own |= dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "2")
        return own | {name: value.get_secret_value() for name, value in self.config.env.items()}

    @cached_property
    def path(self) -> str:
        """The PATH, on which a shell's commands find the configured interpreters too."""
        folders = [str(program.parent) for program in self._interpreters]
        return ":".join([*(f for f in folders if f not in PATH.split(":")), PATH])

    @cached_property
    def readable(self) -> list[str]:
        """The host's paths that a job may read: programs, and the few settings that they need."""
        settings = _SETTINGS + _NETWORK_SETTINGS if self.config.network else _SETTINGS
        paths = [*_SYSTEM, *(f"/etc/{name}" for name in settings), *self.config.read_only]
        for program in self._interpreters:  # a virtual environment, and the Python that it is of
            for each in _follow_links(program):
                if not any(each.is_relative_to(path) for path in paths):
                    is_installation = any(each.parent.parent.glob("lib/python3*"))
                    paths.append(str(each.parent.parent if is_installation else each))
        return [path for path in paths if os.path.exists(path)]

    def confine(self, job: SandboxJob, command: Sequence[str], **restrictions: object) -> Launch:
        limits = self.config.limits
        env = self.build_environment(job.folder)
        rlimits = {"CORE": 0, "FSIZE": limits.disk_mb << 20, "NOFILE": 1024}
        if sys.platform == "linux":
            rlimits |= {
                "DATA": limits.memory_mb << 20,
                "NPROC": limits.processes + self.spare_processes,
            }
        confinement = Confinement(list(env), rlimits, **restrictions)  # type: ignore[arg-type]
        return Launch(
            confinement.wrap(command),
            env,
            job.folder / "work",
            job.folder,
            self.compute_limits(job),
        )

    def compute_limits(self, job: SandboxJob) -> ResourceLimits:
        limits = self.config.limits
        memory = (limits.memory_mb + self.spare_memory) << 20
        return ResourceLimits(limits.processes + self.spare_processes, memory, job.disk)

    @property
    def _interpreters(self) -> list[Path]:
        found = (Path(self.find(name)) for name in (self.config.python, self.config.node))
        return [program for program in found if program.is_absolute() and program.exists()]


def _follow_links(program: Path) -> Iterator[Path]:
    """Yield each link on the way to a program. Each is needed inside, or the chain breaks."""
    while program.is_symlink():
        yield program
        program = Path(os.path.normpath(program.parent.resolve() / program.readlink()))
    yield from (program, program.resolve())


def chown_to_spare_user(folder: Path) -> int | None:
    """Hand the folder's contents to a user who has nothing else, if running as root.

    Return that user.
    """
    if os.geteuid():
        return None
    user = random.choice(SPARE_USERS)
    for path in [*folder.glob("*"), *folder.glob("*/**/*")]:
        os.chown(path, user, user, follow_symlinks=False)
    os.chown(folder, 0, user)
    folder.chmod(0o710)
    return user
