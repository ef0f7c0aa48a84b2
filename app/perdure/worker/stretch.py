"""One claimed job: running an execution until it ends, suspends or is lost."""

import logging

from perdure.observability.logs import current_execution
from perdure.runtime.core import codec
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
from perdure.store.writer import LogWriter

log = logging.getLogger(__name__)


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
        journal.emit(ExecutionStarted() if journal.is_fresh else ExecutionResumed())
        try:
            try:
                plan = Plan.model_validate(codec.loads(self._row["plan"]))
                if journal.is_fresh and (choice := plain_choice(plan.request)):
                    journal.emit(choice)
                outcome, spent = await self._outcome(plan), journal.meter.usage
                await journal.end(
                    outcome, extraction_after(self._row, plan.request, outcome, spent)
                )
            except Drained:
                await journal.hand_over()
            except Suspended:
                pass
        except Exception:
            log.exception("Execution %s met an internal error", journal.execution_id)
            message = "Perdure met an internal error. The worker's log has the details."
            await journal.end(Outcome(error=Error(code="internal_error", message=message)))
        finally:
            journal.close(Fenced())
            journal.on_error = None  # a cycle would keep the run in memory until a collection

    async def _outcome(self, plan: Plan) -> Outcome:
        try:
            world = await patiently(lambda: self._actions.offer(self._row["tenant"], plan.actions))
            library = self._skills.library(self._row["tenant"])
            trace = Trace.of(self._row["id"], plan.traceparent, self._exports_spans)
            return await execute(plan, self.run, world, library, self._around, trace)
        except Failure as failure:
            return Outcome(error=Error(code=failure.code, message=failure.message))
