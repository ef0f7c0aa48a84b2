"""`compute`: a subset of Python, in an interpreter that has no files, sockets or processes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from perdure.config.resources import ComputeConfig
from perdure.resources.built_in import built_in, parse
from perdure.resources.functions import as_json
from perdure.resources.pool import Pool, Progress, Resource
from perdure.runtime.actions.action import Action, ActionFailed, CallContext, ResourceUnavailable
from perdure.runtime.core.codec import Json
from perdure.runtime.core.declared import Declared

if TYPE_CHECKING:
    from pydantic_monty import AsyncMonty

MAX_PRINTED_CHARS, QUEUE_SECONDS = 1 << 20, 60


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
            printed.extend([text[:room]] * (room > 0))
            room = max(0, room - len(text))

        limits = ResourceLimits(
            max_feed_duration_secs=config.seconds, max_memory=config.memory_mb << 20
        )
        async with self._pool.use(self, call.desk) as workers:
            try:
                async with workers.checkout(limits=limits) as session:
                    value = await session.feed_run(code, print_callback=keep)
            except (MontyRuntimeError, MontySyntaxError) as error:
                raise ActionFailed(error.display()[-2000:]) from None
            except MontyError as error:
                raise ActionFailed(str(error)[:2000]) from None
        return {"value": as_json(value), "stdout": "".join(printed)}
