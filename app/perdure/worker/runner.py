"""One claimed job: running an execution until it ends, suspends or is lost."""

import logging
from functools import partial

from pydantic import ValidationError

from perdure.core.backoff import retry_on_outage
from perdure.core.errors import Failure
from perdure.core.events import ExecutionResumed, ExecutionStarted
from perdure.core.models import describe
from perdure.core.records import Error, Outcome
from perdure.core.trace import Trace
from perdure.engine.queue.jobs import POSTPONEMENTS_PER_WARNING
from perdure.engine.store.journal import PostgresJournal
from perdure.engine.store.rows import ClaimedRow
from perdure.engine.store.writer import LogWriter
from perdure.features.executions.follow_up import build_memory_extraction
from perdure.features.executions.late_pinning import TenantDefinitions
from perdure.features.sessions.service import TenantSessions
from perdure.features.sessions.turns import format_question
from perdure.observability.logs import current_execution
from perdure.runtime.actions.identity import Identity
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable.journal import Drained, Fenced, Suspended
from perdure.runtime.durable.run import Run
from perdure.runtime.execute import execute
from perdure.runtime.models.budget import Budget
from perdure.runtime.plan import Plan
from perdure.runtime.programs.program import Program
from perdure.runtime.programs.registry import find_program
from perdure.runtime.skills.skill import ExecutionSkills
from perdure.services import Services

log = logging.getLogger(__name__)

INTERNAL_ERROR = Error(
    code="internal_error",
    message="Perdure met an internal error. The worker's log has the details.",
)


class _Unreadable(Exception):
    """The execution was stored in a form that this release does not know."""


class ExecutionRunner:
    """One job's run of a claimed execution."""

    def __init__(self, row: ClaimedRow, writer: LogWriter, services: Services) -> None:
        self._row = row
        self._services = services
        self.journal = PostgresJournal(writer, row)
        self.durable_run = Run(self.journal)
        self.journal.on_error = self.durable_run.stop
        self.on_row_changed(row["job_id"], row["mail_count"])

    def on_row_changed(self, job_id: int | None, mail_count: int) -> None:
        """Stop if the job was fenced, or tell the run of new mail."""
        if job_id != self.journal.job_id:
            self.journal.close(Fenced())
            self.durable_run.stop(Fenced())
        elif mail_count > self.journal.mail_seen:
            self.durable_run.notify_mail()

    async def run(self) -> None:
        """Run the execution until it ends, suspends or is handed over. Raises Fenced."""
        journal = self.journal
        current_execution.set(journal.execution_id)  # each job has a task of its own
        try:
            try:
                program = find_program(self._read_plan())
                self._emit_start(program)
                outcome = await self._execute(program)
                request = program.plan.request
                follower = build_memory_extraction(self._row, request, outcome, journal.meter.usage)
                question = format_question(program.plan) if request.session else None
                await journal.end(outcome, follower, question)
            except _Unreadable as unreadable:
                await self._leave_for_another_worker(str(unreadable))
            except Drained:
                await journal.hand_over()
            except Suspended:
                pass
        except Exception:
            log.exception("Execution %s met an internal error", journal.execution_id)
            await journal.end(Outcome(error=INTERNAL_ERROR))
        finally:
            journal.close(Fenced())
            journal.on_error = None  # a cycle would keep the run in memory until a collection

    def _read_plan(self) -> Plan:
        try:
            return Plan.decode(self._row["plan"])
        except ValidationError as error:
            raise _Unreadable(f"its plan ({describe(error.errors())})") from None

    def _emit_start(self, program: Program) -> None:
        if not self.journal.is_fresh:
            self.journal.emit_first(ExecutionResumed())  # its journal may yet prove unreadable
            return
        self.journal.emit(ExecutionStarted())
        if choice := program.explain_strategy():
            self.journal.emit(choice)

    async def _leave_for_another_worker(self, unreadable: str) -> None:
        if await self.journal.postpone() % POSTPONEMENTS_PER_WARNING == 1:
            message = "Execution %s is left for a newer worker, because this one cannot read %s"
            log.warning(message, self.journal.execution_id, unreadable)

    async def _build_context(self, plan: Plan) -> ExecutionContext:
        row = self._row
        services = self._services
        tenant = row["tenant"]
        exports_spans = services.settings.otlp_traces_url is not None
        return ExecutionContext(
            run=self.durable_run,
            budget=Budget(plan.request.limits, self.journal.meter),
            tenant=tenant,
            agent=row["agent"],
            workspace=services.workspaces.open_unchecked(tenant, row["workspace"] or row["id"]),
            sessions=TenantSessions(services.sessions, tenant, row["id"], plan.user),
            catalog=await retry_on_outage(
                lambda: services.actions.load_tenant_config(tenant, plan.actions)
            ),
            skills=ExecutionSkills(plan.skills, services.skills.open_library(tenant)),
            definitions=TenantDefinitions(
                services.planner, tenant, plan.request, Identity(plan.user, plan.context)
            ),
            interceptor=services.interceptor,
            load_secrets=partial(services.secrets.load_for_run, row["id"]),
            trace=Trace.of(row["id"], plan.traceparent, exports_spans),
        )

    async def _execute(self, program: Program) -> Outcome:
        try:
            return await execute(program, await self._build_context(program.plan))
        except Failure as failure:
            return Outcome(error=Error(code=failure.code, message=failure.message))
        except ValidationError as error:
            if not self.journal.has_only_read:
                raise
            raise _Unreadable(f"its journal ({describe(error.errors())})") from None
