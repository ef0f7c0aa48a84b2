"""/console/sign-in: the server's half of OIDC's authorization code flow, with PKCE.

The browser keeps the state and the verifier. The code is redeemed here, so that the console talks
to no other origin and a client secret stays on the server.
"""

from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Request, Response
from pydantic import Field

from perdure.config.oidc import ConsoleClient
from perdure.core import codec
from perdure.core.errors import Malformed, NotFound
from perdure.core.models import StrictModel, read_as
from perdure.http.routing import AuthedRequest, read_bytes, reply

if TYPE_CHECKING:
    from perdure.features.access.oidc_operators import OperatorVerifier

router = APIRouter(prefix="/console/sign-in")

MAX_BODY_BYTES = 32 << 10
_Printable = Annotated[str, Field(pattern=r"^[ -~]+$")]


class _AuthorizationCode(StrictModel):
    code: _Printable
    code_verifier: _Printable
    redirect_uri: _Printable


@router.get("")
async def describe_sign_in(request: Request) -> Response:
    """Describe how to sign in. It is null unless the console is registered with a provider."""
    found = _find_registration(AuthedRequest(request.scope))
    if found is None:
        return reply(None)
    operators, client = found
    endpoint = (await operators.issuer.discover()).authorization_endpoint
    return reply(endpoint and client.model_dump(include={"client_id", "scope"}) | {"url": endpoint})


@router.post("")
async def redeem_code(request: Request) -> Response:
    authed = AuthedRequest(request.scope, request.receive)
    found = _find_registration(authed)
    if found is None:
        raise NotFound("The configuration has no oidc.console.")
    operators, client = found
    try:
        code = read_as(
            _AuthorizationCode, codec.loads_untrusted(await read_bytes(authed, MAX_BODY_BYTES))
        )
    except ValueError:
        raise Malformed("The body is not valid JSON.") from None
    tokens = await operators.issuer.redeem(client, **code.model_dump())
    # An ID token is addressed to the client, and an access token to an API.
    is_for_client = operators.config.audience == client.client_id
    token = str(tokens.get("id_token" if is_for_client else "access_token"))
    await operators.identify(token)
    response = reply({"token": token})
    response.headers["cache-control"] = "no-store"
    return response


def _find_registration(request: AuthedRequest) -> "tuple[OperatorVerifier, ConsoleClient] | None":
    operators = request.api_keys.operators
    return (operators, operators.config.console) if operators and operators.config.console else None
