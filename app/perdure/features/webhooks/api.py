"""/v1/webhooks"""

from fastapi import APIRouter, Response
from pydantic import Field

from perdure.core.models import StrictModel
from perdure.features.webhooks.service import Delivery, DeliveryStatus, Secret
from perdure.http.routing import AuthedRequest, AuthedRoute, Limit, Page, needs, page, reply

router = APIRouter(prefix="/v1/webhooks", tags=["webhooks"], route_class=AuthedRoute)


class Rotation(StrictModel):
    overlap: float = Field(
        86_400, ge=0, le=30 * 86_400, description="Seconds for which the old secret signs too."
    )


@router.get("/secret", response_model=Secret, openapi_extra=needs("admin"))
async def get_webhook_secret(call: AuthedRequest) -> Response:
    """The tenant's, for a Standard Webhooks library to verify with."""
    return reply(Secret(secret=(await call.services.webhooks.secrets(call.caller.tenant))[0]))


@router.post("/secret/rotate", response_model=Secret, openapi_extra=needs("admin"))
async def rotate_webhook_secret(call: AuthedRequest, request: Rotation | None = None) -> Response:
    return reply(await call.services.webhooks.rotate(call.caller, (request or Rotation()).overlap))


@router.get("/deliveries", response_model=Page[Delivery], openapi_extra=needs("read"))
async def list_deliveries(
    call: AuthedRequest,
    status: DeliveryStatus | None = None,
    execution_id: str | None = None,
    cursor: str | None = None,
    limit: Limit = 100,
) -> Response:
    """Newest first."""
    filters = {"status": status, "execution_id": execution_id}
    found = await call.services.webhooks.search(call.caller.tenant, filters, cursor, limit + 1)
    return reply(page(found, limit, lambda delivery: delivery.id))


@router.get("/deliveries/{id}", response_model=Delivery, openapi_extra=needs("read"))
async def get_delivery(call: AuthedRequest, id: str) -> Response:
    return reply(await call.services.webhooks.get(call.caller.tenant, id))


@router.post(
    "/deliveries/{id}/redeliver",
    status_code=202,
    response_model=Delivery,
    openapi_extra=needs("admin"),
)
async def redeliver(call: AuthedRequest, id: str) -> Response:
    """Send it now, under the same id and with all its retries, however it stands."""
    return reply(await call.services.webhooks.redeliver(call.caller.tenant, id), 202)
