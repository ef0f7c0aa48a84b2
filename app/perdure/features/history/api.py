"""/v1/search/executions and /v1/usage, and an execution's /brief and /graph"""

from datetime import timedelta
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime

from perdure.core import clock
from perdure.core.models import Name
from perdure.core.records import Status
from perdure.core.users import UserId
from perdure.features.definitions.service import VERSION_PATTERN
from perdure.features.executions.service import build_execution_filters
from perdure.features.history.outlines import Brief
from perdure.features.history.service import (
    ExecutionSummary,
    Grouping,
    Interval,
    Period,
    UsageQuery,
    UsageReport,
)
from perdure.features.schedules.cron import Zone
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    DefinitionQuery,
    ExecutionCursor,
    Page,
    reply,
    requires_scope,
)
from perdure.runtime.flows.graph import Graph

router = APIRouter(prefix="/v1", tags=["history"], route_class=AuthedRoute)

_READ = requires_scope("read")


@router.get("/search/executions", response_model=Page[ExecutionSummary], openapi_extra=_READ)
async def search_executions(
    request: AuthedRequest,
    q: Annotated[
        str,
        Query(
            max_length=200, description="In what it was asked, its actions' calls or its outcome."
        ),
    ] = "",
    status: Status | None = None,
    agent: DefinitionQuery = None,
    flow: DefinitionQuery = None,
    workflow: DefinitionQuery = None,
    session: str | None = None,
    user: UserId | None = None,
    agent_version: Annotated[str | None, Query(pattern=VERSION_PATTERN)] = None,
    feedback: Literal["negative", "neutral", "positive"] | None = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    cursor: ExecutionCursor = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 100,
) -> Response:
    """Search executions, newest first. A page may be short and still have a cursor."""
    filters = build_execution_filters(status, agent, flow, session, workflow, user)
    filters |= {"agent_version": agent_version, "sentiment": feedback}
    items, next_cursor = await request.services.history.search(
        request.caller.tenant, q, filters, Period(since, until), cursor, limit
    )
    return reply({"items": items, "next_cursor": next_cursor})


@router.get("/usage", response_model=UsageReport, openapi_extra=_READ)
async def get_usage(
    request: AuthedRequest,
    by: Grouping = "agent",
    then_by: Annotated[list[Grouping] | None, Query(description="Repeat it for several.")] = None,
    interval: Interval = "day",
    timezone: Annotated[Zone, Query(description="In which days and months begin.")] = "UTC",
    agent: Annotated[Name | None, Query(description="Or a flow's or a workflow's name.")] = None,
    model: Annotated[str | None, Query(max_length=200, pattern=r"^[^\x00]+$")] = None,
    user: UserId | None = None,
    since: Annotated[AwareDatetime | None, Query(description="By default, 30 days ago.")] = None,
    until: AwareDatetime | None = None,
) -> Response:
    """Report tokens and cost over time. By `agent`, flows and workflows count under their names."""
    query = UsageQuery(
        by=[by, *(then_by or ())],
        interval=interval,
        timezone=timezone,
        since=since or clock.now() - timedelta(days=30),
        until=until,
        only={"agent": agent, "model": model, "user": user},
    )
    return reply(await request.services.history.report_usage(request.caller.tenant, query))


@router.get("/executions/{id}/brief", response_model=Brief, openapi_extra=_READ)
async def get_brief(request: AuthedRequest, id: str) -> Response:
    """Return what the execution was asked."""
    return reply(await request.services.outlines.read_brief(request.caller.tenant, id))


@router.get("/executions/{id}/graph", response_model=Graph, openapi_extra=_READ)
async def get_graph(request: AuthedRequest, id: str) -> Response:
    """Return the flow or DAG as it was pinned, with the first 20 plans that a model wrote."""
    return reply(await request.services.outlines.draw_graph(request.caller.tenant, id))
