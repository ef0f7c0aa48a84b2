"""/v1/schedules"""

from fastapi import APIRouter, Response

from perdure.features.schedules.service import Schedule, ScheduleDefinition
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    NameInPath,
    Page,
    needs,
    page,
    reply,
)

router = APIRouter(prefix="/v1/schedules", tags=["schedules"], route_class=AuthedRoute)


@router.get("", response_model=Page[Schedule], openapi_extra=needs("read"))
async def list_schedules(
    call: AuthedRequest, cursor: str | None = None, limit: Limit = 100
) -> Response:
    """By name."""
    found = await call.services.schedules.search(call.caller, cursor or "", limit + 1)
    return reply(page(found, limit, lambda schedule: schedule.name))


@router.put("/{name}", response_model=Schedule, openapi_extra=needs("run"))
async def put_schedule(
    call: AuthedRequest, name: NameInPath, definition: ScheduleDefinition
) -> Response:
    """Make it or replace it. It fires as this key."""
    return reply(await call.services.schedules.put(call.caller, name, definition))


@router.get("/{name}", response_model=Schedule, openapi_extra=needs("read", "run"))
async def get_schedule(call: AuthedRequest, name: NameInPath) -> Response:
    return reply(await call.services.schedules.get(call.caller, name))


@router.delete("/{name}", response_model=Schedule, openapi_extra=needs("run"))
async def delete_schedule(call: AuthedRequest, name: NameInPath) -> Response:
    """The executions that it started go on."""
    return reply(await call.services.schedules.delete(call.caller, name))


@router.post("/{name}/pause", response_model=Schedule, openapi_extra=needs("run"))
async def pause_schedule(call: AuthedRequest, name: NameInPath) -> Response:
    return reply(await call.services.schedules.pause(call.caller, name))


@router.post("/{name}/resume", response_model=Schedule, openapi_extra=needs("run"))
async def resume_schedule(call: AuthedRequest, name: NameInPath) -> Response:
    """It fires as this key from now on. What fell in the pause is not made up for."""
    return reply(await call.services.schedules.resume(call.caller, name))
