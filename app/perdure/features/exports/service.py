"""Exporting an execution as one file."""

from dataclasses import dataclass
from functools import partial

from perdure import __version__
from perdure.core import clock, codec
from perdure.core.errors import Forbidden
from perdure.core.threads import in_thread
from perdure.db.database import Database
from perdure.engine.store import event_log, executions, recordings
from perdure.features.access.caller import Caller
from perdure.features.audit import store as audit_store
from perdure.features.catalog.service import Catalog
from perdure.features.executions.service import require_found
from perdure.runtime.recording import redaction
from perdure.runtime.recording.export import ExecutionExport, Redaction
from perdure.runtime.tasks.state import find_smallest_window


@dataclass(frozen=True)
class ExportService:
    """The export of an execution, redacted as asked."""

    database: Database
    catalog: Catalog

    async def export(self, caller: Caller, id: str, redact: Redaction) -> ExecutionExport:
        """Export an execution as it is now, whether or not it has ended."""
        async with recordings.read_consistently(self.database) as connection:
            row = require_found(await executions.find(connection, caller.tenant, id), id)
            recording = await recordings.read(connection, id)
            events = [codec.loads(event.data) async for event in event_log.read_all(connection, id)]
        if redact == "none" and redaction.has_marks(recording) and not caller.has_scope("admin"):
            message = "Its actions mark values to hide. Ask for redact=marked, or use an admin key."
            raise Forbidden(message, code="missing_scope")
        tenant_config = self.catalog.get_tenant_config(caller.tenant)
        request = recording.plan.request
        aliases = {request.model, *request.stage_models.values()} & tenant_config.profiles.keys()
        export = ExecutionExport(
            format="perdure.execution",
            version=1,
            exported_by=__version__,
            exported_at=clock.now(),
            redaction="none",
            execution=executions.as_execution(row),
            plan=codec.loads(recording.plan.encode()),
            context_tokens={
                alias: find_smallest_window(tenant_config.models(alias)) for alias in aliases
            },
            base=recording.base,
            journal=redaction.hide_links(recording.entries),
            events=events,
        )
        if redact != "none":
            hide = redaction.redact_marked if redact == "marked" else redaction.redact_content
            export = await in_thread(partial(hide, export))
        async with self.database.connection() as connection:
            await audit_store.record(
                connection, caller.tenant, caller, "execution.exported", id, redact=redact
            )
        return export
