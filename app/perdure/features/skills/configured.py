"""The configuration's sources. Each is read when a process starts, and kept on its own shelf."""

import hashlib
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from perdure.config.skills import SourceConfig
from perdure.core import codec
from perdure.core.threads import in_thread
from perdure.db.database import Database
from perdure.features.skills.sources.folder import FolderTree
from perdure.features.skills.sources.git import commit_of
from perdure.features.skills.sources.packages import (
    MAX_SKILLS,
    Package,
    SkillProblem,
    SourceFailed,
    Tree,
    packages_in,
    read_all,
)
from perdure.features.skills.store import SkillStore
from perdure.runtime.skills.skill import PinnedSkill, Skill

log = logging.getLogger(__name__)


class ConfiguredSource:
    def __init__(self, config: SourceConfig, folder: Path) -> None:
        """`folder` is the configuration's."""
        self.config = config
        self._folder = folder
        self.location = config.location
        self.is_git = config.is_url or config.ref is not None
        identity = codec.encode([self.location, config.subpath, config.ref, config.tenants])
        self.shelf = f"@{hashlib.sha256(identity).hexdigest()[:16]}"
        self.pins: dict[str, PinnedSkill] = {}
        self.problems: list[SkillProblem] = []

    async def load(self, database: Database) -> None:
        """A remote that cannot be read keeps the skills that it had. Raises SourceFailed."""
        shelf = SkillStore(database, self.shelf)
        known = {row["name"]: row for row in await shelf.latest("", MAX_SKILLS)}
        try:
            async for found in self.packages():
                if isinstance(found, SkillProblem):
                    self.problems.append(found)
                else:
                    await shelve(shelf, found)
                    self._offer(found.skill)
            await shelf.retire(known.keys() - self.pins.keys())
        except SourceFailed as error:
            if not self.config.is_url or self._is_ambiguous:
                raise
            self.problems.append(SkillProblem(file="", message=error.message))
            for row in known.values():
                self._offer(skill_of(row["body"]))
        for problem in self.problems:
            log.warning("Skills in %s: %s", self.location, as_line(problem))

    async def packages(self) -> AsyncIterator[Package | SkillProblem]:
        """Raises SourceFailed."""
        subpath = self.config.subpath
        async with self._tree(self.config.ref) as tree:
            async for found in packages_in(tree, self.location, subpath, lazily=self.is_git):
                yield found

    async def fetch(self, skill: Skill) -> dict[str, bytes]:
        """Its files by digest, from the commit that it was found in. Raises SourceFailed."""
        async with self._tree(skill.commit) as tree:
            path_of = {entry.digest: path for path, entry in tree.entries.items()}
            digests = list({file.digest for file in skill.files.values()})
            try:
                contents = await read_all(tree, [path_of[digest] for digest in digests])
            except ValueError as error:
                raise SourceFailed(f"The skill {skill.card.name}: {error}.") from None
        return dict(zip(digests, contents, strict=True))

    async def check(self) -> str:
        """For `perdure doctor`. Raises SourceFailed."""
        names = []
        problems = []
        async for found in self.packages():
            if isinstance(found, SkillProblem):
                problems.append(as_line(found))
            else:
                names.append(found.skill.card.name)
        if problems:
            raise SourceFailed("\n      ".join([f"{len(names)} load, but not:", *problems]))
        return f"{len(names)} {self.config.trust}: {', '.join(names)}"

    @asynccontextmanager
    async def _tree(self, ref: str | None) -> AsyncIterator[Tree]:
        config = self.config
        path = self._folder / Path(self.location).expanduser()
        if self._is_ambiguous:
            written = config.source.get_secret_value()
            raise SourceFailed(f"Write ./{written} for the folder, or {self.location}.")
        if not self.is_git:
            yield await in_thread(partial(FolderTree, path, config.subpath))
            return
        url = self.location if config.is_url else str(path)
        async with commit_of(url, ref, config.credentials) as commit:
            yield commit

    @property
    def _is_ambiguous(self) -> bool:
        written = self.config.source.get_secret_value()
        return self.config.is_shorthand and (self._folder / written).exists()

    def _offer(self, skill: Skill) -> None:
        self.pins[skill.card.name] = PinnedSkill(
            card=skill.card, revision=skill.revision, shelf=self.shelf
        )


async def shelve(shelf: SkillStore, package: Package) -> None:
    """Files first, so that no revision is seen without them."""
    skill = package.skill
    if package.contents:
        await shelf.add_files(package.contents)
    await shelf.put(skill.card.name, skill.revision, codec.dumps(skill.model_dump()))


def skill_of(body: str) -> Skill:
    return Skill.model_validate(codec.loads(body))


def as_line(problem: SkillProblem) -> str:
    return f"{problem.file}: {problem.message}" if problem.file else problem.message
