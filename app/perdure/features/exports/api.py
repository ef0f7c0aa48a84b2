"""/v1/executions/{id}/export"""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from perdure.http.routing import AuthedRequest, AuthedRoute, reply, requires_scope
from perdure.runtime.recording.export import ExecutionExport, Redaction

router = APIRouter(prefix="/v1", tags=["exports"], route_class=AuthedRoute)

Redact = Annotated[
    Redaction,
    Query(description="`marked`: what actions mark. `content`: all but names, times and usage."),
]


@router.get(
    "/executions/{id}/export", response_model=ExecutionExport, openapi_extra=requires_scope("read")
)
async def export_execution(request: AuthedRequest, id: str, redact: Redact = "none") -> Response:
    """Export its plan, journal and events as one file, which `perdure replay` reads."""
    export = await request.services.exports.export(request.caller, id, redact)
    response = reply(export)
    response.headers["content-disposition"] = f'attachment; filename="{export.execution.id}.json"'
    return response
