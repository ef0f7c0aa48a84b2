"""Listing, installing, trusting and retiring skills, and pinning them for an execution."""

import re
from collections.abc import Collection, Iterable
from functools import partial
from typing import NamedTuple

from sqlalchemy import RowMapping

from perdure.config.skills import Source
from perdure.core.errors import Conflict, Forbidden, Invalid, NotFound, StartupError, unknown
from perdure.core.threads import in_thread
from perdure.db.database import Database
from perdure.features.access.caller import Caller
from perdure.features.catalog.service import Catalog
from perdure.features.skills import store
from perdure.features.skills.configured import as_line, shelve, skill_of
from perdure.features.skills.library import SkillRepository, TenantSkillLibrary
from perdure.features.skills.sources.archive import Archive
from perdure.features.skills.sources.git import commit_of
from perdure.features.skills.sources.packages import (
    MAX_SKILLS,
    SkillProblem,
    SourceFailed,
    Tree,
    packages_in,
)
from perdure.features.skills.store import SkillStore
from perdure.features.skills.toolset import SkillEnvironment
from perdure.features.skills.views import Installed, SkillDetails, SkillSummary, SourceReport
from perdure.runtime.skills.skill import PinnedSkill, Skill

_REFERENCE = re.compile(r"([\w-]{1,64})(?:@([0-9a-f]{64}))?")


class _Found(NamedTuple):
    pin: PinnedSkill
    skill: Skill
    row: RowMapping


class SkillService:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database = database
        self._catalog = catalog
        self._config = catalog.skills
        self._holdings: dict[str, SkillRepository] = {}

    async def load_sources(self) -> None:
        """Raises StartupError."""
        for index, source in enumerate(self._catalog.skill_sources):
            try:
                await source.load(self._database)
            except SourceFailed as error:
                raise StartupError(f"skills.sources[{index}]: {error}") from None

    # For executions

    async def pin(self, tenant: str, references: Iterable[str]) -> dict[str, PinnedSkill]:
        """Raises Invalid."""
        configured = self._of(tenant).configured()
        pins = {}
        for reference in references:
            pins[reference] = configured.get(reference) or await self._resolve(tenant, reference)
        return pins

    async def require_trusted(self, tenant: str, pins: Collection[PinnedSkill]) -> None:
        trusters = await self._of(tenant).trusters(pins)
        if pin := next((pin for pin in pins if pin.revision not in trusters), None):
            message = f"skills: {pin.name}@{pin.revision} is not trusted. An admin can trust it."
            raise Invalid(message, code="untrusted_skill")

    async def has(self, tenant: str, pin: PinnedSkill) -> bool:
        holdings = self._of(tenant)
        return bool(await holdings.find(pin) and await holdings.trusters([pin]))

    def library(self, tenant: str) -> TenantSkillLibrary:
        toolbox = self._catalog.toolbox
        offered = self._catalog.offer(tenant).actions
        code = toolbox.code if toolbox.code and "python" in offered else None
        workshop = SkillEnvironment(
            toolbox.pool, self._catalog.egress, code, offered.get("compute")
        )
        return TenantSkillLibrary(self._of(tenant), workshop)

    # For people

    async def search(self, tenant: str, after: str, limit: int) -> list[SkillSummary]:
        holdings = self._of(tenant)
        own = {row["name"]: _found(row, None) for row in await holdings.own.latest(after, limit)}
        configured = {name: pin for name, pin in holdings.configured().items() if name > after}
        found = [
            await self._get(tenant, name) if name in configured else own[name]
            for name in sorted(own | configured)[:limit]
        ]
        return await self._summaries(tenant, found)

    async def get(self, tenant: str, reference: str) -> SkillDetails:
        found = await self._get(tenant, reference)
        [summary] = await self._summaries(tenant, [found])
        skill = found.skill
        own = SkillDetails.model_fields.keys() - SkillSummary.model_fields.keys() - {"mcp_servers"}
        more = {name: getattr(skill, name) for name in own}
        return SkillDetails(**vars(summary), **more, mcp_servers=list(skill.servers))

    async def read(self, tenant: str, reference: str, path: str) -> bytes:
        """Also of an untrusted one, so that it can be reviewed."""
        holdings = self._of(tenant)
        (pin, skill, _) = await self._get(tenant, reference)
        if (file := skill.files.get(path)) is None:
            raise NotFound(unknown("file", path, skill.files))
        await holdings.complete(pin, skill)
        return (await holdings.shelf(pin.shelf).files([file.digest]))[file.digest]

    def sources(self, tenant: str) -> list[SourceReport]:
        return [
            SourceReport(
                location=source.location,
                skills=sorted(source.pins),
                problems=source.problems,
                **source.config.model_dump(include={"ref", "subpath", "trust"}),
            )
            for source in self._of(tenant).sources.values()
        ]

    async def install(self, caller: Caller, source: Source) -> Installed:
        """All its files are fetched now, so they can be reviewed and no credential is kept."""
        if not self._config.allows(url := source.location):
            message = f"The configuration's skills.allow does not list {url[:200]}."
            raise Forbidden(message, code="source_not_allowed")
        async with commit_of(url, source.ref, source.credentials, self._catalog.egress) as commit:
            return await self._install(caller, commit, url, source.subpath)

    async def upload(self, caller: Caller, archive: bytes, subpath: str) -> Installed:
        if not self._config.uploads:
            raise Forbidden("The configuration's skills.uploads is off.", code="source_not_allowed")
        tree = await in_thread(partial(Archive, archive))
        return await self._install(caller, tree, "upload", subpath)

    async def trust(self, caller: Caller, reference: str) -> SkillDetails:
        pin = (await self._get(caller.tenant, reference)).pin
        if "@" not in reference:  # or one installed since the review would be trusted
            raise Invalid(f"Name the revision that you reviewed, as {pin.name}@{pin.revision}.")
        await store.trust(self._database, caller.tenant, pin.name, pin.revision, caller)
        return await self.get(caller.tenant, reference)

    async def distrust(self, caller: Caller, reference: str) -> SkillDetails:
        """A name stands for all its revisions, retired or not: any may be in use."""
        tenant = caller.tenant
        if (found := await self._find(tenant, reference)) is None:
            raise NotFound(f"There is no skill {reference!r}.")
        holdings = self._of(tenant)
        pin = found.pin
        if holdings.is_vouched_for(pin):
            raise _configured(pin.name)
        revisions = [pin.revision]
        if "@" not in reference:
            revisions = await holdings.shelf(pin.shelf).revisions(pin.name)
        await store.distrust(self._database, tenant, pin.name, revisions, caller)
        return await self.get(tenant, f"{pin.name}@{pin.revision}")

    async def retire(self, caller: Caller, name: str) -> SkillDetails:
        """Executions that have pinned it go on. Repeating it is harmless."""
        tenant = caller.tenant
        if name in self._of(tenant).configured():
            raise _configured(name)
        if "@" in name or (found := await self._find(tenant, name)) is None:
            raise NotFound(f"There is no skill {name!r}.")
        await SkillStore(self._database, tenant, caller).retire([name])
        return await self.get(tenant, f"{name}@{found.pin.revision}")

    async def _install(self, caller: Caller, tree: Tree, location: str, subpath: str) -> Installed:
        tenant = caller.tenant
        installed = []
        problems = []
        taken = self._of(tenant).configured()
        clash = None
        async for package in packages_in(tree, location, subpath):
            if isinstance(package, SkillProblem):
                problems.append(package)
            elif (name := package.skill.card.name) in taken:
                clash = _configured(name)
                problems.append(SkillProblem(file=package.skill.folder, message=clash.message))
            else:
                await shelve(SkillStore(self._database, tenant, caller), package)
                installed.append(await self._get(tenant, f"{name}@{package.skill.revision}"))
        if installed:
            return Installed(items=await self._summaries(tenant, installed), problems=problems)
        raise clash or Invalid("; ".join(map(as_line, problems[:5])), code="invalid_skill")

    async def _resolve(self, tenant: str, reference: str) -> PinnedSkill:
        if (found := await self._find(tenant, reference)) is None:
            known = [each.name for each in await self.search(tenant, "", MAX_SKILLS)]
            raise Invalid(f"skills: {unknown('skill', reference, known)}", code="unknown_skill")
        if found.row["retired_at"]:
            raise Invalid(f"skills: {reference!r} is retired.", code="retired_skill")
        return found.pin

    async def _get(self, tenant: str, reference: str) -> _Found:
        """A retired one can still be read by its revision."""
        found = await self._find(tenant, reference)
        if found is None or (found.row["retired_at"] and not (found.pin.shelf or "@" in reference)):
            raise NotFound(f"There is no skill {reference!r}.")
        return found

    async def _find(self, tenant: str, reference: str) -> _Found | None:
        if (match := _REFERENCE.fullmatch(reference)) is None:
            return None
        holdings = self._of(tenant)
        (name, revision) = match.groups()
        shelf = None
        if pin := holdings.configured().get(name):
            shelf = pin.shelf
            revision = revision or pin.revision
        row = await holdings.shelf(shelf).find(name, revision)
        return _found(row, shelf) if row else None

    async def _summaries(self, tenant: str, found: Collection[_Found]) -> list[SkillSummary]:
        trusters = await self._of(tenant).trusters([each.pin for each in found])
        return [
            SkillSummary(
                **vars(pin.card),
                revision=pin.revision,
                source="configuration" if pin.shelf else "api",
                location=skill.source,
                commit=skill.commit,
                trusted=pin.revision in trusters,
                trusted_by=trusters.get(pin.revision),
                warnings=skill.warnings,
                installed_at=row["installed_at"],
                retired_at=row["retired_at"],
            )
            for pin, skill, row in found
        ]

    def _of(self, tenant: str) -> SkillRepository:
        if tenant not in self._holdings:
            self._holdings[tenant] = SkillRepository(
                self._database, tenant, self._catalog.skill_sources
            )
        return self._holdings[tenant]


def _found(row: RowMapping, shelf: str | None) -> _Found:
    skill = skill_of(row["body"])
    return _Found(PinnedSkill(card=skill.card, revision=row["revision"], shelf=shelf), skill, row)


def _configured(name: str) -> Conflict:
    message = f"The configuration defines the skill {name!r}; change it there."
    return Conflict(message, code="defined_in_configuration")
