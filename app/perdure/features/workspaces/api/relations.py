"""/v1/workspaces/{name}/links and /pins"""

from typing import Annotated

from fastapi import Query, Response

from perdure.features.workspaces.api.shared import READ, WRITE, opened, workspace_router
from perdure.features.workspaces.links import Link, NewLink, NewPin, Pin
from perdure.http.routing import AuthedRequest, Limit, Page, page, reply
from perdure.runtime.workspace.names import StoreName

router = workspace_router("links and pins")

Handle = Annotated[
    str | None, Query(pattern=r"^\w+:.", description="`TYPE:ID`, such as `file:notes/a.md`.")
]


@router.post("/links", response_model=Link, openapi_extra=WRITE)
async def create_link(call: AuthedRequest, name: StoreName, request: NewLink) -> Response:
    """Both ends must exist. The same link again only replaces its metadata."""
    return reply(await (await opened(call, name)).relations.link(request))


@router.get("/links", response_model=Page[Link], openapi_extra=READ)
async def list_links(
    call: AuthedRequest,
    name: StoreName,
    source: Handle = None,
    relation: str | None = None,
    target: Handle = None,
    cursor: str = "",
    limit: Limit = 100,
) -> Response:
    given = {"source": source, "relation": relation, "target": target}
    equal = {column: value for column, value in given.items() if value}
    found = await (await opened(call, name)).relations.links(equal, cursor, limit + 1)
    return reply(page(found, limit, lambda link: link.id))


@router.delete("/links/{id}", response_model=Link, openapi_extra=WRITE)
async def delete_link(call: AuthedRequest, name: StoreName, id: str) -> Response:
    return reply(await (await opened(call, name)).relations.unlink(id))


@router.post("/pins", response_model=Pin, openapi_extra=WRITE)
async def create_pin(call: AuthedRequest, name: StoreName, request: NewPin) -> Response:
    """What is pinned cannot be deleted or pruned."""
    return reply(await (await opened(call, name)).relations.pin(request))


@router.get("/pins", response_model=Page[Pin], openapi_extra=READ)
async def list_pins(
    call: AuthedRequest, name: StoreName, cursor: str = "", limit: Limit = 100
) -> Response:
    found = await (await opened(call, name)).relations.pins(cursor, limit + 1)
    return reply(page(found, limit, lambda pin: pin.id))


@router.delete("/pins/{id}", response_model=Pin, openapi_extra=WRITE)
async def delete_pin(call: AuthedRequest, name: StoreName, id: str) -> Response:
    return reply(await (await opened(call, name)).relations.unpin(id))
