"""/oauth: the pages at which a person signs in to an MCP server.

A link's ticket stands in for a key. A cookie ties the sign-in to the browser that was shown whom
it is for, so that nobody can be sent straight to the authorization server.
"""

import hashlib
import secrets
from html import escape
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from perdure.core.errors import Forbidden, Invalid, NotFound, PerdureError, Refusal, Unavailable
from perdure.http.console import SECURITY_HEADERS
from perdure.http.routing import AuthedRequest

router = APIRouter(prefix="/oauth", include_in_schema=False)

COOKIE_SECONDS = 1800
_STATUSES = {NotFound: 404, Forbidden: 403, Unavailable: 503}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="stylesheet" href="{root}/console/styles/base.css">
<main class="notice"><h1>{title}</h1>{body}</main>
</html>
"""


@router.get("/sign-in")
async def start_sign_in(request: Request, ticket: str = "") -> Response:
    services = AuthedRequest(request.scope).services
    session = secrets.token_urlsafe(32)
    try:
        started = await services.sign_ins.start(ticket, session)
    except (Refusal, Unavailable) as error:
        return _show_error("..", error)
    tenant, user, server = started.grantor
    whose = f"the user “{user}”" if user else "every execution without a user"
    response = _show(
        "..",
        f"Sign in to {server}",
        f"Agents will use your account at {started.server_host} for {whose} of the tenant "
        f"“{tenant}”. Go on only if you asked for this, and not if somebody sent you the link.",
        started.url,
    )
    public = urlsplit(services.mcp_servers.consents.require_settings())
    response.set_cookie(
        _name_cookie(started.state),
        f"{ticket}.{session}",
        max_age=COOKIE_SECONDS,
        path=f"{public.path}/oauth",
        secure=public.scheme == "https",
        httponly=True,
        samesite="lax",
    )
    return response


@router.get("/{issuer_hash}/callback")
async def finish_sign_in(request: Request, issuer_hash: str, state: str = "") -> Response:
    services = AuthedRequest(request.scope).services
    ticket, _, session = request.cookies.get(_name_cookie(state), "").partition(".")
    try:
        if not session:
            raise Invalid("This browser did not begin this sign-in. Open the link again.")
        public = services.mcp_servers.consents.require_settings()
        url = f"{public}/oauth/{issuer_hash}/callback?{request.url.query}"
        grantor = await services.sign_ins.finish(ticket, session, url)
    except (Refusal, Unavailable) as error:
        return _show_error("../..", error)
    return _show("../..", f"You are signed in to {grantor.server}", "You can close this page.")


def _name_cookie(state: str) -> str:
    """Name a sign-in's cookie. Each has its own, so that a browser can have several under way."""
    return f"perdure_oauth_{hashlib.sha256(state.encode()).hexdigest()[:16]}"


def _show_error(root: str, error: PerdureError) -> Response:
    response = _show(root, "You are not signed in", error.message)
    response.status_code = _STATUSES.get(type(error), 400)
    return response


def _show(root: str, title: str, text: str, url: str | None = None) -> Response:
    body = f"<p>{escape(text)}</p>"
    if url:
        host = escape(urlsplit(url).netloc)
        body += f'<p><a class="button" href="{escape(url)}">Continue to {host}</a></p>'
    page = _PAGE.format(root=root, title=escape(title), body=body)
    return HTMLResponse(page, headers=SECURITY_HEADERS | {"cache-control": "no-store"})
