"""/v1/workspaces as wholes, and searching one."""

from fastapi import APIRouter, Response

from perdure.core.models import StrictModel
from perdure.features.workspaces.api.shared import READ, WRITE, opened
from perdure.features.workspaces.service.workspace import Pruned, WorkspaceName, WorkspaceSummary
from perdure.features.workspaces.service.workspaces import Capabilities
from perdure.http.routing import AuthedRequest, AuthedRoute, Limit, Page, needs, page, reply
from perdure.runtime.workspace.names import RecordScope, StoreName
from perdure.runtime.workspace.queries import Grep, Matches, Retrieve, Retrieved

router = APIRouter(prefix="/v1", tags=["workspaces"], route_class=AuthedRoute)


class Prune(StrictModel):
    scope: RecordScope
    dry_run: bool = False


@router.get("/capabilities", response_model=Capabilities, openapi_extra=needs("read", "run"))
async def get_capabilities(call: AuthedRequest) -> Response:
    """What this installation can search and read."""
    return reply(await call.services.workspaces.capabilities())


@router.get("/workspaces", response_model=Page[WorkspaceName], openapi_extra=READ)
async def list_workspaces(call: AuthedRequest, cursor: str = "", limit: Limit = 100) -> Response:
    """Those that have been written to, by name."""
    found = await call.services.workspaces.search(call.caller, cursor, limit + 1)
    return reply(page(found, limit, lambda workspace: workspace.name))


@router.get("/workspaces/{name}", response_model=WorkspaceSummary, openapi_extra=READ)
async def get_workspace(call: AuthedRequest, name: StoreName) -> Response:
    return reply(await (await opened(call, name)).summary())


@router.delete("/workspaces/{name}", response_model=WorkspaceSummary, openapi_extra=WRITE)
async def delete_workspace(call: AuthedRequest, name: StoreName) -> Response:
    """With all that is in it. 409 while it has pins."""
    return reply(await (await opened(call, name)).delete())


@router.post("/workspaces/{name}/prune", response_model=Pruned, openapi_extra=WRITE)
async def prune(call: AuthedRequest, name: StoreName, request: Prune) -> Response:
    """Delete the records, files and checkpoints whose scope includes this one, unless pinned."""
    return reply(await (await opened(call, name)).prune(request.scope, dry_run=request.dry_run))


@router.post("/workspaces/{name}/retrieve", response_model=Retrieved, openapi_extra=READ)
async def retrieve(call: AuthedRequest, name: StoreName, request: Retrieve) -> Response:
    """The most relevant passages that fit the budget, best first."""
    return reply(await (await opened(call, name)).retrieve(request))


@router.post("/workspaces/{name}/grep", response_model=Matches, openapi_extra=READ)
async def grep(call: AuthedRequest, name: StoreName, request: Grep) -> Response:
    """The lines that hold a pattern."""
    return reply(await (await opened(call, name)).grep(request))
