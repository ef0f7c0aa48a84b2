"""/v1/workspaces/{name}/links and /pins"""

from typing import Annotated

from fastapi import Query, Response

from perdure.core.paging import build_page
from perdure.features.workspaces.api.shared import (
    READ,
    WRITE,
    make_workspace_router,
    open_workspace,
)
from perdure.features.workspaces.links import Link, NewLink, NewPin, Pin
from perdure.http.routing import AuthedRequest, Limit, Page, reply
from perdure.runtime.workspace.names import StoreName

router = make_workspace_router("links and pins")

ThingReference = Annotated[
    str | None, Query(pattern=r"^\w+:.", description="`TYPE:ID`, such as `file:notes/a.md`.")
]


@router.post("/links", response_model=Link, openapi_extra=WRITE)
async def create_link(request: AuthedRequest, name: StoreName, body: NewLink) -> Response:
    """Link two things. Both ends must exist. The same link again only replaces its metadata."""
    workspace = await open_workspace(request, name)
    return reply(await workspace.relations.link(body))


@router.get("/links", response_model=Page[Link], openapi_extra=READ)
async def list_links(
    request: AuthedRequest,
    name: StoreName,
    source: ThingReference = None,
    relation: str | None = None,
    target: ThingReference = None,
    cursor: str = "",
    limit: Limit = 100,
) -> Response:
    given = {"source": source, "relation": relation, "target": target}
    equal = {column: value for column, value in given.items() if value}
    workspace = await open_workspace(request, name)
    found = await workspace.relations.list_links(equal, cursor, limit + 1)
    return reply(build_page([(link.id, link) for link in found], limit))


@router.delete("/links/{id}", response_model=Link, openapi_extra=WRITE)
async def delete_link(request: AuthedRequest, name: StoreName, id: str) -> Response:
    workspace = await open_workspace(request, name)
    return reply(await workspace.relations.unlink(id))


@router.post("/pins", response_model=Pin, openapi_extra=WRITE)
async def create_pin(request: AuthedRequest, name: StoreName, body: NewPin) -> Response:
    """Pin a thing. What is pinned cannot be deleted or pruned."""
    workspace = await open_workspace(request, name)
    return reply(await workspace.relations.pin(body))


@router.get("/pins", response_model=Page[Pin], openapi_extra=READ)
async def list_pins(
    request: AuthedRequest, name: StoreName, cursor: str = "", limit: Limit = 100
) -> Response:
    workspace = await open_workspace(request, name)
    found = await workspace.relations.list_pins(cursor, limit + 1)
    return reply(build_page([(pin.id, pin) for pin in found], limit))


@router.delete("/pins/{id}", response_model=Pin, openapi_extra=WRITE)
async def delete_pin(request: AuthedRequest, name: StoreName, id: str) -> Response:
    workspace = await open_workspace(request, name)
    return reply(await workspace.relations.unpin(id))
