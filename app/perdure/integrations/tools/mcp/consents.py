"""What a server with OAuth needs of the service around it, to act for the people who consent."""

from typing import NamedTuple, Protocol

from perdure.core.codec import Json


class Grantor(NamedTuple):
    """Whose consent it is, and to which server. Executions without a user share one."""

    tenant: str
    user: str | None
    server: str


class Consents(Protocol):
    """The sealed values of the SDK's OAuth client, and the links at which people sign in."""

    @property
    def redirect_uri(self) -> str:
        """With `{issuer_hash}` in its path. Raises Invalid if nobody can sign in here."""

    async def get(self, grantor: Grantor, key: str) -> str | None: ...

    async def compare_and_set(
        self, grantor: Grantor, key: str, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        """Store or delete a value if it is still the one expected, and tell whether it was."""

    async def create_link(
        self, grantor: Grantor, execution_id: str, challenge: Json, seconds: float
    ) -> str:
        """Return the URL at which a person signs in for that execution."""
