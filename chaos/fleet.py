"""The production topology, as plain processes on one host.

clients - nginx (TLS) - 2 APIs -+- PgBouncer (transaction mode) - Postgres
                     3 workers -+- Redis
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from chaos.outside import configuration
from tests.rig import free_port
from tests.rig.hosting import Nginx, PgBouncer
from tests.rig.processes import Process
from tests.rig.storage import Cluster, Redis

APIS, WORKERS = 2, 3


@dataclass
class Fleet:
    lease: float
    outside_port: int
    postgres: Cluster
    redis: Redis
    nginx: Nginx
    apis: list[Process]
    workers: dict[str, Process]

    @property
    def processes(self) -> list[Process]:
        return [*self.apis, *self.workers.values()]

    def complaints(self) -> list[str]:
        """Each error that was logged, with its traceback, and each process that is gone."""
        entries = [e for p in self.processes for e in re.split(r"\n(?=\d\d:\d\d:\d\d )", p.log)]
        gone = [f"It exited: {p.log[-500:]}" for p in self.processes if not p.is_running]
        return [entry for entry in entries if " ERROR " in entry] + gone


@contextmanager
def running_fleet(lease: float, worker_program: Sequence[str] | None = None) -> Iterator[Fleet]:
    with ExitStack() as stack:
        postgres = stack.enter_context(closing(Cluster()))
        database = postgres.new_database()
        pooler = stack.enter_context(closing(PgBouncer(database)))
        stack.callback((redis := Redis()).stop)
        port = free_port()

        def process(name: str, **options: object) -> Process:
            made = Process(
                configuration(f"http://127.0.0.1:{port}", name),
                pooler.url,
                PERDURE_DATABASE_DIRECT_URL=database,
                PERDURE_REDIS_URL=redis.url,
                PERDURE_LEASE_SECONDS=lease,
                **options,
            )
            stack.callback(made.remove)
            made.launch()
            return made

        apis = [process(f"api-{n}", workers=0) for n in range(APIS)]
        names = [f"worker-{n}" for n in range(WORKERS)]
        workers = {name: process(name, command="worker", program=worker_program) for name in names}
        nginx = stack.enter_context(closing(Nginx(*(api.port for api in apis))))
        fleet = Fleet(lease, port, postgres, redis, nginx, apis, workers)
        for each in fleet.processes:
            each.await_ready()
        yield fleet
