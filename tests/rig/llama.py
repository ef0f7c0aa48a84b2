"""A real llama.cpp server, by default with the tiny model. It speaks all three protocols."""

import asyncio
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx

from perdure.config.settings import load_settings
from perdure.embedded import weights
from perdure.embedded.engine import find_engine
from tests.rig import free_port, until
from tests.rig.processes import environment

TINY_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
TEMPLATE = Path(__file__).with_name("llama_tools.jinja")
"""The model's own template has no tools. This one teaches it the form by example."""


def fetch_engine():
    return asyncio.run(find_engine(load_settings(environment())))


def fetch_model(name=TINY_MODEL):
    return weights.obtain(name, None, load_settings(environment()).cache_dir).path


class Llama:
    def __init__(self, model=None, engine=None):
        engine, port = engine or fetch_engine(), free_port()
        command = [engine.program, "--model", model or fetch_model(), "--offline"]
        command += ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", "4096"]
        command += ["--chat-template-file", TEMPLATE, "--parallel", "1"]
        self.url = f"http://127.0.0.1:{port}"
        self._process = subprocess.Popen(
            command, stderr=subprocess.DEVNULL, env=os.environ | engine.environment
        )
        until(self._is_ready, 300)

    def complete(self, prompt, **options):
        """Continue a raw prompt, greedily and without the prompt cache."""
        body = {"prompt": prompt, "temperature": 0, "cache_prompt": False} | options
        response = httpx.post(f"{self.url}/completion", json=body, timeout=900, trust_env=False)
        return response.raise_for_status().json()

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False).is_success
