"""The faults. Each strikes while work is in flight, and mends what it broke before it returns."""

import asyncio
import signal
import time
from collections.abc import Callable
from random import Random

from chaos.evidence import Evidence, Question
from chaos.fleet import Fleet
from chaos.outside import Outside
from tests.rig.processes import Process

POLL_SECONDS = 0.02
BASIC = ["kill_worker", "freeze_worker", "kill_api", "crash_postgres", "stop_redis"]
ALL = [*BASIC, "drain_worker", "kill_worker_and_postgres"]


class Faults:
    def __init__(self, fleet: Fleet, outside: Outside, evidence: Evidence, random: Random) -> None:
        self._fleet, self._outside, self._evidence, self._random = fleet, outside, evidence, random
        self.takeovers: list[float] = []
        """Seconds from the loss of a worker until another repeated a model request that it had."""

    async def kill_worker(self) -> None:
        worker, cut_off = await self._aim()
        worker.kill()
        await self._time_takeover(cut_off)
        await _restart(worker)

    async def freeze_worker(self) -> None:
        """It wakes to a reply that tells it to write, just as its successor is told the same."""
        worker, cut_off = await self._aim()
        worker.signal(signal.SIGSTOP)
        try:
            await self._time_takeover(cut_off)
            turns, answering = {(q.number, q.turn) for q in cut_off}, self._outside.answering
            await _until(lambda: turns.isdisjoint((q.number, q.turn) for q in answering.values()))
        finally:
            worker.signal(signal.SIGCONT)

    async def drain_worker(self) -> None:
        worker, _ = await self._aim()
        if status := await asyncio.to_thread(worker.stop):
            raise RuntimeError(f"A worker that was asked to stop exited with {status}.")
        await _restart(worker)

    async def kill_api(self) -> None:
        api = self._random.choice(self._fleet.apis)
        api.kill()
        await _restart(api)

    async def crash_postgres(self) -> None:
        """With no checkpoint, so it recovers from its log."""
        await asyncio.to_thread(self._fleet.postgres.crash)

    async def kill_worker_and_postgres(self) -> None:
        worker, _ = await self._aim()
        worker.kill()
        await self.crash_postgres()
        await _restart(worker)

    async def stop_redis(self) -> None:
        self._fleet.redis.stop()
        try:
            await asyncio.sleep(self._fleet.lease)
        finally:
            self._fleet.redis.start()

    async def _aim(self) -> tuple[Process, list[Question]]:
        """A worker that is about to be told to write, and the replies that it is reading."""
        answering = self._outside.answering.values()
        await _until(lambda: any(question.leads_to_a_write for question in answering))
        name = self._random.choice(sorted({q.worker for q in answering if q.leads_to_a_write}))
        return self._fleet.workers[name], [q for q in answering if q.worker == name]

    async def _time_takeover(self, cut_off: list[Question]) -> None:
        struck_at, questions = time.monotonic(), self._evidence.questions
        orders = {order.number: order for order in self._evidence.orders}
        # A worker fenced earlier may have asked what is repeated already, or never will be.
        for lost in [each for each in cut_off if not _others_like(each, questions)]:
            while not (repeats := _others_like(lost, questions)):
                if orders[lost.number].has_ended:
                    break
                await asyncio.sleep(POLL_SECONDS)
            self.takeovers += [repeat.at - struck_at for repeat in repeats[:1]]


def _others_like(one: Question, questions: list[Question]) -> list[Question]:
    return [q for q in questions if q.number == one.number and q.turn == one.turn and q is not one]


async def _restart(process: Process) -> None:
    await asyncio.to_thread(process.start)


async def _until(is_true: Callable[[], object]) -> None:
    while not is_true():
        await asyncio.sleep(POLL_SECONDS)
