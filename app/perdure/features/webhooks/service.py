"""A tenant's webhook secret, and the log of its deliveries. `jobs.py` sends them."""

import base64
import secrets
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import Field

from perdure.core import clock, codec
from perdure.core.errors import Invalid, NotFound
from perdure.core.records import Record
from perdure.db.database import Database
from perdure.engine.store import outbox
from perdure.engine.store.rows import DeliveryRow
from perdure.features.access.caller import Caller
from perdure.features.access.vault import Vault
from perdure.features.audit import store as audit_store
from perdure.integrations.outbound.egress import Egress, EgressDenied
from perdure.integrations.outbound.secrets import redact
from perdure.integrations.tools.secrets import list_possible_secrets, redact_to_origin
from perdure.runtime.request import Webhook

DeliveryStatus = Literal["pending", "delivered", "failed"]
_VAULT_CONTEXT = "@webhooks"
"""In the vault, actions' secrets are kept under names that cannot begin so."""


class Secret(Record):
    secret: str


class Attempt(Record):
    at: datetime
    seconds: float
    status: int | None = Field(description="The receiver's, if it answered.")
    error: str | None


class Delivery(Record):
    id: str = Field(description="Its `webhook-id`, the same on every attempt.")
    execution_id: str
    event_id: int
    event_type: str
    url: str
    status: DeliveryStatus
    attempts: list[Attempt] = Field(description="The latest, oldest first.")
    next_attempt_at: datetime | None
    created_at: datetime


@dataclass(frozen=True)
class WebhookService:
    """The use cases of a tenant's webhooks."""

    database: Database
    vault: Vault
    egress: Egress
    configured_urls: Collection[str] = ()
    """Those of the configuration's agents, which no tenant may read."""

    def check(self, webhook: Webhook) -> None:
        """Refuse now what could never be delivered."""
        try:
            self.egress.check(webhook.url)
        except EgressDenied as denied:
            raise Invalid(f"webhook.url: {denied}", code="egress_denied") from None
        if not self.vault.has_key:
            message = "webhook: its secret cannot be kept until PERDURE_SECRET_KEY is set."
            raise Invalid(message, code="no_secret_key")

    async def read_secrets(self, tenant: str) -> list[str]:
        """Return the signing secrets, the current one first. It is made on first use."""
        async with self.database.connection() as connection:
            while not (stored := await outbox.read_secrets(connection, tenant)):
                await outbox.add_first_secret(connection, tenant, self._seal(tenant, _new_secret()))
        try:
            opened = [self.vault.open(stored[0], tenant, _VAULT_CONTEXT)]
        except Invalid as error:
            message = "The webhook secret is kept under another PERDURE_SECRET_KEY. Rotate it."
            raise Invalid(message, code=error.code) from None
        with suppress(Invalid):  # which may be why it was rotated
            opened += [self.vault.open(sealed, tenant, _VAULT_CONTEXT) for sealed in stored[1:]]
        return opened

    async def rotate(self, caller: Caller, overlap_seconds: float) -> Secret:
        tenant = caller.tenant
        secret = _new_secret()
        sealed = self._seal(tenant, secret)
        until = clock.after(overlap_seconds)
        async with self.database.transaction() as connection:
            await outbox.replace_secret(connection, tenant, sealed, until)
            await audit_store.record(connection, tenant, caller, "webhook_secret.rotated", tenant)
        return Secret(secret=secret)

    async def search(
        self, tenant: str, filters: dict[str, str | None], before: str | None, limit: int
    ) -> list[Delivery]:
        rows = await outbox.search(self.database, tenant, filters, before, limit)
        return list(map(self._as_delivery, rows))

    async def get(self, tenant: str, id: str) -> Delivery:
        rows = await outbox.search(self.database, tenant, {"id": id}, None, 1)
        return self._require_found(rows[0] if rows else None, id)

    async def redeliver(self, tenant: str, id: str) -> Delivery:
        async with self.database.connection() as connection:
            return self._require_found(await outbox.redeliver(connection, tenant, id), id)

    def _require_found(self, row: DeliveryRow | None, id: str) -> Delivery:
        if row is None:
            raise NotFound(f"There is no delivery {id}.")
        return self._as_delivery(row)

    def _as_delivery(self, row: DeliveryRow) -> Delivery:
        shown = {
            "url": self._redact_url(row["url"]),
            "attempts": codec.loads(row["attempts"]),
            "next_attempt_at": row["due_at"],
        }
        return Delivery.model_validate(dict(row) | shown)

    def _redact_url(self, url: str) -> str:
        if url in self.configured_urls:
            return redact_to_origin(url)
        if redact_to_origin(url) in map(redact_to_origin, self.configured_urls):
            return redact(url, list_possible_secrets(url))  # it may have been configured earlier
        return url

    def _seal(self, tenant: str, secret: str) -> str:
        return self.vault.seal(secret, tenant, _VAULT_CONTEXT)


def _new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
