"""Who is calling, and what they may do."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from perdure.runtime.core.declared import Declared, Name
from perdure.runtime.core.errors import Forbidden

Scope = Literal["read", "run", "approve", "define", "admin"]
DEFAULT_TENANT = "default"


class Bounds(Declared):
    """A key that lists any of these starts only what it lists."""

    agents: list[Name] | None = Field(None, max_length=1000)
    flows: list[Name] | None = Field(None, max_length=1000)

    @property
    def apply(self) -> bool:
        return self.agents is not None or self.flows is not None


@dataclass(frozen=True)
class Caller:
    key_id: str
    name: str
    tenant: str
    scopes: frozenset[str]
    bounds: Bounds = Bounds()  # noqa: RUF009 (immutable)

    def has(self, *any_of: Scope) -> bool:
        return "admin" in self.scopes or not self.scopes.isdisjoint(any_of)

    def require(self, *any_of: Scope) -> None:
        if not self.has(*any_of):
            wanted = " or ".join(repr(scope) for scope in any_of)
            raise Forbidden(f"This key lacks the scope {wanted}.", code="missing_scope")
