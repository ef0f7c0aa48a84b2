"""Other people's clients, driven from a test. They are in `node_clients/` and `frameworks.py`."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from perdure.config.settings import load_settings
from tests.rig import ROOT
from tests.rig.processes import environment
from tests.rig.storage import program

SOURCE = Path(__file__).with_name("node_clients")


def install_once(name, pins, install):
    """A folder in the cache that `install(folder)` has filled, once for these pins."""
    cache = load_settings(os.environ).cache_dir
    folder = cache / f"test-{name}-{hashlib.sha256(pins.encode()).hexdigest()[:12]}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            (unfinished := Path(scratch, name)).mkdir()
            install(unfinished)
            with suppress(OSError):  # another test process was first
                unfinished.rename(folder)
    return folder


def node_modules():
    def install(folder):
        shutil.copytree(SOURCE, folder, dirs_exist_ok=True)
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]
        subprocess.run([program("npm"), "ci", *flags], cwd=folder, check=True, capture_output=True)

    lock = (SOURCE / "package-lock.json").read_text()
    return install_once("node-clients", lock, install) / "node_modules"


class ClientError(Exception):
    def __init__(self, error, status):
        super().__init__(error)
        self.status = status


class Driver:
    """A process that calls clients' functions. It stays up, since importing them takes seconds."""

    def __init__(self, command, folder, **env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen(command, cwd=folder, env=environment(**env), **pipes)

    def call(self, function, **options):
        line = json.dumps({"name": function, "options": options})
        print(line, file=self._process.stdin, flush=True)
        deadline = threading.Timer(120, self._process.kill)
        deadline.start()
        reply = self._process.stdout.readline()
        deadline.cancel()
        assert reply, f"{function} hung or crashed"
        if "error" in (outcome := json.loads(reply)):
            raise ClientError(**outcome)
        return outcome["value"]

    def close(self):
        self._process.kill()
        self._process.communicate()


def drive_node(folder):
    """Its functions are named `module.function`."""
    shutil.copytree(SOURCE, folder, dirs_exist_ok=True)
    (folder / "node_modules").symlink_to(node_modules())
    return Driver([program("node"), "driver.mjs"], folder)


def drive_frameworks(url, key):
    """They are told where Perdure is, and to send their traces nowhere."""
    quiet = dict.fromkeys(("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2"), "false")
    quiet |= {"OPENAI_AGENTS_DISABLE_TRACING": 1, "NO_PROXY": "127.0.0.1"}
    command = [sys.executable, "-m", "tests.rig.frameworks"]
    return Driver(command, ROOT, OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY=key, **quiet)
