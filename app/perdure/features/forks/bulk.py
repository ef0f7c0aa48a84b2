"""Retrying all the executions that failed in one way."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, Field

from perdure.core import clock
from perdure.core.errors import Conflict, Refusal, Throttled
from perdure.core.ids import new_id
from perdure.core.models import StrictModel, refuse_label
from perdure.core.records import Error, Record
from perdure.db.database import Database
from perdure.engine.store import steps
from perdure.features.access.caller import Bounds, Caller
from perdure.features.executions.service import build_execution_filters
from perdure.features.forks import store
from perdure.features.forks.service import ForkService, RetryRequest
from perdure.features.history.service import Period
from perdure.features.history.store import Selection
from perdure.runtime.calls.unknown import may_have_written

MAX_LISTED = 100
_Reference = Annotated[
    str,
    Field(pattern=r"^[A-Za-z0-9_.-]{1,100}(@([0-9]{1,9}|[a-z][a-z0-9_-]{0,31}))?$"),
    AfterValidator(refuse_label),
]


class BulkRetryRequest(StrictModel):
    """Which executions to retry. Those that have been retried never match."""

    status: Literal["failed"] = "failed"
    error_code: str | None = Field(None, pattern=r"^[a-z_]{1,100}$")
    agent: _Reference | None = Field(None, description="`name` or `name@revision`.")
    flow: _Reference | None = None
    workflow: _Reference | None = None
    since: AwareDatetime | None = Field(None, description="Only those that failed from then on.")
    until: AwareDatetime | None = Field(None, description="Only those that were made before then.")
    model: str | None = Field(None, description="For each retry, in place of its own.")
    in_session: bool = Field(False, description="A failed turn's retry takes its place.")
    dry_run: bool = Field(False, description="Only count them.")
    limit: int | None = Field(None, ge=1, le=10**9, description="Take only the oldest so many.")
    cursor: str | None = Field(None, pattern=r"^ex_[0-9a-f]{1,40}$")


class RefusedRetry(Record):
    execution_id: str
    error: Error


class BulkRetry(Record):
    matched: int = 0
    retried: int = 0
    refused: list[RefusedRetry] = Field(default_factory=list, description="The first 100.")
    is_throttled: bool = Field(False, description="The tenant's limits stopped it.")
    next_cursor: str | None = Field(None, description="Set if `limit` stopped it, or those did.")
    until: datetime = Field(description="Send it with the cursor, so that no retry is retried.")


@dataclass(frozen=True)
class BulkRetryService:
    """Retries of many executions, each judged as it would be alone. It is safe to repeat."""

    database: Database
    forks: ForkService

    async def retry(self, caller: Caller, request: BulkRetryRequest) -> BulkRetry:
        until = request.until or clock.now()
        found = await self._find(caller, request, until)
        taken = found[: request.limit]
        result = BulkRetry(matched=len(taken), until=until)
        if len(found) > len(taken):
            result.next_cursor = taken[-1].id
        cursor = request.cursor or "ex_0"
        for failed in () if request.dry_run else taken:
            retry = RetryRequest(
                model=request.model, in_session=request.in_session and failed.has_session
            )
            try:
                if failed.has_relatives:
                    await self._require_only_attempt(failed.id)
                await self.forks.start(caller, failed.id, retry, None, new_id("ex"))
                result.retried += 1
            except Refusal as refusal:
                if len(result.refused) < MAX_LISTED:
                    error = Error(code=refusal.code, message=refusal.message)
                    result.refused.append(RefusedRetry(execution_id=failed.id, error=error))
                if isinstance(refusal, Throttled) and not failed.has_user:
                    result.is_throttled = True
                    result.next_cursor = cursor
                    break
            cursor = failed.id
        return result

    async def _require_only_attempt(self, id: str) -> None:
        """Refuse one whose job a relative is doing, as after a try on another model."""
        async with self.database.connection() as connection:
            if retry := await store.find_originals_retry(connection, id):
                raise _build_repeat_error(f"It is a fork, and its original was retried as {retry}")
            kept = {call.id for call in await steps.read_action_records(connection, id)}
            for fork in await store.list_descendants(connection, id):
                for call in await steps.read_action_records(connection, fork):
                    is_to_come = call.effect != "read" and call.status == "waiting"
                    if call.id not in kept and (is_to_come or may_have_written(call)):
                        raise _build_repeat_error(f"Its fork {fork} has called {call.action}")

    async def _find(
        self, caller: Caller, request: BulkRetryRequest, until: datetime
    ) -> list[store.FailedRow]:
        filters = build_execution_filters(
            "failed", request.agent, request.flow, None, request.workflow
        )
        if caller.bounds != Bounds():
            filters["key_id"] = caller.key_id
        oldest, newest = Period(None, until).ids
        among = Selection(caller.tenant, request.cursor or oldest, newest, filters)
        limit = request.limit and request.limit + 1
        async with self.database.connection() as connection:
            return await store.list_failed(
                connection, among, request.since, request.error_code, limit
            )


def _build_repeat_error(cause: str) -> Conflict:
    message = f"{cause}, so a retry could repeat a write. If you want one, retry it by itself."
    return Conflict(message, code="would_repeat_writes")
