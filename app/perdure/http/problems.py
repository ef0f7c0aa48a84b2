"""The one place where errors get their HTTP status."""

import math
from http import HTTPStatus
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import Field
from starlette.exceptions import HTTPException

from perdure.core import codec, errors
from perdure.core.models import describe
from perdure.core.records import Record
from perdure.http.locations import RESOURCE_METADATA, build_base_url

MEDIA_TYPE = "application/problem+json"
_STATUSES = {
    errors.Malformed: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Stale: 412,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.Throttled: 429,
    errors.Unavailable: 503,
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


class Problem(Record):
    title: str
    status: int
    code: str = Field(description="Stable, for programs.")
    detail: str = Field(description="The cause, for people.")


def build_problem(status: int, code: str, detail: str) -> Response:
    """Build a problem+json response."""
    body = Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)
    return Response(codec.encode(body), status, _HEADERS.get(status), MEDIA_TYPE)


def get_status(error: errors.PerdureError) -> int:
    return next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)


def get_headers(error: errors.PerdureError) -> dict[str, str]:
    if isinstance(error, errors.Throttled):
        return {"retry-after": str(max(1, math.ceil(error.retry_after)))}
    return {}


def as_invalid(error: RequestValidationError) -> errors.Invalid:
    # The first part of a location is `body` or `query`, which says little unless it is all.
    found = [issue | {"loc": issue["loc"][1:] or issue["loc"]} for issue in error.errors()]
    return errors.Invalid(describe(found))


def _point_to_sign_in(request: Request, response: Response) -> None:
    """Name the metadata from which an MCP client learns of the identity provider."""
    services = request.app.state.services
    if services.catalog.config.oidc:
        url = f"{build_base_url(request, services.settings.path_prefix)}{RESOURCE_METADATA}/mcp"
        url = quote(url, safe="/:[]")
        response.headers["www-authenticate"] = f'Bearer resource_metadata="{url}"'


def install(app: FastAPI) -> None:
    """Install the handlers that turn every error into a problem."""

    @app.exception_handler(errors.PerdureError)
    async def on_error(request: Request, error: errors.PerdureError) -> Response:
        response = build_problem(get_status(error), error.code, error.message)
        response.headers.update(get_headers(error))
        if response.status_code == 401 and request.scope["path"] == "/mcp":
            _point_to_sign_in(request, response)
        return response

    @app.exception_handler(RequestValidationError)
    async def on_invalid(request: Request, error: RequestValidationError) -> Response:
        return build_problem(422, errors.Invalid.code, as_invalid(error).message)

    @app.exception_handler(HTTPException)
    async def on_unrouted(request: Request, error: HTTPException) -> Response:
        code = HTTPStatus(error.status_code).name.lower()
        response = build_problem(
            error.status_code, code, f"{error.detail}: {request.method} {request.url.path}"
        )
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    async def on_bug(request: Request, error: Exception) -> Response:
        return build_problem(500, "internal_error", "The server's log has the details.")
