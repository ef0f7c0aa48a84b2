"""/v1/workspaces/{name}/files"""

import re
from typing import Annotated
from urllib.parse import quote

from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse

from perdure.core.errors import Invalid
from perdure.core.paging import build_page
from perdure.features.workspaces.api.shared import (
    READ,
    WRITE,
    IfMatch,
    IfNoneMatch,
    ScopeQuery,
    TagsQuery,
    make_workspace_router,
    open_workspace,
    parse_etags,
    parse_filters,
    parse_precondition,
)
from perdure.features.workspaces.service.files import Upload
from perdure.http.problems import build_problem
from perdure.http.routing import (
    BYTES,
    AuthedRequest,
    Limit,
    Page,
    Position,
    refuse_cut_body,
    reply,
)
from perdure.runtime.workspace.contents import FileVersion, TextLines, WorkspaceFile
from perdure.runtime.workspace.names import FilePath, Glob, StoreName

router = make_workspace_router("files")

_INERT = re.compile(
    r"(image/(png|jpeg|gif|webp)|(audio|video)/\w+|text/(plain|csv|markdown)|application/json)(;|$)"
)
_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")


@router.get("/files", response_model=Page[WorkspaceFile], openapi_extra=READ)
async def list_files(
    request: AuthedRequest,
    name: StoreName,
    folder: str | None = None,
    glob: Glob | None = None,
    tag: TagsQuery = None,
    scope: ScopeQuery = None,
    cursor: str = "",
    limit: Limit = 100,
) -> Response:
    """List files by path."""
    filters = parse_filters(tag, scope, folder=folder)
    workspace = await open_workspace(request, name)
    found = await workspace.files.search(filters, glob, cursor, limit + 1)
    return reply(build_page([(file.path, file) for file in found], limit))


@router.put(
    "/files/{path:path}",
    response_model=WorkspaceFile,
    openapi_extra=WRITE | {"requestBody": BYTES},
)
async def put_file(
    request: AuthedRequest,
    name: StoreName,
    path: FilePath,
    tag: TagsQuery = None,
    scope: ScopeQuery = None,
    source: str | None = None,
    if_match: IfMatch = None,
    if_none_match: IfNoneMatch = None,
) -> Response:
    """Store the body as a file. Unless they are given, its tags and scope stay as they were."""
    media_type = request.headers.get("content-type")
    facets = parse_filters(tag, scope)
    if (media_type or "").lower().startswith("multipart/form-data"):
        raise Invalid("Send the file's bytes as the body, not as a form: curl -T FILE.")
    if request.headers.get("content-encoding", "identity") != "identity":
        raise Invalid("Send the file's bytes as they are, with no Content-Encoding.")
    upload = Upload(
        path,
        request.stream(),
        parse_precondition(if_match, if_none_match),
        media_type,
        source,
        tags=facets.tags if tag else None,
        scope=facets.scope if scope else None,
    )
    with refuse_cut_body():
        workspace = await open_workspace(request, name)
        file = await workspace.files.put(upload)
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
    request: AuthedRequest,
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
    """Return a file, always as a download and never as something that a browser would run."""
    workspace = await open_workspace(request, name)
    files = workspace.files
    if format:
        content, media_type = await files.export(path, version, format)
        return Response(content, headers=_build_download_headers(f"{path}.{format}", media_type))
    _, stored, blob = await files.open(path, version)
    parse_precondition(if_match).check(path, stored.sha256)
    headers = {"etag": f'"{stored.sha256}"', "accept-ranges": "bytes"}
    if parse_etags(if_none_match or "") & {stored.sha256, "*"}:
        return Response(status_code=304, headers=headers)
    headers |= _build_download_headers(path, stored.media_type)
    is_same = if_range is None or stored.sha256 in parse_etags(if_range)
    span = _parse_range(range if is_same else None, stored.bytes)
    start, end = span or (0, stored.bytes)
    if span and start >= end:
        refusal = build_problem(416, "range_not_satisfiable", f"The file has {stored.bytes} bytes.")
        refusal.headers["content-range"] = f"bytes */{stored.bytes}"
        return refusal
    if span:
        headers["content-range"] = f"bytes {start}-{end - 1}/{stored.bytes}"
    headers["content-length"] = str(end - start)
    parts = files.download(blob, start, start if request.method == "HEAD" else end)
    return StreamingResponse(parts, 206 if span else 200, headers)


@router.delete("/files/{path:path}", response_model=WorkspaceFile, openapi_extra=WRITE)
async def delete_file(
    request: AuthedRequest, name: StoreName, path: FilePath, if_match: IfMatch = None
) -> Response:
    """Delete a file with all its versions and its links. 409 while it is pinned."""
    workspace = await open_workspace(request, name)
    return reply(await workspace.files.delete(path, parse_precondition(if_match)))


@router.get("/text/{path:path}", response_model=TextLines, openapi_extra=READ)
async def get_file_text(
    request: AuthedRequest,
    name: StoreName,
    path: FilePath,
    line: Annotated[int, Query(ge=1, le=2**31 - 1)] = 1,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 200,
    version: Annotated[int | None, Query(ge=1, le=2**31 - 1)] = None,
) -> Response:
    """Return lines of a file's extracted text, whatever its format and its encoding."""
    workspace = await open_workspace(request, name)
    return reply(await workspace.files.read_lines(path, version, line, limit))


@router.post("/reread/{path:path}", response_model=WorkspaceFile, openapi_extra=WRITE)
async def reread_file(request: AuthedRequest, name: StoreName, path: FilePath) -> Response:
    """Extract and index a file's text again, with today's readers. Its version stays."""
    workspace = await open_workspace(request, name)
    return reply(await workspace.files.reread(path))


@router.get("/versions/{path:path}", response_model=Page[FileVersion], openapi_extra=READ)
async def list_file_versions(
    request: AuthedRequest,
    name: StoreName,
    path: FilePath,
    cursor: Position = 0,
    limit: Limit = 100,
) -> Response:
    """List a file's versions, newest first."""
    workspace = await open_workspace(request, name)
    found = await workspace.files.list_versions(path, cursor, limit + 1)
    return reply(build_page([(version.version, version) for version in found], limit))


def _build_download_headers(path: str, media_type: str) -> dict[str, str]:
    return {
        "content-type": media_type if _INERT.match(media_type) else "application/octet-stream",
        "content-disposition": f"attachment; filename*=UTF-8''{quote(path.rpartition('/')[2], '')}",
        "content-security-policy": "default-src 'none'; sandbox",
        "x-content-type-options": "nosniff",
        "cache-control": "private, no-cache",
    }


def _parse_range(header: str | None, size: int) -> tuple[int, int] | None:
    """Return a range, or None for several or a malformed one, which HTTP lets us answer in full."""
    match = _RANGE.fullmatch(header or "")
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return max(0, size - int(last)), size
    if last and int(last) < int(first):
        return None
    return int(first), min(size, int(last) + 1) if last else size
