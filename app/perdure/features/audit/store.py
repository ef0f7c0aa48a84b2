"""The audit log: who changed what. An entry commits with its change, or not at all."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Protocol, TypedDict, cast

from sqlalchemy import ColumnElement, or_, select

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.ids import id_at, new_id
from perdure.db.database import Connection, Database
from perdure.engine.store.tables import inbox
from perdure.features.audit.tables import audit_log


class AuditRow(TypedDict):
    """A row of `audit_log`."""

    tenant: str
    id: str
    at: datetime
    actor: str
    actor_id: str
    action: str
    subject: str
    details: str


class Actor(Protocol):
    """Whoever makes a change. A `Caller` is one."""

    @property
    def name(self) -> str: ...
    @property
    def key_id(self) -> str: ...


async def record(
    connection: Connection, tenant: str, actor: Actor, action: str, subject: str, /, **details: Json
) -> None:
    """Add an entry, inside the change's transaction.

    `action` is dotted, such as `key.created`.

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


class AuditFilter(NamedTuple):
    """What entries to list. A field that is None matches all."""

    action: str | None
    """One such as `key` stands for all that begin with it and a dot."""
    subject: str | None
    actor_id: str | None
    since: datetime | None
    until: datetime | None
    actor: str | None
    """Part of a name."""
    text: str


async def search(
    database: Database,
    tenant: str,
    filter: AuditFilter,
    items: Sequence[ColumnElement[bool]],
    before: str | None,
    limit: int,
) -> Sequence[AuditRow]:
    """Read a tenant's entries, newest first. `items` matches the inbox items that have the text."""
    entry = audit_log.c
    wanted = [entry.tenant == tenant]
    if filter.action:
        wanted.append((entry.action + ".").startswith(f"{filter.action}.", autoescape=True))
    if filter.subject:
        wanted.append(entry.subject == filter.subject)
    if filter.actor_id:
        wanted.append(entry.actor_id == filter.actor_id)
    if filter.since:
        wanted.append(entry.id > id_at("au", filter.since))
    if filter.until:
        wanted.append(entry.id < id_at("au", filter.until))
    if filter.actor:
        wanted.append(entry.actor.icontains(filter.actor, autoescape=True))
    if filter.text:
        wanted.append(
            or_(
                entry.subject.icontains(filter.text, autoescape=True),
                entry.details.icontains(filter.text, autoescape=True),
                entry.subject.in_(select(inbox.c.id).where(*items)),
            )
        )
    if before:
        wanted.append(entry.id < before)
    rows = await database.query(
        select(audit_log).where(*wanted).order_by(entry.id.desc()).limit(limit)
    )
    return cast(Sequence[AuditRow], rows)
