"""`compute`: a subset of Python, in an interpreter that has no files, sockets or processes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from perdure.config.resources import ComputeConfig
from perdure.core.codec import Json
from perdure.core.models import StrictModel
from perdure.core.threads import in_thread
from perdure.integrations.tools.built_in import build_action, parse_arguments
from perdure.integrations.tools.functions import as_json
from perdure.integrations.tools.pool import OnProgress, Resource, ResourcePool
from perdure.runtime.actions.action import (
    MAX_RESULT_BYTES,
    Action,
    ActionFailed,
    CallContext,
    ResourceUnavailable,
)

if TYPE_CHECKING:
    from pydantic_monty import AsyncMonty

MAX_PRINTED_CHARS = 1 << 20
QUEUE_SECONDS = 60
SPARE_SECONDS = 0.5


class _ComputeArguments(StrictModel):
    code: str


class Monty(Resource["AsyncMonty"]):
    """The `compute` action, and the pool of interpreters behind it."""

    name = "compute"
    scope = "tenant"

    def __init__(self, config: ComputeConfig, pool: ResourcePool) -> None:
        self._config = config
        self._pool = pool

    def build_action(self) -> Action:
        return build_action(
            self._config,
            "Compute with a subset of Python that has no files, network or packages. The result is "
            "the value of the last expression, and what was printed.",
            _ComputeArguments,
            self._run,
            effect="read",
            timeout=self._config.seconds + QUEUE_SECONDS,
            prepare=partial(self._pool.prepare, self),
        )

    @asynccontextmanager
    async def open(self, progress: OnProgress) -> AsyncIterator["AsyncMonty"]:
        try:
            from pydantic_monty import AsyncMonty
        except ImportError:
            remedy = "Install Perdure's extra: from a clone, pip install '.[compute]'."
            raise ResourceUnavailable("pydantic-monty is not installed.", remedy) from None
        async with AsyncMonty(request_timeout=self._config.seconds + 2) as workers:
            yield workers

    async def _run(self, arguments: dict[str, Json], call: CallContext) -> Json:
        from pydantic_monty import MontyError, MontyRuntimeError, MontySyntaxError, ResourceLimits

        config = self._config
        printed: list[str] = []
        room = MAX_PRINTED_CHARS
        code = parse_arguments(_ComputeArguments, arguments).code.encode(errors="replace").decode()

        def keep(stream: str, text: str) -> None:
            nonlocal room
            if room:
                printed.append(text[:room])
            room = max(0, room - len(text))

        limits = ResourceLimits(
            max_feed_duration_secs=config.seconds, max_memory=config.memory_mb << 20
        )
        async with self._pool.use(self, call.action_context) as workers:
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
    """Tell whether a value is small enough to return.

    A value that holds one part many times is small in memory, and of any size written out.
    """
    room = MAX_RESULT_BYTES
    parts = [value]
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
