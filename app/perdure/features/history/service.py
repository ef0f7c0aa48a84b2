"""Searching past executions, and adding up what they spent."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import NamedTuple

from pydantic import Field

from perdure.core import codec
from perdure.core.ids import id_at
from perdure.core.records import Record, Status, Usage
from perdure.core.threads import in_thread
from perdure.core.users import get_session_name
from perdure.db.database import Connection, Database
from perdure.engine.store import executions, recordings
from perdure.features.history import indexing, store, usage_store, words
from perdure.features.history.store import Selection
from perdure.features.history.usage_store import Grouping as Grouping
from perdure.features.history.usage_store import Interval as Interval
from perdure.features.history.usage_store import UsageQuery as UsageQuery

MAX_SCANNED = 2000
"""How many of the newest a search reads before it asks the index, which a common word slows."""
MAX_UNINDEXED = 5000
"""How many executions that the workers have not taken in yet one request reads for itself."""
MAX_USAGE_ROWS = 20_000
SUBJECT_CHARS = 200


class ExecutionSummary(Record):
    id: str
    status: Status
    subject: str = Field(description="How its goal, or else its input, begins.")
    route: str = Field(
        description="A task's strategy; `flow`, for DAGs too; `workflow`; or else `direct`."
    )
    agent: str | None
    agent_revision: int | None
    flow: str | None
    workflow: str | None
    workflow_version: int | None
    user: str | None
    session: str | None
    usage: Usage
    error_code: str | None
    retried_by: str | None
    sentiment: str | None = Field(description="Of its feedback: negative, neutral or positive.")
    created_at: datetime
    ended_at: datetime | None


class Spending(Record):
    """What one group spent in one interval. Only the names that it is grouped by are set."""

    start: datetime = Field(description="Of the hour, the day or the month.")
    name: str | None = Field(description="The value of the field that `by` names.")
    agent: str | None = Field(description="A stored agent, flow or workflow.")
    model: str | None
    route: str | None
    user: str | None
    executions: int = Field(description="That began. By model: that first asked that model.")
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


class _Matches(NamedTuple):
    ids: list[str]
    """Newest first."""
    searched_to: str | None = None
    """If set, only the executions from this one on were searched."""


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
        """Return a page, and the cursor to go on from."""
        oldest, newest = period.ids
        among = Selection(tenant, oldest, min(newest, before or newest), filters)
        async with recordings.read_consistently(self.database) as connection:
            if query := words.encode_query(text):
                ids, searched_to = await _find_matches(connection, among, query, limit + 1)
            else:
                ids, searched_to = _Matches(await store.list_newest(connection, among, limit + 1))
        async with self.database.connection() as connection:
            rows = await store.read_summaries(connection, ids[:limit])
            found = [_summarize(row, await _read_subject(connection, row)) for row in rows]
        return found, ids[limit - 1] if len(ids) > limit else searched_to

    async def report_usage(self, tenant: str, query: UsageQuery) -> UsageReport:
        everything = Selection(tenant, *Period().ids, {})
        async with recordings.read_consistently(self.database) as connection:
            ids = await store.list_unindexed(connection, everything, MAX_UNINDEXED + 1)
            pending = await indexing.count_pending_usage(connection, ids[:MAX_UNINDEXED])
            rows = await usage_store.sum_up(connection, tenant, query, pending, MAX_USAGE_ROWS + 1)
        return UsageReport(
            items=[Spending(**row, name=row[query.by[0]]) for row in rows[:MAX_USAGE_ROWS][::-1]],
            truncated=len(rows) > MAX_USAGE_ROWS or len(ids) > MAX_UNINDEXED,
        )


async def _find_matches(
    connection: Connection, among: Selection, query: str, limit: int
) -> _Matches:
    """Find at least `limit` matches, or all that there are in as much as one call can search."""
    searched_to = None
    unindexed = await store.list_unindexed(connection, among, MAX_UNINDEXED + 1)
    if len(unindexed) > MAX_UNINDEXED:  # as after an upgrade, until the workers have caught up
        among = among._replace(after=unindexed.pop())
        searched_to = unindexed[-1]
    found = set(await indexing.find_matching(connection, unindexed, query))
    newest = await store.list_newest(connection, among, MAX_SCANNED)
    found.update(await store.find_among(connection, newest, query))
    if len(newest) == MAX_SCANNED:
        among_newest = [id for id in found if id >= newest[-1]]
        older = among._replace(before=newest[-1])
        is_enough = len(among_newest) >= limit
        looked_up = None if is_enough else await store.look_up(connection, older, query, limit)
        if looked_up is None:
            return _Matches(sorted(among_newest, reverse=True), newest[-1])
        found.update(looked_up)
    in_reach = (id for id in found if id >= (searched_to or ""))
    return _Matches(sorted(in_reach, reverse=True), searched_to)


async def _read_subject(connection: Connection, row: store.SummaryRow) -> str:
    subject = words.find_subject(row["plan"])
    if subject or len(row["plan"]) < store.SUMMARY_CHARS:
        return subject
    whole = await executions.read_plan(connection, row["id"])  # a long prompt comes first
    return await in_thread(partial(words.find_subject, whole))


def _summarize(row: store.SummaryRow, subject: str) -> ExecutionSummary:
    error = words.parse_head(row["outcome"]).get("error") or {}
    return ExecutionSummary.model_validate(
        {
            **row,
            "user": row["user_id"],
            "session": row["session"] and get_session_name(row["session"]),
            "subject": subject[:SUBJECT_CHARS],
            "usage": codec.loads(row["usage"]),
            "error_code": error.get("code"),
        }
    )
