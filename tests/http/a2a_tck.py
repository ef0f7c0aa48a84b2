"""Runs the official A2A suite against a server whose scripted model plays the suite's scenarios.

    python -m tests.http.a2a_tck CLONE [PYTEST ARGUMENTS]

CLONE is the branch 1.0-dev of github.com/a2aproject/a2a-tck. Its own Python, CLONE/.venv, runs it.
"""

import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from tests.rig.processes import KEY, Process, environment
from tests.rig.storage import Cluster
from tests.rig.world import Reply, World, calls, end, pieces, says

AGENTS = {
    "tck": {
        "description": "Plays the scenarios.",
        "actions": ["ask_user", "workspace_write"],
        "handoffs": ["brief", "counter"],
    },
    "brief": {"system": "BRIEF", "a2a_reply": "message"},
    "counter": {"system": "COUNTER", "output": {"fields": {"key": "str", "count": "int"}}},
}
PLUGIN = f"""
import os

import httpx
from tck.transport.jsonrpc_client import JsonRpcClient
from tck.webhook import server

init = httpx.Client.__init__


def send_the_key(self, *arguments, **options):
    init(self, *arguments, **options)
    self.headers["authorization"] = "Bearer {KEY}"


def create_on_loopback(self, task_id, config):
    config["url"] = config["url"].replace("https://example.com", os.environ["RECEIVER"])
    return create(self, task_id, config)


httpx.Client.__init__ = send_the_key
create = JsonRpcClient.create_push_notification_config
JsonRpcClient.create_push_notification_config = create_on_loopback
listen = server.HTTPServer
server.HTTPServer = lambda address, handler: listen(("127.0.0.1", address[1]), handler)
"""
"""The suite sends no key, listens on every interface, and has notifications sent to example.com."""


def play(api, seen):
    """The suite names a scenario in its message's id, which the execution has as metadata."""
    messages = seen.body["messages"]
    last = messages[-1]["content"] or ""
    running = api.read("/v1/executions", status="running")["items"]
    scenario = running[0]["metadata"]["a2a"]["message_id"] if running else ""
    is_first = len(messages) == 1
    if messages[0]["content"] == "BRIEF":
        return says("Direct message response")
    if messages[0]["content"] == "COUNTER":
        return says({"key": "value", "count": 42})
    if "TCK history message" in last or (is_first and "input-required" in scenario):
        return calls(("ask_user", {"question": "What else?"}))
    if is_first and "artifact-file" in scenario:
        content = "x" * (1_100_000 if "file-url" in scenario else 10)
        return calls(("workspace_write", {"path": "output.txt", "content": content}))
    for name, agent in (("message-response", "brief"), ("artifact-data", "counter")):
        if name in scenario:
            return calls((f"transfer_to_{agent}", {}))
    if "resubscribe" in scenario:
        time.sleep(4)
    if "chunked" in scenario:
        return Reply([*pieces("chunk-1 chunk-2", 8), *end()], pause=0.2)
    return says("Generated text content" if "artifact-text" in scenario else "Hello from TCK", 100)


def main(clone, *arguments):
    with closing(World()) as world, closing(Cluster()) as cluster:
        config = world.config() | {"agents": AGENTS, "egress": {"allow": ["127.0.0.1"]}}
        secret = "a-secret-key-for-tests-0123456789abcdef"
        with closing(Process(config, cluster.new_database(), PERDURE_SECRET_KEY=secret)) as server:
            server.start()
            world.always = lambda seen: play(server.api, seen)
            (server.home / "with_key.py").write_text(PLUGIN)
            command = [Path(clone, ".venv/bin/python"), "-m", "pytest", "tests/compatibility"]
            command += ["-p", "with_key", "--sut-host", f"{server.url}/v1/agents/tck/a2a"]
            command += ["--webhook-host", "127.0.0.1", *arguments]
            variables = environment(PYTHONPATH=f"{server.home}:{clone}", no_proxy="*")
            variables["RECEIVER"] = f"{world.url}/act"
            return subprocess.run(command, cwd=clone, env=variables).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
