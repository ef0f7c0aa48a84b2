"""Telling who calls: by an API key, an operator's or a user's token, or one for a stream."""

import hashlib
import hmac
import secrets
import time
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AwareDatetime, Field, model_validator

from perdure.core import clock, codec
from perdure.core.authority import Roles
from perdure.core.errors import Forbidden, NotFound, Unauthenticated
from perdure.core.ids import derived_id, new_id
from perdure.core.models import LABEL_PATTERN, TEN_YEARS, Name, Seconds, StrictModel
from perdure.core.records import Record
from perdure.features.access import store
from perdure.features.access.caller import DEFAULT_TENANT, Bounds, Caller, EndUser, Scope
from perdure.features.access.store import ApiKeyRow
from perdure.features.access.stream_guard import StreamGuard
from perdure.features.audit import store as audit_store
from perdure.runtime.request import Secrets, UserContext, reveal
from perdure.services import Services

if TYPE_CHECKING:
    from perdure.features.access.oidc_operators import OperatorVerifier

REMEMBER_SECONDS = 2.0
"""How long a revoked key may go on working in another process."""
MAX_REMEMBERED = 50_000
USER_TOKEN_PREFIX = "pu_"
_TOKEN_SECRETS = "user token"


class KeyRequest(Bounds):
    name: Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")]
    scopes: list[Scope] = Field(min_length=1)
    tenant: Name | None = None
    roles: Roles = Field(default_factory=list, description="For approvals that require one.")
    expires_in: Seconds | None = Field(None, description="In seconds.")
    expires_at: AwareDatetime | None = None

    @model_validator(mode="after")
    def _expires_once_and_later(self) -> Self:
        if self.expires_at and self.expires_in:
            raise ValueError("give either expires_in or expires_at")
        if self.expires_at and not clock.now() < self.expires_at < clock.after(TEN_YEARS):
            raise ValueError("expires_at must lie within the next ten years")
        return self

    @model_validator(mode="after")
    def _bounds_would_hold(self) -> Self:
        is_bounded = any(getattr(self, name) is not None for name in Bounds.model_fields)
        if is_bounded and {"admin", "define"} & set(self.scopes):
            raise ValueError("a key with bounds cannot have admin or define, which would lift them")
        if self.label and self.agents is None:
            raise ValueError("label: list the agents that it is for")
        return self


class KeyInfo(Record):
    id: str
    name: str
    tenant: str
    scopes: list[Scope]
    roles: list[str]
    agents: list[str] | None = None
    flows: list[str] | None = None
    workflows: list[str] | None = None
    label: str | None = None
    sessions: list[str] | None = None
    workspaces: list[str] | None = None
    created_at: datetime
    expires_at: datetime | None


class NewKey(KeyInfo):
    key: str = Field(description="Shown this once.")


class Token(Record):
    token: str
    expires_at: datetime


class UserTokenRequest(StrictModel):
    agents: list[Name] = Field(max_length=1000, description="The stored agents that it may start.")
    label: Annotated[str, Field(pattern=LABEL_PATTERN)] | None = Field(
        None, description="They start at the revision with this label. By default, its key's."
    )
    context: UserContext = Field(default_factory=dict, description="For each of its executions.")
    secrets: Secrets = Field(default_factory=dict, description="Likewise.")
    expires_in: float = Field(3600, gt=0, le=30 * 86_400, description="In seconds.")


class KeyService:
    """Authentication, and the making and revoking of keys and browsers' tokens."""

    def __init__(self, services: Services, admin_key: str) -> None:
        self._database = services.database
        self._vault = services.vault
        self._agents = services.agents
        self._admin_digest = _hash_secret(admin_key)
        # Its id follows from the key, so changing the key ends its browser tokens.
        admin_id = derived_id("key", self._admin_digest.hex())
        self._admin = Caller(admin_id, "admin", DEFAULT_TENANT, frozenset({"admin"}))
        self._remembered: dict[bytes, tuple[float, Caller]] = {}
        self.stream_guard = StreamGuard(services.database, services.settings.max_streams_per_key)
        self.operators: OperatorVerifier | None = None
        if config := services.catalog.config.oidc:
            from perdure.features.access import oidc_operators  # slow to import, and optional

            self.operators = oidc_operators.OperatorVerifier(config, services.catalog.outbound)

    async def authenticate(self, key: str) -> Caller:
        """Return the caller behind a key or an operator's token. Raises Unauthenticated."""
        digest = _hash_secret(key)
        if hmac.compare_digest(digest, self._admin_digest):
            return self._admin
        if key.startswith(USER_TOKEN_PREFIX):  # never remembered, so an erased user's ends at once
            return await self._authenticate_user(digest)
        known = self._remembered.get(digest)
        if known and known[0] > time.monotonic():
            return known[1]
        self._remembered.pop(digest, None)
        if self.operators and key.count(".") == 2:
            caller = await self.operators.identify(key)
        elif row := await store.find_key(self._database, "digest", digest):
            caller = _as_caller(row)
        else:
            raise Unauthenticated("The API key is not valid.")
        self._remember(digest, _require_unexpired(caller))
        return caller

    async def create(self, caller: Caller, request: KeyRequest) -> NewKey:
        key = f"pk_{secrets.token_urlsafe(32)}"
        tenant = caller.resolve_tenant(request.tenant)
        bounds = request.model_dump(include=set(Bounds.model_fields), exclude_none=True)
        until = clock.after(request.expires_in) if request.expires_in else request.expires_at
        fields = {
            "name": request.name,
            "scopes": sorted(set(request.scopes)),
            "roles": sorted(set(request.roles)),
            "expires_at": until,
        }
        async with self._database.transaction() as connection:
            row = await store.insert_key(
                connection,
                id=new_id("key"),
                tenant=tenant,
                digest=_hash_secret(key),
                bounds=codec.dumps(bounds) if bounds else None,
                **fields,
            )
            await audit_store.record(connection, tenant, caller, "key.created", row["id"], **fields)
        return NewKey(key=key, **vars(_as_key_info(row)))

    async def search(
        self, caller: Caller, tenant: str | None, after: str, limit: int
    ) -> list[KeyInfo]:
        rows = await store.list_keys(self._database, caller.resolve_tenant(tenant), after, limit)
        return [_as_key_info(row) for row in rows]

    async def revoke(self, caller: Caller, id: str) -> KeyInfo:
        row = await store.find_key(self._database, "id", id)
        if row is None or caller.tenant not in (row["tenant"], DEFAULT_TENANT):
            raise NotFound(f"There is no key {id}.")
        async with self._database.transaction() as connection:
            if await store.revoke_key(connection, id):
                tenant = row["tenant"]
                name = row["name"]
                await audit_store.record(connection, tenant, caller, "key.revoked", id, name=name)
        self._remembered.pop(row["digest"], None)
        return _as_key_info(row)

    async def issue_token(self, caller: Caller, execution_id: str, seconds: float) -> Token:
        token = f"pt_{secrets.token_urlsafe(32)}"
        until = clock.after(seconds)
        until = min(until, caller.expires_at or until)
        await store.insert_token(
            self._database, _hash_secret(token), caller.tenant, execution_id, caller.key_id, until
        )
        return Token(token=token, expires_at=until)

    async def authenticate_browser(self, token: str, execution_id: str) -> Caller:
        """Return a caller with no scope, who stands for the key that made the token."""
        row = await store.find_token(self._database, _hash_secret(token))
        if row and row["execution_id"] == execution_id and await self._is_live(row["key_id"]):
            return self._stand_in_for_key(row["key_id"], row["tenant"], row["expires_at"])
        raise Unauthenticated("The token has expired, or is not for this execution.")

    async def issue_user_token(self, caller: Caller, user: str, request: UserTokenRequest) -> Token:
        """Make a token that can do no more than the caller's key, and ends with it."""
        label = request.label or caller.bounds.label
        if caller.bounds.label not in (None, label):
            message = f"This key starts agents only at the label {caller.bounds.label!r}."
            raise Forbidden(message, code="out_of_bounds")
        for name in request.agents:
            if caller.bounds.limits_starts and name not in (caller.bounds.agents or ()):
                raise Forbidden(f"This key may not start the agent {name!r}.", code="out_of_bounds")
            await self._agents.resolve_for_label(caller.tenant, name, label)
        token = f"{USER_TOKEN_PREFIX}{secrets.token_urlsafe(32)}"
        digest = _hash_secret(token)
        until = clock.after(request.expires_in)
        until = min(until, caller.expires_at or until)
        bounds = Bounds(
            agents=request.agents, label=label, sessions=caller.bounds.sessions, workspaces=[]
        )
        held = reveal(request.secrets)
        row = store.UserTokenRow(
            digest=digest,
            tenant=caller.tenant,
            user_id=user,
            key_id=caller.key_id,
            bounds=codec.dumps(bounds),
            context=codec.dumps(request.context),
            sealed=self._vault.seal(held, _TOKEN_SECRETS, digest.hex()) if held else None,
            expires_at=until,
        )
        await store.insert_user_token(self._database, row)
        return Token(token=token, expires_at=until)

    async def _authenticate_user(self, digest: bytes) -> Caller:
        row = await store.find_user_token(self._database, digest)
        if row is None or (self._is_stored(row["key_id"]) and not row["has_live_key"]):
            raise Unauthenticated("The user's token is not valid, or has expired.")
        sealed = row["sealed"]
        held = self._vault.open(sealed, _TOKEN_SECRETS, digest.hex()) if sealed else {}
        return replace(
            self._stand_in_for_key(row["key_id"], row["tenant"], row["expires_at"]),
            name=f"user:{row['user_id']}",
            bounds=Bounds(**codec.loads(row["bounds"])),
            user=EndUser(row["user_id"], codec.loads(row["context"]), held, row["limits"]),
        )

    def _stand_in_for_key(self, key_id: str, tenant: str, until: datetime) -> Caller:
        is_stored = self._is_stored(key_id)
        return Caller(key_id, "", tenant, frozenset(), expires_at=until, is_revocable=is_stored)

    def _is_stored(self, key_id: str) -> bool:
        return key_id.startswith("key_") and key_id != self._admin.key_id

    async def _is_live(self, key_id: str) -> bool:
        """Tell whether the key that made a token has not been revoked."""
        if not self._is_stored(key_id):
            return True
        return bool(await store.filter_unrevoked(self._database, [key_id]))

    def _remember(self, digest: bytes, caller: Caller) -> None:
        if len(self._remembered) >= MAX_REMEMBERED:  # operators' tokens come and go
            self._remembered.clear()
        left = clock.seconds_until(caller.expires_at) if caller.expires_at else REMEMBER_SECONDS
        self._remembered[digest] = time.monotonic() + min(left, REMEMBER_SECONDS), caller


def _as_caller(row: ApiKeyRow) -> Caller:
    return Caller(
        key_id=row["id"],
        name=row["name"],
        tenant=row["tenant"],
        scopes=frozenset(row["scopes"]),
        bounds=Bounds(**codec.loads(row["bounds"] or "{}")),
        roles=frozenset(row["roles"]),
        expires_at=row["expires_at"],
        is_revocable=True,
    )


def _require_unexpired(caller: Caller) -> Caller:
    if caller.expires_at and caller.expires_at <= clock.now():
        raise Unauthenticated(f"The key or token expired at {caller.expires_at:%F %TZ}.")
    return caller


def _hash_secret(secret: str) -> bytes:
    """Hash a secret, with no salt or stretching: what Perdure issues has 256 random bits."""
    return hashlib.sha256(secret.encode(errors="surrogatepass")).digest()


def _as_key_info(row: ApiKeyRow) -> KeyInfo:
    return KeyInfo.model_validate(dict(row) | codec.loads(row["bounds"] or "{}"))
