"""/v1/executions/{id}/signals and /close"""

from fastapi import APIRouter, Response

from perdure.core.codec import Json
from perdure.core.models import StrictModel
from perdure.core.records import Execution
from perdure.http.routing import AuthedRequest, AuthedRoute, IdempotencyKey, needs, reply
from perdure.runtime.flows.options import SignalName

router = APIRouter(prefix="/v1/executions", tags=["flows"], route_class=AuthedRoute)


class Signal(StrictModel):
    name: SignalName
    value: Json = None


@router.post("/{id}/signals", status_code=202, response_model=Execution, openapi_extra=needs("run"))
async def send_signal(
    call: AuthedRequest, id: str, signal: Signal, idempotency_key: IdempotencyKey = None
) -> Response:
    """409 once the flow is sealed or closed."""
    signals = call.services.signals
    tenant = call.caller.tenant
    return reply(await signals.send(tenant, id, signal.name, signal.value, idempotency_key), 202)


@router.post("/{id}/close", status_code=202, response_model=Execution, openapi_extra=needs("run"))
async def close_flow(call: AuthedRequest, id: str) -> Response:
    """Seal it. It closes once it has finished what earlier signals start."""
    return reply(await call.services.signals.close(call.caller.tenant, id), 202)
