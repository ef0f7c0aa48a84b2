"""The faults. Each strikes while work is in flight, and mends what it broke before it returns."""

import asyncio
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

import httpx

from chaos.evidence import Evidence, Question
from chaos.fleet import Fleet, is_current, migrate, start_current
from chaos.outside import Outside
from tests.rig.processes import Process

POLL_SECONDS, READY_POLL_SECONDS = 0.02, 0.2
NOTICE_SECONDS = 15
"""How long an API may go on saying that it is ready while the database takes no writes."""
CUTS = 3
BASIC = ["kill_worker", "freeze_worker", "kill_api", "crash_postgres", "stop_redis"]
MIXED = [*BASIC, "drain_worker", "kill_worker_and_postgres", "cut_network", "isolate_worker"]
"""Those that the previous release is expected to outlast too."""
ALL = [*MIXED, "black_hole_network", "fail_over", "fill_disk"]


@dataclass
class Measurements:
    takeovers: list[float] = field(default_factory=list)
    """Seconds from the loss of a worker until another repeated a model request that it had."""
    recoveries: dict[str, list[float]] = field(default_factory=dict)
    """By outage, the seconds from its end until every API was ready."""
    unnoticed: list[str] = field(default_factory=list)
    """The outages during which an API went on saying that it was ready."""
    shared: int | None = None
    """How many executions asked the model from workers of both releases."""


class Faults:
    def __init__(self, fleet: Fleet, outside: Outside, evidence: Evidence, random: Random) -> None:
        self._fleet, self._outside, self._evidence, self._random = fleet, outside, evidence, random
        self.measured = Measurements()
        self._mixed_since = 0.0

    async def kill_worker(self) -> None:
        worker, cut_off = await self._aim(is_current)
        worker.kill()
        await self._time_takeover(cut_off)
        await _restart(worker)

    async def freeze_worker(self) -> None:
        """It wakes to a reply that tells it to write, just as its successor is told the same."""
        worker, cut_off = await self._aim()
        worker.signal(signal.SIGSTOP)
        try:
            await self._time_takeover(cut_off)
            turns, answering = {q.identity for q in cut_off}, self._outside.answering
            await _until(lambda: turns.isdisjoint(q.identity for q in answering.values()))
        finally:
            worker.signal(signal.SIGCONT)

    async def drain_worker(self) -> None:
        worker, _ = await self._aim(is_current)
        await _replace(worker)

    async def kill_api(self) -> None:
        api = self._random.choice(list(filter(is_current, self._fleet.apis)))
        api.kill()
        await _restart(api)

    async def crash_postgres(self) -> None:
        """With no checkpoint, so it recovers from its log."""
        await asyncio.to_thread(self._fleet.postgres.crash)

    async def kill_worker_and_postgres(self) -> None:
        worker, _ = await self._aim(is_current)
        worker.kill()
        await self.crash_postgres()
        await _restart(worker)

    async def stop_redis(self) -> None:
        self._fleet.redis.stop()
        try:
            await asyncio.sleep(self._fleet.lease)
        finally:
            self._fleet.redis.start()

    async def cut_network(self) -> None:
        """Close every connection to the database several times, with some commits unanswered."""
        for _ in range(CUTS):
            await asyncio.sleep(self._random.uniform(0.1, 0.5))
            for link in self._fleet.links.values():
                link.cut()
        await self._time_recovery("cut network")

    async def isolate_worker(self) -> None:
        """Silence one worker's way to the database. It still reaches the model and the actions."""
        worker, cut_off = await self._aim()
        link = self._fleet.links[worker]
        link.black_hole()
        await self._time_takeover(cut_off)
        link.pass_new_connections()
        link.cut_silenced()

    async def black_hole_network(self) -> None:
        """Silence every connection to the database for good, and new ones for over a lease."""
        links = self._fleet.links.values()
        for link in links:
            link.black_hole()
        await self._hold_outage("black hole")
        for link in links:
            link.pass_new_connections()
        await self._time_recovery("black hole")
        await _until(lambda: all(order.has_ended for order in self._evidence.orders))
        for link in links:  # only now, so that nothing but Perdure itself ended the outage
            link.cut_silenced()

    async def fail_over(self) -> None:
        """Lose the primary. Sessions are opened on the standby before it is promoted."""
        postgres = self._fleet.postgres
        await asyncio.to_thread(postgres.lose_primary)
        await self._hold_outage("failover")
        await asyncio.to_thread(postgres.promote)
        await self._time_recovery("failover")
        await asyncio.to_thread(postgres.add_standby)

    async def fill_disk(self) -> None:
        postgres = self._fleet.postgres
        disk = postgres.primary.disk
        assert disk
        await asyncio.to_thread(disk.fill)
        await self._hold_outage("full disk")
        await asyncio.to_thread(disk.free)
        await asyncio.to_thread(postgres.recover)  # it stops if a checkpoint meets the full disk
        await self._time_recovery("full disk")

    async def begin_upgrade(self) -> None:
        """Migrate under the previous release, and replace all but one API and one worker."""
        await asyncio.to_thread(migrate, self._fleet.postgres)
        for process in [*list(self._fleet.workers.values())[1:], *self._fleet.apis[1:]]:
            await _replace(process)
        self._mixed_since = time.monotonic()

    async def finish_upgrade(self) -> None:
        """Kill the previous release's last worker, and replace it and the last API."""
        worker, cut_off = await self._aim(lambda worker: not is_current(worker))
        worker.kill()
        mixed = [q for q in self._evidence.questions if q.at > self._mixed_since]
        by_previous = {q.number for q in mixed if self._fleet.workers[q.worker] is worker}
        by_current = {q.number for q in mixed if self._fleet.workers[q.worker] is not worker}
        self.measured.shared = len(by_previous & by_current)
        await self._time_takeover(cut_off)
        await _restart(worker)
        await _replace(self._fleet.apis[0])

    async def _aim(
        self, may_be_struck: Callable[[Process], bool] = lambda worker: True
    ) -> tuple[Process, list[Question]]:
        """Choose a worker, if possible one about to be told to write. Give its open requests."""
        answering = self._outside.answering.values()
        await _until(lambda: any(question.leads_to_a_write for question in answering))
        names = {name for name, worker in self._fleet.workers.items() if may_be_struck(worker)}
        writing = names & {q.worker for q in answering if q.leads_to_a_write}
        name = self._random.choice(sorted(writing or names))
        return self._fleet.workers[name], [q for q in answering if q.worker == name]

    async def _hold_outage(self, outage: str) -> None:
        """Wait until every API has said that it is not ready, and then for one lease more."""
        try:
            async with asyncio.timeout(NOTICE_SECONDS):
                await _await_readyz(self._fleet.apis, 503)
        except TimeoutError:
            self.measured.unnoticed.append(outage)
        await asyncio.sleep(self._fleet.lease)

    async def _time_recovery(self, outage: str) -> None:
        ended_at = time.monotonic()
        await _await_readyz(self._fleet.apis, 200)
        self.measured.recoveries.setdefault(outage, []).append(time.monotonic() - ended_at)

    async def _time_takeover(self, cut_off: list[Question]) -> None:
        struck_at, questions = time.monotonic(), self._evidence.questions
        orders = {order.number: order for order in self._evidence.orders}
        # A worker fenced earlier may have asked what is repeated already, or never will be.
        for lost in [each for each in cut_off if not _others_like(each, questions)]:
            while not (repeats := _others_like(lost, questions)):
                if orders[lost.number].has_ended:
                    break
                await asyncio.sleep(POLL_SECONDS)
            self.measured.takeovers += [repeat.at - struck_at for repeat in repeats[:1]]


def _others_like(one: Question, questions: list[Question]) -> list[Question]:
    return [q for q in questions if q.identity == one.identity and q is not one]


async def _restart(process: Process) -> None:
    await asyncio.to_thread(start_current, process)


async def _replace(process: Process) -> None:
    """Drain the process, and start this release in its place."""
    if status := await asyncio.to_thread(process.stop):
        raise RuntimeError(f"A process that was asked to stop exited with {status}.")
    await _restart(process)


async def _await_readyz(apis: Sequence[Process], status: int) -> None:
    async def poll(api: Process) -> None:
        while True:
            with suppress(httpx.TransportError):
                if (await asyncio.to_thread(api.api.get, "/readyz")).status_code == status:
                    return
            await asyncio.sleep(READY_POLL_SECONDS)

    await asyncio.gather(*map(poll, apis))


async def _until(is_true: Callable[[], object]) -> None:
    while not is_true():
        await asyncio.sleep(POLL_SECONDS)
