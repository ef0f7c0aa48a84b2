"""Perdure as its users run it: processes, spoken to over HTTP."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

from perdure.config.settings import load_settings
from perdure.embedded.postgres import find_running_private_url
from tests.rig import free_port, until
from tests.rig.forking import Fork
from tests.rig.storage import reachable_folder

KEY = "test-admin-key-0123456789abcdef"
_PROGRAM = [sys.executable, "-m", "perdure"]
_KEPT = ("PERDURE_CACHE_DIR", "PERDURE_POSTGRES_BIN", "PERDURE_LLAMA_SERVER")
_DROPPED = ("PERDURE_", "OPENAI_", "ANTHROPIC_", "OLLAMA_", "PYTHONDONTWRITEBYTECODE")


def environment(**extra):
    clean = {n: v for n, v in os.environ.items() if n in _KEPT or not n.startswith(_DROPPED)}
    return clean | {name: str(value) for name, value in extra.items() if value is not None}


class Api(httpx.Client):
    def __init__(self, url, key):
        super().__init__(
            base_url=url,
            headers={"connection": "close"} | ({"authorization": f"Bearer {key}"} if key else {}),
            timeout=120,
            trust_env=False,
            verify=False,  # there is no TLS here, and loading certificates is slow
        )

    def read(self, path, **params):
        return _checked(self.get(path, params=params))

    def send_json(self, path, /, **body):
        return _checked(self.post(path, content=json.dumps(body)))

    def create(self, **body):
        return self.send_json("/v1/executions", **body)["id"]

    def run(self, **body):
        """The execution, once it has ended or waits."""
        return self.send_json("/v1/executions?wait=60", **body)

    def settle(self, id):
        return self.read(f"/v1/executions/{id}", wait=60)

    def finish(self, id):
        return self.events(id)[-1]["execution"]

    def pending(self, id):
        return self.read("/v1/inbox", execution_id=id, status="pending")["items"]

    def decide(self, id, verb="approve", **body):
        """On the execution's first pending item."""
        return self.send_json(f"/v1/inbox/{self.pending(id)[0]['id']}/{verb}", **body)

    def signal(self, id, name, value=None):
        return self.send_json(f"/v1/executions/{id}/signals", name=name, value=value)

    def snapshot(self, id, **params):
        return self.read(f"/v1/executions/{id}/snapshot", **params)

    def records(self, id):
        return self.read(f"/v1/executions/{id}/actions")["items"]

    def events(self, id, *, until=None, after=None, seconds=60, **params):
        """To the end of the stream, or to the first point at which `until(events)` holds."""
        headers = {"last-event-id": str(after)} if after else {}
        path = f"/v1/executions/{id}/stream"
        with self.stream("GET", path, params=params, headers=headers) as response:
            events = []
            for event in read_events(response, seconds):
                events.append(event)
                if until and until(events):
                    return events
        assert not until, f"the stream ended first: {events[-1:]}"
        return events

    def with_key(self, *scopes, **extra):
        key = self.send_json("/v1/keys", name="backend", scopes=scopes, **extra)["key"]
        return Api(self.base_url, key)

    def as_user(self, user, *agents, **extra):
        token = self.send_json(f"/v1/users/{user}/tokens", agents=agents, **extra)["token"]
        return Api(self.base_url, token)


def read_events(response, seconds=60):
    assert response.status_code == 200, response.read()
    deadline, rest = time.monotonic() + seconds, b""
    for block in response.iter_bytes():
        assert time.monotonic() < deadline, "the stream did not end"
        *frames, rest = (rest + block).split(b"\n\n")
        for frame in frames:
            fields = dict(line.split(": ", 1) for line in frame.decode().split("\n"))
            if "data" in fields:
                event = json.loads(fields["data"])
                assert (fields["id"], fields["event"]) == (str(event["id"]), event["type"])
                yield event


def _checked(response):
    assert response.is_success, response.text
    return response.json()


class Process:
    """`perdure serve`, or `perdure worker`. Without a `database` it has a private one."""

    may_fork = False  # the tests turn this on; a benchmark must not

    def __init__(self, config, database=None, *, command="serve", workers=1, program=None, **env):
        self.home, self.port = reachable_folder(), free_port()
        self.url, self.database = f"http://127.0.0.1:{self.port}", database
        self.api = Api(self.url, KEY)
        self.configure(config)
        self.program = program or _PROGRAM
        self._command = [command, "--data-dir", str(self.home / "data")]
        if command == "serve":
            self._command += ["--port", str(self.port), "--workers", str(workers)]
        usual = {
            "PERDURE_API_KEY": KEY,
            "PERDURE_LEASE_SECONDS": 2,
            "PERDURE_DATABASE_URL": database,
        }
        self.env = usual | env
        self.process = None

    def configure(self, config):
        (self.home / "perdure.json").write_text(json.dumps(config))

    def launch(self, **options):
        self._log_start = len(self.log)
        if self.may_fork and not options and self._can_fork():
            variables = environment(**self.env)
            self.process = Fork(
                self._command, self.home, variables, self.home / "log", self.process
            )
            return self
        with (self.home / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*self.program, *self._command],
                cwd=self.home,
                env=environment(**self.env),
                stdout=log,
                stderr=log,
                **options,
            )
        return self

    def start(self, **options):
        return self.launch(**options).await_ready()

    def await_ready(self):
        until(self._is_ready, 600)
        return self

    @property
    def log(self):
        path = self.home / "log"
        return path.read_text(errors="replace") if path.exists() else ""

    @property
    def is_running(self):
        return self.process.poll() is None

    @property
    def private_database(self):
        return find_running_private_url(load_settings({}, self.home / "data"))

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def crash_and_restart(self):
        self.kill()
        self.start()

    def stop(self):
        """Its exit status."""
        self.process.terminate()
        return self.process.wait(30)

    def close(self):
        print(self.log[-4000:], file=sys.stderr)  # pytest shows it when the test has failed
        self.remove()

    def remove(self):
        if self.process:
            if self.database is None:  # let it stop its Postgres before the folder goes
                with suppress(subprocess.TimeoutExpired):
                    self.stop()
            self.kill()
        self.api.close()
        shutil.rmtree(self.home, ignore_errors=True)

    def _can_fork(self):
        """Tell whether a process that has already imported this checkout would do."""
        is_plain = self.program == _PROGRAM and self.database and "--reload" not in self._command
        # Any other variable may be one that a library reads as it is imported.
        only_settings = all(name.startswith(("PERDURE_", "PYTHONPATH")) for name in self.env)
        folders = str(self.env.get("PYTHONPATH") or "").split(os.pathsep)
        is_another_release = any(Path(folder, "perdure").is_dir() for folder in folders if folder)
        return is_plain and only_settings and not is_another_release

    def _is_ready(self):
        assert self.is_running, self.log[-2000:]
        if "worker" in self._command:
            return "worker is ready" in self.log[self._log_start :]
        with suppress(httpx.TransportError):
            return self.api.get("/readyz").is_success
        return False
