"""/v1/workspaces as wholes, and searching one."""

from fastapi import APIRouter, Response

from perdure.core.models import StrictModel
from perdure.core.paging import build_page
from perdure.features.workspaces.api.shared import READ, WRITE, open_workspace
from perdure.features.workspaces.service.workspace import Pruned, WorkspaceName, WorkspaceSummary
from perdure.features.workspaces.service.workspaces import Capabilities
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    Page,
    reply,
    requires_scope,
)
from perdure.runtime.workspace.names import RecordScope, StoreName
from perdure.runtime.workspace.queries import Grep, Matches, Retrieve, Retrieved

router = APIRouter(prefix="/v1", tags=["workspaces"], route_class=AuthedRoute)


class Prune(StrictModel):
    scope: RecordScope
    dry_run: bool = False


@router.get(
    "/capabilities", response_model=Capabilities, openapi_extra=requires_scope("read", "run")
)
async def get_capabilities(request: AuthedRequest) -> Response:
    """Report what this installation can search and read."""
    return reply(await request.services.workspaces.describe_capabilities())


@router.get("/workspaces", response_model=Page[WorkspaceName], openapi_extra=READ)
async def list_workspaces(request: AuthedRequest, cursor: str = "", limit: Limit = 100) -> Response:
    """List the workspaces that have been written to, by name."""
    found = await request.services.workspaces.search(request.caller, cursor, limit + 1)
    return reply(build_page([(workspace.name, workspace) for workspace in found], limit))


@router.get("/workspaces/{name}", response_model=WorkspaceSummary, openapi_extra=READ)
async def get_workspace(request: AuthedRequest, name: StoreName) -> Response:
    workspace = await open_workspace(request, name)
    return reply(await workspace.summarize())


@router.delete("/workspaces/{name}", response_model=WorkspaceSummary, openapi_extra=WRITE)
async def delete_workspace(request: AuthedRequest, name: StoreName) -> Response:
    """Delete a workspace with all that is in it. 409 while it has pins."""
    workspace = await open_workspace(request, name)
    return reply(await workspace.delete())


@router.post("/workspaces/{name}/prune", response_model=Pruned, openapi_extra=WRITE)
async def prune(request: AuthedRequest, name: StoreName, body: Prune) -> Response:
    """Delete the records, files and checkpoints whose scope includes this one, unless pinned."""
    workspace = await open_workspace(request, name)
    return reply(await workspace.prune(body.scope, dry_run=body.dry_run))


@router.post("/workspaces/{name}/retrieve", response_model=Retrieved, openapi_extra=READ)
async def retrieve(request: AuthedRequest, name: StoreName, body: Retrieve) -> Response:
    """Return the most relevant passages that fit the budget, best first."""
    workspace = await open_workspace(request, name)
    return reply(await workspace.retrieve(body))


@router.post("/workspaces/{name}/grep", response_model=Matches, openapi_extra=READ)
async def grep(request: AuthedRequest, name: StoreName, body: Grep) -> Response:
    """Return the lines that hold a pattern."""
    workspace = await open_workspace(request, name)
    return reply(await workspace.grep(body))
