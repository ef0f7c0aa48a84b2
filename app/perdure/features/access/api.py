"""/v1/keys"""

from fastapi import APIRouter, Response

from perdure.features.access.service import KeyInfo, KeyRequest, NewKey
from perdure.http.routing import AuthedRequest, AuthedRoute, Limit, Page, needs, page, reply

router = APIRouter(prefix="/v1/keys", tags=["keys"], route_class=AuthedRoute)


@router.post("", response_model=NewKey, openapi_extra=needs("admin"))
async def create_key(call: AuthedRequest, request: KeyRequest) -> Response:
    return reply(await call.api_keys.create(call.caller, request))


@router.get("", response_model=Page[KeyInfo], openapi_extra=needs("admin"))
async def list_keys(
    call: AuthedRequest, tenant: str | None = None, cursor: str = "", limit: Limit = 100
) -> Response:
    found = await call.api_keys.search(call.caller, tenant, cursor, limit + 1)
    return reply(page(found, limit, lambda key: key.id))


@router.delete("/{id}", response_model=KeyInfo, openapi_extra=needs("admin"))
async def revoke_key(call: AuthedRequest, id: str) -> Response:
    """Its browser tokens, open streams and waits end with it."""
    return reply(await call.api_keys.revoke(call.caller, id))
