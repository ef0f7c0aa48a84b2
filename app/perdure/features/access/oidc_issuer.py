"""Speaking to the identity provider: its addresses, its signing keys, and sign-in codes."""

import asyncio
import base64
import logging
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import quote_plus, urlencode

import jwt
from pydantic import BaseModel, ValidationError

from perdure.config.oidc import ConsoleClient, SecureUrl
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Unauthenticated, Unavailable
from perdure.core.models import describe
from perdure.integrations.outbound.http import Interrupted, Outbound, Unreachable

log = logging.getLogger(__name__)

FRESH_SECONDS = 300
"""How long a key that the provider has withdrawn may still be trusted."""
STALE_SECONDS = 3600
"""The same, while the provider cannot be reached."""
PAUSE_SECONDS = 2
"""Between fetches, which any stranger can set off by naming an unknown key."""
TIMEOUT_SECONDS = 10
MAX_BYTES = 1 << 20


class Discovery(BaseModel):
    """The parts of an OpenID configuration that Perdure uses."""

    issuer: str
    jwks_uri: SecureUrl
    authorization_endpoint: SecureUrl | None = None
    token_endpoint: SecureUrl | None = None


class _KeySet(BaseModel):
    keys: list[dict[str, Json]]


class Issuer:
    """A client of the identity provider.

    Nothing is fetched before the first token, so a server starts while its provider is down.
    """

    def __init__(self, url: str, outbound: Outbound) -> None:
        self._url = url
        self._outbound = outbound
        self._discovery: Discovery | None = None
        self._keys: list[dict[str, Json]] = []
        self._fetched_at = -math.inf
        self._tried_at = -math.inf
        self._fetching = asyncio.Lock()

    async def discover(self) -> Discovery:
        if time.monotonic() - self._fetched_at > FRESH_SECONDS:
            await self._refresh()
        if self._discovery is None or time.monotonic() - self._fetched_at > STALE_SECONDS:
            raise _unavailable("The server's log has the cause.")
        return self._discovery

    async def find_signing_keys(self, id: str | None, algorithm: str) -> list[jwt.PyJWK]:
        """Return the keys that may have signed a token with this header."""
        await self.discover()
        if not self._match_keys(id, algorithm):  # the provider may have rotated its keys
            await self._refresh()
        return self._match_keys(id, algorithm)

    async def redeem(self, client: ConsoleClient, **grant: str) -> dict[str, Json]:
        """Exchange an authorization code for its tokens."""
        endpoint = (await self.discover()).token_endpoint
        if endpoint is None:
            raise _unavailable("It has no token endpoint.")
        form = {"grant_type": "authorization_code"} | grant
        headers = {"content-type": "application/x-www-form-urlencoded"}
        if client.client_secret:
            pair = map(quote_plus, (client.client_id, client.client_secret.get_secret_value()))
            headers["authorization"] = f"Basic {base64.b64encode(':'.join(pair).encode()).decode()}"
        else:  # beside Basic, Okta takes it for a second credential and refuses
            form["client_id"] = client.client_id
        status, reply = await self._send(endpoint, headers, urlencode(form).encode())
        if status != 200:
            cause = str(reply.get("error", status))[:100]
            if description := reply.get("error_description"):
                cause += f" ({str(description)[:500]})"
            raise Unauthenticated(f"The identity provider refused the sign-in: {cause}.")
        return reply

    def _match_keys(self, id: str | None, algorithm: str) -> list[jwt.PyJWK]:
        found = []
        for key in self._keys:
            is_for_this = key.get("use", "sig") == "sig" and key.get("alg", algorithm) == algorithm
            if is_for_this and id in (None, key.get("kid")):
                with suppress(jwt.PyJWTError, ValueError):  # such as a key of another type
                    found.append(jwt.PyJWK(key, algorithm))
        return found

    async def _refresh(self) -> None:
        async with self._fetching:
            if time.monotonic() - self._tried_at < PAUSE_SECONDS:
                return
            try:
                self._discovery, self._keys = await self._fetch()
                self._fetched_at = time.monotonic()
            except Unavailable as error:
                log.warning("%s", error.message)
            finally:
                self._tried_at = time.monotonic()

    async def _fetch(self) -> tuple[Discovery, list[dict[str, Json]]]:
        address = f"{self._url.rstrip('/')}/.well-known/openid-configuration"
        try:
            discovery = Discovery.model_validate(await self._get(address))
            if discovery.issuer != self._url:
                raise _unavailable(f"It calls itself {discovery.issuer!r}; set oidc.issuer so.")
            return discovery, _KeySet.model_validate(await self._get(discovery.jwks_uri)).keys
        except ValidationError as error:
            raise _unavailable(f"{describe(error.errors())}.") from None

    async def _get(self, url: str) -> dict[str, Json]:
        status, reply = await self._send(url, {}, None)
        if status != 200:
            raise _unavailable(f"{url} answered {status}.")
        return reply

    async def _send(
        self, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> tuple[int, dict[str, Json]]:
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                self._outbound.send(url, headers, body, reuse=False) as response,
            ):
                content, _ = await response.read_up_to(MAX_BYTES)
        except (Unreachable, Interrupted, TimeoutError) as error:
            raise _unavailable(str(error) or f"No answer within {TIMEOUT_SECONDS} s.") from None
        with suppress(ValueError):
            reply = codec.loads(content)
            if isinstance(reply, dict):
                return response.status_code, reply
        raise _unavailable(f"{url} answered {response.status_code}, with no JSON object.")


def _unavailable(cause: str) -> Unavailable:
    return Unavailable(f"The identity provider cannot be used. {cause}", code="issuer_unavailable")
