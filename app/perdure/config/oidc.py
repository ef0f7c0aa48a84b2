"""The identity provider whose tokens operators bring."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from perdure.config.models import Url
from perdure.core.authority import Roles, Scope
from perdure.core.models import Name, StrictModel

Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"
]
"""Only those with public keys: with a shared secret, whoever can check a token can make one."""
NonEmptyText = Annotated[str, Field(min_length=1)]


def _check_transport(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" and parts.hostname not in ("127.0.0.1", "::1", "localhost"):
        raise ValueError("must be https://, unless it is on this machine")
    return url


SecureUrl = Annotated[Url, AfterValidator(_check_transport)]


class Grant(StrictModel):
    """What the members of one group may do."""

    scopes: list[Scope] = Field(default_factory=list)
    roles: Roles = Field(default_factory=list)


class ConsoleClient(StrictModel):
    """The console, as it is registered with the provider."""

    client_id: NonEmptyText
    client_secret: SecretStr | None = None
    scope: NonEmptyText = "openid profile email"


class OidcConfig(StrictModel):
    """The configuration's `oidc`."""

    issuer: SecureUrl
    audience: NonEmptyText
    algorithms: list[Algorithm] = Field(default=["RS256", "ES256"], min_length=1)
    name_claim: NonEmptyText = "email"
    groups_claim: NonEmptyText = "groups"
    groups: dict[str, Grant] = Field(min_length=1)
    """By a value of that claim. A token has all that its groups grant, and nothing else."""
    tenant: Name = "default"
    tenant_claim: NonEmptyText | None = None
    console: ConsoleClient | None = None

    @model_validator(mode="after")
    def _has_one_source_of_tenants(self) -> Self:
        if self.tenant_claim and "tenant" in self.model_fields_set:
            raise ValueError("give either tenant or tenant_claim")
        return self
