"""/v1/executions/{id}/signals and /close"""

from fastapi import APIRouter, Response

from perdure.core.codec import Json
from perdure.core.models import StrictModel
from perdure.core.records import Execution
from perdure.http.routing import AuthedRequest, AuthedRoute, IdempotencyKey, reply, requires_scope
from perdure.runtime.flows.options import SignalName

router = APIRouter(prefix="/v1/executions", tags=["flows"], route_class=AuthedRoute)


class Signal(StrictModel):
    name: SignalName
    value: Json = None


@router.post(
    "/{id}/signals", status_code=202, response_model=Execution, openapi_extra=requires_scope("run")
)
async def send_signal(
    request: AuthedRequest, id: str, signal: Signal, idempotency_key: IdempotencyKey = None
) -> Response:
    """Send a signal to a flow. 409 once the flow is sealed or closed."""
    signals = request.services.signals
    tenant = request.caller.tenant
    return reply(await signals.send(tenant, id, signal.name, signal.value, idempotency_key), 202)


@router.post(
    "/{id}/close", status_code=202, response_model=Execution, openapi_extra=requires_scope("run")
)
async def close_flow(request: AuthedRequest, id: str) -> Response:
    """Seal it. It closes once it has finished what earlier signals start."""
    return reply(await request.services.signals.close(request.caller.tenant, id), 202)
