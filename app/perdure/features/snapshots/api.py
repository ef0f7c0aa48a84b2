"""A flow's snapshots: /v1/executions/{id}/snapshot, and /v1/snapshots"""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from perdure.core.records import Execution
from perdure.features.snapshots.service import Export, FlowSnapshot, Readiness, StoredVersion
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    IdempotencyKey,
    Page,
    reply,
    requires_scope,
)

router = APIRouter(prefix="/v1", tags=["flows"], route_class=AuthedRoute)

_FOLLOW = requires_scope("read", "run")


@router.get("/executions/{id}/snapshot", response_model=FlowSnapshot, openapi_extra=_FOLLOW)
async def get_snapshot(
    request: AuthedRequest, id: str, version: Annotated[int | None, Query(ge=1, lt=2**31)] = None
) -> Response:
    """Return the flow as it is now, or one of its stored versions."""
    return reply(await request.services.snapshots.read(request.caller.tenant, id, version))


@router.get("/executions/{id}/snapshots", response_model=Page[StoredVersion], openapi_extra=_FOLLOW)
async def list_snapshots(request: AuthedRequest, id: str) -> Response:
    """List the stored versions, newest first. The last three are kept."""
    versions = await request.services.snapshots.list_versions(request.caller.tenant, id)
    return reply({"items": versions, "next_cursor": None})


@router.get(
    "/executions/{id}/snapshot/export", response_model=Export, openapi_extra=requires_scope("admin")
)
async def export_snapshot(request: AuthedRequest, id: str) -> Response:
    """Export a flow. This does not stop it. To move a flow, cancel it first."""
    return reply(await request.services.snapshots.export(request.caller, id))


@router.post("/snapshots/check", response_model=Readiness, openapi_extra=requires_scope("read"))
async def check_snapshot(request: AuthedRequest, export: Export) -> Response:
    """Report what is missing for an export to run here."""
    return reply(await request.services.snapshots.check(request.caller.tenant, export))


@router.post(
    "/snapshots/import",
    status_code=202,
    response_model=Execution,
    openapi_extra=requires_scope("admin"),
)
async def import_snapshot(
    request: AuthedRequest, export: Export, idempotency_key: IdempotencyKey = None
) -> Response:
    """Start an execution that carries on from an export, and asks anew for its open approvals."""
    return reply(
        await request.services.snapshots.import_flow(request.caller, export, idempotency_key), 202
    )
