"""The ASGI application."""

import asyncio
from functools import cache, partial

from fastapi import FastAPI, Request, Response
from starlette.middleware.cors import CORSMiddleware

from perdure import __version__
from perdure.config.schema import CorsConfig
from perdure.core import codec
from perdure.core.threads import start_thread
from perdure.features.access import api as access_api
from perdure.features.access.service import KeyService
from perdure.features.actions import api as actions_api
from perdure.features.audit import api as audit_api
from perdure.features.definitions import api as definitions_api
from perdure.features.deletion import api as deletion_api
from perdure.features.executions import api as executions_api
from perdure.features.exports import api as exports_api
from perdure.features.forks import api as forks_api
from perdure.features.history import api as history_api
from perdure.features.inbox import api as inbox_api
from perdure.features.mcp_servers import api as mcp_servers_api
from perdure.features.requests import api as requests_api
from perdure.features.schedules import api as schedules_api
from perdure.features.sessions import api as sessions_api
from perdure.features.signals import api as signals_api
from perdure.features.skills import api as skills_api
from perdure.features.snapshots import api as snapshots_api
from perdure.features.tasks import api as tasks_api
from perdure.features.tenants import api as tenants_api
from perdure.features.users import api as users_api
from perdure.features.webhooks import api as webhooks_api
from perdure.features.workflows import api as workflows_api
from perdure.features.workspaces.api import coordination, files, records, relations, workspaces
from perdure.http import console, health, metrics, oauth, problems
from perdure.http.locations import PrefixedLocations
from perdure.http.openapi import describe_api
from perdure.http.protocols import a2a, ag_ui, ai_sdk, chat, mcp, responses
from perdure.services import Services


def build_app() -> FastAPI:
    """Build the app with its routes only, which is enough to describe the API."""
    app = FastAPI(
        title="Perdure",
        summary="Runs AI agents and workflows durably.",
        version=__version__,
        docs_url=None,  # Swagger's page loads from a CDN
        redoc_url=None,
        openapi_url=None,  # FastAPI's route would hold up the event loop for a second
        # FastAPI's own traces would record URLs, and so browsers' tokens.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        generate_unique_id_function=lambda route: route.name,
    )
    for resource in (
        executions_api,
        signals_api,
        workflows_api,
        snapshots_api,
        tasks_api,
        inbox_api,
        actions_api,
        mcp_servers_api,
        skills_api,
        access_api,
        health,
    ):
        app.include_router(resource.router)
    for resource in (sessions_api, workspaces, records, files, relations, coordination):
        app.include_router(resource.router)
    for resource in (history_api, requests_api, console, oauth):
        app.include_router(resource.router)
    for resource in (
        forks_api,
        exports_api,
        deletion_api,
        schedules_api,
        webhooks_api,
        tenants_api,
        users_api,
        audit_api,
    ):
        app.include_router(resource.router)
    for protocol in (chat, responses, mcp, ag_ui, ai_sdk, a2a):
        app.include_router(protocol.router)
    app.include_router(mcp.metadata_router)
    app.include_router(metrics.router)
    app.include_router(definitions_api.agents)
    app.include_router(definitions_api.flows)
    problems.install(app)
    app.openapi = partial(describe_api, app)  # type: ignore[method-assign]
    _add_openapi_route(app)
    return app


def create_app(services: Services, admin_key: str) -> FastAPI:
    """Build the app, and connect it to a process's services."""
    app = build_app()
    app.state.services = services
    app.state.keys = KeyService(services, admin_key)
    app.add_middleware(PrefixedLocations, prefix=services.settings.path_prefix)
    _install_cors(app, services.catalog.cors)
    return app


def _add_openapi_route(app: FastAPI) -> None:
    """Serve the OpenAPI document, which a thread builds when it is first asked for."""
    start_building = cache(lambda: start_thread(lambda: codec.encode(app.openapi())))

    async def get_document(request: Request) -> Response:
        return Response(await asyncio.wrap_future(start_building()), media_type="application/json")

    app.add_route("/openapi.json", get_document, include_in_schema=False)


def _install_cors(app: FastAPI, config: CorsConfig) -> None:
    """Allow the configured origins. With none, browsers keep other sites' pages out."""
    if config.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=config.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=[
                "etag",
                "location",
                "retry-after",
                "mcp-session-id",
                "www-authenticate",
            ],
        )
