"""/v1/keys"""

from datetime import datetime

from fastapi import APIRouter, Response
from pydantic import Field

from perdure.core.paging import build_page
from perdure.core.records import Record
from perdure.features.access.service import KeyInfo, KeyRequest, NewKey
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    Page,
    reply,
    requires_scope,
)

router = APIRouter(prefix="/v1/keys", tags=["keys"], route_class=AuthedRoute)


class CurrentKey(Record):
    """The key or the operator behind a request."""

    id: str
    name: str = Field(description="What its decisions are recorded under.")
    tenant: str
    scopes: list[str]
    roles: list[str]
    expires_at: datetime | None


@router.get(
    "/current",
    response_model=CurrentKey,
    openapi_extra=requires_scope("read", "approve", "run", "define"),
)
async def get_current_key(request: AuthedRequest) -> Response:
    """Say who is calling, and what they may do."""
    caller = request.caller
    current = CurrentKey(
        id=caller.key_id,
        name=caller.name,
        tenant=caller.tenant,
        scopes=sorted(caller.scopes),
        roles=sorted(caller.roles),
        expires_at=caller.expires_at,
    )
    return reply(current)


@router.post("", response_model=NewKey, openapi_extra=requires_scope("admin"))
async def create_key(request: AuthedRequest, body: KeyRequest) -> Response:
    return reply(await request.api_keys.create(request.caller, body))


@router.get("", response_model=Page[KeyInfo], openapi_extra=requires_scope("admin"))
async def list_keys(
    request: AuthedRequest, tenant: str | None = None, cursor: str = "", limit: Limit = 100
) -> Response:
    found = await request.api_keys.search(request.caller, tenant, cursor, limit + 1)
    return reply(build_page([(key.id, key) for key in found], limit))


@router.delete("/{id}", response_model=KeyInfo, openapi_extra=requires_scope("admin"))
async def revoke_key(request: AuthedRequest, id: str) -> Response:
    """Revoke a key. Its browser tokens, open streams and waits end with it."""
    return reply(await request.api_keys.revoke(request.caller, id))
