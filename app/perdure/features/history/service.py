"""Searching past executions, and adding up what they spent."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from pydantic import Field
from pydantic_core import from_json

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.ids import id_at
from perdure.core.records import Record, Status, Usage
from perdure.core.users import get_session_name
from perdure.db.database import Database
from perdure.features.history import store
from perdure.features.history.store import Grouping as Grouping
from perdure.features.history.store import Interval as Interval

MAX_SCANNED = 2000
SUBJECT_CHARS = 200
MAX_EXECUTIONS = 100_000
MAX_EVENTS = 200_000
_SURROGATE = re.compile(r"\\ud[89a-f][0-9a-f]{2}")
"""As JSON escapes one. The reader of partial JSON refuses those that stand alone."""


class ExecutionSummary(Record):
    id: str
    status: Status
    subject: str = Field(description="How its goal, or else its input, begins.")
    route: str = Field(
        description="A task's strategy; `flow`, for DAGs too; `workflow`; or else `direct`."
    )
    agent: str | None
    flow: str | None
    workflow: str | None
    workflow_version: int | None
    user: str | None
    session: str | None
    usage: Usage
    created_at: datetime
    ended_at: datetime | None


class Spending(Record):
    start: datetime = Field(description="Of the hour or the day, in UTC, in which they were made.")
    name: str | None = Field(
        description="Null for executions of no stored agent, flow or workflow."
    )
    executions: int
    model_requests: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None = Field(description="Of the requests whose price is known.")


class UsageReport(Record):
    items: list[Spending]
    truncated: bool = Field(description="There were too many, and the oldest are left out.")


@dataclass(frozen=True)
class Period:
    """A span of time, which may be open at either end."""

    since: datetime | None = None
    until: datetime | None = None

    @property
    def ids(self) -> tuple[str, str]:
        """The ids between which those of its executions lie."""
        return (
            id_at("ex", self.since) if self.since else "ex_",
            id_at("ex", self.until) if self.until else "ex_g",
        )


@dataclass(frozen=True)
class HistoryService:
    """Queries over many of a tenant's executions."""

    database: Database

    async def search(
        self,
        tenant: str,
        text: str,
        filters: Mapping[str, str | int | None],
        period: Period,
        before: str | None,
        limit: int,
    ) -> tuple[list[ExecutionSummary], str | None]:
        """Return a page, which may be short or empty, and the cursor to go on from."""
        oldest, newest = period.ids
        ids = (oldest, min(newest, before or newest))
        encoded = codec.dumps(text)[1:-1]
        rows = await store.find_candidates(
            self.database, tenant, ids, filters, encoded, scan=MAX_SCANNED, limit=limit + 1
        )
        shown = rows[:limit]
        has_more = len(rows) > limit or any(row["is_last"] for row in rows)
        found = [summary for row in shown if (summary := _summarize_if_matching(row, encoded))]
        return found, shown[-1]["id"] if has_more else None

    async def report_usage(
        self, tenant: str, period: Period, by: Grouping, interval: Interval
    ) -> UsageReport:
        oldest, newest = period.ids
        events = MAX_EVENTS if by == "model" else None  # only the log says which model answered
        async with self.database.connection() as connection:
            cut = await store.find_first_beyond(
                connection, tenant, period.ids, MAX_EXECUTIONS, events
            )
            rows = await store.sum_spending(
                connection, tenant, (cut or oldest, newest), by, interval
            )
        return UsageReport(items=[Spending(**row) for row in rows], truncated=cut is not None)


def _summarize_if_matching(row: store.CandidateRow, encoded: str) -> ExecutionSummary | None:
    """Summarize an execution if its own fields hold the text.

    A plan also holds prompts and actions, which every execution of one agent shares.
    """
    request = _parse_head(row["plan"]).get("request", {})
    outcome = _parse_head(row["outcome"])
    asked = [request.get("goal"), request.get("input")]
    whose = {"user": row["user_id"], "session": row["session"] and get_session_name(row["session"])}
    own: list[Json] = [row["id"], row["agent"], row["flow"], row["workflow"], *whose.values()]
    own += [*asked, _parse_head(row["metadata"]), *map(outcome.get, ("text", "data", "error"))]
    if not any(encoded.lower() in codec.dumps(part).lower() for part in own if part is not None):
        return None
    subject = next((codec.as_text(part) for part in asked if part is not None), "")
    return ExecutionSummary.model_validate(
        {**row, **whose, "subject": subject[:SUBJECT_CHARS], "usage": codec.loads(row["usage"])}
    )


def _parse_head(encoded: str | None) -> dict[str, Json]:
    """Parse an object as far as it goes, since it may have been cut short."""
    try:
        head: dict[str, Json] = codec.loads(encoded or "{}")
    except ValueError:
        head = from_json(
            _SURROGATE.sub(r"\\ufffd", encoded or ""), allow_partial="trailing-strings"
        )
    return head
