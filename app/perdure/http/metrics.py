"""/metrics"""

from fastapi import APIRouter, Response

from perdure.core.errors import Forbidden
from perdure.features.access.caller import DEFAULT_TENANT
from perdure.http.routing import AuthedRequest, AuthedRoute, requires_scope
from perdure.observability.metrics import MEDIA_TYPE

router = APIRouter(tags=["health"], route_class=AuthedRoute)


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
    openapi_extra=requires_scope("metrics"),
)
async def get_metrics(request: AuthedRequest) -> Response:
    """Return Prometheus text.

    It covers every tenant, so the key must be of the tenant `default`.
    """
    if request.caller.tenant != DEFAULT_TENANT:
        raise Forbidden(f"Only a key of the tenant {DEFAULT_TENANT!r} may read the metrics.")
    return Response(await request.services.metrics.render(), media_type=MEDIA_TYPE)
