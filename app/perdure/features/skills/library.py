"""One tenant's pinned skills: whether each is still trusted, and what it holds."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from perdure.core.backoff import retry_on_outage
from perdure.db.database import Database
from perdure.features.skills import store
from perdure.features.skills.configured import ConfiguredSource, decode_skill
from perdure.features.skills.sources.packages import SourceFailed
from perdure.features.skills.store import SkillStore
from perdure.features.skills.toolset import SkillEnvironment, SkillToolsetBuilder
from perdure.runtime.actions.action import ResourceUnavailable
from perdure.runtime.skills.document import read_skill_document
from perdure.runtime.skills.skill import PinnedSkill, Skill, SkillFile, SkillToolset

BY_CONFIGURATION = "the configuration"


class SkillRepository:
    """One tenant's configured and installed skills. Its methods may raise Unavailable."""

    def __init__(self, database: Database, tenant: str, sources: Sequence[ConfiguredSource]):
        self._database = database
        self._tenant = tenant
        self.sources = {each.owner: each for each in sources if each.config.serves(tenant)}
        self.own = SkillStore(database, tenant)
        self._fetching: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def list_configured(self) -> dict[str, PinnedSkill]:
        """Return the configured skills. Of two with the same name, the first listed wins."""
        sources = reversed(self.sources.values())
        return {name: pin for source in sources for name, pin in source.pins.items()}

    def get_store(self, name: str | None) -> SkillStore:
        """Return the store of a configured source, or with no name the tenant's own."""
        return SkillStore(self._database, name) if name else self.own

    async def find_trusters(self, pins: Collection[PinnedSkill]) -> dict[str, str]:
        """Return who trusts each revision."""
        vouched = {pin.revision: BY_CONFIGURATION for pin in pins if self.is_trusted_by_config(pin)}
        if others := {pin.revision for pin in pins} - vouched.keys():
            return vouched | await store.find_trusters(self._database, self._tenant, others)
        return vouched

    def is_trusted_by_config(self, pin: PinnedSkill) -> bool:
        return pin.shelf in self.sources and self.sources[pin.shelf].config.trust == "trusted"

    async def find(self, pin: PinnedSkill) -> Skill | None:
        if pin.shelf and pin.shelf not in self.sources:
            return None
        row = await self.get_store(pin.shelf).find(pin.name, pin.revision)
        return decode_skill(row["body"]) if row else None

    async def fetch_missing_files(self, pin: PinnedSkill, skill: Skill) -> None:
        """Fetch its files, unless they are stored. Raises SourceFailed."""
        if pin.shelf and skill.commit:
            skill_store = self.get_store(pin.shelf)
            digests = [file.digest for file in skill.files.values()]
            async with self._fetching[pin.revision]:
                if await skill_store.find_missing(digests):
                    await skill_store.add_files(await self.sources[pin.shelf].fetch(skill))


class TenantSkillLibrary:
    """The runtime's SkillLibrary for one tenant. It outlasts an outage of the database."""

    def __init__(self, repository: SkillRepository, environment: SkillEnvironment) -> None:
        self._repository = repository
        self._environment = environment

    async def open(self, pin: PinnedSkill) -> Skill:
        skill = await self._find(pin)
        await self._require_trust(pin)
        try:
            await retry_on_outage(partial(self._repository.fetch_missing_files, pin, skill))
        except SourceFailed as error:
            raise ResourceUnavailable(error.message, "Run `perdure doctor`.") from None
        return skill

    async def read(self, pin: PinnedSkill, file: SkillFile) -> bytes:
        return (await self._read_contents(pin, [file]))[file.digest]

    async def build_toolset(
        self, pin: PinnedSkill, *, auto_allow: bool, with_python: bool
    ) -> SkillToolset:
        skill = await self._find(pin)
        if skill.wants_shell and "shell_commands" not in skill.model_fields_set:
            skill = await self._with_shell_commands(pin, skill)
        contents = partial(self._read_contents, pin, skill.files.values())
        builder = SkillToolsetBuilder(
            self._environment, skill, auto_allow, partial(self.open, pin), contents
        )
        return builder.build(with_python=with_python)

    async def _with_shell_commands(self, pin: PinnedSkill, skill: Skill) -> Skill:
        """Read the patterns from SKILL.md, for a revision that was stored without them."""
        file = next(file for path, file in skill.files.items() if path.lower() == "skill.md")
        document = read_skill_document(await self.read(pin, file), pin.name)
        return skill.model_copy(update={"shell_commands": document.shell_commands})

    async def _find(self, pin: PinnedSkill) -> Skill:
        skill = await retry_on_outage(partial(self._repository.find, pin))
        if skill is None:
            cause = f"The skill {pin.name} is not here at the revision {pin.revision[:12]}."
            raise ResourceUnavailable(cause, "Install it, or configure its source again.")
        return skill

    async def _require_trust(self, pin: PinnedSkill) -> None:
        if not await retry_on_outage(partial(self._repository.find_trusters, [pin])):
            cause = f"The skill {pin.name} is no longer trusted."
            raise ResourceUnavailable(cause, "An admin can trust it again.")

    async def _read_contents(
        self, pin: PinnedSkill, files: Collection[SkillFile]
    ) -> Mapping[str, bytes]:
        digests = [file.digest for file in files]
        return await retry_on_outage(
            partial(self._repository.get_store(pin.shelf).read_files, digests)
        )
