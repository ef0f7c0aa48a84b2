"""/v1/sessions"""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from perdure.features.sessions.service import Session, Turn
from perdure.features.workspaces.api.shared import page_of_records
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    Page,
    PositionCursor,
    needs,
    page,
    placed_page,
    reply,
)
from perdure.runtime.workspace.contents import Precondition, WorkspaceRecord
from perdure.runtime.workspace.queries import Filters

router = APIRouter(prefix="/v1/sessions", tags=["sessions"], route_class=AuthedRoute)


@router.get("", response_model=Page[Session], openapi_extra=needs("read"))
async def list_sessions(
    call: AuthedRequest, cursor: str | None = None, limit: Limit = 100
) -> Response:
    """By name."""
    found = await call.services.sessions.search(call.caller, cursor, limit + 1)
    return reply(page(found, limit, lambda session: session.name))


@router.get("/{name}", response_model=Session, openapi_extra=needs("read"))
async def get_session(call: AuthedRequest, name: str) -> Response:
    return reply(await call.services.sessions.get(call.caller, name))


@router.delete("/{name}", response_model=Session, openapi_extra=needs("run"))
async def delete_session(
    call: AuthedRequest,
    name: str,
    executions: Annotated[bool, Query(description="Delete these too. It takes `admin`.")] = False,
) -> Response:
    """With its history and its memories. 409 while it has an execution that has not ended."""
    if executions:
        return reply(await call.services.deletion.session(call.caller, name))
    return reply(await call.services.sessions.delete(call.caller, name))


@router.get("/{name}/turns", response_model=Page[Turn], openapi_extra=needs("read"))
async def list_turns(
    call: AuthedRequest, name: str, cursor: PositionCursor = 0, limit: Limit = 100
) -> Response:
    """Oldest first."""
    found = await call.services.sessions.turns(call.caller, name, cursor, limit + 1)
    return reply(placed_page(found, limit))


@router.get("/{name}/memories", response_model=Page[WorkspaceRecord], openapi_extra=needs("read"))
async def list_memories(
    call: AuthedRequest, name: str, cursor: PositionCursor = 0, limit: Limit = 100
) -> Response:
    """The session's own, newest first. Shared ones are a workspace's records."""
    memory = await call.services.sessions.memory(call.caller, name)
    return await page_of_records(memory, Filters(), cursor, limit)


@router.delete("/{name}/memories/{id}", response_model=WorkspaceRecord, openapi_extra=needs("run"))
async def delete_memory(call: AuthedRequest, name: str, id: str) -> Response:
    memory = await call.services.sessions.memory(call.caller, name)
    return reply(await memory.records.delete(id, Precondition()))
