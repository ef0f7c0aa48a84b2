"""/v1/sessions"""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from perdure.core.paging import build_page
from perdure.features.sessions.service import Session, Turn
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
from perdure.runtime.workspace.queries import Filters

router = APIRouter(prefix="/v1/sessions", tags=["sessions"], route_class=AuthedRoute)


@router.get("", response_model=Page[Session], openapi_extra=requires_scope("read"))
async def list_sessions(
    request: AuthedRequest, cursor: str | None = None, limit: Limit = 100
) -> Response:
    """List sessions by name."""
    found = await request.services.sessions.search(request.caller, cursor, limit + 1)
    return reply(build_page([(session.name, session) for session in found], limit))


@router.get("/{name}", response_model=Session, openapi_extra=requires_scope("read"))
async def get_session(request: AuthedRequest, name: str) -> Response:
    return reply(await request.services.sessions.get(request.caller, name))


@router.delete("/{name}", response_model=Session, openapi_extra=requires_scope("run"))
async def delete_session(
    request: AuthedRequest,
    name: str,
    executions: Annotated[bool, Query(description="Delete these too. It takes `admin`.")] = False,
) -> Response:
    """Delete a session with its history and its memories.

    It answers 409 while the session has an execution that has not ended.
    """
    if executions:
        return reply(await request.services.deletion.delete_session(request.caller, name))
    return reply(await request.services.sessions.delete(request.caller, name))


@router.get("/{name}/turns", response_model=Page[Turn], openapi_extra=requires_scope("read"))
async def list_turns(
    request: AuthedRequest, name: str, cursor: PositionCursor = 0, limit: Limit = 100
) -> Response:
    """List a session's turns, oldest first."""
    found = await request.services.sessions.list_turns(request.caller, name, cursor, limit + 1)
    return reply(build_page(found, limit))


@router.get(
    "/{name}/memories", response_model=Page[WorkspaceRecord], openapi_extra=requires_scope("read")
)
async def list_memories(
    request: AuthedRequest, name: str, cursor: PositionCursor = 0, limit: Limit = 100
) -> Response:
    """List the session's own memories, newest first. Shared ones are a workspace's records."""
    memory = await request.services.sessions.open_memory(request.caller, name)
    return await reply_with_records(memory, Filters(), cursor, limit)


@router.delete(
    "/{name}/memories/{id}", response_model=WorkspaceRecord, openapi_extra=requires_scope("run")
)
async def delete_memory(request: AuthedRequest, name: str, id: str) -> Response:
    memory = await request.services.sessions.open_memory(request.caller, name)
    return reply(await memory.records.delete(id, Precondition()))
