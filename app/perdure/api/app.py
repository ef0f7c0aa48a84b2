"""The ASGI application."""

from functools import cache, partial

from fastapi import FastAPI

from perdure import __version__
from perdure.api import (
    actions,
    audit,
    console,
    cors,
    definitions,
    deletion,
    executions,
    exports,
    forks,
    health,
    history,
    inbox,
    keys,
    metrics,
    problems,
    schedules,
    sessions,
    signals,
    skills,
    snapshots,
    tasks,
    tenants,
    webhooks,
)
from perdure.api.doors import ag_ui, chat, mcp
from perdure.api.locations import PrefixedLocations
from perdure.api.openapi import describe_api
from perdure.api.workspace import coordination, files, records, relations, workspaces
from perdure.services.keys import Keys
from perdure.services.services import Services


def build_app() -> FastAPI:
    """Routes only, which is enough to describe the API."""
    app = FastAPI(
        title="Perdure",
        summary="Runs AI agents and workflows durably.",
        version=__version__,
        docs_url=None,  # Swagger's page loads from a CDN
        redoc_url=None,
        # FastAPI's own traces would record URLs, and so browsers' tokens.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        generate_unique_id_function=lambda route: route.name,
    )
    for resource in (executions, signals, snapshots, tasks, inbox, actions, skills, keys, health):
        app.include_router(resource.router)
    for resource in (sessions, workspaces, records, files, relations, coordination):
        app.include_router(resource.router)
    for resource in (history, console):
        app.include_router(resource.router)
    for resource in (forks, exports, deletion, schedules, webhooks, tenants, audit):
        app.include_router(resource.router)
    for door in (chat, mcp, ag_ui):
        app.include_router(door.router)
    app.include_router(metrics.router)
    app.include_router(definitions.agents)
    app.include_router(definitions.flows)
    problems.install(app)
    app.openapi = cache(partial(describe_api, app))  # type: ignore[method-assign]
    return app


def create_app(services: Services, admin_key: str) -> FastAPI:
    app = build_app()
    app.state.services, app.state.keys = services, Keys(services, admin_key)
    app.add_middleware(PrefixedLocations, prefix=services.settings.path_prefix)
    cors.install(app, services.catalog.cors)
    return app
