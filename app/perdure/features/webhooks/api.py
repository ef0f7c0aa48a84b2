"""/v1/webhooks"""

from fastapi import APIRouter, Response
from pydantic import Field

from perdure.core.models import StrictModel
from perdure.core.paging import build_page
from perdure.features.webhooks.service import Delivery, DeliveryStatus, Secret
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    OptionalBody,
    Page,
    reply,
    requires_scope,
)

router = APIRouter(prefix="/v1/webhooks", tags=["webhooks"], route_class=AuthedRoute)


class Rotation(StrictModel):
    overlap: float = Field(
        86_400, ge=0, le=30 * 86_400, description="Seconds for which the old secret signs too."
    )


@router.get("/secret", response_model=Secret, openapi_extra=requires_scope("admin"))
async def get_webhook_secret(request: AuthedRequest) -> Response:
    """Return the tenant's secret, for a Standard Webhooks library to verify with."""
    return reply(
        Secret(secret=(await request.services.webhooks.read_secrets(request.caller.tenant))[0])
    )


@router.post("/secret/rotate", response_model=Secret, openapi_extra=requires_scope("admin"))
async def rotate_webhook_secret(
    request: AuthedRequest, body: OptionalBody[Rotation] = None
) -> Response:
    return reply(
        await request.services.webhooks.rotate(request.caller, (body or Rotation()).overlap)
    )


@router.get("/deliveries", response_model=Page[Delivery], openapi_extra=requires_scope("read"))
async def list_deliveries(
    request: AuthedRequest,
    status: DeliveryStatus | None = None,
    execution_id: str | None = None,
    cursor: str | None = None,
    limit: Limit = 100,
) -> Response:
    """List deliveries, newest first."""
    filters = {"status": status, "execution_id": execution_id}
    found = await request.services.webhooks.search(
        request.caller.tenant, filters, cursor, limit + 1
    )
    return reply(build_page([(delivery.id, delivery) for delivery in found], limit))


@router.get("/deliveries/{id}", response_model=Delivery, openapi_extra=requires_scope("read"))
async def get_delivery(request: AuthedRequest, id: str) -> Response:
    return reply(await request.services.webhooks.get(request.caller.tenant, id))


@router.post(
    "/deliveries/{id}/redeliver",
    status_code=202,
    response_model=Delivery,
    openapi_extra=requires_scope("admin"),
)
async def redeliver(request: AuthedRequest, id: str) -> Response:
    """Send it now, under the same id and with all its retries, however it stands."""
    return reply(await request.services.webhooks.redeliver(request.caller.tenant, id), 202)
