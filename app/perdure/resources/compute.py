"""`compute`: a subset of Python, in an interpreter that has no files, sockets or processes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from perdure.config.resources import ComputeConfig
from perdure.resources.built_in import built_in, parse
from perdure.resources.functions import as_json
from perdure.resources.pool import Pool, Progress, Resource
from perdure.runtime.actions.action import (
    MAX_RESULT_BYTES,
    Action,
    ActionFailed,
    CallContext,
    ResourceUnavailable,
)
from perdure.runtime.core.codec import Json
from perdure.runtime.core.declared import Declared
from perdure.runtime.core.threads import in_thread

if TYPE_CHECKING:
    from pydantic_monty import AsyncMonty

MAX_PRINTED_CHARS, QUEUE_SECONDS, SPARE_SECONDS = 1 << 20, 60, 0.5


class _Code(Declared):
    code: str


class Monty(Resource["AsyncMonty"]):
    name, scope = "compute", "tenant"

    def __init__(self, config: ComputeConfig, pool: Pool) -> None:
        self._config, self._pool = config, pool

    def action(self) -> Action:
        return built_in(
            self._config,
            "Compute with a subset of Python that has no files, network or packages. The result is "
            "the value of the last expression, and what was printed.",
            _Code,
            self._run,
            effect="read",
            timeout=self._config.seconds + QUEUE_SECONDS,
            prepare=partial(self._pool.ready, self),
        )

    @asynccontextmanager
    async def open(self, progress: Progress) -> AsyncIterator["AsyncMonty"]:
        try:
            from pydantic_monty import AsyncMonty
        except ImportError:
            remedy = "Install Perdure's extra: from a clone, pip install '.[compute]'."
            raise ResourceUnavailable("pydantic-monty is not installed.", remedy) from None
        async with AsyncMonty(request_timeout=self._config.seconds + 2) as workers:
            yield workers

    async def _run(self, arguments: dict[str, Json], call: CallContext) -> Json:
        from pydantic_monty import MontyError, MontyRuntimeError, MontySyntaxError, ResourceLimits

        config, printed, room = self._config, list[str](), MAX_PRINTED_CHARS
        code = parse(_Code, arguments).code.encode(errors="replace").decode()

        def keep(stream: str, text: str) -> None:
            nonlocal room
            if room:
                printed.append(text[:room])
            room = max(0, room - len(text))

        limits = ResourceLimits(
            max_feed_duration_secs=config.seconds, max_memory=config.memory_mb << 20
        )
        async with self._pool.use(self, call.desk) as workers:
            try:
                async with workers.checkout(limits=limits) as session:
                    # The interpreter's own limit does not count the time that it sleeps.
                    async with asyncio.timeout(config.seconds + SPARE_SECONDS):
                        value = await session.feed_run(code, print_callback=keep)
            except TimeoutError:
                raise ActionFailed(f"It passed its time limit of {config.seconds:g} s.") from None
            except (MontyRuntimeError, MontySyntaxError) as error:
                raise ActionFailed(error.display()[-2000:]) from None
            except MontyError as error:
                raise ActionFailed(str(error)[:2000]) from None
        if not await in_thread(partial(_fits, value)):
            raise ActionFailed(f"Its value is larger than {MAX_RESULT_BYTES} bytes.")
        return {"value": as_json(value), "stdout": "".join(printed)}


def _fits(value: object) -> bool:
    """A value that holds one part many times is small in memory, and of any size written out."""
    room, parts = MAX_RESULT_BYTES, [value]
    while parts and room >= 0:
        part = parts.pop()
        part = getattr(part, "attributes", part)  # of an instance
        if isinstance(part, str | bytes):
            room -= len(part)
        elif isinstance(part, int):
            room -= part.bit_length() // 4
        elif isinstance(part, dict | list | tuple | set | frozenset):
            room -= 2 * len(part)
            parts += [*part, *part.values()] if isinstance(part, dict) else part
    return room >= 0
