"""Attaching to a process the observers that its operator asked for."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import FastAPI

from perdure.cli.http_server import HttpServer, bind, format_url
from perdure.core.errors import StartupError
from perdure.features.access.service import KeyService
from perdure.http import health, metrics, problems
from perdure.observability import logs
from perdure.observability.hooks import Hooks
from perdure.services import Services

log = logging.getLogger(__name__)


@asynccontextmanager
async def attach_observers(services: Services) -> AsyncIterator[None]:
    settings = services.settings
    observers = services.bus.on_publish
    async with AsyncExitStack() as stack:
        observers.append(services.metrics.observe)
        if settings.log_format == "json":
            observers.append(logs.log_status_changes)
        if services.catalog.event_hooks:
            hooks = Hooks(services.catalog.event_hooks, services.metrics.count_dropped)
            stack.push_async_callback(hooks.close)
            observers.append(hooks.observe)
        if settings.otlp_traces_url:
            try:
                from perdure.observability.traces import Traces  # slow to import, and optional
            except ModuleNotFoundError:
                raise StartupError(
                    "PERDURE_OTLP_TRACES_URL needs Perdure's extra `tracing`. "
                    "From a clone: pip install '.[tracing]'"
                ) from None
            traces = Traces(
                services.database, settings.otlp_traces_url, services.metrics.count_dropped
            )
            stack.push_async_callback(traces.close)
            observers.append(traces.observe)
        if settings.metrics_port is not None:
            await stack.enter_async_context(_serve_metrics(services, settings.metrics_port))
        yield


@asynccontextmanager
async def _serve_metrics(services: Services, port: int) -> AsyncIterator[None]:
    """Serve the metrics and the probes on a port of their own, since a worker has no API."""
    settings = services.settings
    app = FastAPI(
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.include_router(metrics.router)
    app.include_router(health.router)
    problems.install(app)
    admin_key = settings.api_key or secrets.token_hex()  # with none, only stored keys get in
    app.state.services = services
    app.state.keys = KeyService(services, admin_key)
    with bind(settings.metrics_host, port) as listener:
        server = HttpServer(app)
        serving = asyncio.create_task(server.serve([listener]))
        log.info("Metrics are at %s/metrics", format_url(listener))
        try:
            yield
        finally:
            server.stop()
            await serving
