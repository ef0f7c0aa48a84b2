"""Sending the outbox's webhooks: at least once each, and in no promised order.

Deliveries have slots of their own, so that a slow receiver never keeps an execution waiting.
"""

import asyncio
import logging
import random
import time
from collections import Counter
from contextlib import suppress
from functools import partial

from perdure.core import clock, codec
from perdure.core.errors import Invalid, Unavailable
from perdure.db.listener import Listener
from perdure.engine.store import event_log, executions, outbox
from perdure.engine.store.rows import DeliveryRow
from perdure.features.a2a.service import A2aService
from perdure.features.webhooks.service import Attempt, WebhookService
from perdure.integrations.outbound.egress import EgressDenied
from perdure.integrations.outbound.http import Interrupted, Unreachable
from perdure.integrations.outbound.retry_after import parse_retry_after
from perdure.integrations.outbound.signatures import build_signature_headers

logger = logging.getLogger(__name__)

MINUTE = 60
HOUR = 3600
PAUSES = (
    2,
    10,
    MINUTE,
    5 * MINUTE,
    30 * MINUTE,
    2 * HOUR,
    5 * HOUR,
    10 * HOUR,
    14 * HOUR,
    24 * HOUR,
)
TIMEOUT_SECONDS = 20
LEASE_SECONDS = 5
POLL_SECONDS = 1
AT_ONCE = 256
AT_ONCE_FOR_A_TENANT = 32
KEPT_ATTEMPTS = 25
_ABOUT = {"agent", "session", "user", "metadata"}
"""The execution's fields that each delivery has beside those of its event."""
GONE = 410


class WebhookSender:
    """A worker's loop that sends the deliveries which are due."""

    def __init__(self, webhooks: WebhookService, a2a: A2aService, listener: Listener) -> None:
        self._a2a = a2a
        self._webhooks = webhooks
        self._database = webhooks.database
        self._sending: Counter[str] = Counter()
        self._wake = asyncio.Event()
        listener.add(outbox.CHANNEL, lambda _: self._wake.set())

    async def run(self) -> None:
        """Send deliveries until cancelled.

        Cancelling it loses nothing: what was on its way is due again when its lease ends.
        """
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._enqueue_pushes())
            while True:
                self._wake.clear()
                with suppress(Unavailable):
                    while claimed := await self._claim():
                        for delivery in claimed:
                            self._sending[delivery["tenant"]] += 1
                            tasks.create_task(self._deliver(delivery))
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await self._wake.wait()

    async def _enqueue_pushes(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(Unavailable):
                await self._a2a.enqueue_pushes()

    async def _claim(self) -> list[DeliveryRow]:
        busy = [tenant for tenant, n in self._sending.items() if n >= AT_ONCE_FOR_A_TENANT]
        room = min(AT_ONCE - self._sending.total(), AT_ONCE_FOR_A_TENANT)
        if room <= 0:
            return []
        async with self._database.connection() as connection:
            return await outbox.claim(connection, room, busy, LEASE_SECONDS)

    async def _deliver(self, delivery: DeliveryRow) -> None:
        renewing = asyncio.create_task(self._keep_lease(delivery))
        try:
            attempt, asked_pause = await self._database.retry_on_outage(
                partial(self._attempt, delivery)
            )
            await self._database.retry_on_outage(
                partial(self._settle, delivery, attempt, asked_pause)
            )
        except Exception:
            logger.exception("Delivery %s met an internal error", delivery["id"])
        finally:
            renewing.cancel()
            self._sending -= Counter([delivery["tenant"]])
            self._wake.set()

    async def _keep_lease(self, delivery: DeliveryRow) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            with suppress(Unavailable):
                async with self._database.connection() as connection:
                    await outbox.renew(connection, delivery, LEASE_SECONDS)

    async def _attempt(self, delivery: DeliveryRow) -> tuple[Attempt, float]:
        """Send a delivery once. Return the attempt, and the pause that the receiver asked for."""
        at = clock.now()
        began = time.monotonic()
        status = None
        error = None
        retry_after = None
        try:
            build = self._a2a.build_push if delivery["push_id"] else self._build_event
            headers, body = await build(delivery)
            secrets = await self._webhooks.read_secrets(delivery["tenant"])
            headers |= build_signature_headers(secrets, delivery["id"], body)
            sending = self._webhooks.egress.send(delivery["url"], headers, body)
            async with asyncio.timeout(TIMEOUT_SECONDS), sending as response:
                status = response.status_code
                retry_after = parse_retry_after(response.headers)
                error = None if response.is_success else f"It answered {status}."
        except TimeoutError:
            error = f"No answer within {TIMEOUT_SECONDS} s."
        except (EgressDenied, Unreachable, Interrupted, Invalid) as fault:
            error = str(fault)
        attempt = Attempt(at=at, seconds=time.monotonic() - began, status=status, error=error)
        return attempt, min(retry_after or 0, PAUSES[-1])

    async def _build_event(self, delivery: DeliveryRow) -> tuple[dict[str, str], bytes]:
        """Return the headers and the body that tell of an event. Raises Invalid."""
        async with self._database.connection() as connection:
            body = await event_log.find(connection, delivery["execution_id"], delivery["event_id"])
            row = await executions.find_in_any_tenant(connection, delivery["execution_id"])
        if body is None or row is None:
            raise Invalid("Its execution has been deleted.")
        about = executions.as_execution(row).model_dump(include=_ABOUT)
        return {}, codec.encode(codec.loads(body) | about)

    async def _settle(self, delivery: DeliveryRow, attempt: Attempt, asked_pause: float) -> None:
        status = "delivered" if attempt.error is None else "failed"
        pause = None
        if attempt.error and attempt.status != GONE and delivery["failures"] < len(PAUSES):
            usual = PAUSES[delivery["failures"]] * random.uniform(0.9, 1.1)
            status = "pending"
            pause = max(usual, asked_pause)
        attempts = codec.dumps([*codec.loads(delivery["attempts"]), attempt][-KEPT_ATTEMPTS:])
        async with self._database.connection() as connection:
            await outbox.settle(connection, delivery, status, attempts, pause)
