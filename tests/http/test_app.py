"""The application's own routes."""

import asyncio
import threading

import httpx

from perdure.http.app import build_app


async def test_the_openapi_document_is_built_once_and_off_the_event_loop():
    app = build_app()
    threads = []

    def describe():
        threads.append(threading.current_thread())
        return {"openapi": "3.1.0"}

    app.openapi = describe
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        replies = await asyncio.gather(*(client.get("http://app/openapi.json") for _ in range(3)))
    assert [reply.json() for reply in replies] == [{"openapi": "3.1.0"}] * 3
    assert [thread is threading.current_thread() for thread in threads] == [False]
