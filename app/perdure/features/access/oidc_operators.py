"""From a signed token to a caller."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import jwt

from perdure.config.oidc import OidcConfig
from perdure.core import clock, codec
from perdure.core.codec import Json
from perdure.core.errors import Unauthenticated
from perdure.core.ids import derived_id
from perdure.core.models import NAME_PATTERN, TEN_YEARS
from perdure.features.access.caller import Caller
from perdure.features.access.oidc_issuer import Issuer
from perdure.integrations.outbound.http import Outbound

SKEW_SECONDS = 60
"""How far the provider's clock may run ahead. An expiry is taken at its word."""


class OperatorVerifier:
    """The check of operators' OIDC tokens."""

    def __init__(self, config: OidcConfig, outbound: Outbound) -> None:
        self.config = config
        self.issuer = Issuer(config.issuer, outbound)

    async def identify(self, token: str) -> Caller:
        """Return the caller that a token stands for. Raises Unauthenticated."""
        try:
            claims = await self._verify(token)
        except (jwt.PyJWTError, UnicodeError) as error:
            raise _invalid(str(error)[:200]) from None
        config = self.config
        groups = _read_claim(claims, config.groups_claim)
        groups = groups if isinstance(groups, list) else [groups]
        grants = [grant for group, grant in config.groups.items() if group in groups]
        name = str(_read_claim(claims, config.name_claim) or claims["sub"])
        until = min(int(claims["exp"]), clock.after(TEN_YEARS).timestamp())
        return Caller(
            key_id=derived_id("op", config.issuer, codec.dumps(claims["sub"])),
            name="".join(filter(str.isprintable, name))[:200],
            tenant=self._read_tenant(claims),
            scopes=frozenset(scope for grant in grants for scope in grant.scopes),
            roles=frozenset(role for grant in grants for role in grant.roles),
            expires_at=datetime.fromtimestamp(until, UTC),
        )

    async def _verify(self, token: str) -> dict[str, Json]:
        config = self.config
        header = jwt.get_unverified_header(token)
        algorithm = header.get("alg")
        if algorithm not in config.algorithms:
            raise _invalid(f"its algorithm is not {' or '.join(config.algorithms)}")
        for key in await self.issuer.find_signing_keys(header.get("kid"), algorithm):
            with suppress(jwt.InvalidSignatureError):
                return jwt.decode(
                    token,
                    key,
                    config.algorithms,
                    {"require": ["exp", "iss", "aud", "sub"]},
                    audience=config.audience,
                    issuer=config.issuer,
                    leeway=SKEW_SECONDS,
                )
        raise _invalid("no key of the issuer signed it")

    def _read_tenant(self, claims: dict[str, Json]) -> str:
        claim = self.config.tenant_claim
        if claim is None:
            return self.config.tenant
        tenant = _read_claim(claims, claim)
        if not (isinstance(tenant, str) and re.fullmatch(NAME_PATTERN, tenant)):
            raise _invalid(f"its claim {claim!r} does not name a tenant")
        return tenant


def _read_claim(claims: dict[str, Json], name: str) -> Json:
    """Read a claim by its name, which may be a URL, or by a path such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    found: Json = claims
    for part in name.split("."):
        found = found.get(part) if isinstance(found, dict) else None
    return found


def _invalid(cause: str) -> Unauthenticated:
    return Unauthenticated(f"The token is not valid: {cause.rstrip('.')}.")
