"""One trial: a batch of orders for each fault, which strikes while that batch is under way."""

import asyncio
import ssl
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import aiohttp

from chaos import workload
from chaos.clients import Clients
from chaos.evidence import Evidence, Order
from chaos.faults import Faults, Measurements
from chaos.fleet import Fleet
from chaos.outside import Outside
from tests.rig.processes import KEY

UNFENCED = [sys.executable, str(Path(__file__).with_name("unfenced.py"))]


@dataclass(frozen=True)
class Trial:
    """The seed fixes the orders, the faults' order and when they are due. Races stay races."""

    seed: int
    executions: int
    faults: Sequence[str]
    per_second: float
    seconds: float
    """After which whatever has not ended counts as lost."""
    mixed_faults: Sequence[str] = ()
    """Those that strike first, during an upgrade. They need a fleet of the previous release."""

    def order_faults(self, random: Random) -> list[str]:
        faults = random.sample(self.faults, len(self.faults))
        if not self.mixed_faults:
            return faults
        mixed = random.sample(self.mixed_faults, len(self.mixed_faults))
        return ["begin_upgrade", *mixed, "finish_upgrade", *faults]


@dataclass
class Result:
    evidence: Evidence = field(default_factory=Evidence)
    measured: Measurements = field(default_factory=Measurements)
    faults: list[str] = field(default_factory=list)
    """Those that struck and were mended."""
    seconds: float = 0


async def run(trial: Trial, fleet: Fleet, tell: Callable[[str], None] = print) -> Result:
    result, started = Result(), time.monotonic()
    outside = Outside(result.evidence)
    faults = Faults(fleet, outside, result.evidence, Random(trial.seed))
    async with outside.serving(fleet.outside_port), _http(fleet) as http:
        clients = Clients(http, result.evidence)
        with suppress(TimeoutError):
            async with asyncio.timeout(trial.seconds):
                await _play(trial, clients, faults, result, tell)
        result.measured = faults.measured
        result.seconds = time.monotonic() - started
        async with asyncio.timeout(trial.seconds):
            await clients.read_back()
    return result


async def _play(
    trial: Trial, clients: Clients, faults: Faults, result: Result, tell: Callable[[str], None]
) -> None:
    random = Random(trial.seed)
    schedule = trial.order_faults(Random(trial.seed))
    before_upgrade = schedule.index("finish_upgrade") + 1 if trial.mixed_faults else 0
    batches = workload.batches(random, trial.executions, len(schedule), before_upgrade)
    async with asyncio.TaskGroup() as tasks:

        async def release(batch: list[Order]) -> None:
            for order in batch:
                result.evidence.orders.append(order)
                tasks.create_task(clients.serve(order))
                await asyncio.sleep(1 / trial.per_second)

        for batch, fault in zip(batches, schedule, strict=True):
            releasing = tasks.create_task(release(batch))
            await asyncio.sleep(random.uniform(0.4, 0.7) * len(batch) / trial.per_second)
            tell(f"#{batch[0].number} to #{batch[-1].number}: {fault.replace('_', ' ')}")
            await getattr(faults, fault)()
            result.faults.append(fault)
            await releasing


def _http(fleet: Fleet) -> aiohttp.ClientSession:
    trust = ssl.create_default_context(cafile=fleet.nginx.certificate)
    return aiohttp.ClientSession(
        fleet.nginx.url,
        connector=aiohttp.TCPConnector(limit=0, ssl=trust),
        headers={"authorization": f"Bearer {KEY}"},
        timeout=aiohttp.ClientTimeout(),
    )
