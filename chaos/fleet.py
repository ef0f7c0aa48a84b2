"""The production topology, as plain processes on one host.

clients - nginx (TLS) - 2 APIs -+- PgBouncer (transaction mode) - Postgres - synchronous standby
                     3 workers -+- Redis

Each process reaches PgBouncer and Postgres through a link of its own, which can fail.
"""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from chaos import release
from chaos.network import Link, running_proxies
from chaos.outside import configuration
from chaos.postgres import ReplicatedPostgres
from tests.rig import free_port
from tests.rig.hosting import Nginx, PgBouncer
from tests.rig.processes import Process, environment
from tests.rig.storage import Redis

APIS, WORKERS = 2, 3
PLUGIN = Path(__file__).with_name("workflows.py")


@dataclass
class Fleet:
    lease: float
    outside_port: int
    postgres: ReplicatedPostgres
    redis: Redis
    nginx: Nginx
    apis: list[Process]
    workers: dict[str, Process]
    links: dict[Process, Link]

    @property
    def processes(self) -> list[Process]:
        return [*self.apis, *self.workers.values()]

    def complaints(self) -> list[str]:
        """Each error that was logged, with its traceback, and each process that is gone."""
        entries = [e for p in self.processes for e in re.split(r"\n(?=\d\d:\d\d:\d\d )", p.log)]
        gone = [f"It exited: {p.log[-500:]}" for p in self.processes if not p.is_running]
        return [entry for entry in entries if " ERROR " in entry] + gone


@contextmanager
def running_fleet(
    lease: float, worker_program: Sequence[str] | None = None, previous: str | None = None
) -> Iterator[Fleet]:
    """Start a fleet of this release, or of the `previous` commit on that commit's schema."""
    with ExitStack() as stack:
        source = stack.enter_context(release.checked_out(previous)) if previous else None
        postgres = stack.enter_context(closing(ReplicatedPostgres()))
        postgres.start()
        migrate(postgres, source)
        pooler = stack.enter_context(closing(PgBouncer(postgres.url)))
        stack.callback((redis := Redis()).stop)
        open_link = stack.enter_context(running_proxies())
        links: dict[Process, Link] = {}
        port = free_port()

        def process(name: str, **options: object) -> Process:
            link = open_link(pooler.url, postgres.url)
            pooled_url, direct_url = link.get_urls()
            made = Process(
                configuration(f"http://127.0.0.1:{port}", name),
                pooled_url,
                PERDURE_DATABASE_DIRECT_URL=direct_url,
                PERDURE_REDIS_URL=redis.url,
                PERDURE_LEASE_SECONDS=lease,
                PYTHONPATH=source,
                **options,
            )
            links[made] = link
            stack.callback(made.remove)
            if not previous:
                _add_plugin(made)
            made.launch()
            return made

        apis = [process(f"api-{n}", workers=0) for n in range(APIS)]
        names = [f"worker-{n}" for n in range(WORKERS)]
        workers = {name: process(name, command="worker", program=worker_program) for name in names}
        nginx = stack.enter_context(closing(Nginx(*(api.port for api in apis))))
        fleet = Fleet(lease, port, postgres, redis, nginx, apis, workers, links)
        for each in fleet.processes:
            each.await_ready()
        yield fleet


def migrate(postgres: ReplicatedPostgres, source: Path | None = None) -> None:
    """Run `perdure migrate` of this release, or of the one in `source`."""
    subprocess.run(
        [sys.executable, "-m", "perdure", "migrate"],
        env=environment(PERDURE_DATABASE_URL=postgres.url, PYTHONPATH=source),
        cwd=postgres.primary.home,
        stdout=subprocess.DEVNULL,
        check=True,
    )


def is_current(process: Process) -> bool:
    """Tell whether the process runs this release."""
    return process.env["PYTHONPATH"] is None


def start_current(process: Process) -> None:
    """Start this release in the place of a process that has ended."""
    process.env["PYTHONPATH"] = None
    _add_plugin(process)
    process.start()


def _add_plugin(process: Process) -> None:
    """Give a process the workflows, which the previous release could not load."""
    shutil.copy(PLUGIN, process.home)
    config = json.loads((process.home / "perdure.json").read_text())
    process.configure(config | {"plugins": [PLUGIN.stem]})
