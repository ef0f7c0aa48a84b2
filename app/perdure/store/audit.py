"""The audit log: who changed what. An entry commits with its change, or not at all."""

from typing import Protocol

from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.ids import new_id
from perdure.store.database import Connection


class Actor(Protocol):
    """A `services.access.Caller` is one."""

    @property
    def name(self) -> str: ...
    @property
    def key_id(self) -> str: ...


async def record(
    connection: Connection, tenant: str, actor: Actor, action: str, subject: str, /, **details: Json
) -> None:
    """Call it inside the change's transaction. `action` is dotted, such as `key.created`.

    `details` are a few names and numbers, never a secret or a payload: entries outlive both.
    """
    await connection.execute(
        """INSERT INTO audit_log (tenant, id, actor, actor_id, action, subject, details)
           VALUES ($1, $2, $3, $4, $5, $6, $7)""",
        tenant,
        new_id("au"),
        actor.name,
        actor.key_id,
        action,
        subject,
        codec.dumps(details),
    )
