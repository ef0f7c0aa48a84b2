"""What a test holds in place of a server."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from perdure.core import codec
from perdure.core.clock import FakeClock
from perdure.core.errors import Invalid, describe_unknown
from perdure.core.models import read_as
from perdure.features.access.caller import DEFAULT_TENANT
from perdure.flows import Flow
from perdure.plugins import Plugin
from perdure.runtime.request import ExecutionRequest
from perdure.runtime.workspace.names import check_path
from perdure.testing import crashes
from perdure.testing.errors import HarnessError
from perdure.testing.planning import ConfigSource, check_definitions, load_catalog
from perdure.testing.run import Run
from perdure.testing.script import ModelRequest
from perdure.testing.step_names import require_step
from perdure.testing.stubs import make_stub
from perdure.testing.worker import Crash, LocalWorker


class Harness:
    """Perdure's planner and runtime in memory, with scripted models and a clock of their own.

    It leaves nothing running between calls, so it needs no closing.
    """

    def __init__(
        self,
        config: ConfigSource = None,
        *,
        plugins: Sequence[Plugin | str] = (),
        env: Mapping[str, str] | None = None,
        resources: Mapping[str, object] | None = None,
        tenant: str = DEFAULT_TENANT,
        now: datetime | None = None,
    ) -> None:
        """Read and check a configuration, which is a file's path or a mapping.

        `env` has its variables, since the process's own are not read. `resources` stand in for
        the plugins' resources of those names.
        """
        if now and now.tzinfo is None:
            raise ValueError("now needs a time zone, as in datetime(2030, 1, 1, tzinfo=UTC).")
        catalog = load_catalog(config, plugins, env or {})
        start = now.astimezone(UTC) if now else datetime.now(UTC).replace(microsecond=0)
        self._worker = LocalWorker(catalog, tenant, resources or {}, FakeClock(start))
        self._worker.block_on(partial(check_definitions, self._worker.planner, catalog))

    @property
    def now(self) -> datetime:
        return self._worker.clock.now

    @property
    def requests(self) -> list[ModelRequest]:
        """What the models have been asked, oldest first."""
        return list(self._worker.script.requests)

    def script(self, *replies: Any) -> None:
        """Add replies for the models to give in order: text, data, `call(...)` or a ModelFault.

        The last may be a function of the ModelRequest, which gives every reply after the others.
        """
        script = self._worker.script
        if any(map(callable, replies[:-1])):
            raise TypeError("A function gives every further reply, so it must come last.")
        if replies and callable(replies[-1]):
            script.function = replies[-1]
            replies = replies[:-1]
        script.replies.extend(replies)

    def stub(self, action: str, result: Any = None) -> None:
        """Have an action return a result, raise an exception, or call a function of its arguments.

        Its schema, policy and approval still apply.
        """
        actions = self._worker.catalog.get_tenant_config(self._worker.tenant).actions
        if action not in actions:
            raise HarnessError(describe_unknown("action", action, actions))
        self._worker.stubs.actions[action] = make_stub(action, result)

    def stub_step(self, name: str, result: Any = None, *, check: bool = True) -> None:
        """Do as `stub` does, for a workflow's steps or a flow's handler of that name.

        Raises HarnessError if the plugins' source has no such name, unless `check` is false.
        """
        if check:
            config = self._worker.catalog.get_tenant_config(self._worker.tenant)
            workflows = [each for named in config.workflows.values() for each in named.values()]
            functions = [each.function for each in workflows]
            functions += filter(None, (each.durable_function for each in config.handlers.values()))
            require_step(name, config.handlers, functions)
        self._worker.stubs.steps[name] = make_stub(name, result)

    def start(self, *, files: Mapping[str, str | bytes] | None = None, **request: Any) -> Run:
        """Start an execution with a request's fields, and return it once it has ended or waits.

        `files` are put in its workspace first. Raises the Refusal that a server would answer with.
        """
        if isinstance(request.get("flow"), Flow):
            request["flow"] = request["flow"].definition()
        try:
            body = codec.loads(codec.encode(request))
            contents = {
                check_path(path): content.encode() if isinstance(content, str) else content
                for path, content in (files or {}).items()
            }
        except (TypeError, ValueError) as error:
            raise Invalid(f"The request or its files cannot be sent: {error}") from None
        worker = self._worker
        execution = worker.block_on(lambda: worker.start(read_as(ExecutionRequest, body), contents))
        return Run(worker, execution)

    def skip(self, duration: float | timedelta) -> None:
        """Move the clock on by so many seconds. Sleeps end and approvals expire on the way."""
        if not isinstance(duration, timedelta):
            duration = timedelta(seconds=duration)
        if duration < timedelta():
            raise ValueError("The clock cannot go back.")
        self._worker.block_on(partial(self._worker.skip_to, self.now + duration))

    def check_crashes(self, scenario: Callable[["Harness"], object]) -> int:
        """Play a scenario once for each commit, with a crash there, and return how many there were.

        Each play gets a new harness with this one's configuration, script and stubs. Raises
        HarnessError unless the runs' results, their writes, their files and what the scenario
        returns are the same as with no crash. A write that a crash cuts off is decided by what
        happened to it: as done, with its result, or else to be tried again.
        """

        def play(crash: Crash | None) -> tuple[LocalWorker, object]:
            worker = self._worker
            fresh = copy.copy(self)
            fresh._worker = replace(
                worker,
                clock=FakeClock(self.now),
                script=worker.script.copy(),
                stubs=worker.stubs.copy(),
                crash=crash,
            )
            returned = scenario(fresh)
            if inspect.iscoroutine(returned):
                returned.close()
                raise TypeError("A scenario is a plain function, since the harness is not async.")
            return fresh._worker, None if isinstance(returned, Run) else returned

        return crashes.check_crashes(play)
