"""One tenant's pinned skills: whether each is still trusted, and what it holds."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from perdure.core.backoff import retry_on_outage
from perdure.db.database import Database
from perdure.features.skills import store
from perdure.features.skills.configured import ConfiguredSource, skill_of
from perdure.features.skills.sources.packages import SourceFailed
from perdure.features.skills.store import SkillStore
from perdure.features.skills.toolset import SkillEnvironment, SkillToolsetBuilder
from perdure.runtime.actions.action import ResourceUnavailable
from perdure.runtime.skills.document import read_skill_document
from perdure.runtime.skills.skill import PinnedSkill, Skill, SkillFile, SkillToolset

BY_CONFIGURATION = "the configuration"


class SkillRepository:
    """Its methods raise Unavailable when the database is."""

    def __init__(self, database: Database, tenant: str, sources: Sequence[ConfiguredSource]):
        self._database = database
        self._tenant = tenant
        self.sources = {each.shelf: each for each in sources if each.config.serves(tenant)}
        self.own = SkillStore(database, tenant)
        self._fetching: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def configured(self) -> dict[str, PinnedSkill]:
        """Of two sources with the same name, the first listed wins."""
        sources = reversed(self.sources.values())
        return {name: pin for source in sources for name, pin in source.pins.items()}

    def shelf(self, name: str | None) -> SkillStore:
        return SkillStore(self._database, name) if name else self.own

    async def trusters(self, pins: Collection[PinnedSkill]) -> dict[str, str]:
        """By revision, who trusts it."""
        vouched = {pin.revision: BY_CONFIGURATION for pin in pins if self.is_vouched_for(pin)}
        if others := {pin.revision for pin in pins} - vouched.keys():
            return vouched | await store.trusters(self._database, self._tenant, others)
        return vouched

    def is_vouched_for(self, pin: PinnedSkill) -> bool:
        return pin.shelf in self.sources and self.sources[pin.shelf].config.trust == "trusted"

    async def find(self, pin: PinnedSkill) -> Skill | None:
        if pin.shelf and pin.shelf not in self.sources:
            return None
        row = await self.shelf(pin.shelf).find(pin.name, pin.revision)
        return skill_of(row["body"]) if row else None

    async def complete(self, pin: PinnedSkill, skill: Skill) -> None:
        """Fetch its files, unless they are stored. Raises SourceFailed."""
        if pin.shelf and skill.commit:
            shelf = self.shelf(pin.shelf)
            digests = [file.digest for file in skill.files.values()]
            async with self._fetching[pin.revision]:
                if await shelf.lacks(digests):
                    await shelf.add_files(await self.sources[pin.shelf].fetch(skill))


class TenantSkillLibrary:
    """The runtime's. It outlasts an outage of the database."""

    def __init__(self, holdings: SkillRepository, workshop: SkillEnvironment) -> None:
        self._holdings = holdings
        self._workshop = workshop

    async def open(self, pin: PinnedSkill) -> Skill:
        skill = await self._find(pin)
        await self._require_trust(pin)
        try:
            await retry_on_outage(partial(self._holdings.complete, pin, skill))
        except SourceFailed as error:
            raise ResourceUnavailable(error.message, "Run `perdure doctor`.") from None
        return skill

    async def read(self, pin: PinnedSkill, file: SkillFile) -> bytes:
        return (await self._contents(pin, [file]))[file.digest]

    async def kit(self, pin: PinnedSkill, *, auto_allow: bool, with_python: bool) -> SkillToolset:
        skill = await self._find(pin)
        if skill.wants_shell and "shell_commands" not in skill.model_fields_set:
            skill = await self._with_shell_commands(pin, skill)
        contents = partial(self._contents, pin, skill.files.values())
        outfitter = SkillToolsetBuilder(
            self._workshop, skill, auto_allow, partial(self.open, pin), contents
        )
        return outfitter.kit(with_python=with_python)

    async def _with_shell_commands(self, pin: PinnedSkill, skill: Skill) -> Skill:
        """Read the patterns from SKILL.md, for a revision that was stored without them."""
        file = next(file for path, file in skill.files.items() if path.lower() == "skill.md")
        document = read_skill_document(await self.read(pin, file), pin.name)
        return skill.model_copy(update={"shell_commands": document.shell_commands})

    async def _find(self, pin: PinnedSkill) -> Skill:
        if (skill := await retry_on_outage(partial(self._holdings.find, pin))) is None:
            cause = f"The skill {pin.name} is not here at the revision {pin.revision[:12]}."
            raise ResourceUnavailable(cause, "Install it, or configure its source again.")
        return skill

    async def _require_trust(self, pin: PinnedSkill) -> None:
        if not await retry_on_outage(partial(self._holdings.trusters, [pin])):
            cause = f"The skill {pin.name} is no longer trusted."
            raise ResourceUnavailable(cause, "An admin can trust it again.")

    async def _contents(
        self, pin: PinnedSkill, files: Collection[SkillFile]
    ) -> Mapping[str, bytes]:
        digests = [file.digest for file in files]
        return await retry_on_outage(partial(self._holdings.shelf(pin.shelf).files, digests))
