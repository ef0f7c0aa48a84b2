"""OAuth for one server, through the SDK: client credentials, or a person's consent."""

from collections.abc import Callable
from dataclasses import dataclass

import httpx2
from mcp.client import oauth
from mcp.client.auth.extensions.client_credentials import SignedJWTParameters

from perdure.config.resources import McpOAuth, McpServerConfig
from perdure.core.codec import Json
from perdure.core.errors import Forbidden, Invalid, Unavailable
from perdure.integrations.outbound.egress import Egress
from perdure.integrations.tools.mcp.consents import Consents, Grantor
from perdure.integrations.tools.mcp.guarded import GuardedTransport
from perdure.runtime.actions.action import ActionFailed, NotSent, SignInRequired

CLIENT_NAME = "Perdure"
_OWNER = "perdure"
"""The SDK's `user_id`. Each store holds the values of one grantor alone."""


@dataclass(frozen=True)
class Consent:
    """Whose tokens are used, and the execution that would wait for them."""

    consents: Consents
    grantor: Grantor
    execution_id: str

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        return await self.consents.get(self.grantor, str(key))

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self.consents.compare_and_set(self.grantor, str(key), expected, value, ttl)


class Authorization:
    """The tokens for one server. Without a `consent`, they are kept in memory."""

    def __init__(
        self, config: McpServerConfig, consent: Consent | None, egress: Egress | None
    ) -> None:
        """Set it up. With `egress`, all its requests face the guard. Raises Invalid."""
        assert config.url
        assert config.oauth
        self._config = config
        self._consent = consent
        redirect_uri = consent.consents.redirect_uri if consent else None
        try:
            settings = _build_settings(config.oauth, redirect_uri)
        except ValueError as error:
            raise Invalid(f"oauth: {error}.") from None
        self._app = oauth.OAuthApp(
            CLIENT_NAME,
            store=consent or oauth.InMemoryOAuthStore(),
            server_settings={config.url: settings},
            http_client_factory=_guard_clients(egress) if egress else None,
        )
        self.auth = self._app.auth(config.url, user_id=_OWNER)

    async def translate(self, error: oauth.OAuthError) -> Exception:
        """Return what it means that a request was not authorised. The server did not act on it."""
        consent = self._consent
        if consent and isinstance(error, oauth.AuthorizationRequiredError):
            seconds = self._config.sign_in_timeout
            challenge = error.challenge and error.challenge.params
            url = await consent.consents.create_link(
                consent.grantor, consent.execution_id, challenge, seconds
            )
            need = "needs more permissions" if error.reason == "insufficient_scope" else "is needed"
            prompt = f"The MCP server {consent.grantor.server} {need}. Sign in to it to go on."
            return SignInRequired(prompt, url, seconds, is_private=True)
        if isinstance(error, oauth.OAuthUnavailableError):
            return NotSent(_explain(error), retry_after=error.retry_after)
        return ActionFailed(_explain(error))

    async def start(self, challenge: Json, session: str) -> oauth.AuthorizationRequest:
        """Begin a sign-in that only that browser session can finish. Raises Unavailable."""
        url = self.auth.server_url
        try:
            return await self.auth.start_authorization(
                None if challenge is None else oauth.Challenge(server_url=url, params=challenge),
                session_id=session,
            )
        except oauth.OAuthError as error:
            raise Unavailable(_explain(error)) from None

    async def finish(self, callback_url: str, session: str) -> None:
        """Redeem a sign-in's code. Raises Forbidden if the person declined, or else Invalid."""
        try:
            await self._app.finish_authorization(callback_url, user_id=_OWNER, session_id=session)
        except oauth.OAuthError as error:
            if error.reason == "access_denied":
                raise Forbidden("Access was not granted.") from None
            raise Invalid(_explain(error)) from None


def _build_settings(config: McpOAuth, redirect_uri: str | None) -> oauth.ServerSettings:
    client = None
    if config.client_id and config.issuer:
        signer = config.private_key and SignedJWTParameters(
            issuer=config.client_id,
            subject=config.client_id,
            signing_key=config.private_key.get_secret_value(),
            signing_algorithm=config.signing_algorithm,
        )
        client = oauth.RegisteredClient(
            issuer=config.issuer,
            client_id=config.client_id,
            client_secret=config.client_secret.get_secret_value() if config.client_secret else None,
            assertion_provider=signer.create_assertion_provider() if signer else None,
        )
    return oauth.ServerSettings(
        client=client,
        issuer=config.issuer,
        resource=config.resource,
        redirect_uri=redirect_uri,
        grant=None if config.needs_consent else oauth.client_credentials,
        scopes=config.scopes if config.needs_consent else config.scopes or [],
    )


def _guard_clients(egress: Egress) -> Callable[[], httpx2.AsyncClient]:
    return lambda: httpx2.AsyncClient(transport=GuardedTransport(egress))


def _explain(error: oauth.OAuthError) -> str:
    if isinstance(error, oauth.PreRegistrationRequiredError):
        return (
            f"{error.issuer} does not let clients register themselves. Register Perdure there with "
            f"the redirect URI {error.redirect_uri}, and set oauth.issuer and oauth.client_id."
        )
    # The SDK's advice names its own parameters, which an operator cannot set.
    said = ". ".join(part for part in str(error).split(". ") if "ServerSettings" not in part)
    cause = f": {error.__cause__}" if isinstance(error.__cause__, httpx2.ConnectError) else ""
    return f"OAuth failed: {said or error}{cause}".rstrip(".") + "."
