"""A Docker container for each run. The engine must be on this host, since folders are mounted."""

import os
from pathlib import Path

from perdure.integrations.tools.pool import OnProgress
from perdure.integrations.tools.processes import spawning
from perdure.integrations.tools.processes.spawning import Launch, ProcessResult, with_basics
from perdure.integrations.tools.sandbox.provider import (
    PATH,
    SandboxJob,
    SandboxProvider,
    chown_to_spare_user,
)
from perdure.runtime.actions.action import ResourceUnavailable

ASK_SECONDS = 20
PULL_SECONDS = 1800
_CLIENT_SETTINGS = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "XDG_RUNTIME_DIR")


class Docker(SandboxProvider):
    """The provider that runs each job in a container."""

    name = "docker"
    has_own_root = True
    needs = "docker", "Install Docker."
    remedy = "Its image needs a python, and the engine must see this host's temporary folder."
    path = PATH
    _is_rootless = False
    """If so, a container's root is the engine's own user, who alone can enter the mounts."""

    async def prepare(self, progress: OnProgress) -> None:
        await super().prepare(progress)
        image = self.config.docker.image
        pull = self.config.docker.pull
        engine = await _run_docker(["info", "--format", "{{.SecurityOptions}}"])
        if engine.status:
            remedy = "Start the engine, and let this user reach it."
            raise ResourceUnavailable(f"{engine.stderr_tail}.", remedy)
        self._is_rootless = b"name=rootless" in engine.stdout
        if b"name=userns" in engine.stdout:
            remedy = "Use rootless Docker, or an engine without userns-remap."
            raise ResourceUnavailable("A remapped user cannot enter the job's folders.", remedy)
        if pull != "always" and not (await _run_docker(["image", "inspect", image])).status:
            return
        if pull == "never":
            remedy = f"Run `docker pull {image}`, or set sandbox.docker.pull."
            raise ResourceUnavailable(f"The image {image} is missing.", remedy)
        pulled = await _run_docker(["pull", image], PULL_SECONDS, progress)
        if pulled.status:
            remedy = "Check the image's name, and `docker login`."
            raise ResourceUnavailable(f"Cannot pull {image}: {pulled.stderr_tail}.", remedy)

    def find(self, program: str) -> str:
        return program

    def build_launch(self, job: SandboxJob) -> Launch:
        config = self.config
        limits = self.config.limits
        name = job.folder.name
        user = chown_to_spare_user(job.folder)
        owner = "0:0" if self._is_rootless else f"{user or os.getuid()}:{user or os.getgid()}"
        variables = self.build_environment(job.folder)
        # In a file, so that no value shows in a command line.
        (job.folder / "env").write_text("".join(f"{k}={v}\n" for k, v in variables.items()))
        command = ["docker", "run", "--rm", "--interactive", "--init", "--pull=never"]
        command += [f"--name={name}", f"--network={'bridge' if config.network else 'none'}"]
        command += ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
        command += [f"--user={owner}", "--log-driver=none"]
        command += [f"--memory={limits.memory_mb}m", f"--memory-swap={limits.memory_mb}m"]
        command += [f"--pids-limit={limits.processes}", f"--ulimit=fsize={limits.disk_mb << 20}"]
        command += [
            _format_mount(job.folder / "work", "/workspace"),
            _format_mount(job.folder / "tmp", "/tmp"),
        ]
        command += [f"{_format_mount(Path(path), path)},readonly" for path in config.read_only]
        if config.docker.runtime:
            command.append(f"--runtime={config.docker.runtime}")
        command += ["--workdir=/workspace", f"--env-file={job.folder / 'env'}"]
        command += [f"--entrypoint={job.command[0]}", config.docker.image, *job.command[1:]]
        removal = ["docker", "rm", "--force", name]
        return Launch(
            command,
            _build_client_environment(),
            job.folder,
            job.folder,
            self.compute_limits(job),
            removal,
        )


def _format_mount(source: Path, target: str) -> str:
    return f'--mount=type=bind,"source={source}","target={target}"'


def _build_client_environment() -> dict[str, str]:
    return with_basics({name: os.environ[name] for name in _CLIENT_SETTINGS if name in os.environ})


async def _run_docker(
    arguments: list[str], seconds: float = ASK_SECONDS, progress: OnProgress | None = None
) -> ProcessResult:
    def report(output: bytes) -> None:
        if progress:
            for line in output.decode(errors="replace").splitlines():
                progress(line[:200])

    return await spawning.run(
        Launch(["docker", *arguments], _build_client_environment()), b"", seconds, 1 << 20, report
    )
