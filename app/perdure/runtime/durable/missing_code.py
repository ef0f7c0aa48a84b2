"""Waiting for a worker whose code fits the execution, since a plan cannot pin code."""

import asyncio
from typing import NoReturn

from perdure.core.records import Wait
from perdure.runtime.durable.run import Run


async def wait_for_code(run: Run, step: str | None, message: str) -> NoReturn:
    """Park for the rest of this run. A worker that has not tried the execution will wake it."""
    wait = Wait(kind="code", step=step, message=message)
    run.missing_code.append(wait)
    await run.park(asyncio.get_running_loop().create_future(), lambda: [wait])
    raise AssertionError("unreachable")
