"""/v1/schedules"""

from fastapi import APIRouter, Response

from perdure.core.paging import build_page
from perdure.features.schedules.service import Schedule, ScheduleDefinition
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    NameInPath,
    Page,
    reply,
    requires_scope,
)

router = APIRouter(prefix="/v1/schedules", tags=["schedules"], route_class=AuthedRoute)


@router.get("", response_model=Page[Schedule], openapi_extra=requires_scope("read"))
async def list_schedules(
    request: AuthedRequest, cursor: str | None = None, limit: Limit = 100
) -> Response:
    """List schedules by name."""
    found = await request.services.schedules.search(request.caller, cursor or "", limit + 1)
    return reply(build_page([(schedule.name, schedule) for schedule in found], limit))


@router.put("/{name}", response_model=Schedule, openapi_extra=requires_scope("run"))
async def put_schedule(
    request: AuthedRequest, name: NameInPath, definition: ScheduleDefinition
) -> Response:
    """Make it or replace it. It fires as this key."""
    return reply(await request.services.schedules.put(request.caller, name, definition))


@router.get("/{name}", response_model=Schedule, openapi_extra=requires_scope("read", "run"))
async def get_schedule(request: AuthedRequest, name: NameInPath) -> Response:
    return reply(await request.services.schedules.get(request.caller, name))


@router.delete("/{name}", response_model=Schedule, openapi_extra=requires_scope("run"))
async def delete_schedule(request: AuthedRequest, name: NameInPath) -> Response:
    """Delete a schedule. The executions that it started go on."""
    return reply(await request.services.schedules.delete(request.caller, name))


@router.post("/{name}/pause", response_model=Schedule, openapi_extra=requires_scope("run"))
async def pause_schedule(request: AuthedRequest, name: NameInPath) -> Response:
    return reply(await request.services.schedules.pause(request.caller, name))


@router.post("/{name}/resume", response_model=Schedule, openapi_extra=requires_scope("run"))
async def resume_schedule(request: AuthedRequest, name: NameInPath) -> Response:
    """Resume a schedule.

    It fires as this key from now on. What fell in the pause is not made up for.
    """
    return reply(await request.services.schedules.resume(request.caller, name))
