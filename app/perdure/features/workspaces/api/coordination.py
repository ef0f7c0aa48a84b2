"""/v1/workspaces/{name}/checkpoints and /leases"""

from fastapi import Response

from perdure.features.workspaces.api.shared import READ, WRITE, opened, workspace_router
from perdure.features.workspaces.coordination import (
    Checkpoint,
    GrantedLease,
    Lease,
    LeaseClaim,
    LeaseRenewal,
    LeaseToken,
    NewCheckpoint,
)
from perdure.http.routing import AuthedRequest, Limit, Page, page, reply
from perdure.runtime.workspace.names import RecordId, StoreName

router = workspace_router("checkpoints and leases")


@router.get("/checkpoints", response_model=Page[Checkpoint], openapi_extra=READ)
async def list_checkpoints(
    call: AuthedRequest, name: StoreName, cursor: str = "", limit: Limit = 100
) -> Response:
    found = await (await opened(call, name)).checkpoints.search(cursor, limit + 1)
    return reply(page(found, limit, lambda checkpoint: checkpoint.name))


@router.put("/checkpoints/{id}", response_model=Checkpoint, openapi_extra=WRITE)
async def put_checkpoint(
    call: AuthedRequest, name: StoreName, id: RecordId, request: NewCheckpoint
) -> Response:
    """409 if it is not at `expected_version`, or if the `lease` is not held."""
    return reply(await (await opened(call, name)).checkpoints.save(id, request))


@router.get("/checkpoints/{id}", response_model=Checkpoint, openapi_extra=READ)
async def get_checkpoint(call: AuthedRequest, name: StoreName, id: str) -> Response:
    return reply(await (await opened(call, name)).checkpoints.get(id))


@router.delete("/checkpoints/{id}", response_model=Checkpoint, openapi_extra=WRITE)
async def delete_checkpoint(call: AuthedRequest, name: StoreName, id: str) -> Response:
    return reply(await (await opened(call, name)).checkpoints.delete(id))


@router.post("/leases/{id}", response_model=GrantedLease, openapi_extra=WRITE)
async def claim_lease(
    call: AuthedRequest, name: StoreName, id: RecordId, request: LeaseClaim
) -> Response:
    """409 while another owner holds it."""
    return reply(await (await opened(call, name)).leases.claim(id, request))


@router.get("/leases/{id}", response_model=Lease, openapi_extra=READ)
async def get_lease(call: AuthedRequest, name: StoreName, id: str) -> Response:
    """404 if nobody holds it."""
    return reply(await (await opened(call, name)).leases.get(id))


@router.post("/leases/{id}/renew", response_model=Lease, openapi_extra=WRITE)
async def renew_lease(
    call: AuthedRequest, name: StoreName, id: str, request: LeaseRenewal
) -> Response:
    return reply(await (await opened(call, name)).leases.renew(id, request.token, request.seconds))


@router.post("/leases/{id}/release", response_model=Lease, openapi_extra=WRITE)
async def release_lease(
    call: AuthedRequest, name: StoreName, id: str, request: LeaseToken
) -> Response:
    return reply(await (await opened(call, name)).leases.renew(id, request.token, 0))
