"""The secrets that an execution holds for its user, encrypted and apart from its plan."""

from collections.abc import Mapping
from dataclasses import dataclass

from perdure.core.errors import Conflict, Failure, Invalid, NotFound, describe_unknown
from perdure.core.records import ENDED
from perdure.db.database import Connection, Database
from perdure.engine.store import executions
from perdure.features.access.vault import Vault
from perdure.features.users import store

_PURPOSE = "execution secrets"


@dataclass(frozen=True)
class SecretService:
    """Storing, reading and renewing executions' secrets."""

    database: Database
    vault: Vault

    async def put(
        self, connection: Connection, tenant: str, id: str, secrets: Mapping[str, str]
    ) -> None:
        """Store an execution's secrets. Raises Invalid if the server has no key for them."""
        await store.put_secrets(connection, tenant, id, self.vault.seal(secrets, _PURPOSE, id))

    async def read(self, connection: Connection, id: str) -> dict[str, str]:
        """Return an execution's secrets, if they are still kept. Raises Invalid."""
        sealed = await store.read_secrets(connection, id)
        return dict(self.vault.open(sealed, _PURPOSE, id)) if sealed else {}

    async def load_for_run(self, id: str) -> dict[str, str]:
        """Return them to the execution itself, waiting out an outage. Raises a Failure."""

        async def load() -> dict[str, str]:
            async with self.database.connection() as connection:
                return await self.read(connection, id)

        try:
            return await self.database.retry_on_outage(load)
        except Invalid as error:
            raise Failure(error.message, code=error.code) from None

    async def renew(self, tenant: str, id: str, secrets: Mapping[str, str]) -> list[str]:
        """Replace some of an unfinished execution's secrets, and return the names of all."""
        async with self.database.transaction() as connection:
            row = await executions.lock(connection, id)
            if row is None or row["tenant"] != tenant:
                raise NotFound(f"There is no execution {id}.")
            if row["status"] in ENDED:
                raise Conflict(f"The execution has {row['status']}.", code="execution_ended")
            held = await self.read(connection, id)
            for name in sorted(secrets.keys() - held.keys()):
                raise Invalid(f"secrets: {describe_unknown('secret', name, held)}")
            await self.put(connection, tenant, id, {**held, **secrets})
        return sorted(held)

    async def renew_held(
        self, connection: Connection, tenant: str, id: str, secrets: Mapping[str, str]
    ) -> None:
        """Replace those of a locked execution's secrets that have these names."""
        held = await self.read(connection, id)
        if renewed := {name: secrets[name] for name in secrets.keys() & held.keys()}:
            await self.put(connection, tenant, id, held | renewed)
