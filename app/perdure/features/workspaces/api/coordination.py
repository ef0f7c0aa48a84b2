"""/v1/workspaces/{name}/checkpoints and /leases"""

from fastapi import Response

from perdure.core.paging import build_page
from perdure.features.workspaces.api.shared import (
    READ,
    WRITE,
    make_workspace_router,
    open_workspace,
)
from perdure.features.workspaces.coordination import (
    Checkpoint,
    GrantedLease,
    Lease,
    LeaseClaim,
    LeaseRenewal,
    LeaseToken,
    NewCheckpoint,
)
from perdure.http.routing import AuthedRequest, Limit, Page, reply
from perdure.runtime.workspace.names import RecordId, StoreName

router = make_workspace_router("checkpoints and leases")


@router.get("/checkpoints", response_model=Page[Checkpoint], openapi_extra=READ)
async def list_checkpoints(
    request: AuthedRequest, name: StoreName, cursor: str = "", limit: Limit = 100
) -> Response:
    workspace = await open_workspace(request, name)
    found = await workspace.checkpoints.search(cursor, limit + 1)
    return reply(build_page([(checkpoint.name, checkpoint) for checkpoint in found], limit))


@router.put("/checkpoints/{id}", response_model=Checkpoint, openapi_extra=WRITE)
async def put_checkpoint(
    request: AuthedRequest, name: StoreName, id: RecordId, body: NewCheckpoint
) -> Response:
    """Save a checkpoint. 409 if it is not at `expected_version`, or if the `lease` is not held."""
    workspace = await open_workspace(request, name)
    return reply(await workspace.checkpoints.save(id, body))


@router.get("/checkpoints/{id}", response_model=Checkpoint, openapi_extra=READ)
async def get_checkpoint(request: AuthedRequest, name: StoreName, id: str) -> Response:
    workspace = await open_workspace(request, name)
    return reply(await workspace.checkpoints.get(id))


@router.delete("/checkpoints/{id}", response_model=Checkpoint, openapi_extra=WRITE)
async def delete_checkpoint(request: AuthedRequest, name: StoreName, id: str) -> Response:
    workspace = await open_workspace(request, name)
    return reply(await workspace.checkpoints.delete(id))


@router.post("/leases/{id}", response_model=GrantedLease, openapi_extra=WRITE)
async def claim_lease(
    request: AuthedRequest, name: StoreName, id: RecordId, body: LeaseClaim
) -> Response:
    """Claim a lease. 409 while another owner holds it."""
    workspace = await open_workspace(request, name)
    return reply(await workspace.leases.claim(id, body))


@router.get("/leases/{id}", response_model=Lease, openapi_extra=READ)
async def get_lease(request: AuthedRequest, name: StoreName, id: str) -> Response:
    """Return a lease. 404 if nobody holds it."""
    workspace = await open_workspace(request, name)
    return reply(await workspace.leases.get(id))


@router.post("/leases/{id}/renew", response_model=Lease, openapi_extra=WRITE)
async def renew_lease(
    request: AuthedRequest, name: StoreName, id: str, body: LeaseRenewal
) -> Response:
    workspace = await open_workspace(request, name)
    return reply(await workspace.leases.renew(id, body.token, body.seconds))


@router.post("/leases/{id}/release", response_model=Lease, openapi_extra=WRITE)
async def release_lease(
    request: AuthedRequest, name: StoreName, id: str, body: LeaseToken
) -> Response:
    workspace = await open_workspace(request, name)
    return reply(await workspace.leases.renew(id, body.token, 0))
