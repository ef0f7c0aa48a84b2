"""Checking tokens, against a real issuer. `test_access.py` takes them through the API."""

import base64
import hashlib

import httpx
import jwt
import pytest

from perdure.config.oidc import OidcConfig
from perdure.core.errors import Invalid, Unauthenticated, Unavailable
from perdure.core.models import read_as
from perdure.features.access import oidc_issuer as pacing
from perdure.features.access.oidc_operators import OperatorVerifier
from perdure.integrations.outbound.http import Outbound
from tests.features.access.issuer import CLIENT, PUBLIC_CLIENT, Issuer


@pytest.fixture
def issuer():
    issuer = Issuer()
    yield issuer
    issuer.close()


@pytest.fixture
async def trusting(issuer):
    outbound = Outbound()
    yield lambda **more: OperatorVerifier(OidcConfig(**issuer.config(**more)), outbound)
    await outbound.close()


async def test_claims_become_a_tenant_scopes_and_roles(issuer, trusting):
    operators = trusting(tenant_claim="https://example.com/org", groups_claim="realm.roles")
    claims = {"https://example.com/org": "acme", "realm": {"roles": ["treasury", "support", 5]}}
    caller = await operators.identify(issuer.token(email="a\0@example.com", **claims))
    assert (caller.tenant, caller.name, caller.roles) == ("acme", "a@example.com", {"finance"})
    assert caller.scopes == {"read", "run", "approve"}
    other = await operators.identify(issuer.token(sub="8", **claims | {"realm": {"roles": "sup"}}))
    assert not other.scopes
    assert other.key_id != caller.key_id
    with pytest.raises(Unauthenticated, match="does not name a tenant"):
        await operators.identify(issuer.token())


async def test_a_token_that_is_not_ours_is_refused_with_the_cause(issuer, trusting):
    operators, head = trusting(), issuer.token().rpartition(".")[0]
    claims = jwt.decode(issuer.token(), options={"verify_signature": False})
    for token, cause in [
        (issuer.token(aud="another"), "Audience"),
        (issuer.token(iss="https://example.com"), "issuer"),
        (issuer.token(-600), "expired"),
        (issuer.token(nbf=claims["exp"]), "not yet valid"),
        (issuer.token(exp=None), '"exp"'),
        (issuer.token(sub=None), '"sub"'),
        (f"{head}.{issuer.token(sub='8').rpartition('.')[2]}", "no key of the issuer"),
        (jwt.encode(claims, None, "none"), "its algorithm"),
        (jwt.encode(claims, "s" * 32, "HS256"), "its algorithm"),
        ("a.b.\xe9", "not valid"),
    ]:
        with pytest.raises(Unauthenticated, match=cause):
            await operators.identify(token)


async def test_a_new_key_is_fetched_but_not_for_every_stranger(issuer, trusting, monkeypatch):
    operators, old = trusting(), issuer.token()
    monkeypatch.setattr(pacing, "PAUSE_SECONDS", 600)
    await operators.identify(old)
    issuer.rotate("RS256")
    with pytest.raises(Unauthenticated):
        await operators.identify(issuer.token())
    assert issuer.asked.count("/jwks_uri") == 1
    monkeypatch.setattr(pacing, "PAUSE_SECONDS", 0)
    await operators.identify(issuer.token())
    with pytest.raises(Unauthenticated, match="no key of the issuer"):
        await operators.identify(old)


async def test_known_keys_outlast_an_outage_for_a_while(issuer, trusting, monkeypatch):
    operators = trusting()
    await operators.identify(issuer.token())
    issuer.is_down = True
    for name in ("PAUSE_SECONDS", "FRESH_SECONDS"):
        monkeypatch.setattr(pacing, name, 0)
    assert (await operators.identify(issuer.token())).has_scope("approve")
    monkeypatch.setattr(pacing, "STALE_SECONDS", 0)
    with pytest.raises(Unavailable, match="identity provider"):
        await operators.identify(issuer.token())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"issuer": "http://example.com"}, "must be https"),
        ({"algorithms": ["HS256"]}, "algorithms"),
        ({"tenant": "a", "tenant_claim": "org"}, "either tenant or"),
    ],
)
def test_an_unsafe_configuration_is_refused(issuer, change, cause):
    with pytest.raises(Invalid, match=cause):
        read_as(OidcConfig, issuer.config(**change))


async def sign_in(issuer, operators, verifier="verifier"):
    client, back = operators.config.console, "http://127.0.0.1/console/"
    challenge = base64.urlsafe_b64encode(hashlib.sha256(b"verifier").digest()).decode().rstrip("=")
    asked = {
        "client_id": client.client_id,
        "code_challenge": challenge,
        "redirect_uri": back,
        "state": "s",
    }
    _, location = issuer.answer("/authorization_endpoint", asked, None)
    code = httpx.URL(location).params["code"]
    return await operators.issuer.redeem(
        client, code=code, code_verifier=verifier, redirect_uri=back
    )


@pytest.mark.parametrize("client", [CLIENT, PUBLIC_CLIENT], ids=["with a secret", "public"])
async def test_a_client_names_itself_in_one_way_only(issuer, trusting, client):
    operators = trusting(console=client)
    tokens = await sign_in(issuer, operators)
    assert (await operators.identify(tokens["access_token"])).name == "operator@example.com"


async def test_a_refused_sign_in_gives_the_provider_s_description(issuer, trusting):
    with pytest.raises(Unauthenticated, match=r"invalid_client \(Client authentication failed"):
        await sign_in(issuer, trusting(console=CLIENT | {"client_secret": "mistyped"}))
    with pytest.raises(Unauthenticated, match=r"sign-in: invalid_grant\.$"):
        await sign_in(issuer, trusting(console=CLIENT), verifier="another")
