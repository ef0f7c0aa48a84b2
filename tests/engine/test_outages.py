"""Outages other than a stopped server: refused logins, read-only spells, full disks and silence."""

import asyncio
import socket
from contextlib import ExitStack, closing

import pytest
from sqlalchemy import text

from perdure.core.errors import Unavailable
from perdure.db import database as database_module
from perdure.db import endpoint
from perdure.db.database import Database
from tests.rig import until
from tests.rig.network import Network
from tests.rig.processes import Process
from tests.rig.storage import sql
from tests.rig.world import says

REFUSALS = {
    "closed": ("DATABASE {} ALLOW_CONNECTIONS false", "DATABASE {} ALLOW_CONNECTIONS true"),
    "no login": ("ROLE app NOLOGIN", "ROLE app LOGIN"),
    "wrong password": ("ROLE app PASSWORD 'rotated'", "ROLE app PASSWORD 'secret'"),
    "too many": ("ROLE app CONNECTION LIMIT 0", "ROLE app CONNECTION LIMIT -1"),
    "renamed": ("ROLE app RENAME TO away", "ROLE away RENAME TO app"),
    "read-only": ("DATABASE {} SET default_transaction_read_only = on", "DATABASE {} RESET ALL"),
}


@pytest.fixture(scope="module")
def served(cluster, outside):
    """A server whose role is no superuser's, behind a network that can fail."""
    url = cluster.new_database()
    sql(url, "CREATE ROLE app LOGIN PASSWORD 'secret' IN ROLE pg_read_all_data, pg_write_all_data")
    with ExitStack() as stack:
        own_url = f"postgresql://app:secret@{url.partition('@')[2]}"
        network = stack.enter_context(closing(Network(own_url)))
        direct = {"PERDURE_DATABASE_DIRECT_URL": network.url}
        server = stack.enter_context(closing(Process(outside.config(), network.url, **direct)))
        server.network, server.admin_url = network, url
        server.name = sql(url, "SELECT current_database()")[0][0]
        yield server.start()


def end_sessions(cluster, name):
    ending = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = $1"
    sql(cluster.url, ending, name)


def assert_recovers(server, world):
    world.always = lambda seen: says("back")
    until(lambda: server.api.get("/readyz").is_success)
    assert [server.api.run(input="x")["text"] for _ in range(3)] == ["back"] * 3
    assert server.api.get("/v1/executions").is_success
    assert "Traceback" not in server.log


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_database_that_turns_sessions_away_is_only_an_outage(served, cluster, world, refusal):
    begin, end = (f"ALTER {change.format(served.name)}" for change in REFUSALS[refusal])
    sql(cluster.url, begin)
    try:
        end_sessions(cluster, served.name)
        until(lambda: served.api.post("/v1/executions", json={"input": "x"}).status_code == 503)
        assert served.api.get("/readyz").status_code == 503
        reading = 200 if refusal == "read-only" else 503
        assert served.api.get("/v1/executions").status_code == reading
    finally:
        sql(cluster.url, end)
    assert_recovers(served, world)


def test_connections_that_go_silent_are_all_replaced_at_once(served, world):
    assert_recovers(served, world)
    served.network.black_hole()
    until(lambda: "gone silent" in served.log)
    assert_recovers(served, world)


async def test_a_statement_on_a_silent_connection_does_not_wait_for_its_time_out(
    cluster, monkeypatch
):
    monkeypatch.setattr(endpoint, "STATEMENT_SECONDS", 3600)
    monkeypatch.setattr(endpoint, "SILENCE_SECONDS", 0.1)
    with closing(Network(cluster.new_database())) as network:
        database = Database(network.url, network.url)
        await database.open()
        watching = asyncio.create_task(database.watch())
        pool = await database.open_direct_pool(1)
        await database.query(text("SELECT 2"))
        probed = "SELECT FROM pg_stat_activity WHERE query = 'SELECT 1' AND datname = $1"
        async with asyncio.timeout(30):
            while not await pool.fetch(probed, await pool.fetchval("SELECT current_database()")):
                await asyncio.sleep(0.01)
            network.black_hole()
            with pytest.raises(Unavailable), database.translate_errors():
                await pool.execute("SELECT 2")
            assert await database.query(text("SELECT 2"))
        watching.cancel()
        await asyncio.wait([watching])
        await database.close()


async def test_a_slow_statement_is_not_taken_for_silence(database, monkeypatch):
    monkeypatch.setattr(endpoint, "SILENCE_SECONDS", 0)
    monkeypatch.setattr(endpoint, "PROBE_SECONDS", 0)
    watching = asyncio.create_task(database.watch())
    async with database.connection() as connection:
        assert await connection.execute("SELECT pg_sleep(0.7)") == "SELECT 1"
    watching.cancel()
    await asyncio.wait([watching])


async def test_the_kernel_probes_an_idle_connection(cluster):
    with closing(Network(cluster.url)) as network:
        session = await Database(network.url).open_direct_session()
        link = session._transport.get_extra_info("socket")
        assert link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        await session.close()


async def test_a_full_disk_is_not_writable_until_a_new_page_can_be_written(database, monkeypatch):
    refuse = "BEGIN RAISE disk_full; END"
    database.sql(f"CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS '{refuse}'")
    await database.require_writable()
    with pytest.raises(Unavailable):
        await database.query(text(f"DO '{refuse}'"))
    with pytest.raises(Unavailable, match="disk is full"):
        await database.require_writable()
    monkeypatch.setattr(database_module, "DISK_FULL_SECONDS", 0)
    database.sql("CREATE EVENT TRIGGER no_room ON ddl_command_start EXECUTE FUNCTION refuse()")
    with pytest.raises(Unavailable):
        await database.require_writable()
    database.sql("DROP EVENT TRIGGER no_room")
    await database.require_writable()


async def test_a_full_disk_is_noticed_by_a_process_that_has_written_nothing(database):
    refuse = "BEGIN RAISE disk_full; END"
    database.sql(f"CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS '{refuse}'")
    database.sql("CREATE EVENT TRIGGER no_room ON ddl_command_start EXECUTE FUNCTION refuse()")
    with pytest.raises(Unavailable):
        await database.require_writable()
    with pytest.raises(Unavailable, match="disk is full"):
        await database.require_writable()
