"""Running executions in memory, as workers, timers and the inbox do on a server."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from perdure.core import codec
from perdure.core.clock import FakeClock
from perdure.core.errors import Failure, PerdureError
from perdure.core.events import ExecutionResumed, ExecutionStarted
from perdure.core.records import Error, InboxItem, Outcome
from perdure.features.access.caller import Caller
from perdure.features.catalog.service import Catalog
from perdure.features.executions.late_pinning import TenantDefinitions
from perdure.features.executions.launch import ExecutionDraft, build_execution
from perdure.features.executions.planning import get_secrets
from perdure.features.inbox.service import InboxAnswer
from perdure.runtime.actions.action import ActionFailed
from perdure.runtime.actions.identity import Identity
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable.journal import CANCEL_TOPIC, Fenced, Suspended
from perdure.runtime.durable.memory_journal import MemoryJournal
from perdure.runtime.durable.run import Run
from perdure.runtime.execute import execute
from perdure.runtime.models.budget import Budget
from perdure.runtime.plan import Plan
from perdure.runtime.programs.registry import find_program
from perdure.runtime.request import ExecutionRequest
from perdure.runtime.skills.skill import ExecutionSkills
from perdure.testing.errors import HarnessError, on_test_failure, refuse_unsupported
from perdure.testing.execution import LocalExecution
from perdure.testing.planning import build_planner
from perdure.testing.script import Script
from perdure.testing.sending import SendLog
from perdure.testing.sessions import MemorySessions
from perdure.testing.stubs import Stubs

T = TypeVar("T")

DETERMINISM_ADVICE = (
    "A workflow's own code runs again on every resume, so it must do the same each time. Use "
    "ctx.now(), ctx.random() and ctx.uuid(), and move whatever reads or changes anything outside "
    "the function into ctx.step."
)
_ANSWER_SECONDS = 0.001


@dataclass
class Crash:
    """A commit that is to be lost, counted over all of a harness's executions."""

    commit: int
    after: str | None = None
    """Once it has happened: the journal entry that was committed last."""


@dataclass
class LocalWorker:
    """All that a harness has in place of a server."""

    catalog: Catalog
    tenant: str
    resources: Mapping[str, object]
    clock: FakeClock
    script: Script = field(default_factory=Script)
    stubs: Stubs = field(default_factory=Stubs)
    crash: Crash | None = None

    def __post_init__(self) -> None:
        self.planner = build_planner(self.catalog, self.script, self.stubs)
        self.sessions = MemorySessions()
        self.executions: list[LocalExecution] = []

    def block_on(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Do the work on an event loop of its own, on the fake clock."""

        def run() -> T:
            with self.clock.installed(), asyncio.Runner(loop_factory=asyncio.new_event_loop) as new:
                return new.run(work())

        __tracebackhide__ = True  # pytest then points at the test's own line
        try:
            if asyncio._get_running_loop() is None:
                return run()
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(run).result()
        except (HarnessError, PerdureError) as error:
            raise error.with_traceback(None) from None

    def change(self, make_change: Callable[[], object]) -> None:
        """Make a change from outside, and run every execution until it ends or waits."""

        async def work() -> None:
            make_change()
            await self._settle()

        self.block_on(work)

    async def start(self, request: ExecutionRequest, files: Mapping[str, bytes]) -> LocalExecution:
        """Plan an execution, and run it until it ends or waits. Raises a Refusal."""
        caller = Caller("key_requester", "requester", self.tenant, frozenset({"admin"}))
        plan, origin, warnings = await self.planner.plan(caller, request)
        self._require_supported(plan)
        id = f"ex_{len(self.executions) + 1:028x}"
        draft = ExecutionDraft(plan, origin, request.compute_start_time(), warnings)
        record = build_execution(caller, id, draft).execution
        execution = LocalExecution(
            record, Plan.decode(plan.encode()), self.sessions, SendLog(id, self.stubs)
        )
        execution.secrets = get_secrets(caller, request)
        for path, content in files.items():
            execution.workspace.put_file(path, content)
        self.executions.append(execution)
        await self._settle()
        return execution

    async def skip_to(self, moment: datetime) -> None:
        """Move the clock on, and fire each timer at its own time on the way."""
        while (due := self._find_next_timer()) and due <= moment:
            self.clock.advance_to(due)
            await self._settle()
        self.clock.advance_to(moment)

    def answer(
        self, execution: LocalExecution, item: InboxItem, answer: InboxAnswer, roles: Sequence[str]
    ) -> None:
        """Answer an inbox item, and run what that lets go on. Raises a Refusal."""

        def resolve() -> None:
            execution.resolve(item.id, answer, roles)
            # Writes are undone by their times, so those that wait for answers must not tie.
            self.clock.advance(_ANSWER_SECONDS)

        self.change(resolve)

    def cancel(self, execution: LocalExecution, *, force: bool) -> None:
        def request_cancel() -> None:
            if execution.store.defers_cancel and not force:
                execution.store.post(CANCEL_TOPIC, {})
            else:
                execution.end("cancelled", Outcome())

        if not execution.has_ended:
            self.change(request_cancel)

    def _require_supported(self, plan: Plan) -> None:
        if plan.request.memory:
            refuse_unsupported("an agent's memory")
        session = plan.request.session
        if session and (plan.request.guards or plan.replaces):
            refuse_unsupported("`guards` or `replaces` in a session")
        for other in self.executions if session else ():
            if other.plan.session_key == plan.session_key and not other.has_ended:
                refuse_unsupported(f"two turns of the session {session!r} at once")

    def _find_next_timer(self) -> datetime | None:
        return min(filter(None, (each.next_timer for each in self.executions)), default=None)

    async def _settle(self) -> None:
        async with self.catalog.open_resources(self.resources):
            while True:
                for execution in self.executions:
                    await self._run_while_ready(execution)
                if not any(execution.is_backing_off for execution in self.executions):
                    return
                due = self._find_next_timer()
                assert due
                self.clock.advance_to(due)

    async def _run_while_ready(self, execution: LocalExecution) -> None:
        while not execution.has_ended:
            execution.store.fire_due_timers()
            execution.answer_cut_off_writes()
            if not (execution.is_ready or await self._answer_stubbed_call(execution)):
                return
            await self._run_once(execution)

    async def _answer_stubbed_call(self, execution: LocalExecution) -> bool:
        """Answer one `client` action or question that has a stub, and tell if there was one."""
        for item in execution.list_pending():
            stub = self.stubs.actions.get(item.action or "")
            if stub and item.kind in ("call", "clarification"):
                try:
                    value = await stub(**codec.loads(codec.encode(item.arguments)))
                    answer = InboxAnswer("answered", codec.loads(codec.encode(value)))
                except ActionFailed as error:
                    answer = InboxAnswer("denied", reason=str(error))
                execution.resolve(item.id, answer, ())
                return True
        return False

    async def _run_once(self, execution: LocalExecution) -> None:
        """Do what one worker does between claiming the execution and letting it go."""
        store = execution.store
        if self.crash:
            others = sum(each.store.commits for each in self.executions if each is not execution)
            store.crash_at_commit = self.crash.commit - others
        journal = MemoryJournal(store)
        run = Run(journal, holds_short_sleeps=False)
        journal.on_crash = run.stop
        failures: list[BaseException] = []

        def stop_test(error: BaseException) -> None:
            failures.append(error)
            journal.close()
            run.stop(Fenced())

        reporting = on_test_failure.set(stop_test)
        try:
            outcome = await self._execute(execution, run)
            await journal.commit()
            execution.end_with(outcome)
        except Suspended:
            execution.note_suspended()
            self._require_fitting_code(run)
        except Fenced:
            if not failures:
                await self._recover(execution)
        except BaseException:
            if not failures:
                raise
        finally:
            journal.close()
            on_test_failure.reset(reporting)
            self.script.forget_given()
        if failures:
            stopped = Error(code="test_failed", message=str(failures[0]))
            execution.end("failed", Outcome(error=stopped))  # or the next call would resume it
            raise failures[0]

    async def _execute(self, execution: LocalExecution, run: Run) -> Outcome:
        plan = execution.plan
        program = find_program(plan)
        context = ExecutionContext(
            run=run,
            budget=Budget(plan.request.limits, run.journal.meter),
            tenant=self.tenant,
            agent=execution.record.agent,
            workspace=execution.workspace,
            sessions=self.sessions.select_user(plan.user),
            catalog=await self.planner.actions.load_tenant_config(self.tenant, plan.actions),
            skills=ExecutionSkills(plan.skills, self.planner.skills.open_library(self.tenant)),
            definitions=TenantDefinitions(
                self.planner, self.tenant, plan.request, Identity(plan.user, plan.context)
            ),
            load_secrets=execution.load_secrets,
            interceptor=execution.sent,
        )
        if execution.has_started:
            run.journal.emit(ExecutionResumed())
        else:
            run.journal.emit(ExecutionStarted())
            if choice := program.explain_strategy():
                run.journal.emit(choice)
        await run.fetch_mail()
        try:
            return await execute(program, context)
        except Failure as failure:
            return Outcome(error=Error(code=failure.code, message=failure.message))

    async def _recover(self, execution: LocalExecution) -> None:
        """Prepare for the worker that takes over after a crash."""
        assert self.crash
        entries = execution.store.entries
        self.crash.after = next(reversed(entries), "")
        await execution.sent.wait_for_writes()
        self.script.restore_lost(entries.values())
        execution.note_crashed()

    def _require_fitting_code(self, run: Run) -> None:
        if run.missing_code:
            message = (
                f"The code did something else on a replay, so a server would leave this run "
                f"waiting. {run.missing_code[0].message} {DETERMINISM_ADVICE}"
            )
            raise HarnessError(message)
