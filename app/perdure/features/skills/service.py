"""Listing, installing, trusting and retiring skills, and pinning them for an execution."""

import asyncio
import re
from collections.abc import Collection, Iterable
from functools import partial
from typing import NamedTuple

from perdure.config.skills import Source
from perdure.core.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    StartupError,
    describe_unknown,
)
from perdure.core.threads import in_thread
from perdure.db.database import Database
from perdure.db.listener import Listener
from perdure.features.access.caller import DEFAULT_TENANT, Caller
from perdure.features.catalog.service import Catalog
from perdure.features.skills import store
from perdure.features.skills.configured import decode_skill, format_problem, store_package
from perdure.features.skills.library import SkillRepository, TenantSkillLibrary
from perdure.features.skills.sources.archive import Archive
from perdure.features.skills.sources.git import fetch_commit
from perdure.features.skills.sources.packages import (
    MAX_SKILLS,
    SkillProblem,
    SourceFailed,
    Tree,
    read_packages,
)
from perdure.features.skills.store import SkillStore
from perdure.features.skills.toolset import SkillEnvironment
from perdure.features.skills.views import Installed, SkillDetails, SkillSummary, SourceReport
from perdure.runtime.skills.skill import PinnedSkill, Skill

_REFERENCE = re.compile(r"([\w-]{1,64})(?:@([0-9a-f]{64}))?")


class _StoredSkill(NamedTuple):
    pin: PinnedSkill
    skill: Skill
    row: store.SkillRow


class SkillService:
    """The use cases of skills, for executions and for people."""

    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database = database
        self._catalog = catalog
        self._config = catalog.skills
        self._repositories: dict[str, SkillRepository] = {}
        self._loading = asyncio.Lock()

    async def load_sources(self) -> None:
        """Load every configured source. Raises StartupError."""
        for index, source in enumerate(self._catalog.skill_sources):
            try:
                await source.load(self._database)
            except SourceFailed as error:
                raise StartupError(f"skills.sources[{index}]: {error}") from None

    async def reload_sources(self, caller: Caller) -> list[SourceReport]:
        """Read the caller's sources again, for every process. Raises SourceFailed.

        Only the default tenant, which is the operator's, may reload one that others use too.
        """
        for source in self._catalog.skill_sources:
            if caller.tenant == DEFAULT_TENANT or source.config.tenants == [caller.tenant]:
                async with self._loading:
                    await source.load(self._database)
                await store.announce_reload(self._database, caller.tenant, caller, source.location)
        return self.list_sources(caller.tenant)

    async def follow_reloads(self, listener: Listener) -> None:
        """Take up what any process reloads, for as long as this one runs."""
        is_stale = asyncio.Event()
        if self._catalog.skill_sources:
            listener.add(store.RELOAD_CHANNEL, lambda _: is_stale.set())
            listener.on_connect.append(is_stale.set)
        while await is_stale.wait():
            is_stale.clear()
            for source in self._catalog.skill_sources:
                async with self._loading:
                    await self._database.retry_on_outage(
                        partial(source.load_stored, self._database)
                    )

    # For executions

    async def pin(self, tenant: str, references: Iterable[str]) -> dict[str, PinnedSkill]:
        """Resolve each reference to one revision. Raises Invalid."""
        configured = self._get_repository(tenant).list_configured()
        pins = {}
        for reference in references:
            pins[reference] = configured.get(reference) or await self._resolve(tenant, reference)
        return pins

    async def require_trusted(self, tenant: str, pins: Collection[PinnedSkill]) -> None:
        trusters = await self._get_repository(tenant).find_trusters(pins)
        if pin := next((pin for pin in pins if pin.revision not in trusters), None):
            message = f"skills: {pin.name}@{pin.revision} is not trusted. An admin can trust it."
            raise Invalid(message, code="untrusted_skill")

    async def has_trusted(self, tenant: str, pin: PinnedSkill) -> bool:
        repository = self._get_repository(tenant)
        return bool(await repository.find(pin) and await repository.find_trusters([pin]))

    def open_library(self, tenant: str) -> TenantSkillLibrary:
        toolbox = self._catalog.toolbox
        actions = self._catalog.get_tenant_config(tenant).actions
        code = toolbox.code if toolbox.code and "python" in actions else None
        environment = SkillEnvironment(
            toolbox.pool, self._catalog.egress, code, actions.get("compute")
        )
        return TenantSkillLibrary(self._get_repository(tenant), environment)

    # For people

    async def search(self, tenant: str, after: str, limit: int) -> list[SkillSummary]:
        repository = self._get_repository(tenant)
        own = {
            row["name"]: _decode_row(row, None)
            for row in await repository.own.list_latest(after, limit)
        }
        configured = {
            name: pin for name, pin in repository.list_configured().items() if name > after
        }
        found = [
            await self._get(tenant, name) if name in configured else own[name]
            for name in sorted(own | configured)[:limit]
        ]
        return await self._summarize(tenant, found)

    async def get(self, tenant: str, reference: str) -> SkillDetails:
        found = await self._get(tenant, reference)
        [summary] = await self._summarize(tenant, [found])
        skill = found.skill
        own = SkillDetails.model_fields.keys() - SkillSummary.model_fields.keys() - {"mcp_servers"}
        more = {name: getattr(skill, name) for name in own}
        return SkillDetails(**vars(summary), **more, mcp_servers=list(skill.servers))

    async def read(self, tenant: str, reference: str, path: str) -> bytes:
        """Read a skill's file, also if it is untrusted, so that it can be reviewed."""
        repository = self._get_repository(tenant)
        pin, skill, _ = await self._get(tenant, reference)
        file = skill.files.get(path)
        if file is None:
            raise NotFound(describe_unknown("file", path, skill.files))
        await repository.fetch_missing_files(pin, skill)
        return (await repository.get_store(pin.shelf).read_files([file.digest]))[file.digest]

    def list_sources(self, tenant: str) -> list[SourceReport]:
        return [
            SourceReport(
                location=source.location,
                skills=sorted(source.pins),
                problems=source.problems,
                **source.config.model_dump(include={"ref", "subpath", "trust"}),
            )
            for source in self._get_repository(tenant).sources.values()
        ]

    async def install(self, caller: Caller, source: Source) -> Installed:
        """Install from git.

        All files are fetched now, so they can be reviewed and no credential is kept.
        """
        url = source.location
        if not self._config.allows(url):
            message = f"The configuration's skills.allow does not list {url[:200]}."
            raise Forbidden(message, code="source_not_allowed")
        async with fetch_commit(
            url, source.ref, source.credentials, self._catalog.egress
        ) as commit:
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
        """Withdraw trust.

        A name stands for all its revisions, retired or not: any may be in use.
        """
        tenant = caller.tenant
        found = await self._find(tenant, reference)
        if found is None:
            raise NotFound(f"There is no skill {reference!r}.")
        repository = self._get_repository(tenant)
        pin = found.pin
        if repository.is_trusted_by_config(pin):
            raise _build_configured_conflict(pin.name)
        revisions = [pin.revision]
        if "@" not in reference:
            revisions = await repository.get_store(pin.shelf).list_revisions(pin.name)
        await store.distrust(self._database, tenant, pin.name, revisions, caller)
        return await self.get(tenant, f"{pin.name}@{pin.revision}")

    async def retire(self, caller: Caller, name: str) -> SkillDetails:
        """Retire a skill. Executions that have pinned it go on. Repeating it is harmless."""
        tenant = caller.tenant
        if name in self._get_repository(tenant).list_configured():
            raise _build_configured_conflict(name)
        if "@" in name or (found := await self._find(tenant, name)) is None:
            raise NotFound(f"There is no skill {name!r}.")
        await SkillStore(self._database, tenant, caller).retire([name])
        return await self.get(tenant, f"{name}@{found.pin.revision}")

    async def _install(self, caller: Caller, tree: Tree, location: str, subpath: str) -> Installed:
        tenant = caller.tenant
        installed = []
        problems = []
        taken = self._get_repository(tenant).list_configured()
        clash = None
        async for package in read_packages(tree, location, subpath):
            if isinstance(package, SkillProblem):
                problems.append(package)
            elif (name := package.skill.card.name) in taken:
                clash = _build_configured_conflict(name)
                problems.append(SkillProblem(file=package.skill.folder, message=clash.message))
            else:
                await store_package(SkillStore(self._database, tenant, caller), package)
                installed.append(await self._get(tenant, f"{name}@{package.skill.revision}"))
        if installed:
            return Installed(items=await self._summarize(tenant, installed), problems=problems)
        raise clash or Invalid("; ".join(map(format_problem, problems[:5])), code="invalid_skill")

    async def _resolve(self, tenant: str, reference: str) -> PinnedSkill:
        found = await self._find(tenant, reference)
        if found is None:
            known = [each.name for each in await self.search(tenant, "", MAX_SKILLS)]
            raise Invalid(
                f"skills: {describe_unknown('skill', reference, known)}", code="unknown_skill"
            )
        if found.row["retired_at"]:
            raise Invalid(f"skills: {reference!r} is retired.", code="retired_skill")
        return found.pin

    async def _get(self, tenant: str, reference: str) -> _StoredSkill:
        """Return a skill, or raise NotFound. A retired one can still be read by its revision."""
        found = await self._find(tenant, reference)
        if found is None or (found.row["retired_at"] and not (found.pin.shelf or "@" in reference)):
            raise NotFound(f"There is no skill {reference!r}.")
        return found

    async def _find(self, tenant: str, reference: str) -> _StoredSkill | None:
        match = _REFERENCE.fullmatch(reference)
        if match is None:
            return None
        repository = self._get_repository(tenant)
        name, revision = match.groups()
        owner = None
        if pin := repository.list_configured().get(name):
            owner = pin.shelf
            revision = revision or pin.revision
        row = await repository.get_store(owner).find(name, revision)
        return _decode_row(row, owner) if row else None

    async def _summarize(self, tenant: str, found: Collection[_StoredSkill]) -> list[SkillSummary]:
        trusters = await self._get_repository(tenant).find_trusters([each.pin for each in found])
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

    def _get_repository(self, tenant: str) -> SkillRepository:
        if tenant not in self._repositories:
            self._repositories[tenant] = SkillRepository(
                self._database, tenant, self._catalog.skill_sources
            )
        return self._repositories[tenant]


def _decode_row(row: store.SkillRow, owner: str | None) -> _StoredSkill:
    skill = decode_skill(row["body"])
    return _StoredSkill(
        PinnedSkill(card=skill.card, revision=row["revision"], shelf=owner), skill, row
    )


def _build_configured_conflict(name: str) -> Conflict:
    message = f"The configuration defines the skill {name!r}; change it there."
    return Conflict(message, code="defined_in_configuration")
