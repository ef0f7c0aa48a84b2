"""One process, from its configuration to its exit."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NoReturn

import uvloop

from perdure.cli.databases import open_database_url
from perdure.cli.debug import attach_debug
from perdure.cli.http_server import HttpServer, bind, format_url
from perdure.cli.observing import attach_observers
from perdure.cli.reloading import Reloader
from perdure.config.loading import find_config, load_config
from perdure.config.settings import Settings, load_settings
from perdure.core.errors import Invalid, StartupError
from perdure.db.database import Database
from perdure.db.listener import Listener
from perdure.embedded.folders import read_or_create_secret
from perdure.engine.bus.bus import Bus
from perdure.features.catalog.service import Catalog
from perdure.http.app import create_app
from perdure.integrations.providers.counters import Counters
from perdure.observability import logs
from perdure.services import Services
from perdure.worker.worker import HAND_OVER_SECONDS, Worker

log = logging.getLogger(__name__)

LAST_NOTICES_SECONDS = 0.5


def run(
    config_file: Path | None,
    data_dir: Path | None,
    workers: int,
    address: tuple[str, int] | None,
    *,
    reload: bool = False,
    debug: str | None = None,
) -> NoReturn:
    settings = load_settings(os.environ, data_dir)
    if settings.log_format == "json":
        logs.use_json()
    if address and settings.database_url and not settings.api_key:
        raise StartupError("With an external database, set PERDURE_API_KEY to a long random key.")
    _allow_many_sockets()
    reloader = Reloader(config_file, settings.data_dir) if reload else None
    uvloop.run(_main(settings, find_config(config_file), workers, address, reloader, debug))


async def _main(
    settings: Settings,
    config_file: Path | None,
    workers: int,
    address: tuple[str, int] | None,
    reloader: Reloader | None,
    debug: str | None,
) -> NoReturn:
    stopping = asyncio.Event()
    starting = asyncio.current_task()
    assert starting
    _on_signals(starting.cancel)
    status = 0
    with suppress(asyncio.CancelledError):
        async with AsyncExitStack() as stack:
            port = stack.enter_context(bind(*address)) if address else None
            services, listener = await stack.enter_async_context(
                open_services(settings, config_file, may_own_database=port is not None)
            )
            await stack.enter_async_context(attach_observers(services))
            _on_signals(reloader.stop_for_good if reloader else stopping.set)
            if reloader:
                reloader.start(stopping)
            if debug:
                attach_debug(services, in_detail=debug == "detail")
            if workers:
                await stack.enter_async_context(services.catalog.open_resources())
            pool = [Worker(services, listener) for _ in range(workers)]
            status = await _serve(services, listener, pool, port, stopping)
    # Not by returning: asyncio would cancel what is left, and a cancelled job is deleted.
    logging.shutdown()
    if reloader:
        reloader.restart_if_due()
    os._exit(status)


@asynccontextmanager
async def open_services(
    settings: Settings, config_file: Path | None, *, may_own_database: bool
) -> AsyncIterator[tuple[Services, Listener]]:
    """Load the configuration, open the database, and yield a process's services."""
    config = load_config(config_file, os.environ)
    async with AsyncExitStack() as stack:
        redis = None
        counters = Counters()
        if settings.redis_url:
            from perdure.engine.bus.counters import SharedCounters  # slow to import, and optional
            from perdure.engine.bus.redis import RedisLink

            redis = RedisLink(settings.redis_url)
            counters = SharedCounters(redis, settings.lease_seconds)
        folder = config_file.resolve().parent if config_file else Path.cwd()
        catalog = Catalog(config, folder, settings, counters)
        stack.push_async_callback(catalog.close)
        url = await stack.enter_async_context(open_database_url(settings, may_own=may_own_database))
        if not (settings.secret_key or settings.database_url):
            kept = read_or_create_secret(settings.data_dir / "secret.key")
            settings = settings.model_copy(update={"secret_key": kept})
        database = Database(url, settings.database_direct_url, settings.lease_seconds)
        await database.open()
        stack.push_async_callback(database.close)
        listener = Listener(database)
        services = Services(settings, catalog, database, Bus(database, listener, redis))
        await services.skills.load_sources()
        try:
            await services.planner.check_configured(config.agents, catalog.flows)
        except Invalid as error:
            raise StartupError(f"{config_file}: {error}") from None
        yield services, listener


async def _serve(
    services: Services,
    listener: Listener,
    workers: list[Worker],
    port: socket.socket | None,
    stopping: asyncio.Event,
) -> int:
    """Serve until a signal, or until a part of the process breaks. Return the exit status."""
    endless = [listener.run(), services.bus.run(), services.database.watch()]
    endless.append(services.skills.follow_reloads(listener))
    loops = [asyncio.create_task(loop) for loop in endless]
    finishing = [asyncio.create_task(worker.run()) for worker in workers]
    if workers:
        services.catalog.models.warm_up()
    server = HttpServer(create_app(services, _read_admin_key(services.settings))) if port else None
    if server and port:
        finishing.append(asyncio.create_task(server.serve([port])))
        log.info("Perdure is listening on %s", format_url(port))
    else:
        log.info("The worker is ready")
    gc.freeze()  # what was loaded stays for good, so collections need not walk it
    signalled = asyncio.create_task(stopping.wait())
    done, _ = await asyncio.wait([signalled, *loops, *finishing], return_when="FIRST_COMPLETED")
    for broken in done - {signalled}:
        log.error("Stopping, because a part of the process failed", exc_info=broken.exception())
    log.info("Draining")
    if server:
        server.stop()
    for worker in workers:
        worker.drain()
    services.bus.feeds.stop()
    services.bus.inbox.stop()
    await asyncio.wait(finishing, timeout=services.settings.drain_seconds + HAND_OVER_SECONDS)
    with suppress(TimeoutError):  # so that other workers hear of what was handed over
        await asyncio.wait_for(services.bus.flush(), LAST_NOTICES_SECONDS)
    for loop in loops:
        loop.cancel()
    return 0 if done == {signalled} else 1


def _read_admin_key(settings: Settings) -> str:
    if settings.api_key:
        return settings.api_key
    path = settings.data_dir / "api.key"
    log.info("The admin key is in %s", path)
    return read_or_create_secret(path, "pk_")


def _on_signals(handler: Callable[[], object]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, handler)


def _allow_many_sockets() -> None:
    """Raise the limit on open files. Each stream is a descriptor, and macOS starts with 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65_536, 10_240):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            break
