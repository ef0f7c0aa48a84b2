"""Runs the client scenarios of the official MCP suite against a server, whose model is scripted.

    python -m tests.integrations.tools.mcp_conformance [SCENARIO ...]

The suite needs Node 22 or newer. For each scenario it runs a client, which here only posts the
scenario to this process. This one stores the MCP server, and plays the model and the person.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import httpx

from tests.rig.processes import Process
from tests.rig.storage import Cluster, program
from tests.rig.tools import npm_script, start_sign_in
from tests.rig.world import World, answers, calls, says

VERSION = "0.1.16"
CLIENT = """
const { MCP_CONFORMANCE_SCENARIO: scenario, MCP_CONFORMANCE_CONTEXT: context = "{}" } = process.env;
const body = JSON.stringify({ scenario, url: process.argv[3], context: JSON.parse(context) });
console.log(await (await fetch(process.argv[2], { method: "POST", body })).text());
"""


def call_every_tool(seen):
    tools = [tool["function"]["name"] for tool in seen.body.get("tools", [])]
    if not tools or seen.body["messages"][-1]["role"] == "tool":
        return says("ok")
    return calls(*[(name, {"a": 2, "b": 3} if "add" in name else {}) for name in tools])


def configure_oauth(scenario, url, context):
    """What an operator would write. They know the issuer, which the suite leaves to be found."""
    known = ("client_id", "client_secret", "signing_algorithm")
    oauth = {name: context[name] for name in known if name in context}
    if "private_key_pem" in context:
        oauth["private_key"] = context["private_key_pem"]
    if "client-credentials" in scenario:
        oauth["grant"] = "client_credentials"
    if "cimd" in scenario:
        oauth["client_id"] = "https://conformance-test.local/client-metadata.json"
    if oauth:
        metadata = httpx.URL(url).join("/.well-known/oauth-protected-resource/mcp")
        oauth["issuer"] = httpx.get(metadata, trust_env=False).json()["authorization_servers"][0]
    return oauth or True


def play(api, scenario, url, context):
    oauth = configure_oauth(scenario, url, context) if scenario.startswith("auth/") else None
    # The suite does not end while a connection is open.
    definition = {"url": url, "oauth": oauth, "scope": "execution"}
    api.put("/v1/mcp-servers/suite", json=definition).raise_for_status()
    id = api.create(input="Call every tool.", actions=["suite__*"])
    pages = []
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=30) as browser:
        while not (execution := api.read(f"/v1/executions/{id}", wait=0.2))["ended_at"]:
            for item in api.pending(id):
                if "url" not in item:
                    api.decide(id, "answer", value={})
                    continue
                try:
                    page = browser.get(start_sign_in(browser, item["url"]))
                    assert page.is_success, page.text
                except AssertionError as refusal:
                    pages.append(str(refusal).partition("</h1>")[2])
                    api.send_json(f"/v1/executions/{id}/cancel")
    api.delete("/v1/mcp-servers/suite")
    errors = [execution["error"], *(record["error"] for record in api.records(id)), *pages]
    return answers([execution["status"], *filter(None, errors)])


def run_scenario(suite, scenario, address):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "client.mjs").write_text(CLIENT)
        options = ["--command", f"node client.mjs {address}", "--output-dir", "results"]
        command = [*suite, "client", "--scenario", scenario, "--timeout", "60000", *options]
        subprocess.run(command, cwd=folder, capture_output=True, check=False, timeout=90)
        [checks] = Path(folder).rglob("checks.json")
        judged = [check for check in json.loads(checks.read_text()) if check["status"] != "INFO"]
        ending = checks.with_name("stdout.txt").read_text().strip()
    counts = Counter(check["status"] for check in judged)
    print(f"{scenario}: {dict(counts)} {ending}", flush=True)
    for check in judged:
        if check["status"] != "SUCCESS":
            print(f"    {check['status']} {check['id']}: {check['description']}")
    return counts


def main(scenarios):
    script = npm_script("@modelcontextprotocol/conformance", VERSION, f"test-mcp-suite-{VERSION}")
    suite = [program("node"), script]
    if not scenarios:
        listed = subprocess.check_output([*suite, "list", "--client"], text=True)
        scenarios = [line.split()[1] for line in listed.splitlines() if line.startswith("  - ")]
    with closing(Cluster()) as cluster, closing(World()) as world, closing(World()) as relay:
        config = world.config() | {"egress": {"allow": ["127.0.0.1", "localhost"]}}
        server = Process(
            config, cluster.new_database(), PERDURE_SECRET_KEY="the suite's secret key"
        )
        server.env["PERDURE_PUBLIC_URL"] = server.url
        world.always = call_every_tool
        relay.always = lambda seen: play(server.api, **seen.body)
        with closing(server):
            server.start()
            results = [run_scenario(suite, scenario, relay.url) for scenario in scenarios]
    passed = sum(counts.keys() == {"SUCCESS"} for counts in results)
    print(f"{passed} of {len(results)} scenarios passed. Checks: {dict(sum(results, Counter()))}")
    return any("FAILURE" in counts for counts in results)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
