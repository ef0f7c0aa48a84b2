"""An execution as one file. It is a stored format."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.models import read_as
from perdure.core.records import Execution, Record
from perdure.runtime.durable.journal import JournalEntry
from perdure.runtime.plan import Plan
from perdure.runtime.recording.recording import Recording

FORMAT = "perdure.execution"
VERSION = 1
Redaction = Literal["none", "marked", "content"]


class ExecutionExport(Record):
    """An execution's plan, journal and events, as one document."""

    format: Literal["perdure.execution"]
    version: Literal[1]
    exported_by: str = Field(description="The release of Perdure.")
    exported_at: datetime
    redaction: Redaction
    execution: Execution
    plan: dict[str, Json] = Field(description="The request, with every definition pinned.")
    context_tokens: dict[str, int] = Field(description="By model. A task cuts its evidence to fit.")
    base: dict[str, Json] | None = Field(description="For an imported flow: its oldest snapshot.")
    journal: list[JournalEntry]
    events: list[dict[str, Json]]

    def recording(self) -> Recording:
        """Read its plan and journal. Raises Invalid."""
        return Recording(read_as(Plan, self.plan), self.journal, self.base)


def read_export(document: Json) -> ExecutionExport:
    """Check a document, and return it as an export. Raises Invalid."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Invalid("It is not an export of an execution. `perdure export ID` makes one.")
    if (version := document.get("version")) != VERSION:
        raise Invalid(f"Its version is {version!r}, and this release reads only {VERSION}.")
    return read_as(ExecutionExport, document)
