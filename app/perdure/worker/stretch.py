"""One claimed job: running an execution until it ends, suspends or is lost."""

import logging

from pydantic import ValidationError

from perdure.observability.logs import current_execution
from perdure.runtime.core.declared import describe
from perdure.runtime.core.errors import Failure
from perdure.runtime.core.events import ExecutionResumed, ExecutionStarted
from perdure.runtime.core.records import Error, Outcome
from perdure.runtime.core.trace import Trace
from perdure.runtime.durable.journal import Drained, Fenced, Suspended
from perdure.runtime.durable.run import Run, patiently
from perdure.runtime.plan import Plan, execute
from perdure.runtime.strategy import plain_choice
from perdure.services.memory import extraction_after
from perdure.services.services import Services
from perdure.services.sessions import Surroundings
from perdure.store.executions import Row
from perdure.store.journal import PostgresJournal
from perdure.store.queue import POSTPONEMENTS_PER_WARNING
from perdure.store.writer import LogWriter

log = logging.getLogger(__name__)

INTERNAL_ERROR = Error(
    code="internal_error",
    message="Perdure met an internal error. The worker's log has the details.",
)


class _Unreadable(Exception):
    """The execution was stored in a form that this release does not know."""


class Stretch:
    def __init__(self, row: Row, writer: LogWriter, services: Services) -> None:
        self._row, self._actions, self._skills = row, services.actions, services.skills
        self._around = Surroundings(
            services.sessions, row["tenant"], row["agent"], row["workspace"] or row["id"]
        )
        self._exports_spans = services.settings.otlp_traces_url is not None
        self.journal = PostgresJournal(writer, row)
        self.run = Run(self.journal)
        self.journal.on_error = self.run.stop
        self.hear(row["job_id"], row["mail_count"])

    def hear(self, job_id: int | None, mail_count: int) -> None:
        """What the execution's row says now."""
        if job_id != self.journal.job_id:
            self.journal.close(Fenced())
            self.run.stop(Fenced())
        elif mail_count > self.journal.mail_seen:
            self.run.notify_mail()

    async def play(self) -> None:
        """Raises Fenced."""
        journal = self.journal
        current_execution.set(journal.execution_id)  # each job has a task of its own
        try:
            try:
                plan = self._read_plan()
                self._announce(plan)
                outcome, spent = await self._outcome(plan), journal.meter.usage
                await journal.end(
                    outcome, extraction_after(self._row, plan.request, outcome, spent)
                )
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

    def _announce(self, plan: Plan) -> None:
        if not self.journal.is_fresh:
            self.journal.open_with(ExecutionResumed())  # its journal may yet prove unreadable
            return
        self.journal.emit(ExecutionStarted())
        if choice := plain_choice(plan.request):
            self.journal.emit(choice)

    async def _leave_for_another_worker(self, unreadable: str) -> None:
        if await self.journal.postpone() % POSTPONEMENTS_PER_WARNING == 1:
            message = "Execution %s is left for a newer worker, because this one cannot read %s"
            log.warning(message, self.journal.execution_id, unreadable)

    async def _outcome(self, plan: Plan) -> Outcome:
        try:
            world = await patiently(lambda: self._actions.offer(self._row["tenant"], plan.actions))
            library = self._skills.library(self._row["tenant"])
            trace = Trace.of(self._row["id"], plan.traceparent, self._exports_spans)
            return await execute(plan, self.run, world, library, self._around, trace)
        except Failure as failure:
            return Outcome(error=Error(code=failure.code, message=failure.message))
        except ValidationError as error:
            if not self.journal.has_only_read:
                raise
            raise _Unreadable(f"its journal ({describe(error.errors())})") from None
