"""A worker whose event loop a plugin blocks, beside another that would take its jobs."""

import asyncio

import asyncpg
import pytest

from perdure.db.connecting import connect_at_startup
from tests.rig import until
from tests.rig.flows import charge, flow
from tests.rig.storage import sql

PLUGIN = """
import os, time
from perdure.plugins import Plugin

plugin = Plugin()

@plugin.action(effect="read", timeout=600)
async def hog(until_exists: str):
    while not os.path.exists(until_exists):
        time.sleep(0.02)
"""


@pytest.fixture
def block(spawn, world, tmp_path):
    """Block a server that has a write in flight. `server.release()` lets both go on."""

    def block(**settings):
        server = spawn(world.config() | {"plugins": ["hogging"]}, **settings)
        (server.home / "hogging.py").write_text(PLUGIN)
        gate = world.hold("charge")
        server.write = server.start().api.create(flow=flow(charge(5)))
        until(lambda: world.acted["charge"])
        hog = {"action": "hog", "arguments": {"until_exists": str(tmp_path / "released")}}
        server.api.post("/v1/executions", json={"flow": flow({"sleep": 0.3}, hog)})
        server.release = lambda: (gate.set(), (tmp_path / "released").touch())
        until(lambda: "in hog" in server.log)
        return server, spawn().start()

    return block


def test_a_blocked_worker_keeps_its_leases_and_logs_what_blocks_it(block, world):
    server, rival = block()
    [[since]] = sql(server.database, "SELECT now()")
    renewed = "SELECT FROM pgqueuer WHERE entrypoint = 'run' AND heartbeat > $1::timestamptz + '2s'"
    until(lambda: len(sql(server.database, renewed, since)) == 2)
    server.release()
    assert rival.api.finish(server.write)["status"] == "completed"
    assert (rival.api.read("/v1/inbox")["items"], len(world.acted["charge"])) == ([], 1)
    assert "queued again" not in rival.log
    assert 'hogging.py", line' in server.log


def test_a_worker_that_stays_blocked_gives_up_its_leases(block):
    server, rival = block(PERDURE_MAX_BLOCKED_SECONDS=1)
    assert [wait["kind"] for wait in rival.api.settle(server.write)["waiting_on"]] == ["decision"]
    assert "gives up its executions" in server.log


async def test_a_session_that_stalls_within_a_statement_loses_its_locks(spawn):
    server = await asyncio.to_thread(spawn(PERDURE_LEASE_SECONDS=1).start)
    ours = await connect_at_startup(server.database)
    foreign = await asyncpg.connect(server.database)
    for key, session in enumerate((foreign, ours)):
        await session.execute("BEGIN; SET LOCAL idle_in_transaction_session_timeout = 1000")
        await session.execute(f"SELECT pg_advisory_xact_lock({key})")
        await session.prepare("SELECT 2")  # which stops that time-out's clock
    try:
        until(lambda: sql(server.database, "SELECT pg_try_advisory_xact_lock(1)")[0][0])
        assert await foreign.fetchval("SELECT 3") == 3
    finally:
        ours.terminate()
        foreign.terminate()
