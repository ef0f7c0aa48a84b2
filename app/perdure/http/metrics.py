"""/metrics"""

from fastapi import APIRouter, Response

from perdure.core.errors import Forbidden
from perdure.features.access.caller import DEFAULT_TENANT
from perdure.http.routing import AuthedRequest, AuthedRoute, needs
from perdure.observability.metrics import MEDIA_TYPE

router = APIRouter(tags=["health"], route_class=AuthedRoute)


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
    openapi_extra=needs("metrics"),
)
async def get_metrics(call: AuthedRequest) -> Response:
    """Prometheus text. It covers every tenant, so the key must be of the tenant `default`."""
    if call.caller.tenant != DEFAULT_TENANT:
        raise Forbidden(f"Only a key of the tenant {DEFAULT_TENANT!r} may read the metrics.")
    return Response(await call.services.metrics.render(), media_type=MEDIA_TYPE)
