"""What the benchmarks share: processes, their meters, and a client that is quick enough."""

import asyncio
import json
import os
import re
import resource
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.model import SCRIPTS
from tests.rig import free_port, until
from tests.rig.processes import KEY, Process
from tests.rig.storage import Cluster, sql

STATISTICS_SECONDS = 11
"""An idle connection to Postgres reports its counts within ten."""


class Stage(ExitStack):
    """Runs the scripted model, and ends whatever was started on it."""

    def __enter__(self):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        _, url = self.run_module("model")
        self.model_url, self._cluster = url, None
        self.config = {
            "models": {name: {"base_url": url, "model": name} for name in SCRIPTS},
            "actions": {"lookup": {"url": f"{url}/lookup", "effect": "idempotent"}},
        }
        return self

    def run_module(self, name, *arguments):
        """Its process id and its URL."""
        port = free_port()
        command = [sys.executable, "-m", f"benchmarks.{name}", str(port), *arguments]
        process = self.enter_context(subprocess.Popen(command))
        self.callback(process.kill)
        until(lambda: _is_listening(port))
        return process.pid, f"http://127.0.0.1:{port}"

    def database(self):
        if self._cluster is None:
            self._cluster = Cluster()
            self.callback(self._cluster.close)
        return self._cluster.new_database()

    def postgres_pid(self):
        return int((self._cluster.home / "data/postgres/postmaster.pid").read_text().split()[0])

    def perdure(self, database=None, **options):
        """With every setting at its default, and without a `database` a private one."""
        process = Process(self.config, database, PERDURE_LEASE_SECONDS=None, **options)
        self.callback(process.remove)
        return process.start()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def cpu_seconds(pid):
    """Its own, and that of all below it, those that have ended included."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    own, reaped = (sum(map(int, fields[at : at + 2])) for at in (11, 13))
    tick = os.sysconf("SC_CLK_TCK")
    try:
        return own / tick, reaped / tick + sum(sum(cpu_seconds(child)) for child in children)
    except (FileNotFoundError, ProcessLookupError):  # a child has just ended, and is now `reaped`
        return cpu_seconds(pid)


def resident_mb(server, figure="VmRSS"):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{figure}:\s+(\d+)", status)[1]) / 1024


def tidy(database):
    """Postgres would spread this over the minutes after a load."""
    sql(database, "VACUUM ANALYZE")
    sql(database, "CHECKPOINT")


def timed(work, *arguments, **named):
    began = time.perf_counter()
    result = work(*arguments, **named)
    return time.perf_counter() - began, result


def client(url, key=KEY):
    return aiohttp.ClientSession(
        url,
        headers={"authorization": f"Bearer {key}"},
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
    )


async def events_of(response):
    rest = b""
    async for block in response.content.iter_any():
        *lines, rest = (rest + block).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                yield json.loads(line[5:])


def start_many(url, count, body, *, wait=60, key=KEY):
    """Sixteen at a time. Gives their ids and statuses."""
    tickets, found = iter(range(count)), {}

    async def one_by_one(session):
        for _ in tickets:
            async with session.post(f"/v1/executions?wait={wait}", json=body) as response:
                execution = await response.json()
                found[execution["id"]] = execution["status"]

    async def together():
        async with client(url, key) as session:
            await asyncio.gather(*(one_by_one(session) for _ in range(16)))

    uvloop.run(together())
    return found
