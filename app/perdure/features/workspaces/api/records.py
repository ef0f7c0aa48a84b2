"""/v1/workspaces/{name}/records"""

from fastapi import Response
from pydantic import Field

from perdure.core.models import StrictModel
from perdure.core.records import Record
from perdure.features.workspaces.api.shared import (
    READ,
    WRITE,
    IfMatch,
    IfNoneMatch,
    ScopeQuery,
    TagsQuery,
    make_workspace_router,
    open_workspace,
    parse_filters,
    parse_precondition,
    reply_with_records,
)
from perdure.http.routing import AuthedRequest, Limit, Page, PositionCursor, reply
from perdure.runtime.workspace.contents import (
    NewRecord,
    Precondition,
    RecordFields,
    WorkspaceRecord,
)
from perdure.runtime.workspace.names import RecordId, StoreName

router = make_workspace_router("records")


class NewRecords(StrictModel):
    records: list[NewRecord] = Field(min_length=1, max_length=1000)


class StoredRecords(Record):
    items: list[WorkspaceRecord]


@router.post("/records", response_model=WorkspaceRecord, openapi_extra=WRITE)
async def create_record(request: AuthedRequest, name: StoreName, body: NewRecord) -> Response:
    workspace = await open_workspace(request, name)
    [record] = await workspace.records.put([body], Precondition())
    return _reply_with_etag(record)


@router.post("/records/bulk", response_model=StoredRecords, openapi_extra=WRITE)
async def put_records(request: AuthedRequest, name: StoreName, body: NewRecords) -> Response:
    """Store all of the records, or none."""
    workspace = await open_workspace(request, name)
    return reply({"items": await workspace.records.put(body.records, Precondition())})


@router.get("/records", response_model=Page[WorkspaceRecord], openapi_extra=READ)
async def list_records(
    request: AuthedRequest,
    name: StoreName,
    collection: str | None = None,
    kind: str | None = None,
    tag: TagsQuery = None,
    scope: ScopeQuery = None,
    cursor: PositionCursor = 0,
    limit: Limit = 100,
) -> Response:
    """List records, newest first."""
    filters = parse_filters(tag, scope, collection=collection, kind=kind)
    return await reply_with_records(await open_workspace(request, name), filters, cursor, limit)


@router.get("/records/{id}", response_model=WorkspaceRecord, openapi_extra=READ)
async def get_record(request: AuthedRequest, name: StoreName, id: str) -> Response:
    workspace = await open_workspace(request, name)
    return _reply_with_etag(await workspace.records.get(id))


@router.put("/records/{id}", response_model=WorkspaceRecord, openapi_extra=WRITE)
async def put_record(
    request: AuthedRequest,
    name: StoreName,
    id: RecordId,
    body: RecordFields,
    if_match: IfMatch = None,
    if_none_match: IfNoneMatch = None,
) -> Response:
    new = NewRecord(id=id, **vars(body))
    guard = parse_precondition(if_match, if_none_match)
    workspace = await open_workspace(request, name)
    [record] = await workspace.records.put([new], guard)
    return _reply_with_etag(record)


@router.delete("/records/{id}", response_model=WorkspaceRecord, openapi_extra=WRITE)
async def delete_record(
    request: AuthedRequest, name: StoreName, id: str, if_match: IfMatch = None
) -> Response:
    """Delete a record with its links. 409 while it is pinned."""
    workspace = await open_workspace(request, name)
    return reply(await workspace.records.delete(id, parse_precondition(if_match)))


def _reply_with_etag(record: WorkspaceRecord) -> Response:
    response = reply(record)
    response.headers["etag"] = f'"{record.sha256}"'
    return response
