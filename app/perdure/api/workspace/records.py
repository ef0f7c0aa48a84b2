"""/v1/workspaces/{name}/records"""

from fastapi import Response
from pydantic import Field

from perdure.api.routing import Call, Limit, Page, Place, reply
from perdure.api.workspace.shared import (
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
from perdure.runtime.core.declared import Declared
from perdure.runtime.core.records import Record
from perdure.runtime.workspace.contents import Guard, NewRecord, RecordFields, WorkspaceRecord
from perdure.runtime.workspace.names import PlaceName, RecordId

router = workspace_router("records")


class NewRecords(Declared):
    records: list[NewRecord] = Field(min_length=1, max_length=1000)


class StoredRecords(Record):
    items: list[WorkspaceRecord]


@router.post("/records", response_model=WorkspaceRecord, openapi_extra=WRITE)
async def create_record(call: Call, name: PlaceName, request: NewRecord) -> Response:
    [record] = await (await opened(call, name)).records.put([request], Guard())
    return _tagged(record)


@router.post("/records/bulk", response_model=StoredRecords, openapi_extra=WRITE)
async def put_records(call: Call, name: PlaceName, request: NewRecords) -> Response:
    """All of them, or none."""
    return reply({"items": await (await opened(call, name)).records.put(request.records, Guard())})


@router.get("/records", response_model=Page[WorkspaceRecord], openapi_extra=READ)
async def list_records(
    call: Call,
    name: PlaceName,
    collection: str | None = None,
    kind: str | None = None,
    tag: TagsQuery = None,
    scope: ScopeQuery = None,
    cursor: Place = 0,
    limit: Limit = 100,
) -> Response:
    """Newest first."""
    filters = filters_of(tag, scope, collection=collection, kind=kind)
    return await page_of_records(await opened(call, name), filters, cursor, limit)


@router.get("/records/{id}", response_model=WorkspaceRecord, openapi_extra=READ)
async def get_record(call: Call, name: PlaceName, id: str) -> Response:
    return _tagged(await (await opened(call, name)).records.get(id))


@router.put("/records/{id}", response_model=WorkspaceRecord, openapi_extra=WRITE)
async def put_record(
    call: Call,
    name: PlaceName,
    id: RecordId,
    request: RecordFields,
    if_match: IfMatch = None,
    if_none_match: IfNoneMatch = None,
) -> Response:
    new, guard = NewRecord(id=id, **vars(request)), guard_of(if_match, if_none_match)
    [record] = await (await opened(call, name)).records.put([new], guard)
    return _tagged(record)


@router.delete("/records/{id}", response_model=WorkspaceRecord, openapi_extra=WRITE)
async def delete_record(call: Call, name: PlaceName, id: str, if_match: IfMatch = None) -> Response:
    """With its links. 409 while it is pinned."""
    return reply(await (await opened(call, name)).records.delete(id, guard_of(if_match)))


def _tagged(record: WorkspaceRecord) -> Response:
    response = reply(record)
    response.headers["etag"] = f'"{record.sha256}"'
    return response
