"""`perdure doctor`: trying everything that is configured, as a worker on this host would."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from perdure.cli.model_check import check_model
from perdure.cli.terminal import echo, echo_json, escape_controls
from perdure.config.loading import find_config, load_config
from perdure.config.schema import Config
from perdure.config.settings import Settings, load_settings
from perdure.core.errors import StartupError
from perdure.db import migrate
from perdure.features.catalog.service import Catalog
from perdure.integrations.providers.counters import Counters
from perdure.integrations.tools.pool import Resource
from perdure.integrations.tools.sandbox.sandbox import Sandbox
from perdure.runtime.actions.action import ResourceUnavailable

SECONDS = 1800
Diagnostic = tuple[str, Callable[[], Awaitable[str]]]


class Finding(NamedTuple):
    """The outcome of one check."""

    name: str
    ok: bool
    message: str
    remedy: str | None = None


def run(config_file: Path | None, data_dir: Path | None, as_json: bool) -> bool:
    """Run every check, and tell whether all passed.

    Raises StartupError if the configuration cannot even be read.
    """
    settings = load_settings(os.environ, data_dir)
    config_file = find_config(config_file)
    config = load_config(config_file, os.environ)
    folder = config_file.resolve().parent if config_file else Path.cwd()

    async def examine() -> bool:
        catalog = Catalog(config, folder, settings, Counters())
        findings = []
        try:
            for name, check in _list_checks(config, settings, catalog):
                finding = await _try(name, check)
                findings.append(finding)
                if not as_json:
                    _print(finding)
        finally:
            await catalog.close()
        if as_json:
            echo_json([finding._asdict() for finding in findings])
        return all(finding.ok for finding in findings)

    return asyncio.run(examine())


def _list_checks(config: Config, settings: Settings, catalog: Catalog) -> Iterator[Diagnostic]:
    yield "database", partial(_check_database, settings)
    if settings.redis_url:
        yield "redis", partial(_check_redis, settings.redis_url)
    for alias, model in catalog.models.by_alias.items():
        yield f"model:{alias}", partial(check_model, model, config.models[alias])
    if embed := catalog.retrieval.embed:
        yield (
            "embedding",
            lambda: _describe_result(embed(["Perdure"]), lambda v: f"{len(v[0])} dimensions"),
        )
    if rerank := catalog.retrieval.rerank:
        yield "rerank", lambda: _describe_result(rerank("a", ["a", "b"]), lambda _: "answers")
    for name, action in config.actions.items():
        if action.url:
            yield f"action:{name}", partial(_check_listening, action.url)
    if search := catalog.toolbox.search:
        yield (
            "search",
            lambda: _describe_result(search.search("Perdure", 3), lambda r: f"{len(r)} results"),
        )
    for source in catalog.skill_sources:
        yield f"skills:{source.location}", source.check
    for resource in catalog.toolbox.resources:
        yield resource.name, partial(_check_resource, resource)


async def _try(name: str, check: Callable[[], Awaitable[str]]) -> Finding:
    try:
        return Finding(name, True, await asyncio.wait_for(check(), SECONDS))
    except ResourceUnavailable as error:
        return Finding(name, False, error.cause, error.remedy)
    except Exception as error:
        return Finding(name, False, str(error) or type(error).__name__)


def _print(finding: Finding) -> None:
    echo(f"{'ok' if finding.ok else 'FAIL':<6}{finding.name}: {finding.message}")
    if finding.remedy:
        echo(f"      {finding.remedy}")
    sys.stdout.flush()


async def _describe_result(work: Awaitable[Any], describe: Callable[[Any], str]) -> str:
    return describe(await work)


async def _check_database(settings: Settings) -> str:
    if settings.database_url is None:
        return f"the private one, in {settings.data_dir}, which `perdure serve` starts"
    for url in filter(None, [settings.database_url, settings.database_direct_url]):
        if not await migrate.is_current(url):
            raise StartupError("Its schema is not up to date. Run `perdure migrate`.")
    return "its schema is current"


async def _check_redis(url: str) -> str:
    from redis.asyncio import Redis

    async with Redis.from_url(url, socket_timeout=5, socket_connect_timeout=5) as redis:
        return f"version {(await redis.info('server'))['redis_version']}"


async def _check_listening(url: str) -> str:
    """Connect and no more, since a request could be a write."""
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    with suppress(OSError):
        _, writer = await asyncio.wait_for(asyncio.open_connection(parts.hostname, port), 10)
        writer.close()
        return f"{parts.hostname}:{port} is listening"
    raise OSError(f"Cannot connect to {parts.hostname}:{port}.")


async def _check_resource(resource: Resource[Any]) -> str:
    async with resource.open(
        lambda step: print(f"      {escape_controls(step)}", file=sys.stderr)
    ) as handle:
        described = resource.describe(handle)
        if isinstance(resource, Sandbox):
            described += "".join(
                f"; it has no {name}" for name in await resource.find_missing_programs(handle)
            )
        return described
