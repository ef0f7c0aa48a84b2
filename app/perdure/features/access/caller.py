"""Who is calling, and what they may do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from perdure.core.authority import Scope as Scope
from perdure.core.codec import Json
from perdure.core.errors import Forbidden, NotFound
from perdure.core.models import LABEL_PATTERN, Name, StrictModel
from perdure.runtime.workspace.names import StoreName

BoundedKind = Literal["sessions", "workspaces"]
DEFAULT_TENANT = "default"


class Bounds(StrictModel):
    """The limits of a key.

    A key that lists agents, flows or workflows starts only those. Prefixes bound the names that it
    may use.
    """

    agents: list[Name] | None = Field(None, max_length=1000)
    flows: list[Name] | None = Field(None, max_length=1000)
    workflows: list[Name] | None = Field(None, max_length=1000)
    label: Annotated[str, Field(pattern=LABEL_PATTERN)] | None = Field(
        None, description="It starts a stored agent only at the revision with this label."
    )
    sessions: list[StoreName] | None = Field(None, max_length=100, description="Prefixes.")
    workspaces: list[StoreName] | None = Field(None, max_length=100, description="Prefixes.")

    @property
    def limits_starts(self) -> bool:
        """Whether the key may start only what it lists."""
        return any(names is not None for names in (self.agents, self.flows, self.workflows))

    def get_prefixes(self, kind: BoundedKind) -> list[str]:
        listed = self.sessions if kind == "sessions" else self.workspaces
        return [""] if listed is None else listed

    def allows(self, kind: BoundedKind, name: str) -> bool:
        return name.startswith(tuple(self.get_prefixes(kind)))

    def require(self, kind: BoundedKind, name: str | None) -> None:
        if name is not None and not self.allows(kind, name):
            listed = ", ".join(self.get_prefixes(kind)) or "none"
            message = f"This key may use only {kind} whose names begin with one of: {listed}."
            raise Forbidden(message, code="out_of_bounds")


@dataclass(frozen=True)
class EndUser:
    """The user that a token stands for, with what it gives each execution that it starts."""

    id: str
    context: Mapping[str, Json]
    secrets: Mapping[str, str] = field(repr=False)
    limits: str
    """Encoded. They are read with the token, which spares a start one query."""


@dataclass(frozen=True)
class Caller:
    """The key, operator or browser behind a request."""

    key_id: str
    name: str
    tenant: str
    scopes: frozenset[str]
    bounds: Bounds = Bounds()  # noqa: RUF009 (immutable)
    traceparent: str | None = None
    """The trace header of the request in hand. What it starts joins that trace."""
    roles: frozenset[str] = frozenset()
    expires_at: datetime | None = None
    is_revocable: bool = False
    """True of a stored key, and of its browser tokens."""
    user: EndUser | None = None
    """Set for a user's token, whose `key_id` is that of the key that made it."""

    def resolve_user(self, named: str | None) -> str | None:
        """Return the user that a request names, or a token's own. Raises NotFound."""
        if self.user and named not in (None, self.user.id):
            raise NotFound("A user's token knows no other user.")
        return self.user.id if self.user else named

    def has_scope(self, *any_of: Scope) -> bool:
        return "admin" in self.scopes or not self.scopes.isdisjoint(any_of)

    def require(self, *any_of: Scope) -> None:
        if not self.has_scope(*any_of):
            wanted = " or ".join(repr(scope) for scope in any_of)
            raise Forbidden(f"This key lacks the scope {wanted}.", code="missing_scope")

    def resolve_tenant(self, named: str | None) -> str:
        """Return the tenant that a request names, or else the caller's. Raises Forbidden."""
        if named not in (None, self.tenant) and self.tenant != DEFAULT_TENANT:
            raise Forbidden("Only an admin of the tenant 'default' may name another tenant.")
        return named or self.tenant
