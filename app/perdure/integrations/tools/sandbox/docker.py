"""A Docker container for each run. The engine must be on this host, since folders are mounted."""

import os
from pathlib import Path

from perdure.integrations.tools.pool import OnProgress
from perdure.integrations.tools.processes import spawning
from perdure.integrations.tools.processes.spawning import Finished, Launch, with_basics
from perdure.integrations.tools.sandbox.provider import PATH, SandboxJob, SandboxProvider, hand_over
from perdure.runtime.actions.action import ResourceUnavailable

ASK_SECONDS = 20
PULL_SECONDS = 1800
_CLIENT_SETTINGS = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "XDG_RUNTIME_DIR")


class Docker(SandboxProvider):
    name = "docker"
    has_own_root = True
    needs = "docker", "Install Docker."
    remedy = "Its image needs a python, and the engine must see this host's temporary folder."
    path = PATH

    async def prepare(self, progress: OnProgress) -> None:
        await super().prepare(progress)
        image = self.config.docker.image
        pull = self.config.docker.pull
        if (engine := await _docker(["version", "--format", "{{.Server.Version}}"])).status:
            remedy = "Start the engine, and let this user reach it."
            raise ResourceUnavailable(f"{engine.last_words}.", remedy)
        if pull != "always" and not (await _docker(["image", "inspect", image])).status:
            return
        if pull == "never":
            remedy = f"Run `docker pull {image}`, or set sandbox.docker.pull."
            raise ResourceUnavailable(f"The image {image} is missing.", remedy)
        if (pulled := await _docker(["pull", image], PULL_SECONDS, progress)).status:
            remedy = "Check the image's name, and `docker login`."
            raise ResourceUnavailable(f"Cannot pull {image}: {pulled.last_words}.", remedy)

    def find(self, program: str) -> str:
        return program

    def launch(self, job: SandboxJob) -> Launch:
        config = self.config
        limits = self.config.limits
        name = job.folder.name
        user = hand_over(job.folder)
        variables = self.environment(job.folder)
        # In a file, so that no value shows in a command line.
        (job.folder / "env").write_text("".join(f"{k}={v}\n" for k, v in variables.items()))
        command = ["docker", "run", "--rm", "--interactive", "--init", "--pull=never"]
        command += [f"--name={name}", f"--network={'bridge' if config.network else 'none'}"]
        command += ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
        command += [f"--user={user or os.getuid()}:{user or os.getgid()}", "--log-driver=none"]
        command += [f"--memory={limits.memory_mb}m", f"--memory-swap={limits.memory_mb}m"]
        command += [f"--pids-limit={limits.processes}", f"--ulimit=fsize={limits.disk_mb << 20}"]
        command += [_mount(job.folder / "work", "/workspace"), _mount(job.folder / "tmp", "/tmp")]
        command += [f"{_mount(Path(path), path)},readonly" for path in config.read_only]
        if config.docker.runtime:
            command.append(f"--runtime={config.docker.runtime}")
        command += ["--workdir=/workspace", f"--env-file={job.folder / 'env'}"]
        command += [f"--entrypoint={job.command[0]}", config.docker.image, *job.command[1:]]
        removal = ["docker", "rm", "--force", name]
        return Launch(command, _client(), job.folder, job.folder, self.ceilings(job), removal)


def _mount(source: Path, target: str) -> str:
    return f'--mount=type=bind,"source={source}","target={target}"'


def _client() -> dict[str, str]:
    return with_basics({name: os.environ[name] for name in _CLIENT_SETTINGS if name in os.environ})


async def _docker(
    arguments: list[str], seconds: float = ASK_SECONDS, progress: OnProgress | None = None
) -> Finished:
    def tell(output: bytes) -> None:
        if progress:
            for line in output.decode(errors="replace").splitlines():
                progress(line[:200])

    return await spawning.run(
        Launch(["docker", *arguments], _client()), b"", seconds, 1 << 20, tell
    )
