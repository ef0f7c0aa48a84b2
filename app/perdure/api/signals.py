"""/v1/executions/{id}/signals and /close"""

from fastapi import APIRouter, Response

from perdure.api.routing import Call, GatedRoute, IdempotencyKey, needs, reply
from perdure.runtime.core.codec import Json
from perdure.runtime.core.declared import Declared
from perdure.runtime.core.records import Execution
from perdure.runtime.flows.options import SignalName

router = APIRouter(prefix="/v1/executions", tags=["flows"], route_class=GatedRoute)


class Signal(Declared):
    name: SignalName
    value: Json = None


@router.post("/{id}/signals", status_code=202, response_model=Execution, openapi_extra=needs("run"))
async def send_signal(
    call: Call, id: str, signal: Signal, idempotency_key: IdempotencyKey = None
) -> Response:
    """409 once the flow is sealed or closed."""
    signals, tenant = call.services.signals, call.caller.tenant
    return reply(await signals.send(tenant, id, signal.name, signal.value, idempotency_key), 202)


@router.post("/{id}/close", status_code=202, response_model=Execution, openapi_extra=needs("run"))
async def close_flow(call: Call, id: str) -> Response:
    """Seal it. It closes once it has finished what earlier signals start."""
    return reply(await call.services.signals.close(call.caller.tenant, id), 202)
