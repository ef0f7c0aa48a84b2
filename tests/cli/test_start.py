"""A start that cannot succeed stops with one clear line."""

import socket

import pytest

from tests.rig import free_port
from tests.rig.storage import sql


def refusal(process):
    assert process.launch().process.wait(60) == 1
    [line] = process.log.splitlines()
    return line


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"modles": {}}, "Unknown key 'modles'. Did you mean 'models'?"),
        ({"models": {"main": {"provider": "opnai"}}}, "models.main.provider: Unknown provider"),
        ({"plugins": ["absent"]}, "No module named 'absent'"),
        ({"agents": {"a": {"actions": ["absent"]}}}, "agents.a.actions: Unknown action 'absent'"),
    ],
)
def test_a_bad_configuration(spawn, world, change, cause):
    assert cause in refusal(spawn(world.config() | change))


def test_a_taken_port(spawn):
    server = spawn()
    with socket.create_server(("127.0.0.1", server.port)):
        assert f"Cannot listen on 127.0.0.1:{server.port}" in refusal(server)


def test_an_unreachable_database_without_its_password(spawn):
    line = refusal(spawn(database=f"postgres://me:hunter2@127.0.0.1:{free_port()}/db"))
    assert "Cannot reach the database at 127.0.0.1" in line
    assert "hunter2" not in line


def test_a_database_that_is_not_migrated(spawn, cluster):
    assert "perdure migrate" in refusal(spawn(database=cluster.new_database(migrated=False)))


def test_a_database_from_a_newer_release(spawn):
    sql(spawn.database, "UPDATE perdure_version SET version_num = '9999'")
    assert "newer than this Perdure" in refusal(spawn())


def test_there_is_no_mode_without_a_key(spawn):
    assert "PERDURE_API_KEY" in refusal(spawn(PERDURE_API_KEY=None))


def test_a_bad_variable(spawn):
    assert "PERDURE_LEASE_SECONDS" in refusal(spawn(PERDURE_LEASE_SECONDS="soon"))
