"""The URLs that hosted services hand out, against a real Postgres over TLS and a real PgBouncer."""

import asyncio
from contextlib import asynccontextmanager, closing

import pytest
from sqlalchemy import text

from perdure.core.errors import StartupError
from perdure.db import migrate
from perdure.db.database import Database
from tests.rig.hosting import PgBouncer, make_certificate
from tests.rig.workspaces import Space
from tests.rig.world import calls, says

IS_ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(scope="module")
def url(hosted):
    return hosted.new_database("app")


@pytest.fixture
def pooler(spawn):
    with closing(PgBouncer(spawn.database, sessions=4)) as pooler:
        yield pooler


@asynccontextmanager
async def opened(*urls):
    database = Database(*urls)
    await database.open()
    try:
        yield database
    finally:
        await database.close()


@pytest.mark.parametrize(
    "query",
    [
        pytest.param("", id="Heroku"),
        pytest.param("?sslmode=no-verify", id="Heroku for Node"),
        pytest.param("?sslmode=require&channel_binding=require", id="Neon"),
        pytest.param("?sslmode=require&options=-c%20jit%3Doff&connect_timeout=10", id="options"),
        pytest.param("?sslmode=require&supa=base-pooler.x&pgbouncer=true", id="Supabase"),
        pytest.param("?sslmode=verify-full&sslrootcert={root}", id="RDS"),
        pytest.param("?sslmode=verify-ca&sslrootcert={root}", id="verify-ca"),
        pytest.param("?sslrootcert=system", id="system roots"),
        pytest.param("?ssl=true&schema=public&connection_limit=1&pool_timeout=0", id="Prisma"),
    ],
)
async def test_a_hosts_url_works_as_it_is_handed_out(hosted, url, query, monkeypatch):
    if "{root}" not in query:
        monkeypatch.setenv("SSL_CERT_FILE", str(hosted.certificate))  # as if a public CA signed it
    url += query.format(root=hosted.certificate)
    await migrate.upgrade(url)
    assert await migrate.is_current(url)
    async with opened(url) as database, database.transaction() as connection:
        assert await connection.fetchval(IS_ENCRYPTED)
        assert await database.query(text(IS_ENCRYPTED)) == [{"ssl": True}]
        assert await (await database.open_direct_pool(1)).fetchval(IS_ENCRYPTED)


@pytest.mark.parametrize(
    ("host", "query", "cause"),
    [
        ("localhost", "sslmode=require&channel_binding=require", "not trusted"),
        ("localhost", "sslmode=verify-full", "with sslrootcert=FILE"),
        ("localhost", "sslmode=require&sslrootcert={other}", "not trusted"),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert={root}", "mismatch"),
        ("127.0.0.1", "channel_binding=require&sslrootcert={root}", "mismatch"),
        ("localhost", "sslmode=disable", "no encryption"),
        ("localhost", "sslmode=verify-ca", "needs sslrootcert"),
        ("localhost", "sslmode=required", "sslmode must be one of"),
        ("localhost", "sslrootcert=absent.pem", "absent.pem, is not a file"),
        ("localhost", "sslmdoe=require", 'parameter "sslmdoe"'),
    ],
)
async def test_protection_that_cannot_be_given_stops_the_start(
    hosted, url, tmp_path, host, query, cause
):
    query = query.format(root=hosted.certificate, other=make_certificate(tmp_path)[0])
    with pytest.raises(StartupError, match=cause) as refusal:
        await migrate.is_current(f"{url.replace('localhost', host)}?{query}")
    assert "word" not in str(refusal.value)


@pytest.mark.parametrize("told", ["direct URL", "pgbouncer=true", "nothing"])
async def test_nothing_is_left_in_a_poolers_sessions(spawn, pooler, told):
    urls = {"direct URL": [pooler.url, spawn.database], "nothing": [pooler.url]}
    async with opened(*urls.get(told, [f"{pooler.url}?{told}"])) as database:

        async def ask(number):
            async with database.connection() as connection:
                assert await connection.fetchval("SELECT $1::int", number) == number
            [row] = await database.query(text("SELECT 0 + :n AS n").bindparams(n=number))
            assert row["n"] == number

        await asyncio.gather(*map(ask, range(100)))
        async with database.connection() as connection:
            for _ in range(4):
                assert not await connection.fetch("SELECT FROM pg_prepared_statements")
                assert await connection.fetchval("SHOW enable_seqscan") == "on"


async def test_a_pooler_in_session_mode_serves_as_the_direct_url(spawn, pooler):
    with closing(PgBouncer(spawn.database, mode="session")) as whole:
        async with opened(pooler.url, whole.url) as database:
            heard, queue = asyncio.Queue(), await database.open_direct_pool(1)
            session = await database.open_direct_session()
            await session.add_listener("bell", lambda *notice: heard.put_nowait(notice[-1]))
            await queue.execute("NOTIFY bell, 'rung'")
            assert await asyncio.wait_for(heard.get(), 60) == "rung"
            assert await queue.fetchval("SHOW enable_seqscan") == "off"
            await session.close()


async def test_the_queues_lazy_commits_never_spread_through_a_pooler(spawn, pooler):
    """A pooler in transaction mode, which was wrongly given as the direct URL too."""
    async with opened(spawn.database) as database:
        queue = await database.open_direct_pool(1, lazy_commits=True)
        assert await queue.fetchval("SHOW synchronous_commit") == "off"
    async with opened(pooler.url, pooler.url) as database:
        await (await database.open_direct_pool(1, lazy_commits=True)).execute("SELECT 1")
        async with database.connection() as connection:
            for _ in range(4):
                await connection.execute(
                    "DO $$ BEGIN ASSERT current_setting('synchronous_commit') = 'on'; END $$"
                )


async def test_postgres_itself_is_not_taken_for_a_pooler(url):
    async with opened(url) as database, database.connection() as connection:
        assert await connection.fetchval("SHOW plan_cache_mode") == "force_generic_plan"
        assert await connection.fetch("SELECT FROM pg_prepared_statements")


def test_a_server_given_only_a_poolers_url_works_and_says_what_is_better(spawn, world, pooler):
    world.script(calls(("refund", {"amount": 5})), says("Refunded."))
    server = spawn(database=pooler.url).start()
    id = server.api.run(input="x", actions=["refund"])["id"]
    server.api.decide(id)
    assert server.api.finish(id)["text"] == "Refunded."
    space = Space(server.api)
    space.put("notes.txt", "A kitten.")
    assert space.found("kittens") == ["notes.txt"]
    assert "Set PERDURE_DATABASE_DIRECT_URL" in server.log
    assert " ERROR " not in server.log
