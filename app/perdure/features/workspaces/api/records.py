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
    filters_of,
    guard_of,
    opened,
    page_of_records,
    workspace_router,
)
from perdure.http.routing import AuthedRequest, Limit, Page, PositionCursor, reply
from perdure.runtime.workspace.contents import (
    NewRecord,
    Precondition,
    RecordFields,
    WorkspaceRecord,
)
from perdure.runtime.workspace.names import RecordId, StoreName

router = workspace_router("records")


class NewRecords(StrictModel):
    records: list[NewRecord] = Field(min_length=1, max_length=1000)


class StoredRecords(Record):
    items: list[WorkspaceRecord]


@router.post("/records", response_model=WorkspaceRecord, openapi_extra=WRITE)
async def create_record(call: AuthedRequest, name: StoreName, request: NewRecord) -> Response:
    [record] = await (await opened(call, name)).records.put([request], Precondition())
    return _tagged(record)


@router.post("/records/bulk", response_model=StoredRecords, openapi_extra=WRITE)
async def put_records(call: AuthedRequest, name: StoreName, request: NewRecords) -> Response:
    """All of them, or none."""
    return reply(
        {"items": await (await opened(call, name)).records.put(request.records, Precondition())}
    )


@router.get("/records", response_model=Page[WorkspaceRecord], openapi_extra=READ)
async def list_records(
    call: AuthedRequest,
    name: StoreName,
    collection: str | None = None,
    kind: str | None = None,
    tag: TagsQuery = None,
    scope: ScopeQuery = None,
    cursor: PositionCursor = 0,
    limit: Limit = 100,
) -> Response:
    """Newest first."""
    filters = filters_of(tag, scope, collection=collection, kind=kind)
    return await page_of_records(await opened(call, name), filters, cursor, limit)


@router.get("/records/{id}", response_model=WorkspaceRecord, openapi_extra=READ)
async def get_record(call: AuthedRequest, name: StoreName, id: str) -> Response:
    return _tagged(await (await opened(call, name)).records.get(id))


@router.put("/records/{id}", response_model=WorkspaceRecord, openapi_extra=WRITE)
async def put_record(
    call: AuthedRequest,
    name: StoreName,
    id: RecordId,
    request: RecordFields,
    if_match: IfMatch = None,
    if_none_match: IfNoneMatch = None,
) -> Response:
    new = NewRecord(id=id, **vars(request))
    guard = guard_of(if_match, if_none_match)
    [record] = await (await opened(call, name)).records.put([new], guard)
    return _tagged(record)


@router.delete("/records/{id}", response_model=WorkspaceRecord, openapi_extra=WRITE)
async def delete_record(
    call: AuthedRequest, name: StoreName, id: str, if_match: IfMatch = None
) -> Response:
    """With its links. 409 while it is pinned."""
    return reply(await (await opened(call, name)).records.delete(id, guard_of(if_match)))


def _tagged(record: WorkspaceRecord) -> Response:
    response = reply(record)
    response.headers["etag"] = f'"{record.sha256}"'
    return response
