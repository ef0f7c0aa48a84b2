"""Probes. They need no key."""

import asyncio

from fastapi import APIRouter, Request

from perdure.runtime.core.errors import Unavailable
from perdure.services.services import Services

router = APIRouter(tags=["health"])

READY_SECONDS = 2


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(request: Request) -> dict[str, str]:
    """It can take work: the database answers."""
    services: Services = request.app.state.services
    try:
        async with asyncio.timeout(READY_SECONDS), services.database.connection() as connection:
            await connection.execute("SELECT 1")
    except TimeoutError:
        raise Unavailable(f"The database did not answer within {READY_SECONDS} s.") from None
    return {"status": "ok"}
