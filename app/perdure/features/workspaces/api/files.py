"""/v1/workspaces/{name}/files"""

import re
from typing import Annotated
from urllib.parse import quote

from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse

from perdure.core.errors import Invalid
from perdure.features.workspaces.api.shared import (
    READ,
    WRITE,
    IfMatch,
    IfNoneMatch,
    ScopeQuery,
    TagsQuery,
    etags_of,
    filters_of,
    guard_of,
    opened,
    workspace_router,
)
from perdure.features.workspaces.service.files import Upload
from perdure.http.problems import problem
from perdure.http.routing import BYTES, AuthedRequest, Limit, Page, Position, page, receiving, reply
from perdure.runtime.workspace.contents import FileVersion, WorkspaceFile
from perdure.runtime.workspace.names import FilePath, Glob, StoreName

router = workspace_router("files")

_INERT = re.compile(
    r"(image/(png|jpeg|gif|webp)|(audio|video)/\w+|text/(plain|csv|markdown)|application/json)(;|$)"
)
_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")


@router.get("/files", response_model=Page[WorkspaceFile], openapi_extra=READ)
async def list_files(
    call: AuthedRequest,
    name: StoreName,
    folder: str | None = None,
    glob: Glob | None = None,
    tag: TagsQuery = None,
    scope: ScopeQuery = None,
    cursor: str = "",
    limit: Limit = 100,
) -> Response:
    """By path."""
    filters = filters_of(tag, scope, folder=folder)
    found = await (await opened(call, name)).files.search(filters, glob, cursor, limit + 1)
    return reply(page(found, limit, lambda file: file.path))


@router.put(
    "/files/{path:path}",
    response_model=WorkspaceFile,
    openapi_extra=WRITE | {"requestBody": BYTES},
)
async def put_file(
    call: AuthedRequest,
    name: StoreName,
    path: FilePath,
    tag: TagsQuery = None,
    scope: ScopeQuery = None,
    source: str | None = None,
    if_match: IfMatch = None,
    if_none_match: IfNoneMatch = None,
) -> Response:
    """The body is the file. Unless they are given, its tags and scope stay as they were."""
    media_type = call.headers.get("content-type")
    facets = filters_of(tag, scope)
    if (media_type or "").lower().startswith("multipart/form-data"):
        raise Invalid("Send the file's bytes as the body, not as a form: curl -T FILE.")
    if call.headers.get("content-encoding", "identity") != "identity":
        raise Invalid("Send the file's bytes as they are, with no Content-Encoding.")
    upload = Upload(
        path,
        call.stream(),
        guard_of(if_match, if_none_match),
        media_type,
        source,
        tags=facets.tags if tag else None,
        scope=facets.scope if scope else None,
    )
    with receiving():
        file = await (await opened(call, name)).files.put(upload)
    response = reply(file)
    response.headers["etag"] = f'"{file.sha256}"'
    return response


@router.head("/files/{path:path}", include_in_schema=False, openapi_extra=READ)
@router.get(
    "/files/{path:path}",
    response_class=Response,
    responses={200: BYTES, 206: {"description": "The range.", **BYTES}},
    openapi_extra=READ,
)
async def get_file(
    call: AuthedRequest,
    name: StoreName,
    path: FilePath,
    version: Annotated[int | None, Query(ge=1, le=2**31 - 1)] = None,
    format: Annotated[
        str | None, Query(alias="as", description="`text`, or a plugin's exporter.")
    ] = None,
    range: Annotated[str | None, Header()] = None,
    if_range: Annotated[str | None, Header()] = None,
    if_match: IfMatch = None,
    if_none_match: IfNoneMatch = None,
) -> Response:
    """Always as a download, never as something that a browser would run."""
    files = (await opened(call, name)).files
    if format:
        content, media_type = await files.export(path, version, format)
        return Response(content, headers=_as_download(f"{path}.{format}", media_type))
    _, stored, blob = await files.open(path, version)
    guard_of(if_match).check(path, stored.sha256)
    headers = {"etag": f'"{stored.sha256}"', "accept-ranges": "bytes"}
    if etags_of(if_none_match or "") & {stored.sha256, "*"}:
        return Response(status_code=304, headers=headers)
    headers |= _as_download(path, stored.media_type)
    is_same = if_range is None or stored.sha256 in etags_of(if_range)
    start, end = (span := _span(range if is_same else None, stored.bytes)) or (0, stored.bytes)
    if span and start >= end:
        refusal = problem(416, "range_not_satisfiable", f"The file has {stored.bytes} bytes.")
        refusal.headers["content-range"] = f"bytes */{stored.bytes}"
        return refusal
    if span:
        headers["content-range"] = f"bytes {start}-{end - 1}/{stored.bytes}"
    headers["content-length"] = str(end - start)
    parts = files.download(blob, start, start if call.method == "HEAD" else end)
    return StreamingResponse(parts, 206 if span else 200, headers)


@router.delete("/files/{path:path}", response_model=WorkspaceFile, openapi_extra=WRITE)
async def delete_file(
    call: AuthedRequest, name: StoreName, path: FilePath, if_match: IfMatch = None
) -> Response:
    """With all its versions and its links. 409 while it is pinned."""
    return reply(await (await opened(call, name)).files.delete(path, guard_of(if_match)))


@router.get("/versions/{path:path}", response_model=Page[FileVersion], openapi_extra=READ)
async def list_file_versions(
    call: AuthedRequest, name: StoreName, path: FilePath, cursor: Position = 0, limit: Limit = 100
) -> Response:
    """Newest first."""
    found = await (await opened(call, name)).files.versions(path, cursor, limit + 1)
    return reply(page(found, limit, lambda version: version.version))


def _as_download(path: str, media_type: str) -> dict[str, str]:
    return {
        "content-type": media_type if _INERT.match(media_type) else "application/octet-stream",
        "content-disposition": f"attachment; filename*=UTF-8''{quote(path.rpartition('/')[2], '')}",
        "content-security-policy": "default-src 'none'; sandbox",
        "x-content-type-options": "nosniff",
        "cache-control": "private, no-cache",
    }


def _span(header: str | None, size: int) -> tuple[int, int] | None:
    """None for several ranges or a malformed one, which HTTP lets a server answer in full."""
    if not (match := _RANGE.fullmatch(header or "")) or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return max(0, size - int(last)), size
    if last and int(last) < int(first):
        return None
    return int(first), min(size, int(last) + 1) if last else size
