"""/console and /docs: static files, which hold no data and so need no key."""

import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from perdure.core.errors import NotFound
from perdure.http import sign_in

router = APIRouter(include_in_schema=False)
router.include_router(sign_in.router)

_FOLDER = Path(__file__).parents[1] / "console"
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses every way of turning a string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
SECURITY_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


@router.get("/")
@router.get("/console")
async def enter_console() -> Response:
    """Redirect to a relative address, so that it works under a proxy's prefix."""
    return RedirectResponse("console/")


@router.get("/console/{path:path}")
async def get_console_file(request: Request, path: str) -> Response:
    return _serve(request, path or "index.html")


@router.get("/docs")
async def get_reference(request: Request) -> Response:
    return _serve(request, "reference.html")


def _serve(request: Request, name: str) -> Response:
    content = _load_files().get(name)
    if content is None:
        raise NotFound("The console has no such file.")
    headers = SECURITY_HEADERS | {"etag": f'"{hashlib.sha256(content).hexdigest()}"'}
    if headers["etag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[Path(name).suffix])


@cache
def _load_files() -> dict[str, bytes]:
    """Load the files by name, so that no path from a request ever reaches the file system."""
    found = (path for path in _FOLDER.rglob("*") if path.suffix in _MEDIA_TYPES)
    return {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in found}
