"""Runs the server scenarios of the official MCP suite against /mcp, whose model is scripted.

    python -m tests.http.mcp_conformance

The suite needs Node 22 or newer. Many scenarios call tools of their own, and are counted apart.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.integrations.tools.mcp_conformance import VERSION
from tests.rig.processes import KEY, Process
from tests.rig.relay import relay
from tests.rig.storage import Cluster, program
from tests.rig.tools import npm_script
from tests.rig.world import World, says

GENERAL = ("server-", "ping", "tools-list", "dns-")
UNDECLARED = ("logging-", "completion-", "resources-", "prompts-")


def classify(scenario):
    if scenario.startswith(UNDECLARED):
        return "for a capability that is not declared"
    is_general = scenario.startswith(GENERAL) and scenario != "server-sse-polling"
    return "for any server" if is_general else "for the suite's own tools"


def run_suite(url):
    """Give each scenario's checks that did not succeed."""
    script = npm_script("@modelcontextprotocol/conformance", VERSION, f"test-mcp-suite-{VERSION}")
    with tempfile.TemporaryDirectory() as folder:
        options = ["--url", url, "--suite", "all", "--output-dir", folder]
        command = [program("node"), script, "server", *options]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False, timeout=300)
        for path in sorted(Path(folder).rglob("checks.json")):
            scenario = path.parent.name.removeprefix("server-").rpartition("-20")[0]
            checks = json.loads(path.read_text())
            yield scenario, [each for each in checks if each["status"] not in ("SUCCESS", "INFO")]


def main():
    counts = Counter()
    with closing(Cluster()) as cluster, closing(World()) as world:
        world.always = lambda seen: says("ok")
        config = world.config() | {"agents": {"support": {"description": "Answers questions."}}}
        server = Process(config, cluster.new_database())
        with closing(server), relay(server.start(), key=KEY) as url:
            for scenario, faults in run_suite(f"{url}/mcp"):
                counts[classify(scenario), "failed" if faults else "passed"] += 1
                causes = [each.get("errorMessage") or each["description"] for each in faults]
                print(f"{scenario}: {'; '.join(causes) or 'passed'}")
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{count} {outcome} of the scenarios {kind}")
    return counts["for any server", "failed"] > 0 or not counts


if __name__ == "__main__":
    sys.exit(main())
