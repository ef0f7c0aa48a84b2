"""What a first start does in a child process."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from perdure.core.errors import StartupError
from perdure.embedded.programs import fetch_programs
from perdure.embedded.subprocesses import run_in_subprocess
from tests.rig import ROOT, until


async def linger(note):
    note.with_suffix(".new").write_text(str(os.getpid()))
    note.with_suffix(".new").rename(note)
    await asyncio.Event().wait()


async def die():
    os.kill(os.getpid(), signal.SIGKILL)


async def time_out():
    raise TimeoutError


def has_ended(note):
    try:
        return Path("/proc", note.read_text(), "stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


async def test_a_fetch_that_fails_says_why_and_is_not_taken_for_done(tmp_path):
    with pytest.raises(StartupError, match=r"Cannot fetch odd: .*'?\[.*set PERDURE_ODD"):
        await fetch_programs(tmp_path, "odd", ["odd["], "PERDURE_ODD")
    assert not (tmp_path / "odd/.complete").exists()


async def test_a_child_that_is_killed_is_a_failure():
    with pytest.raises(StartupError, match="ended with status -9"):
        await run_in_subprocess(die)


async def test_an_error_without_a_message_is_named():
    with pytest.raises(StartupError, match="TimeoutError"):
        await run_in_subprocess(time_out)


async def test_cancelling_ends_the_child(tmp_path):
    running = asyncio.create_task(run_in_subprocess(linger, note := tmp_path / "pid"))
    await asyncio.to_thread(until, note.exists)
    assert not has_ended(note)
    running.cancel()
    await asyncio.wait([running])
    assert has_ended(note)


def test_the_child_does_not_outlive_a_parent_that_is_killed(tmp_path):
    script = (
        "import asyncio, pathlib, sys; from tests.embedded.test_subprocesses import *;"
        "asyncio.run(run_in_subprocess(linger, pathlib.Path(sys.argv[1])))"
    )
    with subprocess.Popen([sys.executable, "-c", script, note := tmp_path / "pid"]) as parent:
        try:
            until(note.exists)
            assert not has_ended(note)
        finally:
            parent.kill()
    until(lambda: has_ended(note))
