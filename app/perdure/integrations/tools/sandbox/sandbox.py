"""The first listed provider whose barriers, as probed, are enough. There is no other fallback."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from perdure.config.resources import SandboxConfig
from perdure.core.records import Isolation
from perdure.integrations.tools.pool import OnProgress, Resource
from perdure.integrations.tools.processes import spawning
from perdure.integrations.tools.processes.scratch import scratch_folder
from perdure.integrations.tools.sandbox.docker import Docker
from perdure.integrations.tools.sandbox.gvisor import Gvisor
from perdure.integrations.tools.sandbox.linux import Bubblewrap, Landlock
from perdure.integrations.tools.sandbox.probe import BARRIERS, measure_isolation
from perdure.integrations.tools.sandbox.provider import SandboxJob, SandboxProvider
from perdure.integrations.tools.sandbox.seatbelt import Seatbelt
from perdure.runtime.actions.action import ResourceUnavailable

PROVIDERS = {
    each.name: each for each in (Bubblewrap, Landlock, Gvisor, Docker, Seatbelt, SandboxProvider)
}


@dataclass(frozen=True)
class ProbedProvider:
    """A provider, and what it was found to isolate."""

    provider: SandboxProvider
    isolation: Isolation


class Sandbox(Resource[ProbedProvider]):
    """The resource that chooses a provider."""

    name = "sandbox"

    def __init__(self, config: SandboxConfig) -> None:
        self.config = config

    @asynccontextmanager
    async def open(self, progress: OnProgress) -> AsyncIterator[ProbedProvider]:
        causes = []
        remedies = []
        for name in self.config.providers:
            try:
                chosen = await self.probe(name, progress)
            except ResourceUnavailable as error:
                causes.append(f"{name}: {error.cause}")
                if error.remedy:
                    remedies.append(f"{name}: {error.remedy}")
                progress(causes[-1])
            else:
                yield chosen
                return
        remedy = " ".join(remedies) or "List a provider for this system under sandbox.providers."
        raise ResourceUnavailable(f"No sandbox works here. {' '.join(causes)}", remedy)

    async def probe(self, name: str, progress: OnProgress) -> ProbedProvider:
        provider = PROVIDERS[name](self.config)
        await provider.prepare(progress)
        isolation = await measure_isolation(provider)
        if missing := [
            barrier for barrier in self._list_required(name) if not getattr(isolation, barrier)
        ]:
            raise ResourceUnavailable(
                f"It does not isolate {', '.join(missing)}.", self._suggest_remedy(missing)
            )
        return ProbedProvider(provider, isolation)

    async def find_missing_programs(self, chosen: ProbedProvider) -> list[str]:
        """Return the programs, beside Python, that its actions need and that do not run in it."""
        lacking = []
        for command in (["sh", "-c", ":"], [self.config.node, "-e", "0"]):
            async with scratch_folder() as folder:
                launch = chosen.provider.build_launch(SandboxJob(command, folder, 1 << 20))
                if (await spawning.run(launch, b"", 60, 4096)).status:
                    lacking.append(command[0])
        return lacking

    def isolation(self, handle: ProbedProvider) -> Isolation:
        return handle.isolation

    def describe(self, handle: ProbedProvider) -> str:
        held = [barrier for barrier in BARRIERS if getattr(handle.isolation, barrier)]
        return f"{handle.provider.name} isolates {', '.join(held) or 'nothing'}"

    def _list_required(self, name: str) -> list[str]:
        config = self.config
        least = [] if name == "trusted_local" else ["files", "network", "unix_sockets"]
        wanted = BARRIERS if config.isolation == "required" else least
        is_waived = {"network": config.network, "unix_sockets": config.allow_unix_sockets}
        return [barrier for barrier in wanted if not is_waived.get(barrier)]

    def _suggest_remedy(self, missing: list[str]) -> str:
        if missing == ["unix_sockets"]:
            return "Install libseccomp, or accept that with sandbox.allow_unix_sockets."
        if {"files", "network"} & set(missing):
            return "List another provider. Landlock needs libseccomp."
        return "List another provider, or set sandbox.isolation to preferred."
