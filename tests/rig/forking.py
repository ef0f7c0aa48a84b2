"""Starts `perdure` as a fork of a process that has imported it, as importing is most of a start.

The forks of one parent share its hash seed, and a replay must hold under another. So a server's
first start has one parent, and restarts and workers take turns at two others.
"""

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
from multiprocessing import forkserver
from unittest.mock import patch

from tests.rig import ROOT


def _make_parent():
    parent = forkserver.ForkServer()
    parent.set_forkserver_preload(["perdure.cli.main", "perdure.cli.process"])
    return parent


_first_parent = _make_parent()
_other_parents = itertools.cycle([_make_parent(), _make_parent()])


class Fork:
    """As much of `subprocess.Popen` as the tests use. It may replace a `previous` process."""

    def __init__(self, arguments, cwd, env, log, previous=None):
        self.parent = _first_parent
        if previous or "worker" in arguments:
            used = getattr(previous, "parent", None)
            self.parent = next(parent for parent in _other_parents if parent is not used)
        context = multiprocessing.get_context("forkserver")
        self._child = context.Process(target=_perdure, args=(arguments, cwd, env, log))
        with patch.object(forkserver, "connect_to_new_process", self.parent.connect_to_new_process):
            self._child.start()
        self.pid = self._child.pid

    def poll(self):
        return self._child.exitcode

    def wait(self, timeout=None):
        self._child.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("perdure", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _perdure(arguments, cwd, env, log):
    from perdure.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    added = [str(cwd), *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
    sys.path[:] = added + [folder for folder in sys.path if folder != str(ROOT)]
    with log.open("ab") as file:
        for output in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), output.fileno())
    sys.argv = ["perdure", *arguments]
    main()
