"""An MCP server that is its own authorization server, both on the official SDK.

`mcp_oauth.py PORT`. Whoever signs in is the `person` that they add to the consent page's address.
"""

import secrets
import sys
import time

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse

URL = f"http://127.0.0.1:{sys.argv[1]}"


class Provider:
    """Refresh tokens work once, as the strictest providers have it."""

    def __init__(self):
        self.clients, self.asked, self.codes, self.access, self.refresh = {}, {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        self.asked[params.state] = client, params
        return f"{URL}/consent?state={params.state}"

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, code):
        return self.issue(client.client_id, code.subject)

    async def exchange_refresh_token(self, client, token, scopes):
        return self.issue(client.client_id, token.subject)

    def issue(self, client_id, subject):
        access, refresh = (f"TOKEN-{secrets.token_hex(8)}" for _ in range(2))
        about = {"client_id": client_id, "scopes": [], "subject": subject, "resource": f"{URL}/mcp"}
        self.access[access] = AccessToken(token=access, **about)
        self.refresh[refresh] = RefreshToken(token=refresh, **about)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


provider = Provider()
settings = AuthSettings(
    issuer_url=URL,
    resource_server_url=f"{URL}/mcp",
    validate_token_resource=True,
    client_registration_options=ClientRegistrationOptions(enabled=True),
)
server = MCPServer("mail", auth_server_provider=provider, auth=settings)


@server.tool()
def whoami():
    return get_access_token().subject


@server.custom_route("/consent", ["GET"])
async def consent(request):
    state, person = request.query_params["state"], request.query_params.get("person")
    client, params = provider.asked[state]
    if person is None:
        return HTMLResponse(f'<a href="?state={state}&person=browser">Allow</a>')
    outcome = {"error": "access_denied"}
    if person:
        outcome = {"code": secrets.token_hex(20)}
        provider.codes[outcome["code"]] = AuthorizationCode(
            **params.model_dump(exclude={"state", "scopes"}) | outcome,
            scopes=[],
            expires_at=time.time() + 60,
            client_id=client.client_id,
            subject=person,
        )
    back = construct_redirect_uri(str(params.redirect_uri), state=state, iss=URL, **outcome)
    return RedirectResponse(back)


@server.custom_route("/forget/{kind}", ["POST"])
async def forget(request):
    getattr(provider, request.path_params["kind"]).clear()
    return JSONResponse({})


def with_client_credentials(app):
    """The SDK's token endpoint lacks this grant."""

    async def serve(scope, receive, send):
        if scope.get("path") != "/token":
            return await app(scope, receive, send)
        request = Request(scope, receive)
        body, form = await request.body(), await request.form()

        async def again():
            return {"type": "http.request", "body": body}

        if form["grant_type"] != "client_credentials":
            return await app(scope, again, send)
        reply = JSONResponse({"error": "invalid_client"}, 401)
        if (form.get("client_id"), form.get("client_secret")) == ("robot", "open-sesame"):
            token = provider.issue("robot", "robot")
            reply = JSONResponse(token.model_dump(exclude={"refresh_token"}, exclude_none=True))
        return await reply(scope, receive, send)

    return serve


if __name__ == "__main__":
    app = with_client_credentials(server.streamable_http_app())
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
