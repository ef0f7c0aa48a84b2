"""Clients that generators make of the OpenAPI document, with their default settings."""

import re
import subprocess
import sys

from tests.rig import ROOT
from tests.rig.clients import install_once, node_modules
from tests.rig.processes import environment
from tests.rig.storage import program
from tests.rig.world import says

DOCUMENT = ROOT / "openapi/openapi.json"
PINS = ROOT / "tests/openapi/generator.txt"
PYTHON = """
import sys
from perdure_client import AuthenticatedClient
from perdure_client.api.executions import create_execution, get_execution
from perdure_client.models import ExecutionRequest

client = AuthenticatedClient(*sys.argv[1:], httpx_args={"trust_env": False})
started = create_execution.sync(client=client, body=ExecutionRequest(agent="plain", input_="hi"))
print(get_execution.sync(started.id, client=client, wait=60).text)
"""
TYPESCRIPT = """
import type { components, paths } from "./api.js";

type Start = paths["/v1/executions"]["post"];
export const request: Start["requestBody"]["content"]["application/json"] = {
  input: "hi",
  output: { fields: { n: "int" } },
  limits: { max_turns: 3 },
};
export const count = (done: components["schemas"]["Execution"]): number => done.usage.input_tokens;
"""


def configure(config, world):
    config["agents"] = {"plain": {}}


def run(*command, cwd, **env):
    done = subprocess.run(command, cwd=cwd, env=environment(**env), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def install_generator(folder):
    flags = ["--quiet", "--no-compile", "--target", ".", "--requirement", PINS]
    run(sys.executable, "-m", "pip", "install", *flags, cwd=folder)


def test_a_generated_python_client_runs_an_agent_with_a_bounded_key(api, server, world, tmp_path):
    packages = install_once("python-generator", PINS.read_text(), install_generator)
    command = [sys.executable, "-m", "openapi_python_client", "generate", "--path", DOCUMENT]
    said = run(*command, cwd=tmp_path, PYTHONPATH=packages, PATH=packages / "bin")
    # Each of these has `application/octet-stream` too, which the generator takes.
    assert said.count("WARNING") == said.count("Unsupported content type */*"), said
    assert not re.search("Unable to|not be generated|omitted", said), said

    world.script(says("Hello."))
    key = api.send_json("/v1/keys", name="k", scopes=["run", "read"], agents=["plain"])["key"]
    script = [sys.executable, "-c", PYTHON, server.url, key]
    assert run(*script, cwd=tmp_path / "perdure-client", PYTHONPATH=packages) == "Hello.\n"


def test_generated_types_accept_a_request_that_leaves_out_its_defaults(tmp_path):
    node, programs = program("node"), node_modules() / ".bin"
    run(node, programs / "openapi-typescript", DOCUMENT, "--output", "api.ts", cwd=tmp_path)
    (tmp_path / "use.ts").write_text(TYPESCRIPT)
    assert run(node, programs / "tsc", "--strict", "--noEmit", "use.ts", cwd=tmp_path) == ""
