"""One token for every run in a process, renewed before it expires."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from copy import copy

from perdure.integrations.outbound.secrets import redact
from perdure.integrations.providers.credentials.token import AccessToken, CredentialsNotFound
from perdure.integrations.providers.keys import KeyPool
from perdure.runtime.models.model import ModelFault

log = logging.getLogger(__name__)

RENEW_SECONDS = 300
"""Renewal starts so long before a token expires, or halfway through a short life."""
MARGIN_SECONDS = 30
"""A token is not sent in its last seconds, or in the last quarter of a short life."""
FETCH_SECONDS = 60


class TokenCache(KeyPool):
    """An alias's key, when that is a token. `fetch` blocks, and raises ModelFault."""

    def __init__(
        self, fetch: Callable[[], AccessToken], now: Callable[[], float] = time.time
    ) -> None:
        super().__init__(None)
        self._fetch = fetch
        self._now = now
        self._renew_at = 0.0
        self._usable_until = 0.0
        self._recent: deque[AccessToken] = deque(maxlen=8)
        self._renewal: asyncio.Task[str | ModelFault] | None = None

    @property
    def secrets(self) -> list[str]:
        return [part for token in self._recent for part in (token.value, *token.embedded_secrets)]

    async def get_key(self, id: str | None) -> str:
        """Return the token. While the old one lasts, no request waits for its renewal."""
        if self._key is not None and self._now() < self._usable_until:
            if self._now() >= self._renew_at:
                self._start_renewal()
            return self._key
        # A run that is cancelled must not cancel the fetch that others wait for.
        outcome = await asyncio.shield(self._start_renewal())
        if isinstance(outcome, ModelFault):
            raise copy(outcome)  # each run changes its own
        return outcome

    def discard_if_expired(self, key: str | None, fault: ModelFault) -> bool:
        # Bedrock may answer 403, which otherwise means a missing permission.
        if fault.status != 401 and not (fault.status == 403 and "expired" in str(fault).lower()):
            return False
        if key == self._key:  # or else another run has already had it renewed
            self._key = None
        return True

    def _start_renewal(self) -> asyncio.Task[str | ModelFault]:
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
        return self._renewal

    async def _renew(self) -> str | ModelFault:
        """Fetch a token and keep it. A fault is returned, since perhaps nobody waits for it."""
        try:
            token = await self._fetch_in_thread()
        except ModelFault as fault:
            if self._key is not None and (left := self._usable_until - self._now()) > 0:
                self._renew_at = self._now() + left / 4
                log.warning(
                    "A token could not be renewed yet: %s", redact(str(fault), self.secrets)
                )
            return fault
        life = max(token.expires_at - self._now(), 0)
        self._renew_at = token.expires_at - min(RENEW_SECONDS, life / 2)
        self._usable_until = token.expires_at - min(MARGIN_SECONDS, life / 4)
        self._recent.append(token)
        self._key = token.value
        return token.value

    async def _fetch_in_thread(self) -> AccessToken:
        try:
            return await asyncio.wait_for(asyncio.to_thread(self._fetch), FETCH_SECONDS)
        except TimeoutError:
            message = f"The credential chain gave no token within {FETCH_SECONDS} s."
            raise ModelFault(message, kind="unreachable") from None
        except CredentialsNotFound as fault:
            # To a chain, a metadata server that is down looks like a machine that has none.
            if self._recent:
                raise ModelFault(str(fault), kind="unreachable") from None
            raise ModelFault(str(fault), retryable=False) from None
