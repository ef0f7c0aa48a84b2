"""A real llama.cpp server with the small local model. It speaks all three protocols."""

import asyncio
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx

from perdure.config.settings import load_settings
from perdure.embedded import weights
from perdure.embedded.llama import find_program
from tests.rig import free_port, until
from tests.rig.processes import environment

TEMPLATE = Path(__file__).with_name("llama_tools.jinja")
"""The model's own template has no tools. This one teaches it the form by example."""


class Llama:
    def __init__(self):
        settings, port = load_settings(environment()), free_port()
        model = weights.obtain(weights.STAND_IN, None, settings.cache_dir)
        command = [asyncio.run(find_program(settings)), "--model", model.path, "--offline"]
        command += ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", "4096"]
        command += ["--chat-template-file", TEMPLATE, "--parallel", "1"]
        self.url = f"http://127.0.0.1:{port}"
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        until(self._is_ready, 300)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False).is_success
