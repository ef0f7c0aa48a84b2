"""Probes. They need no key."""

import asyncio

from fastapi import APIRouter, Request

from perdure.core.errors import Unavailable
from perdure.services import Services

router = APIRouter(tags=["health"])

READY_SECONDS = 2


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """Report that the process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(request: Request) -> dict[str, str]:
    """Report that the process can take work, because the database answers."""
    services: Services = request.app.state.services
    # In a task, because cancelling a statement waits for the server that is not answering.
    check = asyncio.create_task(services.database.require_writable())
    check.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([check], timeout=READY_SECONDS)
    if check.cancel():
        raise Unavailable(f"The database did not answer within {READY_SECONDS} s.")
    check.result()
    return {"status": "ok"}
