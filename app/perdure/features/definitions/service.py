"""Named definitions: those of the configuration, and those that a tenant stored."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Literal

from pydantic import Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Conflict, Invalid, NotFound, describe_unknown
from perdure.core.models import NAME_PATTERN, StrictModel
from perdure.core.records import Record, Warnings
from perdure.db.database import Database
from perdure.features.access.caller import Caller
from perdure.features.definitions.store import DefinitionRow, DefinitionStore
from perdure.integrations.tools.secrets import redact_to_origin

_REFERENCE = re.compile(rf"({NAME_PATTERN[1:-1]})(?:@([0-9]{{1,9}}))?")


class Definition(Record):
    name: str
    revision: int | None = Field(None, description="Null for one that the configuration defines.")
    source: Literal["built_in", "configuration", "api"]
    definition: dict[str, Json]
    created_at: datetime | None = None
    retired_at: datetime | None = None
    warnings: Warnings = Field(default_factory=list, description="Only in the reply to a PUT.")


class DefinitionService:
    """The definitions of one kind, such as agents."""

    def __init__(
        self, database: Database, kind: str, configured: Callable[[str], Mapping[str, StrictModel]]
    ) -> None:
        self._database = database
        self._kind = kind
        self._configured = configured

    async def put(self, caller: Caller, name: str, definition: StrictModel) -> Definition:
        self._require_changeable(caller.tenant, name)
        body = codec.dumps(definition.written())
        return _describe_stored(await self._get_store(caller.tenant).put(name, body, caller))

    async def get(self, tenant: str, reference: str) -> Definition:
        """Return one by `name` or `name@revision`.

        A retired one can still be read by its revision.
        """
        found = await self._find(tenant, reference)
        if found is None or (found.retired_at and "@" not in reference):
            raise NotFound(f"There is no {self._kind} {reference!r}.")
        return _hide_webhook_url(found)

    async def resolve(self, tenant: str, reference: str) -> Definition:
        """Return one for a new execution. Raises Invalid if it is unknown or retired."""
        found = await self._find(tenant, reference)
        if found is None:
            known = [definition.name for definition in await self.search(tenant, "", 500)]
            raise Invalid(
                describe_unknown(self._kind, reference, known), code=f"unknown_{self._kind}"
            )
        if found.retired_at:
            raise Invalid(
                f"The {self._kind} {reference!r} is retired.", code=f"retired_{self._kind}"
            )
        return found

    async def search(self, tenant: str, after: str, limit: int) -> list[Definition]:
        found = {
            row["name"]: _describe_stored(row)
            for row in await self._get_store(tenant).list_latest(after, limit)
        }
        for name, definition in self._configured(tenant).items():
            if name > after:
                found[name] = _hide_webhook_url(_describe_configured(name, definition))
        return [found[name] for name in sorted(found)[:limit]]

    async def retire(self, caller: Caller, name: str) -> Definition:
        """Retire a definition. Executions that have pinned it go on. Repeating it is harmless."""
        tenant = caller.tenant
        self._require_changeable(tenant, name)
        await self._get_store(tenant).retire(name, caller)
        row = await self._get_store(tenant).find(name)
        if row is None:
            raise NotFound(f"There is no {self._kind} {name!r}.")
        return _describe_stored(row)

    async def _find(self, tenant: str, reference: str) -> Definition | None:
        match = _REFERENCE.fullmatch(reference)
        if match is None:
            return None
        name = match[1]
        revision = int(match[2]) if match[2] else None
        if revision is None and (configured := self._configured(tenant).get(name)):
            return _describe_configured(name, configured)
        row = await self._get_store(tenant).find(name, revision)
        return _describe_stored(row) if row else None

    def _require_changeable(self, tenant: str, name: str) -> None:
        if name in self._configured(tenant):
            raise Conflict(
                f"The configuration defines the {self._kind} {name!r}; change it there.",
                code="defined_in_configuration",
            )

    def _get_store(self, tenant: str) -> DefinitionStore:
        return DefinitionStore(self._database, tenant, self._kind)


def _describe_configured(name: str, definition: StrictModel) -> Definition:
    written = definition.written()
    written.pop("tenants", None)
    return Definition(name=name, source="configuration", definition=written)


def _hide_webhook_url(found: Definition) -> Definition:
    """Hide a configured webhook's URL, which is the operator's and may hold a credential."""
    if found.source != "configuration" or not (webhook := found.definition.get("webhook")):
        return found
    hidden = {"webhook": webhook | {"url": redact_to_origin(webhook["url"])}}
    return found.model_copy(update={"definition": found.definition | hidden})


def _describe_stored(row: DefinitionRow) -> Definition:
    return Definition(source="api", definition=codec.loads(row["body"]), **row)
