"""A flow's snapshots: /v1/executions/{id}/snapshot, and /v1/snapshots"""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from perdure.core.records import Execution
from perdure.features.snapshots.service import Export, FlowSnapshot, Readiness, StoredVersion
from perdure.http.routing import AuthedRequest, AuthedRoute, IdempotencyKey, Page, needs, reply

router = APIRouter(prefix="/v1", tags=["flows"], route_class=AuthedRoute)

_FOLLOW = needs("read", "run")


@router.get("/executions/{id}/snapshot", response_model=FlowSnapshot, openapi_extra=_FOLLOW)
async def get_snapshot(
    call: AuthedRequest, id: str, version: Annotated[int | None, Query(ge=1, lt=2**31)] = None
) -> Response:
    """As the flow is now, or one of its stored versions."""
    return reply(await call.services.snapshots.read(call.caller.tenant, id, version))


@router.get("/executions/{id}/snapshots", response_model=Page[StoredVersion], openapi_extra=_FOLLOW)
async def list_snapshots(call: AuthedRequest, id: str) -> Response:
    """Newest first. The last three are kept."""
    versions = await call.services.snapshots.versions(call.caller.tenant, id)
    return reply({"items": versions, "next_cursor": None})


@router.get("/executions/{id}/snapshot/export", response_model=Export, openapi_extra=needs("admin"))
async def export_snapshot(call: AuthedRequest, id: str) -> Response:
    """This does not stop it. To move a flow, cancel it first."""
    return reply(await call.services.snapshots.export(call.caller, id))


@router.post("/snapshots/check", response_model=Readiness, openapi_extra=needs("read"))
async def check_snapshot(call: AuthedRequest, export: Export) -> Response:
    """What is missing for it to run here."""
    return reply(await call.services.snapshots.check(call.caller.tenant, export))


@router.post(
    "/snapshots/import", status_code=202, response_model=Execution, openapi_extra=needs("admin")
)
async def import_snapshot(
    call: AuthedRequest, export: Export, idempotency_key: IdempotencyKey = None
) -> Response:
    """A new execution carries on from it, and asks anew for the approvals that were open."""
    return reply(await call.services.snapshots.adopt(call.caller, export, idempotency_key), 202)
