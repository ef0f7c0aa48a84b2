"""Child processes that do not outlive the server."""

import asyncio
import ctypes
import signal
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1


class Child:
    """A child process with a log.

    Start it from the main thread: on Linux it gets `stop_signal` when that thread dies.
    """

    def __init__(
        self, command: Sequence[str | Path], log: Path, stop_signal: signal.Signals, **options: Any
    ) -> None:
        self._log = log
        self._stop_signal = stop_signal
        if sys.platform == "linux":
            options["preexec_fn"] = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, stop_signal)
        if log.exists():
            log.replace(log.with_suffix(".previous.log"))
        log.touch(mode=0o600)
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                # So that Ctrl-C reaches the server alone, which drains before it stops this.
                start_new_session=True,
                **options,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    @property
    def succeeded(self) -> bool:
        return self._process.poll() == 0

    def read_log_tail(self) -> str:
        lines = self._log.read_text(errors="replace").strip().splitlines()
        return f"{' '.join(lines[-3:])} (see {self._log})"

    async def wait(self) -> None:
        while self.is_running:
            await asyncio.sleep(0.01)

    async def stop(self, seconds: float = 10) -> None:
        self._process.send_signal(self._stop_signal)
        try:
            await asyncio.wait_for(self.wait(), seconds)
        except TimeoutError:
            self._process.kill()
            await self.wait()
