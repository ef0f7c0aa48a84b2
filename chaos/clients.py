"""Clients that do what the manual says: retry under one key, and resume from the last event."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from uuid import uuid4

import aiohttp

from chaos.evidence import Evidence, Json, Order
from chaos.workload import request_for

PAUSE_SECONDS, THINK_SECONDS = 0.2, 0.3
OUTAGES = (502, 503, 504)


class Refused(Exception):
    """An answer that no outage excuses, and that asking again would not change."""


class Clients:
    def __init__(self, http: aiohttp.ClientSession, evidence: Evidence) -> None:
        self._http, self._evidence, self._name = http, evidence, uuid4()
        self._accepted: dict[int, asyncio.Event] = defaultdict(asyncio.Event)

    async def serve(self, order: Order) -> None:
        """From its creation to its last event, answering whatever it asks."""
        for number in order.earlier:  # a session's turns run in the order of their acceptance
            await self._accepted[number].wait()
        key = {"idempotency-key": f"{self._name}-{order.number}"}
        created = await self._call("POST", "/v1/executions", json=request_for(order), headers=key)
        order.id = created["id"]
        self._accepted[order.number].set()
        async with asyncio.TaskGroup() as answers:
            while not order.has_ended:
                with suppress(aiohttp.ClientError):
                    await self._listen(order, answers)
                await asyncio.sleep(PAUSE_SECONDS)

    async def read_back(self) -> None:
        seen = self._evidence
        seen.stored = [execution async for execution in self._pages("/v1/executions")]
        for execution in seen.stored:
            path = f"/v1/executions/{execution['id']}/events"
            seen.logs[execution["id"]] = [event async for event in self._pages(path)]

    async def _listen(self, order: Order, answers: asyncio.TaskGroup) -> None:
        headers = {"last-event-id": str(order.events[-1]["id"])} if order.events else {}
        async with self._http.get(f"/v1/executions/{order.id}/stream", headers=headers) as response:
            if not await self._is_served(response):
                return
            order.connections += 1
            async for line in response.content:
                if line.startswith(b"data: ") and line.endswith(b"\n"):
                    order.events.append(event := json.loads(line[6:]))
                    if event["type"] == "inbox.opened":
                        answers.create_task(self._answer(order, event["item"]))
                    if event["id"] == order.hangs_up_after:
                        return

    async def _answer(self, order: Order, item: Json) -> None:
        await asyncio.sleep(THINK_SECONDS)  # in which a gate that did not hold would show
        path = f"/v1/inbox/{item['id']}"
        if item["kind"] == "decision":  # the operator looks the write up where it went
            write = (item["action"], order.number)
            happened = any((w.action, w.number) == write for w in self._evidence.writes)
            order.decisions[item["action"]] = outcome = "done" if happened else "failed"
            await self._call("POST", f"{path}/answer", json={"value": {"outcome": outcome}})
        elif order.will_approve:
            order.approved_at = order.approved_at or time.monotonic()
            await self._call("POST", f"{path}/approve", json={})
        else:
            await self._call("POST", f"{path}/deny", json={})

    async def _pages(self, path: str) -> AsyncIterator[Json]:
        page = await self._call("GET", path)
        while True:
            for item in page["items"]:
                yield item
            if not page["next_cursor"]:
                return
            page = await self._call("GET", path, params={"cursor": page["next_cursor"]})

    async def _call(self, method: str, path: str, **options: Any) -> Json:
        while True:
            with suppress(aiohttp.ClientError):
                async with self._http.request(method, path, **options) as response:
                    if await self._is_served(response):
                        body: Json = await response.json()
                        return body
            await asyncio.sleep(PAUSE_SECONDS)

    async def _is_served(self, response: aiohttp.ClientResponse) -> bool:
        if response.status in (200, 202, *OUTAGES):
            return response.ok
        answer = f"{response.method} {response.url.path}: {response.status} {await response.text()}"
        if response.status != 500:
            raise Refused(answer)
        self._evidence.errors.append(answer)
        return False
