"""Having the scripted model call a tool, and seeing what a server has left running."""

import asyncio
import html
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from perdure.config.settings import load_settings
from perdure.runtime.recording.export import ExecutionExport
from perdure.runtime.replay import replay
from tests.rig import until
from tests.rig.storage import program
from tests.rig.world import calls, says

NPM_SERVERS = "2026.8.31"


def begin(api, world, action, arguments, **request):
    """Whatever the call gives, the model then says ok."""
    world.script(calls((action, arguments)))
    world.always = lambda seen: says("ok")
    return api.create(**{"input": "x", "actions": [action]} | request)


def use(api, world, action, arguments, **request):
    """The call's record."""
    id = begin(api, world, action, arguments, **request)
    execution = api.settle(id)
    assert execution["status"] == "completed", execution
    return api.records(id)[0] | {"execution": execution}


def asked(api, id):
    """The item that a call opens while it runs."""
    until(lambda: api.pending(id))
    return api.pending(id)[0]


def processes_in(marker):
    """Those whose command line, environment or working folder holds the marker."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            traits = [(folder / name).read_bytes() for name in ("cmdline", "environ")]
            if any(marker.encode() in t for t in (*traits, os.readlink(bytes(folder / "cwd")))):
                found.append(int(folder.name))
    return found


def npm_server(name):
    """The script of one of the MCP project's own servers, fetched once."""
    package = f"@modelcontextprotocol/server-{name}"
    return npm_script(package, NPM_SERVERS, f"test-mcp-{name}-{NPM_SERVERS}")


def npm_script(package, version, folder):
    prefix = load_settings(os.environ).cache_dir / folder
    if not (script := prefix / "node_modules" / package / "dist" / "index.js").exists():
        command = [program("npm"), "install", "--ignore-scripts", "--prefix", prefix]
        subprocess.run([*command, f"{package}@{version}"], check=True, capture_output=True)
    return str(script)


def start_sign_in(browser, link):
    """Opens an inbox item's link in an HTTP client, and gives where its page leads."""
    page = browser.get(link)
    assert page.status_code == 200, page.text
    return html.unescape(re.search(r'class="button" href="([^"]+)"', page.text)[1])


def replay_differences(api, id):
    export = ExecutionExport.model_validate(api.read(f"/v1/executions/{id}/export"))
    return asyncio.run(replay(export, {})).differences
