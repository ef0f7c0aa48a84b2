import json

import pytest

from perdure.config.loading import load_config
from perdure.core.errors import StartupError

NPX = {"command": "npx"}


@pytest.fixture
def servers(tmp_path):
    def servers(document):
        (tmp_path / "perdure.json").write_text(json.dumps(document))
        return load_config(tmp_path / "perdure.json", {"TOKEN": "${hush}"}).mcp_servers

    return servers


@pytest.mark.parametrize(
    "document",
    [
        {"globalShortcut": "", "mcpServers": {"a": NPX | {"env": None}}},
        {"mcpServers": {"a": NPX | {"transportType": "stdio", "autoApprove": [], "timeout": 60}}},
        {"inputs": [], "servers": {"a": NPX | {"type": "stdio", "gallery": True, "version": "1"}}},
        {"mcp_servers": {"inputs": [], "servers": {"a": NPX}}},
        {"mcp_servers": {"mcpServers": {"a": NPX}}},
        {"mcp_servers": {"a": NPX}, "mcpServers": {"b": {"disabled": True, "url": "${UNSET}"}}},
    ],
)
def test_a_clients_file_is_read_as_it_is(servers, document):
    assert {name: each.command for name, each in servers(document).items()} == {"a": "npx"}


def test_other_clients_variables_are_filled_in(servers, tmp_path):
    env = {"A": "${env:TOKEN}", "TOKEN": "${TOKEN}", "C": "${UNSET:-c}"}
    entry = NPX | {"env": env, "args": ["${workspaceFolder}/x", "Authorization:${A}"]}
    server = servers({"mcpServers": {"a": entry}})["a"]
    assert server.reveal_environment() == {"A": "${hush}", "TOKEN": "${hush}", "C": "c"}
    assert server.args == [f"{tmp_path}/x", "Authorization:${A}"]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"env": {"A": "${env:UNSET}"}}, "a.env.A: the environment variable UNSET is not set"),
        ({"env": {"A": "${input:key}"}}, "nobody can be asked"),
        ({"envFile": ".env"}, "List its variables under env"),
    ],
)
def test_what_cannot_be_filled_in_is_never_passed_on_as_text(servers, entry, cause):
    with pytest.raises(StartupError, match=cause):
        servers({"mcpServers": {"a": NPX | entry}})
