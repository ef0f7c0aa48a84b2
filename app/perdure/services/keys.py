"""API keys, and tokens that let a browser follow one execution."""

import hashlib
import hmac
import secrets
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from perdure.runtime.core import clock, codec
from perdure.runtime.core.declared import Name
from perdure.runtime.core.errors import Forbidden, NotFound, Unauthenticated
from perdure.runtime.core.ids import derived_id, new_id
from perdure.runtime.core.records import Record
from perdure.services.access import DEFAULT_TENANT, Bounds, Caller, Scope
from perdure.services.services import Services
from perdure.store import keys

REMEMBER_SECONDS = 2.0
"""How long a revoked key may go on working in another process."""


class KeyRequest(Bounds):
    name: Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")]
    scopes: list[Scope] = Field(min_length=1)
    tenant: Name | None = None

    @model_validator(mode="after")
    def _bounds_would_hold(self) -> Self:
        is_bounded = any(getattr(self, name) is not None for name in Bounds.model_fields)
        if is_bounded and {"admin", "define"} & set(self.scopes):
            raise ValueError("a key with bounds cannot have admin or define, which would lift them")
        return self


class KeyInfo(Record):
    id: str
    name: str
    tenant: str
    scopes: list[Scope]
    agents: list[str] | None = None
    flows: list[str] | None = None
    sessions: list[str] | None = None
    workspaces: list[str] | None = None
    created_at: datetime


class NewKey(KeyInfo):
    key: str = Field(description="Shown this once.")


class Token(Record):
    token: str
    expires_at: datetime


class Keys:
    def __init__(self, services: Services, admin_key: str) -> None:
        self._database = services.database
        self._admin_digest = _digest(admin_key)
        # Its id follows from the key, so changing the key ends its browser tokens.
        admin_id = derived_id("key", self._admin_digest.hex())
        self._admin = Caller(admin_id, "admin", DEFAULT_TENANT, frozenset({"admin"}))
        self._remembered: dict[bytes, tuple[float, Caller]] = {}

    async def authenticate(self, key: str) -> Caller:
        digest = _digest(key)
        if hmac.compare_digest(digest, self._admin_digest):
            return self._admin
        if (known := self._remembered.get(digest)) and known[0] > time.monotonic():
            return known[1]
        self._remembered.pop(digest, None)
        if (row := await keys.find_key(self._database, "digest", digest)) is None:
            raise Unauthenticated("The API key is not valid.")
        bounds = Bounds(**codec.loads(row["bounds"] or "{}"))
        caller = Caller(row["id"], row["name"], row["tenant"], frozenset(row["scopes"]), bounds)
        self._remembered[digest] = time.monotonic() + REMEMBER_SECONDS, caller
        return caller

    async def create(self, caller: Caller, request: KeyRequest) -> NewKey:
        key = f"pk_{secrets.token_urlsafe(32)}"
        bounds = request.model_dump(include=set(Bounds.model_fields), exclude_none=True)
        row = await keys.insert_key(
            self._database,
            id=new_id("key"),
            tenant=_tenant_for(caller, request.tenant),
            digest=_digest(key),
            name=request.name,
            scopes=sorted(set(request.scopes)),
            bounds=codec.dumps(bounds) if bounds else None,
        )
        return NewKey(key=key, **vars(_info(row)))

    async def search(
        self, caller: Caller, tenant: str | None, after: str, limit: int
    ) -> list[KeyInfo]:
        rows = await keys.list_keys(self._database, _tenant_for(caller, tenant), after, limit)
        return [_info(row) for row in rows]

    async def revoke(self, caller: Caller, id: str) -> KeyInfo:
        row = await keys.find_key(self._database, "id", id)
        if row is None or caller.tenant not in (row["tenant"], DEFAULT_TENANT):
            raise NotFound(f"There is no key {id}.")
        await keys.revoke_key(self._database, id)
        self._remembered.pop(row["digest"], None)
        return _info(row)

    async def issue_token(self, caller: Caller, execution_id: str, seconds: float) -> Token:
        token, until = f"pt_{secrets.token_urlsafe(32)}", clock.after(seconds)
        await keys.insert_token(
            self._database, _digest(token), caller.tenant, execution_id, caller.key_id, until
        )
        return Token(token=token, expires_at=until)

    async def tenant_of_token(self, token: str, execution_id: str) -> str:
        row = await keys.find_token(self._database, _digest(token))
        if row and row["execution_id"] == execution_id and await self._is_live(row["key_id"]):
            return str(row["tenant"])
        raise Unauthenticated("The token has expired, or is not for this execution.")

    async def _is_live(self, key_id: str) -> bool:
        return key_id == self._admin.key_id or bool(
            await keys.find_key(self._database, "id", key_id)
        )


def _digest(secret: str) -> bytes:
    """No salt or stretching: what Perdure issues has 256 random bits."""
    return hashlib.sha256(secret.encode(errors="surrogatepass")).digest()


def _tenant_for(caller: Caller, named: str | None) -> str:
    if named not in (None, caller.tenant) and caller.tenant != DEFAULT_TENANT:
        raise Forbidden("Only an admin of the tenant 'default' may name another tenant.")
    return named or caller.tenant


def _info(row: Mapping[Any, Any]) -> KeyInfo:
    return KeyInfo.model_validate(dict(row) | codec.loads(row["bounds"] or "{}"))
