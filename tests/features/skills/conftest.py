"""One server for all of these tests, with a folder, a git source, a sandbox and a git host."""

import base64
import sys
from pathlib import Path

import pytest

from tests.features.skills.samples import commit, document, git_host, write
from tests.rig.processes import Process

SCRIPT = """import os, sys
table = open(os.environ["SKILL_DIR"] + "/table.txt").read()
open("out.txt", "w").write(table + sys.argv[1] + sys.stdin.read())
print(os.path.exists(sys.argv[2]))
"""
STDIO = "mcpServers:\n  rig: {command: python3, args: [server.py], effect: read}\n"
FOLDER = {
    "refunds/SKILL.md": document("refunds", body="BODY-refunds {{ 6 * 7 }}"),
    "refunds/references/table.md": "0123456789" * 3,
    "refunds/logo.png": b"\x89PNG" + bytes(range(32)) * 9,
    "shipping/SKILL.md": document("shipping"),
    "broken/SKILL.md": "---\nname: broken\n",
    "report/SKILL.md": document("report", "allowed-tools: Bash\n"),
    "report/table.txt": "T",
    "report/scripts/make.py": SCRIPT,
    "report/scripts/hello.sh": "echo hello\r\n",
    "billing/SKILL.md": document("billing", "requires: refund\ncomputes: npv\n"),
    "local/SKILL.md": document("local", STDIO),
    "local/server.py": Path(__file__).with_name("stdio_server.py").read_text(),
}


@pytest.fixture(scope="package")
def host(tmp_path_factory):
    root = tmp_path_factory.mktemp("host")
    with git_host(root, f"Basic {base64.b64encode(b'x-access-token:hush-hush').decode()}") as host:
        host.root = root
        commit(root / "ours", {"remote/SKILL.md": document("remote"), "remote/x.md": "FIRST"})
        yield host


@pytest.fixture(scope="package")
def server(cluster, outside, host, tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("skills"), FOLDER)
    private = write(tmp_path_factory.mktemp("private"), {"SKILL.md": document("private")})
    sources = [
        {"source": str(folder), "trust": "trusted"},
        {"source": f"{host.url}/ours", "token": "hush-hush", "trust": "trusted"},
        {"source": str(private), "tenants": ["default"]},
    ]
    config = outside.config() | {
        "skills": {"sources": sources, "allow": [f"{host.url}/acme"], "uploads": True},
        "egress": {"allow": ["127.0.0.1"]},
        "sandbox": sys.platform == "linux",
        "compute": True,
        "policy": [{"verdict": "deny", "actions": "skill_*", "tenants": ["strict"]}],
        "agents": {"clerk": {"skills": ["refunds", "shipping"], "overridable": ["flow"]}},
    }
    server = Process(config, cluster.new_database())
    server.folder = folder
    try:
        yield server.start()
    finally:
        server.close()
