"""The audit log: who changed what. An entry commits with its change, or not at all."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from sqlalchemy import RowMapping, select

from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.ids import id_at, new_id
from perdure.store.database import Connection, Database
from perdure.store.tables.access import audit_log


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


async def search(
    database: Database,
    tenant: str,
    limit: int,
    *,
    action: str | None,
    subject: str | None,
    actor_id: str | None,
    since: datetime | None,
    before: str | None,
) -> Sequence[RowMapping]:
    """Newest first. An `action` such as `key` stands for all that begin with it and a dot."""
    entry = audit_log.c
    wanted = [entry.tenant == tenant]
    if action:
        wanted.append((entry.action + ".").startswith(f"{action}.", autoescape=True))
    if subject:
        wanted.append(entry.subject == subject)
    if actor_id:
        wanted.append(entry.actor_id == actor_id)
    if since:
        wanted.append(entry.id > id_at("au", since))
    if before:
        wanted.append(entry.id < before)
    return await database.query(
        select(audit_log).where(*wanted).order_by(entry.id.desc()).limit(limit)
    )
