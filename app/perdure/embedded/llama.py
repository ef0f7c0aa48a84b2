"""The local model's server: llama.cpp on a loopback port, behind a key of its own."""

import asyncio
import logging
import os
import secrets
import shutil
import signal
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import SecretStr

from perdure.config.models import ModelConfig
from perdure.config.settings import Settings
from perdure.core.errors import StartupError
from perdure.core.threads import in_thread
from perdure.embedded import weights
from perdure.embedded.children import Child
from perdure.embedded.engine import find_engine
from perdure.embedded.families import SMOLLM2, SMOLLM3, guess_family
from perdure.integrations.outbound.http import Interrupted, Outbound, Unreachable

log = logging.getLogger(__name__)

# A small CPU takes minutes to read a long prompt, and other replies pause while it does.
_TIMEOUTS = {"first_event": 900, "idle": 300, "total": 1800}


class LlamaServer:
    """The llama.cpp process behind one local alias."""

    def __init__(
        self, config: ModelConfig, folder: Path, settings: Settings, outbound: Outbound
    ) -> None:
        self._config = config
        self._settings = settings
        self._outbound = outbound
        self._source = weights.locate(config.model, folder)
        self._starting: asyncio.Task[ModelConfig] | None = None
        self._child: Child | None = None
        self._logs: Path | None = None

    def start(self) -> asyncio.Task[ModelConfig]:
        """Start it in the background, and again if it failed or has died."""
        task = self._starting
        if task is None or (task.done() and not (self._child and self._child.is_running)):
            task = asyncio.create_task(self._start())
            self._starting = task
            task.add_done_callback(_report)
        return task

    async def wait_until_serving(self) -> ModelConfig:
        """Start it if need be, and return the alias's configuration with its address."""
        return await asyncio.shield(self.start())

    async def stop(self) -> None:
        if self._starting:
            self._starting.cancel()
        if self._child:
            await self._child.stop(2)
        if self._logs:
            shutil.rmtree(self._logs, ignore_errors=True)

    async def _start(self) -> ModelConfig:
        config = self._config
        cache = self._settings.cache_dir
        engine = await find_engine(self._settings)
        model = await in_thread(lambda: weights.obtain(self._source, config.file, cache))
        port = _find_free_port()
        key = secrets.token_urlsafe(24)
        command: list[str | Path] = [engine.program, "--model", model.path.absolute(), "--offline"]
        command += ["--host", "127.0.0.1", "--port", str(port), "--no-ui"]
        command += ["--ctx-size", str(config.window), "--reasoning", "off"]
        inherited = {n: v for n, v in os.environ.items() if n.startswith(("LLAMA_", "GGML_"))}
        environment = engine.environment | inherited | {"LLAMA_API_KEY": key}
        await self._launch(command, environment, f"http://127.0.0.1:{port}/health")
        log.info("The local model %s is ready.", model.name)
        address = {"base_url": f"http://127.0.0.1:{port}/v1", "api_key": SecretStr(key)}
        return apply_defaults(config, model).model_copy(update=address)

    async def _launch(
        self, command: list[str | Path], environment: dict[str, str], health_url: str
    ) -> None:
        self._logs = self._logs or Path(tempfile.mkdtemp(prefix="perdure"))
        environment = environment | {"HOME": str(self._logs)}
        try:
            self._child = Child(command, self._logs / "llama.log", signal.SIGTERM, env=environment)
        except OSError as error:
            raise StartupError(f"Cannot run {command[0]}: {error.strerror}.") from None
        while self._child.is_running:
            with suppress(Unreachable, Interrupted):
                async with self._outbound.send(health_url, {}, None) as response:
                    if response.is_success:
                        return
            await asyncio.sleep(0.05)
        raise StartupError(f"llama.cpp did not start: {self._child.read_log_tail()}")


def apply_defaults(config: ModelConfig, model: weights.Weights) -> ModelConfig:
    """Fill in the settings that the alias leaves open with those that suit its model."""
    family = model.family
    timeouts = _TIMEOUTS | config.timeouts.model_dump(exclude_unset=True)
    changes = {
        "model": model.name,
        "schema_mode": config.schema_mode or "schema_mode" not in config.model_fields_set,
        "options": (family.options if family else {}) | config.options,
        # llama.cpp drops a connection after a stream, which fails a request that follows at once.
        "headers": config.headers | {"connection": SecretStr("close")},
        "timeouts": config.timeouts.model_copy(update=timeouts),
    }
    if family is SMOLLM2 and "tool_calls" not in config.model_fields_set:
        changes["tool_calls"] = "once"
    if family is SMOLLM3 and guess_family(model.name) is not SMOLLM3:
        changes["model"] = f"{model.name} ({family.name})"  # the provider knows it by its name
    return config.model_copy(update=changes)


def _find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _report(task: asyncio.Task[ModelConfig]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("The local model is not available: %s", error)
