"""/v1/workspaces as wholes, and searching one."""

from fastapi import APIRouter, Response

from perdure.api.routing import Call, GatedRoute, Limit, Page, needs, page, reply
from perdure.api.workspace.shared import READ, WRITE, opened
from perdure.runtime.core.declared import Declared
from perdure.runtime.workspace.names import PlaceName, Scope
from perdure.runtime.workspace.queries import Grep, Matches, Retrieve, Retrieved
from perdure.services.workspace.workspace import Pruned, WorkspaceName, WorkspaceSummary
from perdure.services.workspace.workspaces import Capabilities

router = APIRouter(prefix="/v1", tags=["workspaces"], route_class=GatedRoute)


class Prune(Declared):
    scope: Scope
    dry_run: bool = False


@router.get("/capabilities", response_model=Capabilities, openapi_extra=needs("read", "run"))
async def get_capabilities(call: Call) -> Response:
    """What this installation can search and read."""
    return reply(await call.services.workspaces.capabilities())


@router.get("/workspaces", response_model=Page[WorkspaceName], openapi_extra=READ)
async def list_workspaces(call: Call, cursor: str = "", limit: Limit = 100) -> Response:
    """Those that have been written to, by name."""
    found = await call.services.workspaces.search(call.caller, cursor, limit + 1)
    return reply(page(found, limit, lambda workspace: workspace.name))


@router.get("/workspaces/{name}", response_model=WorkspaceSummary, openapi_extra=READ)
async def get_workspace(call: Call, name: PlaceName) -> Response:
    return reply(await (await opened(call, name)).summary())


@router.delete("/workspaces/{name}", response_model=WorkspaceSummary, openapi_extra=WRITE)
async def delete_workspace(call: Call, name: PlaceName) -> Response:
    """With all that is in it. 409 while it has pins."""
    return reply(await (await opened(call, name)).delete())


@router.post("/workspaces/{name}/prune", response_model=Pruned, openapi_extra=WRITE)
async def prune(call: Call, name: PlaceName, request: Prune) -> Response:
    """Delete the records, files and checkpoints whose scope includes this one, unless pinned."""
    return reply(await (await opened(call, name)).prune(request.scope, dry_run=request.dry_run))


@router.post("/workspaces/{name}/retrieve", response_model=Retrieved, openapi_extra=READ)
async def retrieve(call: Call, name: PlaceName, request: Retrieve) -> Response:
    """The most relevant passages that fit the budget, best first."""
    return reply(await (await opened(call, name)).retrieve(request))


@router.post("/workspaces/{name}/grep", response_model=Matches, openapi_extra=READ)
async def grep(call: Call, name: PlaceName, request: Grep) -> Response:
    """The lines that hold a pattern."""
    return reply(await (await opened(call, name)).grep(request))
