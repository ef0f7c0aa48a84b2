"""What the routes under a workspace share: its name, filters in a query, and preconditions."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Response

from perdure.core.errors import Invalid
from perdure.core.models import read_as
from perdure.core.paging import build_page
from perdure.features.workspaces.service.workspace import OpenWorkspace
from perdure.http.routing import AuthedRequest, AuthedRoute, reply, requires_scope
from perdure.runtime.workspace.contents import Precondition
from perdure.runtime.workspace.queries import Filters

READ = requires_scope("read")
WRITE = requires_scope("run")

TagsQuery = Annotated[list[str] | None, Query(description="Repeat it for several.")]
ScopeQuery = Annotated[list[str] | None, Query(description="`KEY:VALUE`. Repeat it for several.")]
IfMatch = Annotated[str | None, Header(description="Only if it has this ETag; with `*`, any.")]
IfNoneMatch = Annotated[str | None, Header(description="With `*`, only if it does not exist.")]


def make_workspace_router(tag: str) -> APIRouter:
    return APIRouter(prefix="/v1/workspaces/{name}", tags=[tag], route_class=AuthedRoute)


async def open_workspace(request: AuthedRequest, name: str) -> OpenWorkspace:
    return await request.services.workspaces.open(request.caller, name)


async def reply_with_records(
    workspace: OpenWorkspace, filters: Filters, cursor: int, limit: int
) -> Response:
    records = workspace.records
    before = cursor or None
    limit = await records.fit_page_limit(filters, before, limit)
    return reply(build_page(await records.search(filters, before, limit + 1), limit))


def parse_filters(tags: list[str] | None, scope: list[str] | None, **others: str | None) -> Filters:
    """Read filters from a query. An empty `tag=` or `scope=` stands for none."""
    pairs = [pair.partition(":") for pair in scope or () if pair]
    if not all(colon for _, colon, _ in pairs):
        raise Invalid("scope: write it as KEY:VALUE.")
    given = {
        "tags": list(filter(None, tags or ())),
        "scope": {key: value for key, _, value in pairs},
    }
    return read_as(Filters, given | others)


def parse_precondition(if_match: str | None, if_none_match: str | None = None) -> Precondition:
    return Precondition(
        None if if_match is None else parse_etags(if_match), parse_etags(if_none_match or "")
    )


def parse_etags(header: str) -> frozenset[str]:
    """Read ETags, weak ones too.

    A proxy that compresses makes them so, and they still name the content.
    """
    return frozenset(tag.strip().removeprefix("W/").strip('"') for tag in header.split(",")) - {""}
