"""Starts `perdure` as a fork of a process that has imported it, as importing is most of a start."""

import multiprocessing
import os
import signal
import subprocess
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["perdure.cli.main", "perdure.cli.process"])


class Fork:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, cwd, env, log):
        self._child = _context.Process(target=_perdure, args=(arguments, cwd, env, log))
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
    with log.open("ab") as file:
        for output in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), output.fileno())
    sys.argv = ["perdure", *arguments]
    main()
