"""Named definitions: those of the configuration, and those that a tenant stored."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Literal

from pydantic import Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Conflict, Forbidden, Invalid, NotFound, describe_unknown
from perdure.core.models import LABEL_PATTERN, NAME_PATTERN, StrictModel
from perdure.core.records import Record, Warnings
from perdure.db.database import Database
from perdure.features.access.caller import Caller
from perdure.features.definitions.store import DefinitionRow, DefinitionStore
from perdure.integrations.tools.secrets import redact_to_origin

_REFERENCE = re.compile(rf"({NAME_PATTERN[1:-1]})(?:@(?:([0-9]{{1,9}})|({LABEL_PATTERN[1:-1]})))?")
VERSION_PATTERN = r"^[0-9a-f]{12}$"
MAX_LABELS = 50


class Definition(Record):
    name: str
    revision: int | None = Field(None, description="Null for one that the configuration defines.")
    version: str | None = Field(None, description="For that: a digest of its definition.")
    labels: dict[str, int] = Field(
        default_factory=dict, description="The revision that each of its name's labels stands for."
    )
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
        self._described: dict[tuple[str, str], Definition] = {}
        self._recorded: set[tuple[str, str]] = set()

    async def put(self, caller: Caller, name: str, definition: StrictModel) -> Definition:
        self._require_changeable(caller.tenant, name)
        body = codec.dumps(definition.written())
        stored = _describe_stored(await self._get_store(caller.tenant).put(name, body, caller))
        [labelled] = await self._add_labels(caller.tenant, [stored])
        return labelled

    async def get(self, tenant: str, reference: str) -> Definition:
        """Return one by `name`, `name@revision`, `name@label` or `name@version`.

        A retired one can still be read by its revision.
        """
        found = await self._find(tenant, reference)
        name, _, version = reference.partition("@")
        if (
            not found
            and re.fullmatch(NAME_PATTERN, name)
            and re.fullmatch(VERSION_PATTERN, version)
        ):
            found = await self.find_used(tenant, name, None, version)
        if found is None or (found.retired_at and "@" not in reference):
            raise NotFound(f"There is no {self._kind} {reference!r}.")
        [labelled] = await self._add_labels(tenant, [_hide_webhook_url(found)])
        return labelled

    async def resolve(self, tenant: str, reference: str) -> Definition:
        """Return one for a new execution. Raises Invalid if it is unknown or retired."""
        found = await self._find(tenant, reference)
        if found is None:
            listed = await self.search(tenant, "", 500)
            known = [each.name for each in listed]
            known += [f"{each.name}@{label}" for each in listed for label in each.labels]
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
        for name in self._configured(tenant):
            if name > after:
                found[name] = _hide_webhook_url(self._describe_configured(tenant, name))
        return await self._add_labels(tenant, [found[name] for name in sorted(found)[:limit]])

    async def list_revisions(
        self, tenant: str, name: str, before: int | None, limit: int
    ) -> list[tuple[int, Definition]]:
        """List revisions newest first, each with its cursor.

        For one of the configuration, those are today's version and the ones that executions used.
        """
        if name in self._configured(tenant):
            versions = await self._list_versions(tenant, name)
            numbered = zip(range(len(versions), 0, -1), versions, strict=True)
            return [pair for pair in numbered if before is None or pair[0] < before][:limit]
        rows = await self._get_store(tenant).list_revisions(name, before or 2**31 - 1, limit)
        if not rows and before is None:
            raise NotFound(f"There is no {self._kind} {name!r}.")
        found = await self._add_labels(tenant, [_describe_stored(row) for row in rows])
        return [(each.revision or 0, each) for each in found]

    async def find_used(
        self, tenant: str, name: str, revision: int | None, version: str | None
    ) -> Definition | None:
        """Return the definition that an execution used, if it was recorded."""
        if revision:
            return await self._find(tenant, f"{name}@{revision}")
        versions = await self._list_versions(tenant, name)
        return next((each for each in versions if version in (None, each.version)), None)

    async def record_version(self, tenant: str, name: str) -> None:
        """Keep what the configuration says under that name, since an execution is to use it."""
        if (tenant, name) not in self._recorded:
            shown = _hide_webhook_url(self._describe_configured(tenant, name))
            assert shown.version
            body = codec.dumps(shown.definition)
            await self._get_store(tenant).put_version(name, shown.version, body)
            self._recorded.add((tenant, name))

    async def resolve_for_label(self, tenant: str, reference: str, label: str | None) -> Definition:
        """Resolve a reference for a key that may be bound to a label. Raises Forbidden.

        One of the configuration has no labels, and is used as it is.
        """
        name, _, revision = reference.partition("@")
        if label is None or (not revision and name in self._configured(tenant)):
            return await self.resolve(tenant, reference)
        if revision not in ("", label):
            message = f"This key starts {name!r} only at the label {label!r}."
            raise Forbidden(message, code="out_of_bounds")
        return await self.resolve(tenant, f"{name}@{label}")

    async def put_label(self, caller: Caller, name: str, label: str, revision: int) -> Definition:
        """Make `name@label` stand for that revision in new executions."""
        self._require_changeable(caller.tenant, name)
        target = await self.get(caller.tenant, f"{name}@{revision}")
        if target.retired_at:
            message = f"The revision {revision} of {name!r} is retired."
            raise Conflict(message, code=f"retired_{self._kind}")
        if len({label, *target.labels}) > MAX_LABELS:
            raise Invalid(f"One {self._kind} may have at most {MAX_LABELS} labels.")
        await self._get_store(caller.tenant).move_label(name, label, revision, caller)
        return target.model_copy(update={"labels": target.labels | {label: revision}})

    async def remove_label(self, caller: Caller, name: str, label: str) -> Definition:
        """Remove a label, and return the revision that had it."""
        target = await self.get(caller.tenant, f"{name}@{label}")
        await self._get_store(caller.tenant).move_label(name, label, None, caller)
        target.labels.pop(label, None)
        return target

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
        revision = int(match[2]) if match[2] else match[3]
        if revision is None and name in self._configured(tenant):
            return self._describe_configured(tenant, name)
        row = await self._get_store(tenant).find(name, revision)
        return _describe_stored(row) if row else None

    async def _list_versions(self, tenant: str, name: str) -> list[Definition]:
        """List the configuration's versions of a definition, with today's first."""
        used = {
            row["version"]: Definition(
                source="configuration", definition=codec.loads(row["body"]), **row
            )
            for row in await self._get_store(tenant).list_versions(name)
        }
        if name not in self._configured(tenant):
            return list(used.values())
        current = _hide_webhook_url(self._describe_configured(tenant, name))
        return [used.pop(current.version or "", current), *used.values()]

    async def _add_labels(self, tenant: str, found: Sequence[Definition]) -> list[Definition]:
        stored = list({each.name for each in found if each.revision})
        labels = await self._get_store(tenant).read_labels(stored) if stored else {}
        return [each.model_copy(update={"labels": labels.get(each.name, {})}) for each in found]

    def _describe_configured(self, tenant: str, name: str) -> Definition:
        """Describe one of the configuration, which does not change while the process lives."""
        if (tenant, name) not in self._described:
            written = self._configured(tenant)[name].written()
            written.pop("tenants", None)
            version = hashlib.sha256(codec.encode(written)).hexdigest()[:12]
            self._described[tenant, name] = Definition(
                name=name, version=version, source="configuration", definition=written
            )
        return self._described[tenant, name]

    def _require_changeable(self, tenant: str, name: str) -> None:
        if name in self._configured(tenant):
            raise Conflict(
                f"The configuration defines the {self._kind} {name!r}; change it there.",
                code="defined_in_configuration",
            )

    def _get_store(self, tenant: str) -> DefinitionStore:
        return DefinitionStore(self._database, tenant, self._kind)


def _hide_webhook_url(found: Definition) -> Definition:
    """Hide a configured webhook's URL, which is the operator's and may hold a credential."""
    if found.source != "configuration" or not (webhook := found.definition.get("webhook")):
        return found
    hidden = {"webhook": webhook | {"url": redact_to_origin(webhook["url"])}}
    return found.model_copy(update={"definition": found.definition | hidden})


def _describe_stored(row: DefinitionRow) -> Definition:
    return Definition(source="api", definition=codec.loads(row["body"]), **row)
