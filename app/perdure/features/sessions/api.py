"""/v1/sessions"""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from perdure.core.paging import build_page
from perdure.core.users import UserId, make_session_key
from perdure.features.sessions.service import Session, SessionChange, SessionOrder, Turn
from perdure.features.workspaces.api.shared import reply_with_records
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    Page,
    PositionCursor,
    reply,
    requires_scope,
)
from perdure.runtime.workspace.contents import Precondition, WorkspaceRecord
from perdure.runtime.workspace.names import StoreName
from perdure.runtime.workspace.queries import Filters

router = APIRouter(prefix="/v1/sessions", tags=["sessions"], route_class=AuthedRoute)


_READ = requires_scope("read", or_user=True)


@router.get("", response_model=Page[Session], openapi_extra=_READ)
async def list_sessions(
    request: AuthedRequest,
    user: UserId | None = None,
    order: SessionOrder = "name",
    cursor: str | None = None,
    limit: Limit = 100,
) -> Response:
    """List all sessions, or one user's: by name, or the most recently used first."""
    caller = request.caller
    found = await request.services.sessions.search(
        caller, caller.resolve_user(user), order, cursor, limit + 1
    )
    return reply(build_page(found, limit))


@router.get("/{name}", response_model=Session, openapi_extra=_READ)
async def get_session(request: AuthedRequest, name: str, user: UserId | None = None) -> Response:
    key = _make_key(request, name, user)
    return reply(await request.services.sessions.get(request.caller, key))


@router.put("/{name}", response_model=Session, openapi_extra=requires_scope("run", or_user=True))
async def put_session(
    request: AuthedRequest, name: StoreName, body: SessionChange, user: UserId | None = None
) -> Response:
    """Set a session's title or metadata, or seed it with a history. It is made if need be."""
    key = _make_key(request, name, user)
    return reply(await request.services.sessions.put(request.caller, key, body))


@router.delete("/{name}", response_model=Session, openapi_extra=requires_scope("run"))
async def delete_session(
    request: AuthedRequest,
    name: str,
    user: UserId | None = None,
    executions: Annotated[
        bool, Query(description="Delete these too, with their forks. It takes `admin`.")
    ] = False,
) -> Response:
    """Delete a session with its history and its memories.

    It answers 409 while the session has an execution that has not ended.
    """
    key = _make_key(request, name, user)
    if executions:
        return reply(await request.services.deletion.delete_session(request.caller, key))
    return reply(await request.services.sessions.delete(request.caller, key))


@router.get("/{name}/turns", response_model=Page[Turn], openapi_extra=_READ)
async def list_turns(
    request: AuthedRequest,
    name: str,
    user: UserId | None = None,
    order: Literal["oldest", "newest"] = "oldest",
    cursor: PositionCursor = 0,
    limit: Limit = 100,
) -> Response:
    """List a session's turns, from its oldest or backwards from its newest."""
    key = _make_key(request, name, user)
    found = await request.services.sessions.list_turns(
        request.caller, key, cursor, limit + 1, newest_first=order == "newest"
    )
    return reply(build_page(found, limit))


@router.get(
    "/{name}/memories", response_model=Page[WorkspaceRecord], openapi_extra=requires_scope("read")
)
async def list_memories(
    request: AuthedRequest,
    name: str,
    user: UserId | None = None,
    cursor: PositionCursor = 0,
    limit: Limit = 100,
) -> Response:
    """List the session's own memories, newest first. Shared ones are a workspace's records."""
    key = _make_key(request, name, user)
    memory = await request.services.sessions.open_memory(request.caller, key)
    return await reply_with_records(memory, Filters(), cursor, limit)


@router.delete(
    "/{name}/memories/{id}", response_model=WorkspaceRecord, openapi_extra=requires_scope("run")
)
async def delete_memory(
    request: AuthedRequest, name: str, id: str, user: UserId | None = None
) -> Response:
    key = _make_key(request, name, user)
    memory = await request.services.sessions.open_memory(request.caller, key)
    return reply(await memory.records.delete(id, Precondition()))


def _make_key(request: AuthedRequest, name: str, user: str | None) -> str:
    return make_session_key(request.caller.resolve_user(user), name)
